"""What no trainer can beat on this machine: the environments' own rate, and that of the matrix products."""

from contextlib import closing

import numpy as np
import torch
from samples import timed
from torch.utils.flop_counter import FlopCounterMode

from policyline.rllib_core import Trainer, parse_spec
from policyline.rllib_core.sampling.factory import make_envs
from policyline.rllib_core.training.placement import cores


def limits(settings):
    """Steps a second if training did nothing but step its environments, or nothing but multiply."""
    spec = parse_spec({"name": "limits", **settings, "resources": {"mode": "eager", "env_processes": 0}})
    with Trainer(spec) as trainer:
        trainer.start()
        source, learners = trainer.pipeline.source, trainer.pipeline.learners
        batch = source.sample(0)
        learners.load(0, batch.rollouts)
        with FlopCounterMode(display=False) as counter:
            learners.learn(0, 0, batch.steps)
    return {"env": _env_rate(spec.env, batch), "floor": _peak_flops() * batch.steps / counter.get_total_flops()}


def _env_rate(config, batch):
    """On one core, with the batch's actions in a random order."""
    actions = {name: rollout.rows().under("action") for name, (rollout,) in batch.rollouts.items()}
    rng, count = np.random.default_rng(0), config.num_envs
    moves = [
        {
            name: {leaf: column.numpy() for leaf, column in own.take(rng.integers(own.rows, size=count)).items()}
            for name, own in actions.items()
        }
        for _ in range(100)
    ]
    with closing(make_envs(config, count)) as envs:
        envs.reset(list(range(count)))
        return len(moves) * count / timed(lambda: [envs.step(move) for move in moves], 0.5)


def _peak_flops():
    """The best that large float32 products reach on all cores."""
    torch.set_num_threads(cores())
    square = torch.randn(1024, 1024)
    return 2 * 1024**3 / min(timed(lambda: square @ square) for _ in range(120))
