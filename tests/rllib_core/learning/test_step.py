import copy

import numpy as np
import pytest
import torch
from contract import build
from specs import small_spec, state_of, trained_state

from policyline.rllib_core.errors import InputError, TrainingError
from policyline.rllib_core.learning.learner import Learner, LearnerSetup
from policyline.rllib_core.learning.rehearsal import example_rollout
from policyline.rllib_core.learning.tracing import can_compile
from policyline.rllib_core.training.trainer import Trainer

needs_compiler = pytest.mark.skipif(not can_compile(), reason="there is no C++ compiler")
SCHEDULES = {
    "learning_rate": {"start": 0.01, "end": 0.001},
    "clip": {"start": 0.05, "end": 0.001},
    "entropy_coefficient": {"start": 0.5, "end": 0.0},
    "value_coefficient": {"start": 0.1, "end": 1.0},
}


def plain_ppo(algorithm, rollouts, epochs):
    """Textbook PPO on whole batches, with torch's own distribution, clipping and optimizer."""
    optimizer, policy = torch.optim.Adam(algorithm.parameters(), eps=1e-5), algorithm.policy
    for iteration, rollout in enumerate(rollouts):
        now = {name: np.interp(iteration, [0, len(rollouts)], list(ends.values())) for name, ends in SCHEDULES.items()}
        optimizer.param_groups[0]["lr"] = now["learning_rate"]
        with torch.no_grad():
            algorithm.observe(rollout)
            rows = algorithm.postprocess(rollout)
        advantage = (rows["advantage"] - rows["advantage"].mean()) / rows["advantage"].std(correction=0)
        for _ in range(epochs):
            x = policy.features(rows)["obs"]
            choice = torch.distributions.Categorical(logits=policy.head(x))
            ratio = (choice.log_prob(rows["action"]) - rows["action_logp"]).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - now["clip"], 1 + now["clip"]) * advantage)
            error = (algorithm.critic(x)[:, 0] - rows["value_target"]).square()
            loss = now["value_coefficient"] * error - gain - now["entropy_coefficient"] * choice.entropy()
            optimizer.zero_grad()
            loss.mean().backward()
            torch.nn.utils.clip_grad_norm_(algorithm.parameters(), 0.5)
            optimizer.step()


@pytest.mark.parametrize("mode", ["eager", "traced", pytest.param("compiled", marks=needs_compiler)])
def test_every_mode_matches_a_plain_adam_loop_with_every_schedule_moving(mode, tmp_path):
    reference = build("ppo", "discrete", epochs=4, **SCHEDULES)
    rollouts = [example_rollout(reference.policy, 10, 3)] * 5
    setup = LearnerSetup(0, 150, mode, tmp_path)
    # The second learner takes any compiled library from the cache.
    learners = [Learner(copy.deepcopy(reference), rollouts[0], setup) for _ in range(2)]
    plain_ppo(reference, rollouts, 4)
    for learner in learners:
        for iteration, rollout in enumerate(rollouts):
            learner.learn(rollout, iteration, 30 * iteration, 30 * iteration + 30)
        learner.verify()
        assert learner.step.mode == mode
        torch.testing.assert_close(learner.algorithm.state_dict(), reference.state_dict(), rtol=1e-4, atol=2e-5)


MOVING = [f"algorithm.{name}={ends}" for name, ends in SCHEDULES.items()]
PRIORITIES = ["algorithm.priority_alpha=0.6", "algorithm.priority_beta={start: 0.2, end: 1}", "algorithm.n_step=3"]
RUNS = {
    "recurrent ppo": ("ppo", "mixed", "lstm", [*MOVING, "algorithm.max_kl=0.02"]),
    "appo": ("appo", "box", None, MOVING),
    "dqn": ("dqn", "masked", None, [MOVING[0], *PRIORITIES, "algorithm.target_interval=3", "algorithm.bins=11"]),
    "sac": ("sac", "floats", None, [MOVING[0], "algorithm.actor_interval=2"]),
    "cql": ("cql", "image", None, [MOVING[0], "algorithm.conservatism={start: 0, end: 2}"]),
    "iql": ("iql", "mixed", None, MOVING[:1]),
}


def run(spec):
    with Trainer(spec) as trainer:
        trainer.run()
        return trainer.modes["default"], state_of(trainer)


@pytest.mark.parametrize("mode", ["traced", pytest.param("compiled", marks=[pytest.mark.slow, needs_compiler])])
@pytest.mark.parametrize("name", RUNS)
def test_a_fast_run_ends_where_an_eager_one_does(name, mode, tmp_path):
    *case, overrides = RUNS[name]
    eager, fast = (run(small_spec(*case, [*overrides, f"resources.mode={how}"], tmp_path)) for how in ("eager", mode))
    assert fast[0] == mode
    torch.testing.assert_close(fast[1], eager[1], rtol=1e-3, atol=1e-4)


def test_a_long_run_is_traced_where_there_is_no_compiler(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with Trainer(small_spec(overrides=["total_steps=1e7", "round.iterations=2"])) as trainer:
        trainer.start()
        trainer.run_round()
        assert (trainer.modes, state_of(trainer)["default/updates"]) == ({"default": "traced"}, 8)
    assert "eagerly" not in caplog.text
    with pytest.raises(InputError, match=r"C\+\+ compiler"):
        Trainer(small_spec(overrides=["resources.mode=compiled"]))


@pytest.mark.parametrize("kind", ["Branching", "ThroughNumPy"])
def test_a_step_that_traces_wrongly_runs_eagerly_from_the_start_and_says_so_once(kind, caplog):
    overrides = [f"algorithm.kind=extensions:{kind}", "resources.mode=traced", "round.iterations=1"]
    mode, state = run(small_spec(overrides=overrides))
    assert (mode, caplog.text.count("runs eagerly")) == ("eager", 1)
    torch.testing.assert_close(state, trained_state(small_spec()), rtol=0, atol=0)


def test_a_trace_that_goes_stale_is_dropped_at_the_next_checkpoint(caplog):
    overrides = ["algorithm.kind=extensions:PythonCounter", "resources.mode=traced", "round.iterations=1"]
    assert run(small_spec(overrides=overrides))[0] == "eager"
    assert caplog.text.count("runs eagerly") == 1


@pytest.mark.parametrize("degenerate", [False, True])
def test_a_remainder_of_one_row_and_constant_data_keep_weights_finite(degenerate):
    algorithm = build("ppo", "discrete", minibatch_size=64, gamma=0, epochs=3)
    rollout = example_rollout(algorithm.policy, 65, 1)
    if degenerate:
        for column in (rollout.steps["obs"], rollout.final["obs"], rollout.steps["reward"]):
            column.fill_(3)
    learned = Learner(algorithm, rollout, LearnerSetup(0, 65)).learn(rollout, 0, 0, 65)
    assert (learned.updates, learned.skipped) == (6, 0)
    assert all(tensor.isfinite().all() for tensor in algorithm.state_dict().values())


def test_an_early_stop_holds_the_optimizer_until_the_next_iteration():
    algorithm = build("ppo", "discrete", learning_rate=0.05, max_kl=1e-3, epochs=30)
    rollout = example_rollout(algorithm.policy, 10, 3)
    learner = Learner(algorithm, rollout, LearnerSetup(0, 90, "traced"))
    learned = learner.learn(rollout, 0, 0, 30)
    assert 0 < learned.updates < 30 and not learned.skipped
    assert learner.state_dict()["optimizer/policy/power1"] == pytest.approx(0.9**learned.updates)
    assert learner.learn(example_rollout(algorithm.policy, 10, 3), 1, 30, 60).updates > 0


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_infinite_gradients_move_nothing_and_a_run_of_them_fails_naming_the_update(mode):
    overrides = [
        "algorithm.kind=extensions:Exploding",
        "total_steps=300",
        "round.iterations=2",
        f"resources.mode={mode}",
    ]
    with Trainer(small_spec(overrides=overrides)) as trainer:
        trainer.start()
        trainer.run_round()
        good = state_of(trainer)
        with pytest.raises(TrainingError, match=r"after update 8 were not finite.*gradient_norm"):
            trainer.run()
        after = state_of(trainer)
    for name in good:
        if "optimizer" in name or "head" in name or "critic" in name:
            assert torch.equal(good[name], after[name]), name


@pytest.mark.parametrize("mode", ["eager", "traced"])
def test_pausing_for_a_target_gives_what_gating_it_in_every_update_gives(mode):
    settings = {"target_interval": 16, "tau": 0.5, "updates": 23, "learning_starts": 0, "minibatch_size": 2}
    pausing = build("dqn", "discrete", capacity=100, **settings)
    gated = copy.deepcopy(pausing)
    gated.pause_every, first_target = None, copy.deepcopy(pausing.target_head.state_dict())
    rollout = example_rollout(pausing.policy, 10, 3)
    rollout.steps["reward"][0] = torch.nan  # Updates that draw these rows are skipped, which delays the target.
    for algorithm in (pausing, gated):
        learner = Learner(algorithm, rollout, LearnerSetup(0, 150, mode))
        learned = [learner.learn(rollout, number, 30 * number, 30 * number + 30) for number in range(4)]
        assert sum(one.skipped for one in learned) > 4 and sum(one.updates for one in learned) > 48
    torch.testing.assert_close(pausing.state_dict(), gated.state_dict())
    assert not any(map(torch.equal, first_target.values(), pausing.target_head.state_dict().values()))
