"""Distributions over one leaf of an action space.

Actions and log-probabilities are in the environment's units. Noise is an input, so that a graph which samples is
still a pure function.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.encodings import log_normal_cdf
from policyline.rllib_core.policy.spaces import Leaf

IMPOSSIBLE = -1e30
"""The logit of a masked action. It is finite, so that 0 · logit is 0."""
MOST_CHOICES = 100_000
_UNBOUNDED = 1e9
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(nn.Module):
    """The interface. Subclasses set the four widths; every tensor has one leading batch axis."""

    inputs: int
    """Network outputs that it takes."""
    width: int
    """Columns that `parameterize` makes of them."""
    gumbels: int = 0
    normals: int = 0
    """Columns of standard Gumbel or standard normal noise that `sample` takes: one kind or the other."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.leaf = leaf

    def parameterize(self, outputs: Tensor) -> Tensor:
        """Everything that the other methods need, given the network's outputs."""
        return outputs

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        """[B, *leaf.shape] actions. Without noise, the greedy ones."""
        raise NotImplementedError

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self, parameters: Tensor) -> Tensor:
        raise NotImplementedError

    def _constant(self, name: str, values: np.ndarray) -> None:
        self.register_buffer(name, torch.from_numpy(np.array(values)), persistent=False)


class Categorical(Distribution):
    """An independent choice for each element of a Discrete, MultiDiscrete, MultiBinary or integer Box."""

    low: Tensor
    exists: Tensor
    position: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        low, high = (bound.ravel() for bound in leaf.bounds)
        if (high.astype(float) - low + 1).max() * leaf.size > MOST_CHOICES:
            raise InputError(f"{leaf.name} has more than {MOST_CHOICES:,} choices; make it a float Box")
        sizes = high.astype(np.int64) - low + 1
        self.choices, self.mask_size = int(sizes.max()), int(sizes.sum())
        self.inputs = self.width = self.gumbels = leaf.size * self.choices
        exists = (np.arange(self.choices) < sizes[:, None]).ravel()
        # Acting costs about a microsecond an operation, so the common case skips those that would do nothing.
        self.plain = leaf.shape == () and leaf.dtype == np.int64 and low[0] == 0
        self._constant("low", low.astype(np.int64))
        self._constant("exists", exists)
        self._constant("position", exists.cumsum() - 1)

    def parameterize(self, outputs: Tensor) -> Tensor:
        return outputs if self.mask_size == self.width else torch.where(self.exists, outputs, IMPOSSIBLE)

    def masked(self, parameters: Tensor, mask: Tensor) -> Tensor:
        """Rules out the choices where `mask` is 0. A mask that allows nothing is read as allowing everything."""
        allowed = self.per_element((mask.flatten(1) != 0).index_select(1, self.position) & self.exists)
        allowed = allowed | (allowed.to(parameters.dtype).sum(-1, keepdim=True) == 0)
        return torch.where(allowed.flatten(1), parameters, IMPOSSIBLE)

    def per_element(self, flat: Tensor) -> Tensor:
        return flat.reshape(-1, self.leaf.size, self.choices)

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        scores = parameters if noise is None else parameters + noise
        if self.plain:
            return scores.argmax(1)
        action = (self.per_element(scores).argmax(-1) + self.low).reshape(-1, *self.leaf.shape)
        return action.to(torch.uint8) if self.leaf.dtype == np.uint8 else action

    def chosen(self, action: Tensor) -> Tensor:
        """A [B, elements, choices] mask of `action`. Selecting by it has a cheaper gradient than a gather."""
        index = action.reshape(-1, 1) if self.plain else action.reshape(-1, self.leaf.size).long() - self.low
        return index.unsqueeze(-1) == torch.arange(self.choices, device=action.device)

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        return torch.where(self.chosen(action), self.per_element(parameters).log_softmax(-1), 0.0).sum((1, 2))

    def entropy(self, parameters: Tensor) -> Tensor:
        logs = self.per_element(parameters).log_softmax(-1)
        return -(logs.exp() * logs.clamp(min=-1e4)).sum((1, 2))


class Continuous(Distribution):
    """A float Box, with −1 to 1 mapped onto each element's bounds. Parameters are means, then log deviations."""

    low: Tensor
    high: Tensor
    centre: Tensor
    radius: Tensor
    free: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self.normals, self.width = leaf.size, 2 * leaf.size
        exact_low, exact_high = (bound.ravel().astype(np.float64) for bound in leaf.bounds)
        self.bounded = (exact_low > -_UNBOUNDED) & (exact_high < _UNBOUNDED)
        largest = np.finfo(np.float32).max
        low, high = (bound.clip(-largest, largest).astype(np.float32) for bound in (exact_low, exact_high))
        # Rounding to float32 must not move a bound outwards.
        low = np.where(low < exact_low, np.nextafter(low, high), low)
        high = np.where(high > exact_high, np.nextafter(high, low), high)
        span = np.where(self.bounded, exact_high, 0) - np.where(self.bounded, exact_low, 0)
        centre = np.where(self.bounded, low + span / 2, np.clip(0, exact_low + 1, exact_high - 1))
        self._constant("low", low)
        self._constant("high", high)
        self._constant("centre", centre.astype(np.float32))
        self._constant("radius", np.where(span > 0, span / 2, 1).astype(np.float32))
        self._constant("free", (low < high).astype(np.float32))

    def to_unit(self, action: Tensor) -> Tensor:
        return (action.reshape(-1, self.leaf.size) - self.centre) / self.radius

    def from_unit(self, unit: Tensor) -> Tensor:
        action = torch.minimum(torch.maximum(self.centre + self.radius * unit, self.low), self.high)
        return action.reshape(-1, *self.leaf.shape)

    def entropy(self, parameters: Tensor) -> Tensor:
        """That of the Gaussian before it is bounded."""
        return (self._moments(parameters)[1] + (0.5 + _LOG_ROOT_TWO_PI)).sum(1)

    def _moments(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        return parameters[:, : self.leaf.size], parameters[:, self.leaf.size :]

    def _gaussian(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        mean, log_std = self._moments(parameters)
        return mean if noise is None else mean + log_std.exp() * noise


class ClippedGaussian(Continuous):
    """A Gaussian with a learned, state-independent deviation. A bound has all the mass beyond it.

    Learning from that mass is the clipped action policy gradient (Fujita and Maeda, 2018).
    """

    def __init__(self, leaf: Leaf, log_std: float = 0.0) -> None:
        super().__init__(leaf)
        self.inputs = leaf.size
        self.log_std = nn.Parameter(torch.full((leaf.size,), log_std))

    def parameterize(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, self.log_std.expand_as(outputs)], 1)

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        return self.from_unit(self._gaussian(parameters, noise))

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self._moments(parameters)
        flat = action.reshape(-1, self.leaf.size)
        z = (self.to_unit(flat) - mean) * (-log_std).exp()
        density = -0.5 * z * z - log_std - (self.radius.log() + _LOG_ROOT_TWO_PI)
        top = flat >= self.high
        mass = log_normal_cdf(torch.where(top, -z, z))
        return (torch.where(top | (flat <= self.low), mass, density) * self.free).sum(1)


class SquashedGaussian(Continuous):
    """tanh of a Gaussian whose deviation depends on the observation (Haarnoja et al., 2018)."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self.inputs = self.width
        if not self.bounded.all():
            raise InputError(f"{leaf.name} needs finite bounds for this algorithm")

    def parameterize(self, outputs: Tensor) -> Tensor:
        mean, log_std = self._moments(outputs)
        return torch.cat([mean, log_std.clamp(-10.0, 2.0)], 1)

    def sample(self, parameters: Tensor, noise: Tensor | None) -> Tensor:
        return self.from_unit(self._gaussian(parameters, noise).tanh())

    def log_prob(self, parameters: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self._moments(parameters)
        unit = self.to_unit(action).clamp(-1 + 1e-6, 1 - 1e-6)
        above, below = (1 + unit).log(), (1 - unit).log()
        z = (0.5 * (above - below) - mean) * (-log_std).exp()
        density = -0.5 * z * z - log_std - above - below - (self.radius.log() + _LOG_ROOT_TWO_PI)
        return (density * self.free).sum(1)

    def reparameterized(self, parameters: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A differentiable sample and its log-density, both in −1 to 1 rather than the environment's units."""
        raw = self._gaussian(parameters, noise)
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
        density = -0.5 * noise * noise - self._moments(parameters)[1] - _LOG_ROOT_TWO_PI - log_slope
        return raw.tanh(), density.sum(1)
