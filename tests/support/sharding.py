"""Batches and algorithms for comparing one learner with several."""

import torch
from contract import SPACES, build
from torch import nn

from policyline.rllib_core.algorithms.base import Algorithm, Loss, Phase
from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.algorithms.config import OnPolicyConfig
from policyline.rllib_core.algorithms.optimizers import SGD
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.learning.host import HostSetup
from policyline.rllib_core.learning.learner import LearnerSetup
from policyline.rllib_core.sampling.config import EnvConfig
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.sampling.sampler import Sampler, SamplerSetup


class ProbeConfig(OnPolicyConfig):
    learning_rate: float = 1.0
    epochs: int = 1
    stop_above: float = 1e9


class Probe(Algorithm):
    """A row's gradient for `weight` is its reward, so a step can be worked out by hand."""

    Config = ProbeConfig

    def build(self):
        self.weight, self.rare = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def phases(self):
        return [Phase("probe", self.loss, [self.weight, self.rare], SGD())]

    def loss(self, batch, scalars):
        rows = self.weight * batch["reward"]
        if (large := batch["reward"] >= 100).any():
            rows = rows + self.rare * large
        return Loss(rows, {"reward": batch["reward"], "root": batch["reward"].sqrt()})

    def should_stop(self, stats, scalars):
        return stats["reward"] > scalars["stop_above"]


class Untraceable(Probe):
    """Its loss holds a Python number that changes, which a trace would freeze."""

    calls = 0

    def loss(self, batch, scalars):
        self.calls += 1
        return Loss(self.weight * (batch["reward"] + self.calls), {"reward": batch["reward"]})


def rows_of(rewards, obs=None):
    """One-step episodes on the `discrete` spaces."""
    count = len(rewards)
    obs = torch.zeros(count, *SPACES["discrete"][0].shape) if obs is None else obs
    ended = torch.ones(count, dtype=torch.bool)
    columns = {"obs": obs, "next_obs": obs, "action": torch.zeros(count, dtype=torch.int64)}
    return Rollout.from_rows(
        columns | {"reward": torch.tensor(rewards).float(), "terminated": ended, "truncated": ~ended}
    )


def sampled(algorithm, space, count, length=7, envs=3):
    """`count` consecutive rollouts of the algorithm's policy."""
    config = EnvConfig(id="contract:SpaceEnv", kwargs={"space": space})
    sampler = Sampler(
        {"default": algorithm.policy}, make_envs(config, envs), SamplerSetup(0, length, envs, slots=count)
    )
    sampler.reset(0)
    return [sampler.sample(number).rollouts["default"][0] for number in range(count)]


def host_setup(algorithm, example, mode="eager", device_bytes=1 << 62, cache=None, **settings):
    learner = LearnerSetup(0, 1000, mode, cache, device_bytes)
    return HostSetup({"default": Blueprint.of(algorithm)}, {"default": example}, learner, **settings)


def probe_setup(example, kind="sharding:Probe", mode="eager", **settings):
    return host_setup(build(kind, "discrete", **settings), example, mode, dtype=torch.float64)


def learn(learners, rollouts, first=0):
    """Takes a host or a group through the rollouts. Gives what each iteration learned."""
    learned = []
    for number, rollout in enumerate(rollouts, first):
        learners.load(number, {"default": [rollout]})
        learned.append(learners.learn(number, 20 * number, 20 * number + 20).learned["default"])
    return learned


def assert_same_state(found, expected, tolerance=0.0):
    torch.testing.assert_close(dict(found), dict(expected), rtol=tolerance, atol=tolerance, check_device=False)
