"""Sampler actors, and whole runs on them. All share one Ray."""

import os
from pathlib import Path

import psutil
import pytest
import torch
from processes import alive, eventually
from sharding import assert_same_state
from specs import state_of, trained_state
from wayward import ITERATION_STEPS, wayward_spec

from policyline.rllib_core.batch.rollout import side_by_side
from policyline.rllib_core.cluster import connected
from policyline.rllib_core.errors import TrainingError
from policyline.rllib_core.learning.group import LearnerLostError
from policyline.rllib_core.sampling.actor import weights_of
from policyline.rllib_core.sampling.envs import EnvError
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.spec_file import load_spec
from policyline.rllib_core.training.trainer import Trainer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray")]
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="module")
def ray():
    with connected() as ray:
        yield ray


def processes_of(ray, actors):
    return [psutil.Process(pid) for pid in ray.get([one.__ray_call__.remote(lambda _: os.getpid()) for one in actors])]


@pytest.fixture(scope="class")
def troubled(tmp_path_factory):
    """A pool of two, the folder that sets off its faults, and a function that takes one batch."""
    folder = tmp_path_factory.mktemp("faults")
    with Trainer(wayward_spec(folder, "resources.samplers=2", "resources.sampler_timeout=10")) as trainer:
        trainer.start()
        pool, weights = trainer.pipeline.source, {"default": weights_of(trainer.best["default"].policy)}
        yield pool, folder, lambda: pool.sample(0, weights)


class TestFaults:
    def test_every_env_has_its_own_stream_and_evaluation_has_others(self, troubled):
        pool, _, sample = troubled
        pool.reset(0)
        starts = side_by_side(sample().rollouts["default"]).steps["obs"][0]
        policies = {"default": pool.blueprints["default"].build().policy}
        evaluated = play(policies, pool.env, 6, 1, record=True)["default"].columns["obs"]
        assert len(torch.cat([starts, torch.from_numpy(evaluated)]).unique(dim=0)) == 6 + len(evaluated)

    def test_a_slow_env_is_waited_for(self, troubled, caplog):
        _, folder, sample = troubled
        (folder / "stall").touch()
        assert sample().steps == ITERATION_STEPS
        assert "Replacing" not in caplog.text

    @pytest.mark.parametrize(
        ("fault", "reason"), [("die", "died"), ("hang", "gave nothing for 10 s"), ("raise", "the simulator hung up")]
    )
    def test_a_lost_sampler_is_replaced_and_the_batch_is_whole(self, ray, troubled, caplog, fault, reason):
        pool, folder, sample = troubled
        before = processes_of(ray, pool.actors.values())
        (folder / fault).touch()
        assert sample().steps == ITERATION_STEPS
        assert caplog.text.count("Replacing sampler") == 1 and reason in caplog.text
        eventually(lambda: len(alive(before)) == 1, 30)

    def test_bad_values_are_named_and_not_retried(self, troubled, caplog):
        _, folder, sample = troubled
        (folder / "nan").touch()
        with pytest.raises(TrainingError, match=r"env \d at its step \d+: reward is not finite"):
            sample()
        assert "Replacing" not in caplog.text


def test_an_env_that_keeps_failing_is_named(tmp_path):
    (tmp_path / "raise-always").touch()
    message = r"sampler 0 \(envs 0 to 5\) failed: env 0 raised .* as did its replacements"
    with Trainer(wayward_spec(tmp_path, "resources.samplers=1")) as trainer, pytest.raises(EnvError, match=message):
        trainer.run()
    assert trainer.metrics.counts["total/updates"] == 0


def test_samplers_with_random_delays_learn_the_same_bits_and_close_their_envs(tmp_path):
    states = []
    for _ in range(2):
        spec = wayward_spec(tmp_path, "resources.samplers=2", "env.kwargs.jitter=0.005", "algorithm.lag=1")
        states.append(trained_state(spec))
    assert_same_state(*states)
    assert len({*tmp_path.glob("closed-*")} - {tmp_path / f"closed-{os.getpid()}"}) == 4
    assert_same_state(states[0], trained_state(wayward_spec(tmp_path, "algorithm.lag=1")), 1e-4)


def test_a_killed_learner_fails_the_round_and_the_retry_goes_on_from_the_checkpoint(ray, tmp_path, caplog):
    with Trainer(wayward_spec(tmp_path, "resources.learners=2")) as trainer:
        trainer.start()
        assert "too small to gain from 2 learners" in caplog.text
        trainer.run_round()
        trainer.save(tmp_path / "checkpoint")
        first = processes_of(ray, trainer.pipeline.learners.actors)
        learn = trainer.pipeline.learners.learn
        trainer.pipeline.learners.learn = lambda *arguments: (first[1].kill(), learn(*arguments))
        with pytest.raises(LearnerLostError):
            trainer.run_round()
        trainer.restore(tmp_path / "checkpoint")
        second = processes_of(ray, trainer.pipeline.learners.actors)
        trainer.run()
        retried = state_of(trainer)
        assert trainer.seconds["all_reduce"] > 0
    eventually(lambda: not alive(first + second), 30)

    with Trainer(wayward_spec(tmp_path)) as alone:
        alone.restore(tmp_path / "checkpoint")
        alone.run()
        assert_same_state(retried, state_of(alone), 1e-4)
    assert retried["default/updates"] == 6 * 4


def test_appo_solves_cartpole_with_two_samplers():
    spec, lags = load_spec(EXAMPLES / "cartpole_appo.yaml", []), []
    with Trainer(spec, on_metrics=lambda values, step: lags.append(values.get("pipeline/lag", 0))) as trainer:
        policy = trainer.run()["default"].policy
    assert (spec.resources.samplers, max(lags)) == (2, 1)
    assert play({"default": policy}, spec.env, 100, 1)["default"].returns().mean() >= 475


def test_samplers_play_several_policies_with_a_frozen_one():
    pytest.importorskip("pettingzoo")
    overrides = ["env.id=arena:Arena", "total_steps=600", "evaluation.validations=0"]
    overrides.append("policies={red: {agents: ['red_*'], frozen: true}, blue: {agents: [blue]}}")
    path = EXAMPLES / "multi_agent" / "signals.yaml"
    states = [trained_state(load_spec(path, [*overrides, f"resources.samplers={count}"])) for count in (0, 2)]
    assert states[0]["blue/updates"] > 0
    assert_same_state(*states, 1e-4)
