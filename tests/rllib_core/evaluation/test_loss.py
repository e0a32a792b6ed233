import json
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tabular import Mdp, dataset_of, logged
from torch import nn

from policyline.rllib_core.algorithms.bc import BC
from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.algorithms.saved import load_policy, save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.evaluation.logs import evaluate_on_logs
from policyline.rllib_core.offline import dataset as datasets
from policyline.rllib_core.offline import episodes as episodes_module
from policyline.rllib_core.policy.networks import NetworkConfig

MDP = Mdp.random(horizon=8, stop=0.3)
LOG = MDP.log(MDP.uniform(), 101, seed=0)


class Normed(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(shapes["obs"][0]), nn.Dropout(0.5))

    def forward(self, features):
        return self.layers(features["obs"])


class SelfSupervised(Normed):
    def self_supervised_loss(self, features):
        return 7 * features["obs"].sum(1)


class Cloning(BC):
    """Inherits its loss."""


def reward(algorithm, columns):
    assert not torch.is_grad_enabled()
    return columns["reward"]


def one_number(algorithm, columns):
    return columns["reward"].mean()


def undefined(algorithm, columns):
    return columns["reward"] * torch.nan


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])


def build(algorithm="bc", seed=0, **network):
    sides = spaces.Discrete(5), spaces.Discrete(2)
    return Blueprint(parse_algorithm(algorithm), NetworkConfig(hidden=(8,), **network), *sides).build(seed)


def loss(algorithm, dataset, **settings):
    return evaluate_on_logs(algorithm, dataset, EvaluationConfig(**settings), loss_only=True).loss


@pytest.fixture
def dataset(tmp_path):
    return dataset_of(LOG, tmp_path / "log", build().policy)


def test_the_loss_is_the_mean_over_rows_and_not_over_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(episodes_module, "CHUNK_ROWS", 4)
    log = logged([[(0, 0, 1, 0.5)] * 4, [(0, 0, 1, 0.5)] * 4, [(0, 0, 11, 0.5)] * 2])
    found = evaluate_on_logs(build(), dataset_of(log, tmp_path, build().policy), EvaluationConfig(loss="mine:reward"))
    assert (found.loss, found.rows, found.episodes) == (3, 10, 3)
    assert json.dumps(found.model_dump(mode="json"), allow_nan=False)


@pytest.mark.parametrize("kind", ["bc", "mine:Cloning"])
def test_the_default_is_the_algorithms_own_loss(dataset, kind):
    algorithm = build(kind)
    parameters = algorithm.policy.parameters_of({"obs": torch.tensor(LOG["obs"])})
    expected = -algorithm.policy.log_prob(parameters, {"action": torch.tensor(LOG["action"])}).mean()
    assert loss(algorithm, dataset) == pytest.approx(float(expected))


def test_a_networks_self_supervised_loss_comes_before_the_algorithms_and_after_the_users(dataset):
    algorithm = build(kind="mine:SelfSupervised")
    assert loss(algorithm, dataset) == pytest.approx(7)
    assert loss(algorithm, dataset, loss="mine:reward") == pytest.approx(LOG["reward"].mean())


@pytest.mark.parametrize(
    ("engine", "kinds"), [("local", ["dqn", "cql", "bc"]), pytest.param("ray", [], marks=pytest.mark.slow)]
)
def test_no_row_is_lost_or_repeated_however_the_log_is_divided(dataset, tmp_path, monkeypatch, engine, kinds):
    algorithms = [build("ppo", memory="gru"), *map(build, kinds)]
    expected = [loss(algorithm, dataset) for algorithm in algorithms]
    monkeypatch.setattr(datasets, "PARTITION_BYTES", 10_000)
    monkeypatch.setattr(episodes_module, "CHUNK_ROWS", 37)
    divided = dataset_of(LOG, tmp_path / "log", build().policy, engine=engine)
    assert divided.partitions == 3
    with divided.engine_running():
        assert [loss(algorithm, divided) for algorithm in algorithms] == pytest.approx(expected, rel=1e-6)


def test_evaluating_is_repeatable_and_changes_nothing(dataset):
    algorithm = build(kind="mine:Normed").train()
    before = {name: value.clone() for name, value in algorithm.state_dict().items()}
    first, second = (evaluate_on_logs(algorithm, dataset, EvaluationConfig(gamma=0.9)) for _ in range(2))
    assert first == second
    assert algorithm.training
    torch.testing.assert_close(dict(algorithm.state_dict()), before, rtol=0, atol=0)


def test_each_call_uses_the_weights_and_the_logs_that_it_is_given(dataset, tmp_path):
    old, new = build("dqn", seed=0), build("dqn", seed=1)
    other = dataset_of(LOG | {"reward": LOG["reward"] + 5}, tmp_path / "other", old.policy)
    losses = [loss(old, dataset), loss(new, dataset), loss(new, other)]
    assert len(set(losses)) == 3
    save_policy(old, tmp_path / "saved")
    assert loss(load_policy(tmp_path / "saved"), dataset) == losses[0]


def test_a_bare_policy_is_valued_without_a_loss(dataset):
    found = evaluate_on_logs(build().policy, dataset, EvaluationConfig(gamma=0.9))
    assert found.loss is None
    assert np.isfinite(found.headline.value)


def test_logs_with_no_episodes_are_refused(dataset):
    with pytest.raises(InputError, match="no episodes"):
        loss(build(), dataset.split(0)[1])


@pytest.mark.parametrize(
    ("name", "message"), [("one_number", "one value for each"), ("LOG", "not a function"), ("absent", "import")]
)
def test_a_bad_loss_function_is_refused(dataset, name, message):
    with pytest.raises(InputError, match=message):
        loss(build(), dataset, loss=f"mine:{name}")


def test_a_loss_that_is_not_finite_is_left_out_with_a_note(dataset):
    found = evaluate_on_logs(build(), dataset, EvaluationConfig(loss="mine:undefined"), loss_only=True)
    assert (found.loss, found.notes) == (None, ["The loss is left out: it is nan on these logs."])
