import json
import sys
import uuid

import numpy as np
import pytest
import torch
from gymnasium import spaces
from linear_cartpole import EXPERT, FAIR, linear
from tabular import Mdp

from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.algorithms.saved import save_policy
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.dataset import open_dataset
from policyline.rllib_core.offline.writer import write_episodes
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.training.spec_file import parse_spec
from policyline.tasks.evaluate import compare_with_champion, evaluate_logs, evaluate_rollouts
from policyline.tasks.tracking.store import client, download, experiment_id

STATES, ACTIONS = spaces.Discrete(5), spaces.Discrete(2)
RUN = uuid.UUID(int=7).hex


class Matching:
    """Two agents are paid for choosing alike."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return STATES

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        agents, self.agents = self.agents, []
        outcome = 0, float(actions["left"] == actions["right"]), True, False, {}
        return tuple(dict.fromkeys(agents, part) for part in outcome)

    def close(self):
        pass


def always(action, states=STATES):
    algorithm = Blueprint(parse_algorithm("bc"), NetworkConfig(hidden=()), states, ACTIONS).build()
    algorithm.policy.head[0].weight.data.zero_()
    algorithm.policy.head[0].bias.data = torch.eye(2)[action]
    return algorithm


def saved(folder, **algorithms):
    for policy_id, algorithm in algorithms.items():
        save_policy(algorithm, folder / "policies" / policy_id)
    return {policy_id: folder / "policies" / policy_id for policy_id in algorithms}


@pytest.fixture
def run_id(name):
    return client().create_run(experiment_id(name)).info.run_id


@pytest.fixture
def logs(tmp_path):
    """A bandit in which action 1 pays 1 more."""
    mdp = Mdp.random(horizon=1)
    mdp.rewards[:] = [0, 1]
    write_episodes(mdp.log(mdp.uniform(), 2000, seed=0), tmp_path / "logs", STATES, ACTIONS)
    return str(tmp_path / "logs")


@pytest.fixture
def two_agents(monkeypatch):
    monkeypatch.setitem(sys.modules, "matching", sys.modules[__name__])
    policies = {agent: {"agents": [agent]} for agent in Matching.possible_agents}
    return parse_spec({"name": "a", "env": "matching:Matching", "policies": policies, "evaluation": {"episodes": 20}})


def test_a_run_keeps_its_score_its_loss_and_the_episodes_behind_that_loss(tmp_path, run_id):
    saved(tmp_path, default=linear(EXPERT))
    spec = parse_spec({"name": "a", "env": "CartPole-v1", "evaluation": {"episodes": 8}})
    found = evaluate_rollouts.fn(spec, run_id, str(tmp_path))["default"]
    metrics = client().get_run(run_id).data.metrics
    assert metrics["evaluation/rollouts/mean_return"] == found.mean_return == 500
    assert 0 < metrics["evaluation/rollouts/loss"] == found.loss < np.log(2)
    recorded = open_dataset(DataConfig(path=str(download(f"runs:/{run_id}/held-out/default", tmp_path))))
    assert (recorded.episodes, recorded.deterministic) == (4, False)


def test_an_offline_run_is_evaluated_on_the_episodes_that_it_held_out(tmp_path, run_id, logs):
    saved(tmp_path, default=always(1))
    found = evaluate_logs.fn(parse_spec({"name": "a", "data": {"path": logs}}), run_id, str(tmp_path))["default"]
    assert found.episodes == open_dataset(DataConfig(path=logs)).split(0.1)[1].episodes
    assert found.headline.low < 1 < found.headline.high
    kept = json.loads(download(f"runs:/{run_id}/evaluation/logs.json", tmp_path).read_text())
    assert kept == found.model_dump(mode="json")


@pytest.mark.parametrize(
    ("challenger", "champion", "verdict"),
    [(1, None, "promoted"), (0, None, "rejected"), (1, 0, "promoted"), (0, 1, "rejected"), (1, 1, "inconclusive")],
)
def test_without_an_env_the_logs_decide(tmp_path, logs, challenger, champion, verdict):
    spec = parse_spec({"name": "a", "data": {"path": logs}, "evaluation": {"data": {"path": logs}}})
    rival = None if champion is None else saved(tmp_path, old=always(champion))["old"]
    found = compare_with_champion(spec, RUN, "default", saved(tmp_path, default=always(challenger)), rival)
    assert (found.verdict, found.basis, found.episodes) == (verdict, "logs", 2000)


def test_with_nothing_held_out_nothing_is_promoted(tmp_path, logs):
    spec = parse_spec({"name": "a", "data": {"path": logs, "held_out": 0}})
    found = compare_with_champion(spec, RUN, "default", saved(tmp_path, default=always(1)), None)
    assert (found.verdict, found.reason) == ("inconclusive", "No episodes are held out to compare on.")


def test_a_change_of_spaces_is_never_promoted(tmp_path, logs):
    spec = parse_spec({"name": "a", "data": {"path": logs}})
    champion = saved(tmp_path, old=always(0, spaces.Discrete(4)))["old"]
    found = compare_with_champion(spec, RUN, "default", saved(tmp_path, default=always(1)), champion)
    assert found.verdict == "inconclusive"
    assert "observation space" in found.reason


def test_seeds_are_new_to_each_run_and_the_same_on_a_retry(tmp_path):
    spec = parse_spec({"name": "a", "env": "CartPole-v1", "evaluation": {"episodes": 10}})
    policies, runs = saved(tmp_path, default=linear(FAIR)), (RUN, RUN, uuid.UUID(int=8).hex)
    first, retry, other = (compare_with_champion(spec, run, "default", policies, None) for run in runs)
    assert first == retry
    assert first.challenger.value != other.challenger.value


@pytest.mark.parametrize(("partner", "verdict"), [(1, "promoted"), (0, "rejected")])
def test_a_policy_and_its_champion_play_among_the_same_partners(tmp_path, two_agents, partner, verdict):
    policies = saved(tmp_path, left=always(1), right=always(partner))
    found = compare_with_champion(two_agents, RUN, "left", policies, saved(tmp_path, old=always(0))["old"])
    assert (found.verdict, found.challenger.value, found.rival.value) == (verdict, partner, 1 - partner)


def test_each_of_several_policies_has_its_own_loss_and_count_of_steps(tmp_path, run_id, two_agents):
    saved(tmp_path, left=always(1), right=always(1))
    found = evaluate_rollouts.fn(two_agents, run_id, str(tmp_path))
    assert {name: (one.mean_return, one.rows) for name, one in found.items()} == {"left": (1, 20), "right": (1, 20)}
    assert {"evaluation/rollouts/left/loss", "evaluation/rollouts/right/loss"} <= set(
        client().get_run(run_id).data.metrics
    )
