import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from contract import SPACES
from gymnasium.vector.utils import batch_space

from policyline.rllib_core import TrainablePolicy
from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.export.formats import load
from policyline.rllib_core.policy.spaces import flatten

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
ONES = {"obs": np.ones((4, 3)), "x": np.ones(4)}


def make(space="discrete", algorithm="ppo", network=None, **options):
    return TrainablePolicy(*SPACES[space], algorithm, {"hidden": [8], **(network or {})}, **options)


def observations(policy, rows=12, seed=0):
    space = batch_space(policy.policy.observation_space, rows)
    space.seed(seed)
    return space.sample()


def steps(policy, rows=12, seed=0):
    obs, inner = observations(policy, rows, seed), policy.policy
    action, _, extras = policy.compute_actions(obs)
    columns = flatten(inner.obs_leaves, obs)
    columns |= {f"next_{name}": np.roll(column, -1, 0) for name, column in columns.items()}
    ends = {"terminated": np.arange(rows) % 5 == 4, "truncated": np.zeros(rows, bool)}
    return columns | flatten(inner.action_leaves, action) | extras | ends | {"reward": np.sin(np.arange(rows))}


def batch_for(policy, rows=12, seed=0):
    return policy.postprocess_trajectory(steps(policy, rows, seed))


@pytest.mark.parametrize("space", SPACES)
def test_actions_lie_in_their_space_and_come_with_their_likelihood(space):
    policy = make(space)
    obs = observations(policy, 7)
    action, state, extras = policy.compute_actions(obs)
    assert (state, policy.timestep, policy.is_recurrent()) == (None, 7, False)
    np.testing.assert_allclose(policy.compute_log_likelihoods(action, obs), extras["action_logp"], atol=1e-5)
    single, _, extras = policy.compute_single_action(SPACES[space][0].sample(), explore=False)
    assert extras == {"action_logp": 0} and policy.timestep == 7
    for leaf in policy.policy.action_leaves:
        assert leaf.space.contains(np.asarray(leaf.pick(single)))


def test_memory_goes_in_and_comes_out():
    policy = make("unbounded", network={"memory": "gru", "memory_size": 4})
    first = policy.compute_single_action([0, 1], policy.get_initial_state(), explore=False)
    np.testing.assert_equal(policy.compute_single_action([0, 1], explore=False), first)
    assert (policy.compute_single_action([0, 1], first[1], explore=False)[0] != first[0]).all()
    assert policy.is_recurrent()


def test_memory_starts_afresh_where_either_id_changes():
    policy = make(network={"memory": "lstm"})
    rows = policy.postprocess_trajectory(steps(policy, 4) | {"episode_id": list("bbaa"), "agent_id": [0, 0, 1, 1]})
    assert rows["state"].any(1).tolist() == [False, True, False, True]
    assert policy.learn_on_batch(rows)["updates"] == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("space", "kind", "network"),
    [
        ("mixed", "ppo", {"memory": "gru"}),
        ("image", "dqn", {}),
        ("floats", "sac", {}),
        ("discrete", "ppo", {"kind": "extensions:Modal"}),
    ],
)
def test_a_restored_policy_learns_and_acts_on_exactly_as_the_original(space, kind, network, device):
    algorithm = {"kind": kind, "learning_rate": {"start": 0.01, "end": 0, "steps": 100}}
    original, restored = (make(space, algorithm, network, seed=seed, device=device) for seed in (0, 1))
    batch = batch_for(original)
    for _ in range(5):
        original.learn_on_batch(batch)
    restored.set_state(original.get_state())
    for policy in (original, restored):
        assert [policy.learn_on_batch(batch)["updates"] for _ in range(5)] == [6, 7, 8, 9, 10]
        tensors = [*policy.algorithm.parameters(), *policy.algorithm.buffers()]
        assert {tensor.device.type for tensor in tensors} == {device}
    exact = {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 1e-2, "atol": 1e-3}
    torch.testing.assert_close(restored.get_state(), original.get_state(), **exact)
    torch.testing.assert_close(steps(restored), steps(original), **exact)


@pytest.mark.parametrize("device", DEVICES)
def test_every_way_to_update_gives_the_same_weights_and_result(device):
    direct, traced, loaded, by_hand = policies = [
        make("box", {"minibatch_size": 12}, device=device, mode=mode) for mode in ("eager", "traced", "eager", "eager")
    ]
    batch, *_ = [batch_for(policy) for policy in policies]
    twice = {name: np.concatenate([column[::-1] * (name != "advantage"), column]) for name, column in batch.items()}
    assert loaded.load_batch_into_buffer(twice, 1) == loaded.get_num_samples_loaded_into_buffer(1) == 24
    expected, (gradients, stats) = direct.learn_on_batch(batch), by_hand.compute_gradients(batch)
    applied = by_hand.apply_gradients(gradients)
    assert applied.keys() == expected.keys() and expected["td_error"] is None
    assert stats | applied["stats"] == pytest.approx(expected["stats"], abs=1e-5)
    for result in (traced.learn_on_batch(batch), loaded.learn_on_loaded_batch(12, 1)):
        assert result == expected | {"stats": pytest.approx(expected["stats"], abs=1e-5)}
    for policy in policies[1:]:
        torch.testing.assert_close(policy.get_weights(), direct.get_weights())


def test_td_errors_come_back_in_the_order_of_the_rows():
    policy = make(algorithm={"kind": "dqn", "learning_rate": 0})
    batch = batch_for(policy)
    errors = [
        policy.learn_on_batch(batch | {"reward": batch["reward"] + shift})["td_error"] for shift in (0, np.arange(12))
    ]
    np.testing.assert_allclose(errors[0] - errors[1], np.arange(12), atol=1e-5)


def test_returned_weights_and_gradients_and_loaded_batches_are_copies():
    policy = make()
    batch = batch_for(policy)
    policy.load_batch_into_buffer(batch)
    held = policy.get_weights() | {"state/" + k: v for k, v in policy.get_state().items()}
    held |= {"gradient/" + k: v for k, v in policy.compute_gradients(batch)[0].items()}
    before = {name: value.copy() for name, value in held.items()}
    batch["advantage"][:] = np.nan
    assert not policy.learn_on_loaded_batch()["skipped"]
    np.testing.assert_equal(held, before)


def test_a_nan_update_is_skipped_and_only_an_unbroken_run_of_them_fails():
    policy = make()
    good = batch_for(policy)
    bad = good | {"value_target": np.where(np.arange(12) == 3, np.nan, 0)}
    for _ in range(2):
        policy.learn_on_batch(good)
        before = policy.get_state()
        assert all(policy.learn_on_batch(bad)["skipped"] for _ in range(9))
        np.testing.assert_equal(policy.get_state(), before)
    with pytest.raises(TrainingError, match="value_loss"):
        policy.learn_on_batch(bad)


def test_train_mode_is_on_for_updates_alone():
    policy = make(network={"kind": "extensions:Modal"})
    batch, counter = batch_for(policy), "policy.encoder.layer.1.num_batches_tracked"
    assert policy.get_weights()[counter] == 0
    policy.learn_on_batch(batch)
    likelihoods = [policy.compute_log_likelihoods(batch["action"], batch["obs"]) for _ in range(2)]
    np.testing.assert_equal(*likelihoods)
    batch_for(policy)
    assert policy.get_weights()[counter] == 1


def test_acting_sees_only_whole_updates_while_another_thread_learns():
    rehearsed, policy = (make("unbounded", {"learning_rate": 0.01}) for _ in range(2))
    batch, _ = batch_for(rehearsed), batch_for(policy)
    start, done = policy.get_weights(), threading.Event()

    def act(actor):
        return actor.compute_actions(batch["obs"], explore=False)[0].tobytes()

    def keep_acting():
        seen = set()
        while not done.wait(1e-4):
            seen.add(act(policy))
        return seen

    def change(learner):
        for update in range(40):
            learner.learn_on_batch(batch) if update % 5 else learner.set_weights(start)
            done.wait(1e-3)
            yield act(learner)

    whole = set(change(rehearsed))
    with ThreadPoolExecutor(1) as thread:
        acting = thread.submit(keep_acting)
        try:
            assert set(change(policy)) == whole
        finally:
            done.set()
    assert acting.result() <= whole and len(acting.result()) > 1


def test_a_saved_policy_explores_as_it_did_and_exports_its_greedy_actions(tmp_path):
    policy = make(algorithm="dqn", total_steps=100)
    for _ in range(4):
        policy.learn_on_batch(batch_for(policy))
    policy.save(tmp_path / "saved")
    loaded, obs = TrainablePolicy.load(tmp_path / "saved"), observations(policy, 200)
    chances = np.exp(loaded.compute_actions(obs)[2]["action_logp"])
    np.testing.assert_allclose(np.unique(chances), [0.05 / 3, 1 - 0.1 / 3], rtol=1e-5)
    loaded.export_model(tmp_path / "export")
    for file in ("policy.onnx", "policy.pt"):
        exported = load(tmp_path / "export" / file)({"obs": obs})["action"]
        np.testing.assert_equal(exported, policy.compute_actions(obs, explore=False)[0])


def test_only_eager_learning_takes_ever_new_shapes():
    eager, traced = (make(algorithm="extensions:Pair", mode=mode) for mode in ("eager", "traced"))
    batches = [{"obs": np.ones((rows, 3)), "x": np.ones(rows)} for rows in range(1, 6)]
    assert [eager.learn_on_batch(batch)["updates"] for batch in batches][-1] == 5
    assert [traced.learn_on_batch(batch)["updates"] for batch in batches[:4] * 2][-1] == 8
    with pytest.raises(InputError, match="more than 4 shapes"):
        traced.learn_on_batch(batches[4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.compute_single_action({"x": [0, 0, 0]}), r"obs\.action_mask"),
        (lambda p: p.compute_single_action({"x": [0, np.nan, 0], "action_mask": [1] * 5}), r"obs\.x must hold finite"),
        (lambda p: p.compute_actions({"x": [0, 0, 0], "action_mask": [[1] * 5]}), "batch axis"),
        (lambda p: p.compute_actions(np.zeros((2, 8))), r"obs\.action_mask"),
        (lambda p: p.compute_log_likelihoods([5], observations(p, 1)), "action has a value outside"),
        (lambda p: p.compute_log_likelihoods([1.5], observations(p, 1)), "action has a value outside"),
        (lambda p: p.compute_log_likelihoods([1, 1], observations(p, 1)), "rows"),
        (lambda p: p.postprocess_trajectory(steps(p) | {"reward": np.full(12, np.inf)}), "reward is not finite"),
        (lambda p: p.postprocess_trajectory(steps(p) | {"reward": np.zeros((12, 1))}), "reward has shape"),
        (lambda p: p.postprocess_trajectory(steps(p) | {"reward": 1.0}), "rows"),
        (lambda p: p.postprocess_trajectory({"reward": [1]}), "has no obs"),
        (lambda p: p.learn_on_batch(steps(p)), "advantage"),
        (lambda p: p.compute_gradients(steps(p)), "advantage"),
        (
            lambda p: p.apply_gradients({"critic.0.weight": np.ones((8, 8)), "critic.2.weight": np.ones((8, 1))}),
            r"critic\.2",
        ),
        (lambda p: p.learn_on_loaded_batch(), "no row 0"),
        (lambda p: p.set_weights(make("masked", network={"hidden": [8, 8]}, seed=1).get_weights()), "differs"),
        (lambda p: p.set_state(p.get_weights()), "differs"),
        (lambda _: make(algorithm={"gama": 0.9}), "did you mean gamma"),
        (lambda _: make(mode="fast"), "mode"),
    ],
)
def test_bad_input_is_refused_and_changes_no_weight(call, message):
    policy = make("masked")
    before = policy.get_weights()
    with pytest.raises(InputError, match=message):
        call(policy)
    np.testing.assert_equal(policy.get_weights(), before)


def test_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no GPU"):
        make(device="cuda")


def pair(kind, updates=1, mode="eager", **settings):
    policy = make(algorithm={"kind": f"extensions:{kind}", "learning_rate": 1, **settings}, mode=mode)
    results = [policy.learn_on_batch(ONES) for _ in range(updates)]
    return [float(policy.get_weights()[name]) for name in "ab"], results[-1]["stats"]


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_each_loss_moves_only_its_own_parameters_at_its_own_rate(mode):
    assert pair("Pair", mode=mode)[0] == [-1, -6]
    assert pair("Pair", mode=mode, max_gradient_norm=0.5)[0] == pytest.approx([-0.5, -1])
    assert pair("SecondDelayed", 4, mode)[0] == [-4, -12]


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_gradient_hooks_replace_process_and_report(mode):
    weights, stats = pair("Hooked", mode=mode)
    assert (weights, stats["first_largest"], stats["second_largest"]) == ([2, 12], 2, 6)


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_an_optimizer_of_ones_own_applies_the_gradients_and_keeps_its_state(mode):
    assert pair("OwnOptimizer", 2, mode)[0] == [-2.5, -15]


@pytest.mark.parametrize(("kind", "message"), [("FirstDelayed", "cannot be delayed"), ("SharedParameter", "their own")])
def test_phases_that_could_not_train_are_refused(kind, message):
    with pytest.raises(InputError, match=message):
        pair(kind)


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    page = Path(__file__).parents[3] / "docs/library.md"
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), names)
    assert names["result"]["updates"] == 12
    assert (tmp_path / "exported/policy.onnx").exists()
    assert names["action"] in names["env"].action_space
