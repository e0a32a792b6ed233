import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from contract import build
from extensions import Watcher
from gymnasium import spaces
from specs import small_spec, state_of, trained_state

from policyline.rllib_core import storage
from policyline.rllib_core.algorithms.blueprint import Blueprint, parse_algorithm
from policyline.rllib_core.algorithms.saved import load_policy, save_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.seeding import stream
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.checkpoint import Checkpoint
from policyline.rllib_core.training.spec_file import parse_spec
from policyline.rllib_core.training.trainer import Trainer
from policyline.rllib_core.training.warm_start import take_over

WATCHED = "callbacks=['extensions:Watcher']"


def identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def one_round(spec, folder):
    with Trainer(spec) as trainer:
        trainer.start()
        trainer.run_round()
        trainer.save(folder)
        return state_of(trainer)


def resumed(spec, folder):
    points = []
    with Trainer(spec, on_metrics=lambda values, step: points.append((step, values))) as trainer:
        trainer.restore(folder)
        return trainer.run()["default"], state_of(trainer), points


@pytest.mark.parametrize(
    ("kind", "memory", "lag"), [("ppo", None, 0), ("ppo", "lstm", 1), ("appo", None, 2), ("dqn", None, 1)]
)
def test_the_seed_alone_decides_the_weights_whatever_the_round_length(kind, memory, lag):
    def state(*overrides):
        common = [
            "total_steps=210",
            f"algorithm.lag={lag}",
            "evaluation.validations=2",
            "evaluation.validation_episodes=2",
        ]
        return trained_state(small_spec(kind, "masked", memory, [*common, *overrides]))

    whole = state()
    identical(state("round.iterations=1"), whole)
    identical(state("round.iterations=3"), whole)
    assert not torch.equal(
        *(one["default/weights/policy.features.normalizers.0.mean"] for one in (state("seed=1"), whole))
    )


@pytest.mark.parametrize("kind", ["bc", "cql", "iql"])
def test_an_interrupted_offline_run_ends_on_the_same_weights_and_moments(kind, tmp_path):
    spec = small_spec(
        kind, overrides=["round.iterations=1", "algorithm.learning_rate={start: 0.01, end: 0}"], logs=tmp_path / "logs"
    )
    one_round(spec, tmp_path / "saved")
    identical(resumed(spec, tmp_path / "saved")[1], trained_state(spec))


def test_a_new_process_resumes_to_the_same_state(tmp_path):
    support = Path(__file__).parents[2] / "support"
    spec = small_spec("dqn", overrides=["round.iterations=1", "algorithm.priority_alpha=0.5", f"folder={support}"])
    one_round(spec, tmp_path / "saved")
    program = """if True:
        import json, pathlib
        from policyline.rllib_core import Trainer, parse_spec
        with Trainer(parse_spec(json.loads(pathlib.Path("saved/checkpoint.json").read_text())["spec"])) as trainer:
            trainer.restore("saved")
            trainer.run()
            trainer.save("finished")
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    identical(Checkpoint.load(tmp_path / "finished").learners, dict(resumed(spec, tmp_path / "saved")[1]))


def test_the_first_batch_after_a_resume_comes_from_the_saved_weights(tmp_path):
    spec = small_spec(overrides=["round.iterations=2", "algorithm.learning_rate=0.05", WATCHED])
    one_round(spec, tmp_path)
    resumed(spec, tmp_path)
    rows, policy = Watcher.events[1][2].rows(), load_policy(tmp_path / "policies/default").policy
    torch.testing.assert_close(rows["action_logp"], policy.log_prob(policy.parameters_of(rows), rows))


def test_schedules_counters_and_replay_go_on_from_where_they_stopped(tmp_path):
    overrides = ["env.num_envs=10", "total_steps=1000", "round.iterations=6", "algorithm.capacity=5000", WATCHED]
    overrides += ["algorithm.exploration.amount={start: 1, end: 0}", "algorithm.learning_rate={start: 0.01, end: 0}"]
    spec = small_spec("dqn", overrides=overrides)
    one_round(spec, tmp_path)
    _, state, points = resumed(spec, tmp_path)
    chances = Watcher.events[1][2].steps["action_logp"].exp().round(decimals=5).unique()
    assert chances.tolist() == pytest.approx([0.4 / 3, 0.6 + 0.4 / 3], abs=1e-5)
    step, values = points[0]
    assert (step, values["total/updates"], values["learn/learning_rate"]) == (700, 28, pytest.approx(0.004))
    assert state["default/replay/drawable"].sum() == 1000


def test_overrides_reach_the_learner_the_sampler_and_the_shipped_policy(tmp_path):
    one_round(small_spec("dqn", overrides=["round.iterations=1"]), tmp_path)
    changes = [
        "algorithm.learning_rate=0.5",
        "algorithm.gamma=0.5",
        "algorithm.exploration=extensions:AlwaysFirst",
        WATCHED,
    ]
    shipped, _, points = resumed(small_spec("dqn", overrides=changes), tmp_path)
    assert (shipped.config.gamma, points[0][1]["learn/learning_rate"]) == (0.5, 0.5)
    assert not Watcher.events[1][2].steps["action"].any()


@pytest.mark.parametrize(
    "change", ["network.hidden=[9]", "algorithm.capacity=200", "env.num_envs=4", "algorithm.dueling=true"]
)
def test_a_change_that_the_state_cannot_follow_is_refused(change, tmp_path):
    one_round(small_spec("dqn"), tmp_path)
    with pytest.raises(InputError, match="cannot change when a run resumes"):
        resumed(small_spec("dqn", overrides=[change]), tmp_path)


DRIFTING = ["env={id: 'counters:Drifting', num_envs: 3}", "total_steps=300", "algorithm.learning_rate=0.03"]
DRIFTING += ["evaluation.validations=10", "evaluation.validation_episodes=64"]


def test_the_best_snapshot_keeps_its_own_statistics_and_repeats_its_score(tmp_path):
    spec, scores = small_spec(overrides=DRIFTING), {}
    with Trainer(
        spec, on_metrics=lambda values, step: scores.setdefault(values.get("validation/return"), []).append(step)
    ) as trainer:
        trainer.run()
        trainer.save(tmp_path)
    top = max(filter(None, scores))
    policy = load_policy(tmp_path / "policies/default").policy
    assert policy.features.normalizers[0].count == scores[top][-1] < 300
    seed = int(stream(spec.seed, "validation").integers(2**62))
    assert play({"default": policy}, spec.env, 64, seed)["default"].returns().mean() == top


@pytest.mark.parametrize("change", ["evaluation.validations=0", "evaluation.validation_episodes=8"])
def test_a_score_is_dropped_when_a_resumed_run_cannot_compare_with_it(change, tmp_path):
    spec = small_spec(overrides=[*DRIFTING, "round.iterations=2"])
    one_round(spec, tmp_path)
    checkpoint = Checkpoint.load(tmp_path)
    assert checkpoint.score(spec) == checkpoint.best_score > 0
    assert checkpoint.score(small_spec(overrides=[*DRIFTING, change])) is None


@pytest.mark.parametrize("file", ["checkpoint.json", "state.safetensors", "policies/default/weights.safetensors"])
def test_a_file_that_is_cut_off_or_missing_is_a_clear_error(file, tmp_path):
    one_round(small_spec(), tmp_path)
    whole = (tmp_path / file).read_bytes()
    for damage in (lambda path: path.write_bytes(whole[:-9]), lambda path: path.unlink()):
        damage(tmp_path / file)
        with pytest.raises(InputError, match="incomplete or damaged"):
            Checkpoint.load(tmp_path)


def test_a_checkpoint_is_plain_data_and_an_unknown_version_is_refused(tmp_path):
    one_round(small_spec(), tmp_path)
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".json", ".safetensors"}
    description = tmp_path / "checkpoint.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        Checkpoint.load(tmp_path)


def test_a_failed_save_spares_the_checkpoint_that_it_would_replace(tmp_path, monkeypatch):
    one_round(small_spec(overrides=["round.iterations=1"]), tmp_path)
    before, save_file = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}, storage.save_file

    def run_out_of_space(tensors, path):
        save_file(tensors, path)
        if path.name == "state.safetensors":
            raise OSError("no space left")

    monkeypatch.setattr(storage, "save_file", run_out_of_space)
    with pytest.raises(OSError, match="no space"):
        one_round(small_spec(), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_a_warm_start_takes_networks_and_normalisers_and_nothing_else(tmp_path):
    spec = small_spec("dqn")
    saved = one_round(spec, tmp_path)
    with Trainer(spec) as trainer:
        trainer.warm_start({"default": tmp_path / "policies/default"})
        trainer.start()
        state = state_of(trainer)
    assert state.pop("default/weights/policy.exploration.amount") == 1
    assert state["default/updates"] == 0 and not state["default/optimizer/q/mean"].any()
    for name in state:
        if "/weights/" in name:
            identical(state[name], saved[name])


@pytest.mark.parametrize(
    ("kind", "space", "message"), [("ppo", "offset", "spaces"), ("dqn", "discrete", "another network")]
)
def test_a_warm_start_from_what_does_not_fit_is_refused(kind, space, message, tmp_path):
    save_policy(build(kind, space), tmp_path)
    with pytest.raises(InputError, match=message), Trainer(small_spec()) as trainer:
        trainer.warm_start({"default": tmp_path})


@pytest.mark.parametrize("total", [7, 11, 12])
def test_a_finished_offline_run_goes_on_to_exactly_a_larger_total(total, tmp_path):
    one_round(small_spec("bc", overrides=["total_steps=6"], logs=tmp_path / "logs"), tmp_path / "saved")
    with Trainer(small_spec("bc", overrides=[f"total_steps={total}"], logs=tmp_path / "logs")) as trainer:
        trainer.restore(tmp_path / "saved")
        trainer.run()
        assert trainer.steps == state_of(trainer)["default/updates"] == total


def test_a_resumed_run_cannot_hold_out_episodes_that_it_has_learned_from(tmp_path):
    one_round(small_spec("bc", logs=tmp_path / "logs"), tmp_path / "saved")
    changed = small_spec("bc", overrides=["data.held_out=0.5"], logs=tmp_path / "logs")
    with pytest.raises(InputError, match=r"data\.held_out cannot change"), Trainer(changed) as trainer:
        trainer.restore(tmp_path / "saved")


def test_weights_are_not_resumed_under_other_labels(tmp_path):
    def logging(*labels):
        (tmp_path / "log.csv").write_text("action,reward\n" + "".join(f"{label},1\n" for label in labels * 10))
        data = {"path": str(tmp_path / "log.csv"), "one_step": True}
        return parse_spec({"name": "shop", "total_steps": 2, "data": data, "network": {"hidden": [4]}})

    one_round(logging("hat", "scarf"), tmp_path / "saved")
    with pytest.raises(InputError, match="spaces cannot change"), Trainer(logging("boots", "hat")) as trainer:
        trainer.restore(tmp_path / "saved")


@pytest.mark.parametrize("space", [spaces.MultiBinary([3]), spaces.MultiDiscrete([2, 3], "int32")], ids=str)
def test_a_saved_policy_fits_the_spaces_that_it_was_built_for(space, tmp_path):
    blueprint = Blueprint(parse_algorithm("ppo"), NetworkConfig(hidden=(4,)), space, space)
    save_policy(blueprint.build(1), tmp_path)
    take_over(fresh := blueprint.build(2), load_policy(tmp_path))
    identical(fresh.state_dict(), blueprint.build(1).state_dict())


def test_a_slow_checkpoint_lengthens_the_next_round(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "save", lambda *_: time.sleep(0.1))
    with Trainer(small_spec(overrides=["round.seconds=0.01"])) as trainer:
        trainer.start()
        assert trainer.next_round().limits.seconds == 0.01
        trainer.save(tmp_path)
        assert trainer.next_round().limits.seconds >= 1
