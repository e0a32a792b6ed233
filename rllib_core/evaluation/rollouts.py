"""Judges policies by playing them in their environment."""

from collections.abc import Mapping

import numpy as np

from policyline.rllib_core.evaluation.config import EvaluationConfig, PromotionConfig
from policyline.rllib_core.evaluation.intervals import Uncertain
from policyline.rllib_core.evaluation.promotion import CONFIDENCE, Comparison, decide, out_of_reach, paired
from policyline.rllib_core.evaluation.result import Evaluation
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.episodes import play

FIRST_LOOK = 100


def evaluate_in_env(
    policies: Mapping[str, Policy],
    env: EnvConfig,
    episodes: int,
    seed: int,
    gamma: float,
    explore: bool = False,
) -> dict[str, Evaluation]:
    """Each policy's return when they all play together."""
    found = {}
    for policy_id, played in play(dict(policies), env, episodes, seed, explore=explore).items():
        headline = Uncertain.mean_of(played.returns(gamma)).estimate("rollouts")
        found[policy_id] = Evaluation(
            basis="rollouts",
            explore=explore or policies[policy_id].always_explores,
            episodes=len(played.lengths),
            rows=int(np.sum(played.lengths)),
            mean_return=float(np.mean(played.returns())),
            reliable=headline.low is not None,
            headline=headline,
            estimates={headline.name: headline},
            effective_sample_size=len(played.lengths),
            discount=gamma,
            doubts=[] if headline.low is not None else ["one episode gives no interval"],
        )
    return found


def compare_in_env(
    policies: Mapping[str, Policy],
    policy_id: str,
    champion: Policy | None,
    env: EnvConfig,
    config: EvaluationConfig,
    promotion: PromotionConfig,
    seed: int,
) -> Comparison:
    """The promotion rule for `policies[policy_id]`. Its rival takes its seat among the same others."""
    challenger, gamma = policies[policy_id], config.gamma or 1.0
    rival = champion or uniform_policy(challenger.observation_space, challenger.action_space)
    rival_name = "the uniform policy" if champion is None else "the champion"

    def returns(episodes: int, stage: int) -> np.ndarray:
        tables = ({**policies, policy_id: seated} for seated in (challenger, rival))
        starts = int(stream(seed, "promotion", stage).integers(2**31))
        played = (play(table, env, episodes, starts)[policy_id] for table in tables)
        return np.stack([one.returns(gamma) for one in played])

    both = returns(FIRST_LOOK if config.episodes >= 2 * FIRST_LOOK else config.episodes, 0)
    if both.shape[1] < config.episodes and not out_of_reach(promotion, *both):
        both = np.hstack([both, returns(config.episodes - both.shape[1], 1)])
    ours, theirs, difference = Uncertain.mean_of(both[0]), Uncertain.mean_of(both[1]), paired(*both)
    verdict, reason = decide(promotion, ours, difference, rival_name)
    return Comparison(
        verdict=verdict,
        reason=reason,
        basis="rollouts",
        rival_name=rival_name,
        challenger=ours.estimate("rollouts"),
        rival=theirs.estimate("rollouts"),
        difference=difference.estimate("difference", CONFIDENCE),
        episodes=both.shape[1],
        discount=gamma,
        margin=promotion.margin,
        min_return=promotion.min_return,
        seed=seed,
    )
