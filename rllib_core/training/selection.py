"""Keeps the snapshot that did best on the validation seeds."""

import copy
from collections.abc import Mapping

from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.spec import Spec


class Selection:
    """Without an env, or when several policies learn and so change each other's scores, the latest is kept."""

    def __init__(self, spec: Spec, algorithms: Mapping[str, Algorithm], score: float | None = None) -> None:
        self.spec, self.best, self.score = spec, dict(algorithms), score
        self.intervals = spec.evaluation.validations if spec.env and len(spec.model_names) == 1 else 0

    def is_due(self, step: int, next_step: int) -> bool:
        total = self.spec.total_steps
        only_candidate = self.score is None and next_step >= total
        return next_step * self.intervals // total > step * self.intervals // total and not only_candidate

    def consider(self, networks: Mapping[str, Mapping[str, Tensor]]) -> float:
        """Scores the networks, and keeps them unless an earlier snapshot did better."""
        spec, candidates = self.spec, self.with_weights(networks)
        assert spec.env
        seed = int(stream(spec.seed, "validation").integers(2**62))
        policies = {name: algorithm.policy for name, algorithm in candidates.items()}
        (trained,) = networks
        played = play(policies, spec.env, spec.evaluation.validation_episodes, seed)[trained]
        score = float(played.returns(1.0 if spec.evaluation.gamma is None else spec.evaluation.gamma).mean())
        if self.score is None or score >= self.score:
            self.best, self.score = candidates, score
        return score

    def with_weights(self, networks: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Algorithm]:
        """All the policies, with `networks` in those that learn."""
        algorithms = dict(self.best)
        for name, weights in networks.items():
            algorithms[name] = copy.deepcopy(algorithms[name])
            algorithms[name].load_state_dict(weights)
        return algorithms
