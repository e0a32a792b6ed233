"""The evaluation stage: in the environment, on held-out logs, and against the champion."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.logs import compare_on_logs, evaluate_on_logs, held_out_logs
from policyline.rllib_core.evaluation.preflight import check_loss
from policyline.rllib_core.evaluation.promotion import Comparison, inconclusive
from policyline.rllib_core.evaluation.recording import with_loss
from policyline.rllib_core.evaluation.result import Basis, Evaluation
from policyline.rllib_core.evaluation.rollouts import compare_in_env, evaluate_in_env
from policyline.rllib_core.offline.dataset import Dataset
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.spaces import space_to_json
from policyline.rllib_core.training.spec import Spec
from policyline.tasks.stage import stage
from policyline.tasks.subject import Subject
from policyline.tasks.tracking.evaluations import log_evaluations
from policyline.tasks.tracking.registry import fetch_policy
from policyline.tasks.tracking.store import upload

# The run's own score needs far fewer episodes than the comparison that follows it.
SCORED_EPISODES = 100

logger = logging.getLogger(__name__)


def has_held_out_logs(spec: Spec) -> bool:
    return spec.evaluation.data is not None or (spec.data is not None and spec.data.held_out > 0)


@stage
def evaluate_rollouts(spec: Spec, run_id: str, checkpoint_uri: str) -> dict[str, Evaluation]:
    """Each trained policy's greedy return, and its loss on a few fresh episodes, which the run keeps."""
    assert spec.env is not None
    algorithms, config = _from_checkpoint(spec, checkpoint_uri), spec.evaluation
    policies = {policy_id: algorithm.policy for policy_id, algorithm in algorithms.items()}
    episodes = min(config.episodes, SCORED_EPISODES)
    played = evaluate_in_env(policies, spec.env, episodes, _seed(run_id, "score"), config.gamma or 1.0)
    with tempfile.TemporaryDirectory() as folder:
        trained = {policy_id: played[policy_id] for policy_id in spec.model_names}
        found = with_loss(trained, algorithms, spec.env, config, _seed(run_id, "held out"), Path(folder))
        upload(run_id, Path(folder), "held-out")
    log_evaluations(run_id, found)
    return found


@stage
def evaluate_logs(spec: Spec, run_id: str, checkpoint_uri: str) -> dict[str, Evaluation]:
    """Each trained policy's loss and estimated value on the held-out logs."""
    algorithms, found = _from_checkpoint(spec, checkpoint_uri), {}
    # The few rows held out of a run that has a simulator give a loss, and no evidence that anyone uses.
    loss_only = spec.evaluation.data is None and _basis(spec) == "rollouts"
    for policy_id in spec.model_names:
        dataset = held_out_logs(spec.data, spec.evaluation, algorithms[policy_id].policy, _one_of(spec, policy_id))
        if dataset is None or not dataset.episodes:
            logger.warning("No episodes of %s are held out, so it is not evaluated on logs.", policy_id)
        else:
            found[policy_id] = evaluate_on_logs(algorithms[policy_id], dataset, spec.evaluation, loss_only=loss_only)
    log_evaluations(run_id, found)
    return found


def compare_with_champion(
    spec: Spec, run_id: str, policy_id: str, policies: Mapping[str, Path], champion: Path | None
) -> Comparison:
    """The promotion rule for one of a run's saved `policies`. The others are its partners and opponents."""
    spec.activate()
    algorithms = {name: load_policy(folder) for name, folder in policies.items()}
    challenger, basis = algorithms[policy_id].policy, _basis(spec)
    rival = None if champion is None else load_policy(champion).policy
    for side in ("observation_space", "action_space") if rival else ():
        if space_to_json(getattr(challenger, side)) != space_to_json(getattr(rival, side)):
            reason = f"The {side.replace('_', ' ')} is not the champion's, so only `promote` can replace it."
            return inconclusive(spec.promotion, basis, "the champion", reason)
    if basis == "logs":
        dataset = held_out_logs(spec.data, spec.evaluation, challenger, _one_of(spec, policy_id))
        return compare_on_logs(algorithms[policy_id], rival, dataset, spec.evaluation, spec.promotion)
    assert spec.env is not None
    table = {name: algorithm.policy for name, algorithm in algorithms.items()}
    return compare_in_env(table, policy_id, rival, spec.env, spec.evaluation, spec.promotion, _seed(run_id, policy_id))


@stage
def evaluate_model(subject: Subject, episodes: int | None, explore: bool, seed: int, loss_only: bool) -> Evaluation:
    """Judges any model: on logs if it is given some or has no env, and in its env if not or if asked to."""
    config = subject.evaluation
    if episodes is not None:
        subject.require_env()
    check_loss(config)
    if subject.logs is None and subject.env is not None:
        played = _played(subject, episodes or config.episodes, seed, config.gamma or 1.0, explore)
        with tempfile.TemporaryDirectory() as folder:
            found = with_loss({subject.policy_id: played}, subject.models, subject.env, config, seed + 1, Path(folder))
        return found[subject.policy_id]
    logged = evaluate_on_logs(subject.models[subject.policy_id], _logs_of(subject), config, explore, loss_only)
    logged = logged.model_copy(update={"notes": subject.notes + logged.notes})
    if episodes is None:
        return logged
    played = _played(subject, episodes, seed, logged.discount or 1.0, explore)
    return logged.model_copy(
        update={"mean_return": played.mean_return, "estimates": logged.estimates | played.estimates}
    )


def _logs_of(subject: Subject) -> Dataset:
    """The logs that the command was given, or else those that the spec keeps for evaluation."""
    spec, policy_id = subject.spec, subject.policy_id
    trained_on, one_of = (spec.data, _one_of(spec, policy_id)) if spec else (None, None)
    logs = subject.logs or held_out_logs(trained_on, subject.evaluation, subject.policies[policy_id], one_of)
    if logs is None:
        raise InputError(f"{subject.uri} has nothing to be judged on: give --data, --spec or env.id=ID")
    return logs


def _played(subject: Subject, episodes: int, seed: int, gamma: float, explore: bool) -> Evaluation:
    found = evaluate_in_env(subject.policies, subject.require_env(), episodes, seed, gamma, explore)
    return found[subject.policy_id]


def _basis(spec: Spec) -> Basis:
    if spec.promotion.evidence != "auto":
        return spec.promotion.evidence
    return "logs" if spec.env is None else "rollouts"


def _one_of(spec: Spec, policy_id: str) -> str | None:
    return policy_id if spec.policies else None


def _seed(run_id: str, purpose: str) -> int:
    """Fresh to this run, so that no policy has been trained or picked on it, and the same on a retry."""
    return int(stream(int(run_id, 16), purpose).integers(2**31))


def _from_checkpoint(spec: Spec, checkpoint_uri: str) -> dict[str, Algorithm]:
    spec.activate()
    fetched = fetch_policy(checkpoint_uri, next(iter(spec.model_names)))
    return {policy_id: load_policy(folder) for policy_id, folder in fetched.folders.items()}
