"""The base of every component's settings, and values that change over a run."""

import importlib
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from policyline.rllib_core.errors import InputError


class Settings(BaseModel):
    """Frozen settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Schedule(Settings):
    """A value that moves in a straight line from `start` to `end`, then stays there."""

    start: float = Field(ge=0, description="The value at step 0.")
    end: float = Field(ge=0, description="The final value.")
    steps: int | None = Field(None, gt=0, description="The step at which `end` is reached.")
    fraction: float | None = Field(
        None, gt=0, le=1, description="The same as a share of `total_steps`. The default is the whole run."
    )

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None and self.fraction is not None:
            raise ValueError("give steps or fraction, not both")
        return self


_NUMBER: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])


def _number_or_schedule(value: Any, _: ValidatorFunctionWrapHandler) -> float | Schedule:
    # Choosing the branch here gives one message where a plain union would give one for each branch.
    if isinstance(value, dict | Schedule):
        return Schedule.model_validate(value)
    return _NUMBER.validate_python(value)


Scheduled = Annotated[float | Schedule, WrapValidator(_number_or_schedule)]


def value_at(setting: float | Schedule, step: int, total_steps: int) -> float:
    """The value of a constant or scheduled setting at `step` of a run."""
    if not isinstance(setting, Schedule):
        return setting
    length = setting.steps or (setting.fraction or 1.0) * total_steps
    return setting.start + (setting.end - setting.start) * min(step / length, 1.0)


def import_named(reference: str, base: type = object) -> Any:
    """The object that `module:Name` refers to. With a `base`, it must be a subclass of that."""
    module, _, name = reference.partition(":")
    if not module or not name:
        raise InputError(f"{reference!r} is not of the form module:Class")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot import {reference}: {error}") from error
    if base is not object and not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{reference} must be a subclass of {base.__module__}.{base.__name__}")
    return found
