import numpy as np
import pytest
import torch
from torch import tensor

from policyline.rllib_core.batch.rollout import Rollout, side_by_side
from policyline.rllib_core.batch.rows import SampleBatch, episode_starts
from policyline.rllib_core.batch.sequences import sequences, shuffled_minibatches


def log(obs, next_obs, ends):
    ends = tensor(ends).bool()
    return SampleBatch(obs=tensor(obs), next_obs=tensor(next_obs), terminated=ends, truncated=ends & False)


def test_episode_and_agent_ids_are_compared_apart():
    batch = log([0] * 4, [0] * 4, [0, 0, 1, 0])
    batch.update(episode_id=tensor([1, 0, 0, 0]), agent_id=tensor([0, 1, 1, 1]))
    assert episode_starts(batch).tolist() == [True, True, False, True]
    assert batch.take(slice(0, 0)).rows == 0


def test_rollouts_side_by_side_keep_every_next_observation():
    logs = log([1, 2, 4], [2, 3, 5], [0, 1, 0]), log([6, 8, 9], [7, 9, 10], [1, 0, 1])
    rows = side_by_side([Rollout.from_rows(rows) for rows in logs]).transitions()
    assert rows["obs"].tolist() == [1, 6, 2, 8, 4, 9]
    assert torch.equal(rows["next_obs"], rows["obs"] + 1)


def test_chunks_are_bounded_and_change_no_result():
    batch, sizes = SampleBatch(x=torch.arange(5000)), []
    doubled = batch.in_chunks(lambda part: sizes.append(part.rows) or {"x": 2 * part["x"]}, torch.device("cpu"))
    assert torch.equal(doubled["x"], 2 * batch["x"])
    assert len(sizes) > 1


def test_sequences_are_padded_and_empty_ones_left_out():
    valid = np.array([[1, 0], [1, 0], [1, 1]], bool)
    assert sequences(valid, 2).tolist() == [[0, 2], [4, -1], [5, -1]]


@pytest.mark.parametrize(("rows", "size"), [(65, 64), (64, 64), (3, 64), (100, 7)])
def test_each_epoch_uses_every_row_once_in_even_minibatches(rows, size):
    index = shuffled_minibatches(np.arange(rows)[:, None], size, 3, np.random.default_rng(0))
    for epoch in index.reshape(3, -1):
        assert sorted(epoch[epoch >= 0]) == list(range(rows))
    assert np.ptp((index >= 0).sum((1, 2))) <= 1
