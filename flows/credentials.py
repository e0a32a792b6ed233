"""Keeps credentials out of specs, because a spec is stored in MLflow, in Prefect and with every model."""

import re
from typing import Any

from policyline.rllib_core.errors import InputError

_SECRET_KEY = re.compile(
    r"(^|[_-])(password|passwd|secret|(api|access|private|secret|account)[_-]?key)$"
    r"|(^|(api|access|auth|session|bearer|sas|hf)[_-]?)token$",
    re.IGNORECASE,
)
_SECRET_URL = re.compile(
    r"://[^/@\s:]*:[^@\s]+@|://\S*[?&][\w-]*(signature|sig|token|password|secret|key)=", re.IGNORECASE
)


def refuse_credentials(value: Any, path: str = "") -> None:
    """Raises InputError, naming the key but never its value, if any part of `value` looks like a secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            refuse_credentials(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_credentials(item, path)
    elif (
        value and isinstance(value, str) and (_SECRET_KEY.search(path.rpartition(".")[2]) or _SECRET_URL.search(value))
    ):
        raise InputError(
            f"{path} looks like a credential, and a spec is stored with every run and model. "
            "Pass it in an environment variable instead"
        )
