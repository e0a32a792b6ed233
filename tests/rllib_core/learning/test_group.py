"""Two and three learners against one. Every case reuses the same five processes."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from contract import build
from sharding import assert_same_state, host_setup, learn, probe_setup, rows_of, sampled

from policyline.rllib_core.cluster import connected
from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.learning.group import LearnerGroup
from policyline.rllib_core.learning.host import LearnerHost
from policyline.rllib_core.ops.conversion import copy_tensors

LIMIT = 0.01
FRESH = {"minibatch_size": 11, "epochs": 2}
REPLAY = {"minibatch_size": 11, "updates": 4, "learning_starts": 0, "capacity": 60}
LOGS = {"minibatch_size": 5}
CASES = {
    "ppo": ("ppo", "mixed", None, FRESH),
    "ppo on images": ("ppo", "image", None, FRESH),
    "ppo with fewer rows than learners": ("ppo", "box", None, {"minibatch_size": 2, "epochs": 1}),
    "ppo with an lstm": ("ppo", "masked", "lstm", {"minibatch_size": 20, "epochs": 2}),
    "ppo with one sequence": ("ppo", "discrete", "gru", {"minibatch_size": 4, "epochs": 1}),
    "appo": ("appo", "box", None, FRESH),
    "appo with a gru": ("appo", "box", "gru", {"minibatch_size": 20, "epochs": 2}),
    "dqn": ("dqn", "masked", None, REPLAY | {"n_step": 3, "target_interval": 3}),
    "dqn with priorities": ("dqn", "discrete", None, REPLAY | {"priority_alpha": 0.6}),
    "dqn with one row": ("dqn", "discrete", None, REPLAY | {"priority_alpha": 0.6, "minibatch_size": 1}),
    "sac": ("sac", "box", None, REPLAY | {"actor_interval": 2}),
    "sac with priorities": ("sac", "floats", None, REPLAY | {"priority_alpha": 0.6}),
    "bc": ("bc", "mixed", None, LOGS),
    "bc with an lstm": ("bc", "mixed", "lstm", {"minibatch_size": 6}),
    "cql": ("cql", "discrete", None, LOGS),
    "iql": ("iql", "box", None, LOGS),
}


@pytest.fixture(scope="module")
def groups():
    setup = probe_setup(rows_of([1]))
    with connected() as ray, closing(LearnerGroup(ray, setup, 2)) as two, closing(LearnerGroup(ray, setup, 3)) as three:
        yield two, three


@pytest.fixture
def everyone(groups):
    """Builds a setup on one, two and three learners."""

    def built(setup):
        for group in groups:
            group.build(setup)
        return [LearnerHost(setup), *groups]

    threads = torch.get_num_threads()
    yield built
    torch.set_num_threads(threads)


def case(name, iterations=5, **changes):
    kind, space, memory, settings = CASES[name]
    algorithm = build(kind, space, memory, max_gradient_norm=LIMIT, learning_rate=0.01, **settings | changes)
    return algorithm, sampled(algorithm, space, iterations)


def states_of_ranks(group):
    return group.ray.get([actor.call.remote("state_dict") for actor in group.actors])


def check_against_one(learners, rollouts):
    one, *groups = learners
    expected = learn(one, rollouts)
    assert sum(learned.updates for learned in expected) >= 20
    assert max(value for name, value in expected[0].stats.items() if name.endswith("gradient_norm")) > LIMIT
    for group in groups:
        for found, wanted in zip(learn(group, rollouts), expected, strict=True):
            assert found.updates == wanted.updates
            assert {name: found.stats[name] for name in wanted.stats} == pytest.approx(wanted.stats, abs=1e-8)
        first, *others = states_of_ranks(group)
        assert_same_state(first, one.state_dict(), 1e-9)
        for other in others:
            assert_same_state(other, first)


@pytest.mark.parametrize("name", CASES)
def test_several_learners_learn_what_one_does(everyone, name):
    algorithm, rollouts = case(name)
    check_against_one(everyone(host_setup(algorithm, rollouts[0], dtype=torch.float64)), rollouts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mode"),
    [("ppo with an lstm", "traced"), ("sac with priorities", "traced"), ("dqn with priorities", "compiled")],
)
def test_the_fast_step_stays_in_use_across_learners(everyone, tmp_path, name, mode):
    algorithm, rollouts = case(name)
    setup = host_setup(algorithm, rollouts[0], mode, cache=tmp_path, dtype=torch.float64)
    groups = everyone(setup)[1:]
    check_against_one([LearnerHost(host_setup(algorithm, rollouts[0], dtype=torch.float64)), *groups], rollouts)
    assert [group.verify() for group in groups] == [{"default": mode}] * 2


@pytest.mark.parametrize("name", ["ppo", "ppo with an lstm", "appo", "dqn", "sac", "bc", "cql", "iql"])
def test_the_first_float32_gradient_agrees(everyone, name):
    single = {"updates": 1} if "updates" in CASES[name][3] else {"minibatch_size": 1000}
    algorithm, rollouts = case(name, 1, **single, **({"epochs": 1} if "epochs" in CASES[name][3] else {}))
    gradients = []
    for learners in everyone(host_setup(algorithm, rollouts[0])):
        assert learn(learners, rollouts)[0].updates == 1
        # After one step, Adam's mean is a tenth of the clipped gradient.
        means = [mean for key, mean in learners.state_dict().items() if "optimizer/" in key and key.endswith("/mean")]
        gradients.append(10 * torch.cat(means))
    assert gradients[0].norm() >= 0.99 * LIMIT
    for gradient in gradients[1:]:
        assert (gradient - gradients[0]).norm() <= 1e-5 * gradients[0].norm()


@pytest.mark.parametrize(
    ("rewards", "limit", "step"),
    [
        pytest.param([8, 8, 8, 8, 8, 8], 1.0, 1.0, id="the clip covers every learner"),
        pytest.param([8, -8], 1.0, 0.0, id="the clip follows the sum"),
        pytest.param([9, 0, 0], None, 3.0, id="shards count by their rows"),
        pytest.param([5], None, 5.0, id="a lone row is used once"),
        pytest.param([1] * 128 + [-128], None, 0.0, id="the odd row of many counts"),
    ],
)
def test_the_step_is_that_of_the_whole_minibatch(everyone, rewards, limit, step):
    rollout = rows_of(rewards)
    for learners in everyone(probe_setup(rollout, max_gradient_norm=limit)):
        learn(learners, [rollout])
        assert -learners.state_dict()["default/weights/weight"].item() == pytest.approx(step, abs=1e-5)


@pytest.mark.parametrize("rewards", [[100, 0], [0, 100]])
def test_a_parameter_that_one_shard_leaves_unused_gets_the_others_gradient(everyone, rewards):
    rollout = rows_of(rewards)
    for learners in everyone(probe_setup(rollout)):
        learn(learners, [rollout])
        assert learners.state_dict()["default/weights/rare"].item() == pytest.approx(-0.5)


@pytest.mark.parametrize("count", [1, 3, 129])
@pytest.mark.parametrize(("first", "updates"), [(3, 2), (1000, 0)])
def test_an_early_stop_is_decided_by_all_rows(everyone, count, first, updates):
    """Only the first learner sees the reward that crosses the line."""
    rollout = rows_of([first] + [0] * (count - 1))
    _, *groups = everyone(probe_setup(rollout, epochs=2, stop_above=3.0 / count + 1e-3))
    for group in groups:
        assert learn(group, [rollout])[0].updates == updates
        weights = {state["default/weights/weight"].item() for state in states_of_ranks(group)}
        assert list(weights) == [pytest.approx(-updates * first / count)]


def test_statistics_are_weighted_by_rows_and_kept_for_each_rank(everyone):
    rollout = rows_of([9, -1, 1])
    (learned,) = learn(everyone(probe_setup(rollout))[1], [rollout])
    assert learned.updates == 1
    assert [learned.stats[name] for name in ("reward", "rank0/reward", "rank1/reward")] == pytest.approx([3, 5, -1])
    assert np.isnan(learned.stats["root"]) and np.isnan(learned.stats["rank1/root"])
    assert learned.stats["rank0/root"] == pytest.approx(2)


def test_every_rank_holds_the_statistics_of_all_shards_also_after_a_resume(everyone):
    obs = torch.randn(2000, 3, generator=torch.Generator().manual_seed(0))
    obs[1::2] += 10
    rollout = rows_of([0] * 2000, obs)
    _, two, three = everyone(probe_setup(rollout, minibatch_size=2000))
    learn(two, [rollout])
    three.load_state_dict(two.state_dict())
    learn(three, [rollout], first=1)
    for group, count in ((two, 2000), (three, 4000)):
        for state in states_of_ranks(group):
            found = {key.rpartition(".")[2]: value for key, value in state.items() if ".normalizers." in key}
            assert found["count"] == count
            assert found["mean"].tolist() == pytest.approx([5] * 3, abs=0.1)
            assert found["variance"].tolist() == pytest.approx([26] * 3, abs=0.7)


@pytest.mark.parametrize("name", ["ppo", "sac with priorities"])
def test_state_moves_between_any_numbers_of_learners(everyone, name):
    # Returns that are still open belong to episodes, which a resume starts afresh.
    algorithm, rollouts = case(name, 4, **({"normalize_rewards": False} if name == "ppo" else {}))
    setup = host_setup(algorithm, rollouts[0], dtype=torch.float64)
    one, two, three = everyone(setup)
    learn(one, rollouts)
    state = copy_tensors(LearnerHost(setup).state_dict())
    for number, learners in enumerate([two, LearnerHost(setup), three, two]):
        learners.load_state_dict(state)
        learn(learners, [rollouts[number]], first=number)
        state = learners.state_dict()
    assert_same_state(state, one.state_dict(), 1e-9)


def test_a_gradient_that_is_not_finite_on_one_rank_stops_all_alike(everyone):
    bad = rows_of([1, float("inf"), 1])
    for group in everyone(probe_setup(rows_of([1, 1, 1]), epochs=6))[1:]:
        assert learn(group, [bad])[0].skipped == 6
        assert {state["default/weights/weight"].item() for state in states_of_ranks(group)} == {0}
        with pytest.raises(TrainingError, match="not finite"):
            learn(group, [bad], first=1)


def test_a_learners_warning_reaches_the_driver(groups, caplog):
    groups[0].build(probe_setup(rows_of([1, 2]), "sharding:Untraceable", "traced"))
    assert groups[0].verify() == {"default": "eager"}
    assert caplog.text.count("The update runs eagerly") == 1


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_two_gpus_learn_what_one_cpu_does(groups, mode):
    algorithm, rollouts = case("sac with priorities")
    setup = host_setup(algorithm, rollouts[0], dtype=torch.float64)
    on_gpus = replace(setup, device="cuda", learner=replace(setup.learner, mode=mode))
    with closing(LearnerGroup(groups[0].ray, on_gpus, 2)) as group:
        check_against_one([LearnerHost(setup), group], rollouts)
        assert group.verify() == {"default": mode}
