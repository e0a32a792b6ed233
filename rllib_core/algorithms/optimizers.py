"""Optimizers as pure functions of a flat parameter vector, so that they trace and can be gated."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

State = dict[str, Tensor]


class Optimizer(Protocol):
    def initial_state(self, parameters: Tensor) -> State: ...

    def step(self, parameters: Tensor, gradient: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        """The new parameters and state. It changes nothing in place."""
        ...


@dataclass(frozen=True)
class Adam:
    """Kingma and Ba (2015), computed as `torch.optim.Adam` does."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def initial_state(self, parameters: Tensor) -> State:
        # The running powers of the betas stand in for a step count, which would cost a pow for each element.
        power = parameters.new_ones((), dtype=torch.float64)
        moment = torch.zeros_like(parameters)
        return {"mean": moment, "square": moment.clone(), "power1": power, "power2": power.clone()}

    def step(self, parameters: Tensor, gradient: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        power1, power2 = state["power1"] * self.beta1, state["power2"] * self.beta2
        mean = state["mean"].lerp(gradient, 1 - self.beta1)
        square = state["square"].lerp(gradient * gradient, 1 - self.beta2)
        root = (1 - power2).sqrt()
        size, floor = (rate * root / (1 - power1)).to(mean.dtype), (self.epsilon * root).to(mean.dtype)
        stepped = parameters - size * mean / (square.sqrt() + floor)
        return stepped, {"mean": mean, "square": square, "power1": power1, "power2": power2}


@dataclass(frozen=True)
class SGD:
    """Plain gradient descent."""

    def initial_state(self, parameters: Tensor) -> State:
        return {}

    def step(self, parameters: Tensor, gradient: Tensor, state: State, rate: Tensor) -> tuple[Tensor, State]:
        return parameters - rate * gradient, state
