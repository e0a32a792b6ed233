import pytest
import torch
from contract import CASES, SPACES, SUPPORTED, build
from specs import small_spec, state_of

from policyline.rllib_core.algorithms.saved import load_policy
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export.files import EXPLORING, ONNX, TORCHSCRIPT, export
from policyline.rllib_core.learning.held_out import row_losses
from policyline.rllib_core.ops.conversion import to_tensors
from policyline.rllib_core.sampling.episodes import play
from policyline.rllib_core.training.trainer import Trainer


@pytest.mark.parametrize(("kind", "space", "memory"), CASES)
def test_every_algorithm_learns_saves_restores_and_exports(kind, space, memory, tmp_path, caplog):
    spec = small_spec(kind, space, memory, logs=tmp_path / "logs")
    with Trainer(spec) as trainer:
        trainer.start()
        before = state_of(trainer)
        trained = trainer.run()["default"]
        after = state_of(trainer)
        trainer.save(tmp_path / "checkpoint")
    assert after["default/updates"] >= 12
    assert all(tensor.isfinite().all() for tensor in after.values())
    for name, parameter in trained.named_parameters():
        if parameter.requires_grad:
            assert not torch.equal(before[f"default/weights/{name}"], parameter), name

    with Trainer(spec) as resumed:
        resumed.restore(tmp_path / "checkpoint")
        resumed.start()
        torch.testing.assert_close(state_of(resumed), after, rtol=0, atol=0)

    loaded = load_policy(tmp_path / "checkpoint/policies/default")
    torch.testing.assert_close(loaded.state_dict(), trained.state_dict(), rtol=0, atol=0)
    assert export(loaded.policy, tmp_path / "export", files=(ONNX, TORCHSCRIPT, EXPLORING)).max_error < 1e-3

    logs = to_tensors(play({"default": loaded.policy}, spec.env, 3, 0, explore=True, record=True)["default"].columns)
    logs["first"] = logs["step"] == 0
    replayed = loaded.policy.log_prob(loaded.policy.parameters_of(logs), logs)
    torch.testing.assert_close(replayed, logs["action_logp"], rtol=0, atol=1e-4)
    assert row_losses(loaded, logs).isfinite().all()
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("kind", "space"), [(kind, space) for kind, names in SUPPORTED.items() for space in SPACES if space not in names]
)
def test_other_spaces_are_refused_by_name(kind, space):
    with pytest.raises(InputError, match="action"):
        build(kind, space)


@pytest.mark.parametrize("kind", ["dqn", "sac", "cql", "iql"])
def test_memory_is_refused_where_it_is_not_supported(kind):
    with pytest.raises(InputError, match=r"network\.memory"):
        build(kind, SUPPORTED[kind][0], "lstm")
