"""The engine. It works alone as a library and knows nothing of Prefect or MLflow."""

import importlib
import os
from typing import Any

# onnxruntime reads this when it is imported, and uploads telemetry without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# torch's idle threads would spin for milliseconds, which slows a run twentyfold when it has to share its cores.
os.environ.setdefault("GOMP_SPINCOUNT", "15000")

_HOMES = {
    "TrainablePolicy": "training.library",
    "Trainer": "training.trainer",
    "Callbacks": "training.callbacks",
    "load_spec": "training.spec_file",
    "parse_spec": "training.spec_file",
    "load_policy": "algorithms.saved",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Importing on first use keeps torch out of commands that do not need it.
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
