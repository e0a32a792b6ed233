"""Runs policies in environments, a rollout at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.ops.seeding import Streams, stream
from policyline.rllib_core.policy.graph import Chance
from policyline.rllib_core.policy.policy import Policy
from policyline.rllib_core.sampling.actor import Actor, Weights
from policyline.rllib_core.sampling.envs import EnvError, Envs
from policyline.rllib_core.sampling.recorder import Recorder, Tally

_DEFER_FROM = 16
"""From this rollout length, log-probabilities are cheaper afterwards in one batch than at every step."""


@dataclass
class Batch:
    """An iteration's experience: for each policy, a rollout from each sampler."""

    rollouts: dict[str, list[Rollout]]
    steps: int
    tallies: dict[str, Tally] = field(default_factory=dict)


@dataclass(frozen=True)
class SamplerSetup:
    """A sampler runs environments `offset` onwards of `total`. Seeds and noise belong to those numbers."""

    seed: int
    length: int
    total: int
    offset: int = 0
    explore: bool = True
    slots: int = 1
    pinned: bool = False
    device: str = "cpu"
    log_probs: bool = True


class Sampler:
    def __init__(self, policies: Mapping[str, Policy], envs: Envs, setup: SamplerSetup) -> None:
        self.envs, self.setup = envs, setup
        self.recorders = {}
        self._streams = {name: Streams(setup.seed, f"actions of {name}") for name in envs.seats}
        for name, seats in envs.seats.items():
            policy = policies[name]
            chance: Chance = "action_logp" if setup.length < _DEFER_FROM else "parameters"
            explore, rows = setup.explore or policy.always_explores, envs.count * seats.per_env
            actor = Actor(policy, rows, explore, setup.device, chance if setup.log_probs else None)
            self.recorders[name] = Recorder(actor, setup.length, setup.slots, setup.pinned, setup.offset, seats.per_env)

    def reset(self, iteration: int, once: bool = False) -> None:
        """Starts fresh episodes, with seeds that belong to `iteration`."""
        setup = self.setup
        seeds = stream(setup.seed, "envs", iteration).integers(2**31 - 2**17, size=setup.total)
        for name, obs in self.envs.reset(seeds[setup.offset :][: self.envs.count].tolist(), once).items():
            self.recorders[name].restart(obs)

    def speed_up(self) -> "Sampler":
        """Worth calling before more than a few hundred steps."""
        for recorder in self.recorders.values():
            recorder.actor.speed_up()
        return self

    def load(self, weights: Mapping[str, Weights]) -> None:
        for name, own in weights.items():
            self.recorders[name].actor.load(own)

    def sample(self, iteration: int, weights: Mapping[str, Weights] | None = None) -> Batch:
        """The next rollout. Policies that `weights` leaves out keep what they have."""
        setup, recorders, step = self.setup, self.recorders, self.envs.step
        self.load(weights or {})
        for name, recorder in recorders.items():
            rng, seats = self._streams[name].at(iteration), recorder.per_env
            noise = recorder.policy.draw_noise(rng, setup.length, setup.total * seats)
            recorder.begin(noise[:, setup.offset * seats :][:, : recorder.width])
        try:
            for t in range(setup.length):
                for name, transition in step({name: recorder.act(t) for name, recorder in recorders.items()}).items():
                    recorders[name].record(t, transition)
        except (EnvError, AssertionError):
            # A bad observation makes a bad action, which an environment may trip over first.
            for recorder in recorders.values():
                recorder.check(t)
            raise
        finished = {name: recorder.finish() for name, recorder in recorders.items()}
        stepped = [
            rollout.steps["valid"].numpy().reshape(setup.length, self.envs.count, -1)
            for rollout, _ in finished.values()
        ]
        return Batch(
            {name: [rollout] for name, (rollout, _) in finished.items()},
            int(np.count_nonzero(np.concatenate(stepped, 2).any(2))),
            {name: tally for name, (_, tally) in finished.items()},
        )

    def close(self) -> None:
        self.envs.close()
