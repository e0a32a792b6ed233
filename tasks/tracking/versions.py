"""Adds a logged model to the registry, once, and applies the promotion rule's verdict to it."""

from collections.abc import Callable, Mapping
from typing import Any

from mlflow.exceptions import MlflowException

from policyline.tasks.tracking import aliases
from policyline.tasks.tracking.lineage import PARENT_TAG
from policyline.tasks.tracking.lock import ModelLock
from policyline.tasks.tracking.registry import (
    CHALLENGER,
    CHAMPION,
    aliased,
    find_model,
    require_model,
    require_version,
)
from policyline.tasks.tracking.store import client

VERDICT_TAG = "policyline.verdict"


def register(name: str, model_uri: str, parent: str | None) -> int:
    """The version that holds the logged model at `model_uri`, created as `@challenger` if there is none."""
    store = client()
    logged = store.get_logged_model(model_uri.removeprefix("models:/"))
    _create_model(name)
    with ModelLock(store, name) as lock:
        earlier = store.search_model_versions(f"run_id = '{logged.source_run_id}'")
        version = next((v for v in earlier if (v.name, v.source) == (name, logged.artifact_location)), None)
        lock.confirm()
        if version is None:
            tags = logged.tags | ({PARENT_TAG: parent} if parent else {})
            version = store.create_model_version(
                name, logged.artifact_location, logged.source_run_id, tags, model_id=logged.model_id
            )
        if VERDICT_TAG not in version.tags:
            store.set_registered_model_alias(name, CHALLENGER, str(version.version))
    return int(version.version)


def judge(name: str, version: int, compare: Callable[[int | None], Mapping[str, Any]]) -> dict[str, Any]:
    """Gives a version its one verdict, and returns that decision.

    `compare` takes the champion's number and gives a verdict, a reason and evidence. It can take minutes, so
    it runs outside the lock, where it delays no rollback. Its result counts only if the champion, read again
    under the lock, is still the one that it saw.
    """
    comparisons: dict[int | None, Mapping[str, Any]] = {}
    while VERDICT_TAG not in require_version(name, version).tags:
        champion = aliased(require_model(name), CHAMPION)
        if champion != version and champion not in comparisons:
            comparisons[champion] = compare(champion)
        with ModelLock(client(), name) as lock:
            _settle(name, version, comparisons, lock)
    return _judgements(name, version)[-1]


def _settle(name: str, version: int, comparisons: Mapping[int | None, Mapping[str, Any]], lock: ModelLock) -> None:
    model = require_model(name)
    champion = aliased(model, CHAMPION)
    if champion == version:
        # An earlier attempt was killed just after moving the alias, or someone promoted it by hand meanwhile.
        earlier = _judgements(name, version)
        verdict, reason = "promoted", "It was promoted by hand before the rule had judged it."
        if earlier and earlier[-1]["action"] == verdict:
            reason = earlier[-1]["reason"]
        else:
            aliases.record(name, version, verdict, reason, champion=None, comparison=None)
    elif champion in comparisons:
        comparison = comparisons[champion]
        verdict, reason = comparison["verdict"], comparison["reason"]
        if verdict == "promoted" and aliases.HELD in model.tags:
            verdict, reason = "held", f"{reason} After a rollback, though, only `promote` moves @champion."
        aliases.record(name, version, verdict, reason, champion=champion, comparison=comparison)
        if verdict == "promoted":
            aliases.crown(model, version, lock)
    else:
        return
    client().update_model_version(name, str(version), f"{verdict.capitalize()}. {reason}")
    client().set_model_version_tag(name, str(version), VERDICT_TAG, verdict)


def _judgements(name: str, version: int) -> list[dict[str, Any]]:
    return [entry for entry in aliases.decisions(require_version(name, version)) if "comparison" in entry]


def _create_model(name: str) -> None:
    if find_model(name) is None:
        try:
            client().create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
