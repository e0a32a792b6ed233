import inspect
import re
from pathlib import Path

import pytest
import torch
from extensions import Watcher
from specs import small_spec, state_of

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export.files import EXPLORING, ONNX, export
from policyline.rllib_core.export.formats import load
from policyline.rllib_core.learning.held_out import row_losses
from policyline.rllib_core.ops.conversion import to_tensors
from policyline.rllib_core.policy.distributions import Distribution
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.callbacks import Callbacks
from policyline.rllib_core.training.library import TrainablePolicy
from policyline.rllib_core.training.trainer import Trainer


def shipped(folder, *overrides, kind="ppo", space="discrete"):
    """Trains traced, exports what the checkpoint holds, and gives that with some logs of it and the metrics."""
    spec, metrics = small_spec(kind, space, None, ["resources.mode=traced", *overrides]), {}
    with Trainer(spec, on_metrics=lambda values, _: metrics.update(values)) as trainer:
        trainer.start()
        before = state_of(trainer)
        trainer.run()
        assert trainer.modes == {"default": "traced"}
        trainer.save(folder)
    algorithm = load_policy(folder / "policies/default")
    for name, parameter in algorithm.policy.named_parameters():
        assert not torch.equal(parameter, before[f"default/weights/policy.{name}"]), name
    export(algorithm.policy, folder / "export", files=(ONNX, EXPLORING))
    logs = to_tensors(play({"default": algorithm.policy}, spec.env, 20, 0, True, True)["default"].columns)
    return algorithm, logs | {"first": logs["step"] == 0}, metrics


def test_tied_weights_train_and_are_saved(tmp_path):
    encoder = shipped(tmp_path, "network.kind=extensions:Tied")[0].policy.encoder
    assert encoder.again.weight is encoder.layer.weight


def test_a_network_takes_its_arguments(tmp_path):
    algorithm = shipped(tmp_path, "network.kind=extensions:Encoder", "network.kwargs.width=5")[0]
    assert algorithm.policy.latent_size == 5


def test_a_network_with_dropout_and_batch_norm_gathers_statistics_from_updates_alone(tmp_path):
    algorithm, logs, metrics = shipped(tmp_path, "network.kind=extensions:Modal")
    assert torch.equal(row_losses(algorithm, logs), row_losses(algorithm, logs))
    assert algorithm.policy.encoder.layer[1].num_batches_tracked == metrics["total/updates"]


def test_a_self_supervised_loss_trains_its_own_weights_and_is_the_held_out_loss(tmp_path):
    algorithm, logs, _ = shipped(tmp_path, "network.kind=extensions:Reconstructing")
    policy = algorithm.policy
    torch.testing.assert_close(row_losses(algorithm, logs), policy.encoder.self_supervised_loss(policy.features(logs)))


def test_a_distribution_decides_actions_and_probabilities(tmp_path):
    algorithm, logs, _ = shipped(tmp_path, "network.distribution=extensions:Coin", space="image")
    heads = algorithm.policy.parameters_of(logs)[:, 0].sigmoid()
    torch.testing.assert_close(logs["action_logp"].exp(), torch.where(logs["action"] == 1, heads, 1 - heads))


def test_an_exploration_follows_its_schedule_and_logs_true_probabilities(tmp_path):
    rule = "algorithm.exploration={kind: 'extensions:Boltzmann', amount: {start: 2, end: 0.5}}"
    algorithm, logs, _ = shipped(tmp_path, rule, kind="dqn")
    expected = torch.distributions.Categorical(logits=algorithm.policy.parameters_of(logs) / 0.5)
    torch.testing.assert_close(logs["action_logp"], expected.log_prob(logs["action"]))


def test_an_exploration_may_replace_sampling_altogether(tmp_path):
    logs = shipped(tmp_path, "algorithm.exploration=extensions:AlwaysFirst", kind="dqn")[1]
    assert not logs["action"].any() and not logs["action_logp"].any()


def test_extra_outputs_reach_the_loss_the_held_out_loss_and_exports(tmp_path):
    algorithm, logs, metrics = shipped(tmp_path, "algorithm.kind=extensions:Confident")
    assert 1 / 3 < metrics["learn/confidence"] < 0.4
    assert row_losses(algorithm, logs).isfinite().all()
    exported = load(tmp_path / "export" / ONNX)({"obs": logs["obs"].numpy()})["confidence"]
    torch.testing.assert_close(torch.from_numpy(exported), algorithm.policy.parameters_of(logs).softmax(1).amax(1))


def test_callbacks_see_the_run_in_order_and_add_metrics(tmp_path):
    metrics = shipped(tmp_path, "callbacks=['extensions:Watcher']", "round.iterations=2")[2]
    expected = [("start", 0), ("iteration", 30), ("iteration", 60), ("round", 60), ("iteration", 90), ("round", 90)]
    assert [event[:2] for event in Watcher.events] == expected
    assert metrics["custom/rows"] == 30


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm.kind=extensions:LateWeight"], "late was created"),
        (["algorithm.kind=extensions:LateWeightInLoss"], "late was created"),
        (["algorithm.kind=extensions:LazyWeight"], r"critic\.weight has no shape"),
        (["algorithm.kind=extensions:Encoder"], "must be a subclass"),
        (["network.kind=extensions:Misshapen"], "fails on features of shapes"),
        (["network.kind=extensions:Absent"], "cannot import"),
        (["network.kind=extensions:Encoder", "network.kwargs.depth=1"], "depth"),
        (["network.kind=extensions:Reconstructing", "network.kwargs.per_row=false"], "one value for each row"),
        (["callbacks=[Watcher]"], "module:Class"),
    ],
)
def test_a_mistake_in_an_extension_is_named_before_training(overrides, message):
    with pytest.raises(InputError, match=message), Trainer(small_spec(overrides=overrides)) as trainer:
        trainer.start()


def test_a_loss_that_is_already_averaged_is_refused(tmp_path):
    spec = small_spec("bc", overrides=["algorithm.kind=extensions:MeanLoss"], logs=tmp_path)
    with pytest.raises(InputError, match="one value for each"), Trainer(spec) as trainer:
        trainer.start()


@pytest.mark.parametrize(
    ("page", "start", "stop", "owner"),
    [
        ("extending", "| Override |", "### Rules", Algorithm),
        ("extending", "## A distribution", "## An exploration", Distribution),
        ("extending", "## Callbacks", "They run", Callbacks),
        ("library", "### Acting", "## A whole run", TrainablePolicy),
    ],
)
def test_every_method_in_the_manuals_tables_exists_with_those_arguments(page, start, stop, owner):
    text = (Path(__file__).parents[3] / f"docs/{page}.md").read_text("utf-8").partition(start)[2].partition(stop)[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))
    methods = re.findall(r"`(\w+)\((.*?)\)`", cells)
    assert len(methods) >= 3
    for name, arguments in methods:
        parameters = list(inspect.signature(getattr(owner, name)).parameters)
        assert parameters[1:] == re.findall(r"(?:^|, )(\w+)", arguments), name
