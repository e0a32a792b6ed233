"""The tasks that show `@champion` and move it by hand."""

from typing import Any

from prefect.events import emit_event

from policyline.tasks.stage import stage
from policyline.tasks.tracking import aliases
from policyline.tasks.tracking.registry import version_uri


def announce(change: str, name: str, champion: int, reason: str) -> None:
    """Emits the Prefect event `policyline.model.<change>`, for automations to act on."""
    emit_event(
        f"policyline.model.{change}",
        resource={"prefect.resource.id": f"policyline.model.{name}", "prefect.resource.name": name},
        payload={
            "name": name,
            "version": champion,
            "model_uri": version_uri(name, champion),
            "reason": reason,
        },
    )


@stage
def read_status(name: str) -> dict[str, Any]:
    return aliases.status(name)


@stage
def promote_version(name: str, version: int | None, reason: str) -> None:
    announce("promoted", name, aliases.promote(name, version, reason), reason)


@stage
def roll_back(name: str, reason: str) -> None:
    announce("rolled-back", name, aliases.rollback(name, reason), reason)
