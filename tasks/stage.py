"""What every task has in common."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

P = ParamSpec("P")
R = TypeVar("R")


def stage(function: Callable[P, R]) -> Task[P, R]:
    """Makes a Prefect task that always runs: a cached stage would hand back an old batch or verdict."""
    return Task(function, name=function.__name__.replace("_", "-"), cache_policy=NO_CACHE, persist_result=False)
