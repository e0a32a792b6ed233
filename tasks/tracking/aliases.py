"""Moves `@champion`, and keeps the record of why. Every move happens under the model's lock.

The writes of each move are ordered so that a process killed between any two leaves a state from which
repeating the command gives the right result.
"""

import json
from datetime import UTC, datetime
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking.lock import ModelLock
from policyline.tasks.tracking.registry import (
    CHALLENGER,
    CHAMPION,
    aliased,
    find_version,
    require_model,
    require_version,
    version_uri,
)
from policyline.tasks.tracking.store import client

HELD = "policyline.held"
FORMER_CHAMPIONS = "policyline.former_champions"
DECISION = "policyline.decision."
ROLLBACK_DEPTH = 100
MAX_REASON_LENGTH = 500


def record(name: str, version: int, action: str, reason: str, **evidence: Any) -> None:
    """Adds a decision to a version's history."""
    number = len(decisions(require_version(name, version))) + 1
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entry = {"format_version": 1, "time": time, "action": action, "reason": reason, **evidence}
    client().set_model_version_tag(name, str(version), f"{DECISION}{number:03}", json.dumps(entry))


def decisions(version: ModelVersion) -> list[dict[str, Any]]:
    """A version's history, oldest first."""
    return [json.loads(value) for key, value in sorted(version.tags.items()) if key.startswith(DECISION)]


def crown(model: RegisteredModel, version: int, lock: ModelLock) -> None:
    """Makes `version` the champion. `model` must have been read under `lock`."""
    champion = aliased(model, CHAMPION)
    lock.confirm()
    if champion is not None:
        _set_former_champions(model.name, [*_former_champions(model), champion])
    client().set_registered_model_alias(model.name, CHAMPION, str(version))


def promote(name: str, version: int | None, reason: str) -> int:
    """Makes a version, by default the challenger, the champion, and ends any hold. Returns its number."""
    _check_request(name, reason)
    with ModelLock(client(), name) as lock:
        model = require_model(name)
        target = aliased(model, CHALLENGER) if version is None else version
        if target is None:
            raise InputError(f"{name} has no @challenger: name the version to promote")
        champion = aliased(model, CHAMPION)
        record(name, target, "promote", reason or "Promoted by hand.", champion=champion)
        if target != champion:
            crown(model, target, lock)
        client().delete_registered_model_tag(name, HELD)
    return target


def rollback(name: str, reason: str) -> int:
    """Gives `@champion` back to the version that had it before, and holds it there until a `promote`."""
    _check_request(name, reason)
    with ModelLock(client(), name) as lock:
        model = require_model(name)
        champion, former = aliased(model, CHAMPION), _former_champions(model)
        while former and find_version(name, former[-1]) is None:
            former.pop()
        if champion is None or not former:
            raise InputError(f"{name} has no earlier champion to go back to")
        target = former.pop()
        lock.confirm()
        client().set_registered_model_tag(name, HELD, f"rolled back from version {champion}")
        record(name, champion, "rollback", reason or "Rolled back by hand.", restored=target)
        record(name, target, "restore", reason or f"Version {champion} was rolled back.", champion=champion)
        client().set_registered_model_alias(name, CHAMPION, str(target))
        _set_former_champions(name, former)
    return target


def status(name: str) -> dict[str, Any]:
    """The versions behind the two aliases, and the decisions about them."""
    model = require_model(name)
    numbers = {alias: aliased(model, alias) for alias in (CHAMPION, CHALLENGER)}
    versions = [require_version(name, number) for number in dict.fromkeys(numbers.values()) if number]
    return {
        "name": name,
        **numbers,
        "held": model.tags.get(HELD),
        "versions": [
            {
                "version": int(version.version),
                "model_uri": version_uri(name, version.version),
                "run_id": version.run_id,
                "decisions": decisions(version),
            }
            for version in versions
        ],
    }


def _check_request(name: str, reason: str) -> None:
    require_model(name)
    if len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"the reason has {len(reason)} characters; the limit is {MAX_REASON_LENGTH}")


def _former_champions(model: RegisteredModel) -> list[int]:
    former = json.loads(model.tags.get(FORMER_CHAMPIONS, "[]"))
    # An interrupted move leaves the champion itself on top.
    while former and former[-1] == aliased(model, CHAMPION):
        former.pop()
    return former


def _set_former_champions(name: str, versions: list[int]) -> None:
    client().set_registered_model_tag(name, FORMER_CHAMPIONS, json.dumps(versions[-ROLLBACK_DEPTH:]))
