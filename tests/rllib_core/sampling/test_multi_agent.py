from pathlib import Path

import numpy as np
import pytest
import torch
from specs import SMALL, state_of

from policyline.rllib_core.algorithms.saved import save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.conversion import copy_tensors
from policyline.rllib_core.policy.uniform import uniform_policy
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.check import build_subjects, check_spec
from policyline.rllib_core.training.spec_file import load_spec, parse_spec
from policyline.rllib_core.training.trainer import Trainer

pytest.importorskip("pettingzoo")

EXAMPLES = Path(__file__).parents[3] / "examples" / "multi_agent"


def arena_spec(*overrides, **env):
    settings = {
        "name": "arena",
        "total_steps": 60,
        "env": {"id": "arena:Arena", "num_envs": 2, **env},
        "policies": {"red": {"agents": ["red_*"]}, "blue": {"agents": ["blue"]}},
        "algorithm": SMALL["ppo"],
        "network": {"hidden": [8], "memory_size": 4, "sequence_length": 4},
        "evaluation": {"validations": 0},
    }
    return parse_spec(settings, overrides)


def policies_of(algorithms):
    return {name: algorithm.policy for name, algorithm in algorithms.items()}


def one_episode(spec):
    return play(policies_of(build_subjects(spec).algorithms), spec.env, 1, 0, explore=True, record=True)


def test_each_agents_stay_is_an_episode_of_its_own():
    played = one_episode(arena_spec())
    red, blue = played["red"].columns, played["blue"].columns
    assert red["episode_id"].tolist() == [0] * 6 + [1] * 2
    assert red["obs"][:, 0].tolist() == [0, 1, 2, 3, 4, 5, 0, 1]
    assert red["next_obs"][:, 0].tolist() == red["reward"].tolist() == [1, 2, 3, 4, 5, 6, 1, 2]
    assert (np.flatnonzero(red["truncated"]).tolist(), np.flatnonzero(red["terminated"]).tolist()) == ([5], [7])
    assert blue["obs.clock"][:, 0].tolist() == [3, 4]
    assert blue["next_obs.clock"][:, 0].tolist() == [4, 5]
    assert (blue["truncated"].tolist(), blue["terminated"].any()) == ([False, True], False)
    assert (played["red"].returns().tolist(), played["blue"].returns().tolist()) == ([(21 + 3) / 2], [9])


def test_a_time_limit_cuts_every_agent_off():
    played = one_episode(arena_spec(max_episode_steps=4))
    assert played["red"].columns["truncated"].tolist() == [False, False, False, True, False, False]
    assert played["blue"].columns["truncated"].tolist() == [True]


@pytest.mark.parametrize("overrides", [(), ("network.memory=lstm",), ("algorithm.kind=appo",)])
def test_steps_while_an_agent_is_away_enter_no_statistic(overrides):
    seen = {}
    with Trainer(arena_spec(*overrides), on_metrics=lambda values, step: seen.update(values)) as trainer:
        trainer.run()
        state = state_of(trainer)
    assert trainer.steps == 60
    counts = {key.partition("/")[0]: value.item() for key, value in state.items() if "normalizers.0.count" in key}
    assert counts == {"red": 10 * 8, "blue": 10 * 2}
    assert (seen["blue/episode/return"], seen["blue/episode/length"]) == (9, 2)
    assert (seen["red/total/episodes"], seen["blue/total/episodes"]) == (20, 10)
    assert seen["red/total/skipped_updates"] == seen["blue/total/skipped_updates"] == 0
    assert all(value.isfinite().all() for value in state.values())


def test_a_policy_that_is_absent_from_a_batch_is_not_trained_on_old_rows():
    spec = arena_spec("algorithm.rollout_length=1", "round.iterations=1")
    changed = []
    with Trainer(spec) as trainer:
        trainer.start()
        for _ in range(7):
            before = state_of(trainer)
            trainer.run_round()
            after = state_of(trainer)
            changed.append(any(not torch.equal(after[key], before[key]) for key in after if key.startswith("blue/")))
    assert changed == [False, False, False, True, True, False, False]


def test_replay_holds_only_the_steps_that_an_agent_took():
    spec = arena_spec().model_dump(mode="json") | {
        "algorithm": {"kind": "sac", **SMALL["sac"], "capacity": 400},
        "policies": {},
    }
    spec["env"]["kwargs"] = {"stays": {"red_0": (0, 6), "red_1": (2, 4)}, "possible": ["red_0", "red_1"]}
    with Trainer(parse_spec(spec)) as trainer:
        trainer.run()
        replay = trainer.pipeline.learners.learners["default"].feed.replay
        rows = replay.transitions(np.flatnonzero(replay.drawable), 1, 0.9)
    assert rows.rows == 10 * 8
    assert torch.equal(rows["next_obs"], rows["obs"] + 1)
    assert torch.equal(rows["reward"], rows["next_obs"][:, 0])


@pytest.mark.parametrize(
    ("overrides", "kwargs", "message"),
    [
        (["policies.red.agents=[red_0]"], {}, "red_1 must match .* none"),
        (["policies.blue.agents=[blue, red_1]"], {}, r"red_1 must match .*\['red', 'blue'\]"),
        (["policies.green.agents=[green]"], {}, "policies.green.agents matches none"),
        (["policies.red.agents=[red_0]", "policies.blue.agents=[blue, red_1]"], {}, "different spaces"),
        ([], {"possible": ["red_0", "blue"]}, "red_1 .* possible_agents"),
    ],
)
def test_a_map_that_does_not_fit_the_agents_is_refused(overrides, kwargs, message):
    with pytest.raises(InputError, match=message):
        check_spec(arena_spec(*overrides, kwargs=kwargs))


@pytest.fixture(scope="module")
def signals():
    spec = load_spec(EXAMPLES / "signals.yaml", [])
    with Trainer(spec) as trainer:
        return spec, trainer.run()


def test_two_policies_learn_a_language(signals):
    spec, trained = signals
    random = {
        name: uniform_policy(one.observation_space, one.action_space) for name, one in policies_of(trained).items()
    }
    assert play(random, spec.env, 100, 1)["listener"].returns().mean() == pytest.approx(10 / 3, abs=0.5)
    assert play(policies_of(trained), spec.env, 100, 1)["listener"].returns().mean() > 9


def test_a_frozen_partner_acts_but_does_not_change(signals, tmp_path):
    speaker = signals[1]["speaker"]
    before = copy_tensors(speaker.state_dict())
    save_policy(speaker, tmp_path)
    spec = load_spec(EXAMPLES / "new_listener.yaml", [])
    with Trainer(spec) as trainer:
        trainer.warm_start({"speaker": tmp_path})
        trained = trainer.run()
        assert all(key.startswith("listener/") for key in state_of(trainer))
    torch.testing.assert_close(trained["speaker"].state_dict(), before, rtol=0, atol=0)
    assert play(policies_of(trained), spec.env, 100, 1)["listener"].returns().mean() > 9
