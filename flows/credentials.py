"""Keeps credentials out of specs and flows' parameters, which are stored in Prefect, in MLflow and with models."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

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
    if isinstance(value, BaseModel):
        refuse_credentials(value.model_dump(mode="json"), path)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            refuse_credentials(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_credentials(item, path)
    elif (
        value and isinstance(value, str) and (_SECRET_KEY.search(path.rpartition(".")[2]) or _SECRET_URL.search(value))
    ):
        raise InputError(
            f"{path} looks like a credential, and would be stored with the run. "
            "Pass it in an environment variable instead"
        )


def refuse_in_parameters(parameters: Mapping[str, Any]) -> None:
    """Reads each of `overrides` as the setting that it makes. One that cannot be read is refused too."""
    refuse_credentials(parameters)
    for override in parameters.get("overrides") or ():
        from policyline.rllib_core.training.spec_file import apply_overrides

        refuse_credentials(apply_overrides({}, [str(override)]))
