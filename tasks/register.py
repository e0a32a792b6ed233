"""The registration stage: a checked export becomes `@challenger`, and `@champion` if it proves better."""

import logging
from dataclasses import dataclass
from typing import Any

from policyline.rllib_core.training.spec import Spec
from policyline.tasks.evaluate import compare_with_champion
from policyline.tasks.promote import announce
from policyline.tasks.stage import stage
from policyline.tasks.tracking import versions
from policyline.tasks.tracking.registry import fetch_policy, version_uri

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registration:
    """A registered version, and what the promotion rule made of it."""

    name: str
    version: int
    model_uri: str
    policy_id: str
    verdict: str
    reason: str
    mean_return: float | None
    compared_with: int | None
    """The champion's version at the time."""
    comparison: dict[str, Any] | None


@stage
def register_policy(spec: Spec, run_id: str, policy_id: str, model_uri: str, parent: str | None) -> Registration:
    """Registers the export at `model_uri` and judges it. It is safe to repeat, however far it got."""
    name = spec.model_names[policy_id]
    version = versions.register(name, model_uri, parent)
    uri = version_uri(name, version)

    def compare(champion: int | None) -> dict[str, Any]:
        policies = fetch_policy(uri).folders
        rival = None if champion is None else fetch_policy(version_uri(name, champion)).folder
        return compare_with_champion(spec, run_id, policy_id, policies, rival).model_dump(mode="json")

    decision = versions.judge(name, version, compare)
    verdict, reason, comparison = decision["action"], decision["reason"], decision["comparison"]
    logger.info("%s version %d: %s. %s", name, version, verdict, reason)
    if verdict == "promoted":
        announce("promoted", name, version, reason)
    estimate = comparison and comparison["challenger"]
    mean_return = estimate["value"] if estimate else None
    return Registration(name, version, uri, policy_id, verdict, reason, mean_return, decision["champion"], comparison)
