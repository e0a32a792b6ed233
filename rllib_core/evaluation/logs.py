"""Judges policies on logged data."""

import math

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.evaluation.loss import mean_loss
from policyline.rllib_core.evaluation.off_policy import value_on_logs
from policyline.rllib_core.evaluation.promotion import CONFIDENCE, Comparison, decide, inconclusive
from policyline.rllib_core.evaluation.result import Evaluation
from policyline.rllib_core.evaluation.survey import survey
from policyline.rllib_core.evaluation.target import Target
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import Dataset, open_dataset
from policyline.rllib_core.policy.policy import Policy

DEFAULT_GAMMA = 0.99


def discount_on_logs(model: Algorithm | Policy, config: EvaluationConfig) -> float:
    return config.gamma or (model.config.gamma if isinstance(model, Algorithm) else DEFAULT_GAMMA)


def held_out_logs(
    trained_on: DataConfig | None, config: EvaluationConfig, policy: Policy, policy_id: str | None = None
) -> Dataset | None:
    """`evaluation.data`, or else the episodes that training left out. `policy_id` picks one of several."""
    data = config.data or trained_on
    if data is None or (policy_id and data.policy not in (None, policy_id)):
        return None
    data = data.model_copy(update={"policy": policy_id or data.policy})
    dataset = open_dataset(data, policy.observation_space, policy.action_space)
    return dataset if config.data else dataset.split(data.held_out)[1]


def evaluate_on_logs(
    model: Algorithm | Policy,
    dataset: Dataset,
    config: EvaluationConfig,
    explore: bool = False,
    loss_only: bool = False,
) -> Evaluation:
    """The loss of an algorithm, and the value of its policy. A bare policy has no loss."""
    if not dataset.episodes:
        raise InputError("the logs hold no episodes to evaluate on")
    target, gamma = Target.of(model, explore), discount_on_logs(model, config)
    notes = [str(problem) for problem in dataset.problems]
    with dataset.engine_running():
        loss = mean_loss(model, dataset, config) if isinstance(model, Algorithm) else None
        value = None if loss_only else value_on_logs(target, dataset, survey(dataset), gamma, config.horizon)
    if loss is not None and not math.isfinite(loss):
        notes.append(f"The loss is left out: it is {loss} on these logs.")
        loss = None
    found = Evaluation(
        basis="logs",
        explore=target.explore,
        episodes=dataset.episodes,
        rows=dataset.rows,
        loss=loss,
        notes=notes,
    )
    if value is None:
        return found
    estimates = {name: value.estimate(name) for name in value.estimates}
    return found.model_copy(
        update={
            "mean_return": None if value.doubts else estimates[value.headline].value,
            "reliable": not value.doubts,
            "headline": estimates[value.headline],
            "estimates": estimates,
            "effective_sample_size": value.effective_sample_size,
            "coverage": value.coverage,
            "discount": gamma,
            "horizon": value.horizon,
            "doubts": value.doubts,
            "notes": notes + value.notes,
        }
    )


def compare_on_logs(
    challenger: Algorithm | Policy,
    champion: Algorithm | Policy | None,
    dataset: Dataset | None,
    config: EvaluationConfig,
    promotion: PromotionConfig,
) -> Comparison:
    """The promotion rule on the greedy policies' headlines, paired by resampling the same episodes."""
    rival_name = "the logging policy" if champion is None else "the champion"
    if dataset is None or not dataset.episodes:
        return inconclusive(promotion, "logs", rival_name, "No episodes are held out to compare on.")
    target, gamma = Target.of(challenger), discount_on_logs(challenger, config)
    rival = Target(target.policy, explore=True, as_logged=True) if champion is None else Target.of(champion)
    with dataset.engine_running():
        outline = survey(dataset)
        ours, theirs = (value_on_logs(one, dataset, outline, gamma, config.horizon) for one in (target, rival))
    doubts = [f"for the challenger, {doubt}" for doubt in ours.doubts]
    doubts += [f"for {rival_name}, {doubt}" for doubt in theirs.doubts]
    first, second = ours.estimates[ours.headline], theirs.estimates[theirs.headline]
    difference = (first - second).uncertain()
    verdict, reason = decide(promotion, first.uncertain(), difference, rival_name, next(iter(doubts), None))
    return Comparison(
        verdict=verdict,
        reason=reason,
        basis="logs",
        rival_name=rival_name,
        challenger=ours.estimate(ours.headline),
        rival=theirs.estimate(theirs.headline),
        difference=difference.estimate("difference", CONFIDENCE),
        episodes=dataset.episodes,
        discount=gamma,
        margin=promotion.margin,
        min_return=promotion.min_return,
    )
