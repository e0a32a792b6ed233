import itertools

import numpy as np
import pytest
import torch

from policyline.rllib_core.batch.replay import Replay
from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.batch.sum_tree import SumTree
from policyline.rllib_core.ops.conversion import copy_tensors, to_tensors

CPU = torch.device("cpu")


class World:
    """Every observation is a new number, so `steps` can say what followed each one."""

    def __init__(self, length, width, end_chance, seed=0):
        self.shape, self.end_chance, self.rng = (length, width), end_chance, np.random.default_rng(seed)
        self.numbers, self.steps, self.history = itertools.count(1), {}, [[] for _ in range(width)]
        self.restart()

    def restart(self):
        self.obs = [None] * self.shape[1]

    def rollout(self):
        steps = {name: np.zeros(self.shape, bool) for name in ("valid", "first", "end", "terminated", "truncated")}
        steps |= {"obs": np.zeros(self.shape, np.int64), "reward": self.rng.random(self.shape, np.float32)}
        final = []
        for at in np.ndindex(self.shape):
            column = at[1]
            steps["first"][at] = self.obs[column] is None
            if steps["first"][at] and self.end_chance and self.rng.random() < 0.3:
                continue
            obs, following, draw = self.obs[column] or next(self.numbers), next(self.numbers), self.rng.random()
            done, terminated = draw < self.end_chance, draw < self.end_chance / 2
            steps["obs"][at], steps["valid"][at] = obs, True
            steps["terminated"][at], steps["truncated"][at] = terminated, done and not terminated
            steps["end"][at] = done or at[0] == self.shape[0] - 1
            final += [following] * int(steps["end"][at])
            self.steps[obs] = steps["reward"][at], following, terminated
            self.history[column].append(obs)
            self.obs[column] = None if done else following
        steps["action"] = -steps["obs"]
        return Rollout(SampleBatch(to_tensors(steps)), SampleBatch(obs=torch.tensor(final, dtype=torch.int64)))

    def transition(self, obs, count, gamma):
        total, discount = 0.0, 1.0
        for _ in range(count):
            if obs in self.steps:
                reward, obs, terminated = self.steps[obs]
                total, discount = total + discount * reward, discount * gamma * (not terminated)
        return total, discount, obs


def filled(world, capacity, rollouts, alpha=0.0):
    first = world.rollout()
    replay = Replay(first, capacity, CPU, alpha)
    replay.insert(first)
    for _ in range(rollouts - 1):
        replay.insert(world.rollout())
    return replay


@pytest.mark.parametrize("alpha", [0.0, 0.6])
@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize(("length", "width", "end_chance"), [(1, 1, 0.3), (4, 3, 0.2), (5, 2, 1.0), (3, 2, 0.0)])
def test_transitions_match_a_plain_model_through_wrapping_and_restarts(length, width, end_chance, count, alpha):
    world = World(length, width, end_chance)
    replay = filled(world, 24, 1, alpha)
    for iteration in range(40):
        if iteration % 7 == 3:
            world.restart()
        replay.insert(world.rollout())
        if not world.steps:
            assert not replay.filled
            continue
        rows = np.flatnonzero(replay.drawable)
        batch = replay.transitions(rows, count, 0.9)
        expected = [world.transition(obs, count, 0.9) for obs in batch["obs"].tolist()]
        found = np.stack([batch["reward"], batch["discount"], batch["next_obs"]], 1)
        np.testing.assert_allclose(found, expected, rtol=1e-5)
        assert torch.equal(batch["action"], -batch["obs"])
        for column, history in enumerate(world.history):
            held = sorted(batch["obs"][rows % width == column].tolist())
            assert held == history[len(history) - len(held) :]
            assert len(held) >= min(len(history), 24 // width // 2)
        assert set(replay.choose((2000,), world.rng)) == set(rows)


def test_rows_are_drawn_by_priority_and_weighted_against_it():
    replay = filled(World(4, 1, 0.0), 100, 1, alpha=0.5)
    rows = np.arange(4)
    replay.prioritise(rows, np.array([-1.0, 4.0, 25.0, np.nan]))
    shares = np.bincount(replay.choose((40_000,), np.random.default_rng(0))) / 40_000
    np.testing.assert_allclose(shares, np.array([1, 2, 5, 1]) / 9, atol=0.01)
    np.testing.assert_allclose(replay.importance(rows, 1.0), [1, 0.5, 0.2, 1], rtol=1e-5)
    replay.insert(World(4, 1, 0.0).rollout())
    np.testing.assert_allclose(replay.priorities.get(np.arange(4, 10)), [0, 5, 5, 5, 5, 0], rtol=1e-5)


@pytest.mark.parametrize("alpha", [0.0, 0.6])
def test_a_restored_buffer_goes_on_as_the_original(alpha):
    world = World(10, 1, 0.0)
    original, restored = filled(world, 100, 13, alpha), filled(World(10, 1, 0.5, seed=1), 100, 2, alpha)
    if alpha:
        original.prioritise(np.arange(20), np.arange(20.0))
    restored.load_state_dict(copy_tensors(original.state_dict()))
    assert len(restored) == 100
    following, draws = world.rollout(), []
    for replay in (original, restored):
        replay.insert(following)
        draws.append(replay.transitions(replay.choose((64,), np.random.default_rng(0)), 3, 0.9))
    torch.testing.assert_close(*draws, rtol=0, atol=0)
    torch.testing.assert_close(restored.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_images_stay_bytes_and_are_stored_once():
    rollout = World(2, 1, 0.0).rollout()
    for part in (rollout.steps, rollout.final):
        part["obs"] = torch.zeros(*part["obs"].shape, 8, 8, dtype=torch.uint8)
    assert Replay(rollout, 100, CPU).columns.nbytes == 101 * (64 + 8)


def test_the_extreme_quantiles_never_find_a_weight_of_zero():
    tree = SumTree(7)
    tree.set(np.arange(7), np.array([0, 0.1, 0, 0.2, 0.3, 0, 0]))
    assert tree.find(np.array([0.0, 0.2, 1.0])).tolist() == [1, 3, 4]
