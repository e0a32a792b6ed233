"""What people run: the flows, the command line, deployments and the local stack."""

import importlib
import logging
from typing import Any

import policyline.tasks  # noqa: F401  It turns telemetry off, which must happen before Prefect is imported.

# Prefect copies this logger's records to the run's log in its UI.
logging.getLogger("policyline").setLevel(logging.INFO)

# Each flow and its module. They are imported on first use, so that `--help` does not wait for Prefect.
_FLOWS = {
    "train": "training",
    "evaluate": "evaluation",
    "collect": "evaluation",
    "inspect": "evaluation",
    "export": "exporting",
    "status": "aliases",
    "promote": "aliases",
    "rollback": "aliases",
}
__all__ = list(_FLOWS)


def __getattr__(name: str) -> Any:
    if name not in _FLOWS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_FLOWS[name]}"), name)
