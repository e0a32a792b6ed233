import numpy as np
import pytest
from gymnasium.spaces import Box
from linear_cartpole import EXPERT, linear
from log_files import save

from policyline import flows
from policyline.rllib_core.algorithms.bc import BCConfig
from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.algorithms.saved import save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.policy.networks import NetworkConfig

CARTPOLE = "env.id=CartPole-v1"
COLUMNS = ["data.columns={obs: region, action: offer, reward: sale, action_prob: chance}", "data.one_step=true"]


@pytest.fixture
def expert(tmp_path):
    save_policy(linear(EXPERT), tmp_path / "expert")
    return str(tmp_path / "expert")


@pytest.fixture
def sales(tmp_path):
    """Coupons sell in the north and samples in the south. Coupons were offered three times in four."""
    rows = [
        f"{region},{offer},{int((region == 'north') == (offer == 'coupon'))},{0.75 if offer == 'coupon' else 0.25}"
        for region in ("north", "south")
        for offer in ("coupon", "coupon", "coupon", "sample")
    ]
    (tmp_path / "sales.csv").write_text("\n".join(["region,offer,sale,chance", *rows * 200]))
    return str(tmp_path / "sales.csv")


def test_collected_logs_pass_inspection_and_value_their_own_policy(tmp_path, expert):
    out, short = str(tmp_path / "logs"), [CARTPOLE, "env.max_episode_steps=30"]
    collected = [flows.collect(expert, 15, out, overrides=short) for _ in range(2)]
    inspected = flows.inspect(out)
    assert (inspected["episodes"], inspected["problems"]) == (30, [])
    assert inspected["rows"] == inspected["reward_sum"] == sum(one["rows"] for one in collected)

    found = flows.evaluate(expert, out, episodes=10, explore=True, overrides=[*short, "evaluation.gamma=1"])
    assert found["effective_sample_size"] == pytest.approx(30)
    assert found["estimates"]["is"]["value"] == pytest.approx(np.mean([one["mean_return"] for one in collected]))
    assert found["estimates"]["rollouts"]["value"] == found["mean_return"] == 30
    assert found["reliable"]
    assert found["loss"] > 0


def test_a_model_is_judged_in_the_environment_of_a_spec(tmp_path, expert):
    (tmp_path / "spec.yaml").write_text("name: a\nenv: CartPole-v1\nevaluation: {episodes: 6}")
    found = flows.evaluate(expert, spec=str(tmp_path / "spec.yaml"))
    assert (found["basis"], found["episodes"], found["mean_return"]) == ("rollouts", 6, 500)
    assert found["loss"] > 0


def test_a_lone_policy_takes_the_only_seat_whatever_that_is_called(tmp_path):
    save_policy(Blueprint(BCConfig(), NetworkConfig(), Box(0, 100, (1,)), Box(-1, 1, (1,))).build(), tmp_path / "lone")
    env = {"id": "arena:Arena", "kwargs": {"stays": {"red_0": [0, 3]}, "possible": ["red_0"]}}
    spec = save([{"name": "a", "env": env, "policies": {"red": {"agents": ["red_*"]}}}], tmp_path / "spec.yaml")
    assert flows.evaluate(str(tmp_path / "lone"), episodes=2, spec=str(spec))["mean_return"] == 1 + 2 + 3


@pytest.mark.parametrize(("policy", "rows"), [("red", 3), ("blue", 2)])
def test_one_of_several_policies_is_judged_on_its_own_held_out_rows(tmp_path, policy, rows):
    def episode(length):
        obs = [[0.0] * 4] * length
        return {"eps_id": [1] * length, "obs": obs, "new_obs": obs, "actions": [0] * length, "rewards": [1] * length}

    batches = {"red": {"type": "SampleBatch", **episode(3)}, "blue": {"type": "SampleBatch", **episode(2)}}
    logs = save([{"type": "MultiAgentBatch", "policy_batches": batches}], tmp_path / "logs.json")
    for name in batches:
        save_policy(linear(EXPERT), tmp_path / "model/policies" / name)
    settings = {"name": "a", "env": "arena:Arena", "policies": {name: {"agents": [f"{name}*"]} for name in batches}}
    spec = save([settings | {"evaluation": {"data": {"path": str(logs)}}}], tmp_path / "spec.yaml")
    found = flows.evaluate(str(tmp_path / "model"), None, None, False, ["env=null"], str(spec), policy, loss_only=True)
    assert found["rows"] == rows


def test_a_policy_from_logs_plays_in_an_environment_whose_actions_cover_its_own(tmp_path):
    def evaluate(bound):
        policy = Blueprint(BCConfig(), NetworkConfig(), Box(-8, 8, (3,)), Box(-bound, bound, (1,))).build(0)
        save_policy(policy, tmp_path / str(bound))
        overrides = ["env.id=Pendulum-v1", "env.max_episode_steps=5", "evaluation.recorded_episodes=0"]
        return flows.evaluate(str(tmp_path / str(bound)), episodes=2, overrides=overrides)

    assert evaluate(2.1)["episodes"] == 2
    with pytest.raises(InputError, match="Pendulum-v1 takes"):
        evaluate(10)


def test_a_model_trained_on_logs_reads_new_ones_as_its_spec_does(name, sales):
    spec = {"name": name, "total_steps": 200, "data": {"path": sales}, "resources": {"mode": "eager"}}
    trained = flows.train(spec, COLUMNS)
    assert (trained["verdict"], trained["mean_return"]) == ("inconclusive", pytest.approx(0.5, abs=0.15))
    held_out, everything = (flows.evaluate(trained["model_uri"], data) for data in (None, sales))
    assert held_out["mean_return"] == trained["mean_return"]
    assert (everything["rows"], everything["mean_return"]) == (1600, pytest.approx(0.5, abs=1e-5))
    assert "columns, one_step" in everything["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to be judged on"),
        ({"model": "uniform"}, "somewhere to act"),
        ({"episodes": 5}, "no environment"),
        ({"data": "absent.csv"}, "absent.csv"),
        ({"overrides": ["evaluation.gama=0.9"]}, "did you mean gamma"),
        ({"overrides": ["env.id=Acrobot-v1"]}, "Acrobot-v1 gives"),
        ({"overrides": [CARTPOLE], "policy": "rde"}, "no 'rde' to pick"),
        ({"model": "uniform", "overrides": [CARTPOLE], "policy": "rde"}, "not 'rde'"),
        ({"overrides": [CARTPOLE, "evaluation.loss=nowhere:loss"]}, "cannot import"),
    ],
)
def test_bad_input_is_refused_by_name(expert, arguments, message):
    with pytest.raises(InputError, match=message):
        flows.evaluate(**{"model": expert} | arguments)


def test_collect_does_not_write_over_a_file(sales):
    with pytest.raises(InputError, match="must be a folder"):
        flows.collect("uniform", 2, sales, overrides=[CARTPOLE])


def test_the_command_values_the_uniform_policy_on_a_plain_file(policyline, sales):
    found = policyline("evaluate", "uniform", "--data", "sales.csv", *COLUMNS, "--json")
    assert (found["reliable"], found["loss"], found["headline"]["name"]) == (True, None, "dr")
    assert [one["value"] for one in found["estimates"].values()] == pytest.approx([0.5] * 6, abs=1e-5)
    assert found["effective_sample_size"] == pytest.approx(1200)


@pytest.mark.slow
def test_the_commands_say_in_words_what_they_found(policyline, expert):
    collected = policyline("collect", "uniform", "--episodes", 5, "--out", "logs", CARTPOLE).stdout
    assert collected.startswith("Added 5 episodes")
    assert "No problems found." in policyline("inspect", "logs").stdout
    assert "These logs cannot tell" in policyline("evaluate", expert, "--data", "logs").stdout
    assert "Mean return: 500" in policyline("evaluate", expert, "--episodes", 3, CARTPOLE).stdout
    assert "is not a model" in policyline("evaluate", "nothing", status=2).stderr
