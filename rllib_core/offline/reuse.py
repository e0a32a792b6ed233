"""Lets the stages of one run share what they have read, since each opens the logs for itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_held: ContextVar[dict[str, tuple[str, Any]]] = ContextVar("held")


@contextmanager
def reusing_logs() -> Iterator[None]:
    """What is read within the outermost such block is held until its end."""
    token = _held.set(_held.get({}))
    try:
        yield
    finally:
        _held.reset(token)


def reused(key: str, version: Callable[[], str], read: Callable[[], T]) -> T:
    """What `read` gives, or gave for the same `key` and `version` within `reusing_logs`."""
    if (held := _held.get(None)) is None:
        return read()
    now = version()
    if key not in held or held[key][0] != now:
        held[key] = now, read()
    return held[key][1]
