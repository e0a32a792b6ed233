"""The flows that show `@champion` and move it by hand."""

from typing import Any

from policyline.flows.definition import pipeline
from policyline.tasks.promote import promote_version, read_status, roll_back


@pipeline
def status(name: str) -> dict[str, Any]:
    """Shows a model's champion and challenger, and the decisions about them.

    Args:
        name: The registered model.
    """
    return read_status(name)


@pipeline
def promote(name: str, version: int | None = None, reason: str = "") -> dict[str, Any]:
    """Makes a version the champion whatever its verdict, and lets runs promote again after a rollback.

    Args:
        name: The registered model.
        version: The version to promote. The default is the challenger.
        reason: Why, recorded on the version.
    """
    promote_version(name, version, reason)
    return read_status(name)


@pipeline
def rollback(name: str, reason: str = "") -> dict[str, Any]:
    """Goes back to the previous champion, and keeps it until the next promote.

    Args:
        name: The registered model.
        reason: Why, recorded on both versions.
    """
    roll_back(name, reason)
    return read_status(name)
