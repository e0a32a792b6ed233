"""Rules for choosing actions while exploring. Each knows the true probability of what it chose."""

import torch
from pydantic import Field
from torch import Tensor, nn

from policyline.rllib_core.batch.rows import Columns
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.distributions import IMPOSSIBLE, Categorical, ClippedGaussian, Continuous
from policyline.rllib_core.policy.joint import JointDistribution, join
from policyline.rllib_core.settings import Scheduled, Settings, import_named, value_at


class ExplorationConfig(Settings):
    kind: str = Field("sampling", description="`sampling`, `epsilon_greedy`, `gaussian` or `module:Class`.")
    amount: Scheduled = Field(0.1, description="Epsilon, or the noise's deviation as a share of half the range.")


class Exploration(nn.Module):
    """Samples the policy's own distribution. Override `behaviour`, or both `sample` and `log_prob`."""

    amount: Tensor

    def __init__(self, config: ExplorationConfig, distribution: JointDistribution) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("amount", torch.zeros(()))
        self.advance(0, 1)

    def advance(self, step: int, total_steps: int) -> None:
        """Moves the schedule. The amount is a buffer, so it travels with the weights."""
        self.amount.fill_(value_at(self.config.amount, step, total_steps))

    def behaviour(self, distribution: JointDistribution, parameters: Tensor) -> tuple[JointDistribution, Tensor]:
        """The distribution that actions really come from, and its parameters."""
        return distribution, parameters

    def sample(self, distribution: JointDistribution, parameters: Tensor, noise: Tensor) -> dict[str, Tensor]:
        distribution, parameters = self.behaviour(distribution, parameters)
        return distribution.sample(parameters, noise)

    def log_prob(self, distribution: JointDistribution, parameters: Tensor, action: Columns) -> Tensor:
        distribution, parameters = self.behaviour(distribution, parameters)
        return distribution.log_prob(parameters, action)


def _require(distribution: JointDistribution, family: type, kind: str) -> None:
    for part in distribution.parts:
        if not isinstance(part, family):
            raise InputError(f"algorithm.exploration.kind {kind} does not suit {part.leaf.name}, a {part.leaf.space}")


class EpsilonGreedy(Exploration):
    """The best action, or with probability epsilon any that the mask allows."""

    def __init__(self, config: ExplorationConfig, distribution: JointDistribution) -> None:
        super().__init__(config, distribution)
        _require(distribution, Categorical, config.kind)
        if max(value_at(config.amount, step, 1) for step in (0, 10**18)) > 1:
            raise InputError("algorithm.exploration.amount is a probability for epsilon_greedy: at most 1")

    def behaviour(self, distribution: JointDistribution, parameters: Tensor) -> tuple[JointDistribution, Tensor]:
        pieces = []
        for part, own in distribution.each(parameters):
            logits = part.per_element(own)
            even = self.amount.to(own.dtype) / part.choices
            if distribution.mask_sizes or part.mask_size < part.width:
                allowed = (logits > IMPOSSIBLE / 2).to(own.dtype)
                even = self.amount * allowed / allowed.sum(-1, keepdim=True)
            best = logits.argmax(-1, keepdim=True) == torch.arange(part.choices, device=own.device)
            pieces.append(torch.where(best, even + (1 - self.amount), even).log().clamp(min=IMPOSSIBLE).flatten(1))
        return distribution, join(pieces)


class GaussianNoise(Exploration):
    """The greedy action plus Gaussian noise, clipped to the bounds."""

    def __init__(self, config: ExplorationConfig, distribution: JointDistribution) -> None:
        super().__init__(config, distribution)
        _require(distribution, Continuous, config.kind)
        self.noisy = JointDistribution([ClippedGaussian(part.leaf) for part in distribution.parts])
        self.noisy.requires_grad_(False)

    def behaviour(self, distribution: JointDistribution, parameters: Tensor) -> tuple[JointDistribution, Tensor]:
        pieces = []
        for part, own in distribution.each(parameters):
            mean = part.to_unit(part.sample(own, None))
            pieces += [mean, self.amount.clamp(min=1e-4).log().expand_as(mean)]
        return self.noisy, join(pieces)


def build_exploration(config: ExplorationConfig, distribution: JointDistribution) -> Exploration:
    known = {"sampling": Exploration, "epsilon_greedy": EpsilonGreedy, "gaussian": GaussianNoise}
    if config.kind not in known and ":" not in config.kind:
        raise InputError(f"algorithm.exploration.kind must be one of {', '.join(known)} or module:Class")
    return (known.get(config.kind) or import_named(config.kind, Exploration))(config, distribution)
