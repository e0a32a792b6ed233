import importlib
import importlib.util
from pathlib import Path

import numpy as np
import pytest
import torch

from policyline.rllib_core import Trainer, load_policy, load_spec
from policyline.rllib_core.export.files import export
from policyline.rllib_core.export.formats import load
from policyline.rllib_core.learning.tracing import can_compile

FOLDER = Path(__file__).parents[2] / "examples/extending"
OBS = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
COMPILED = pytest.param(
    "compiled", marks=[pytest.mark.slow, pytest.mark.skipif(not can_compile(), reason="no compiler")]
)


def trains_and_exports(trainer, folder):
    """Gives the policy, after checking that every weight moved and that each export acts as it does."""
    before = {name: weight.clone() for name, weight in trainer.best["default"].policy.named_parameters()}
    trainer.run()
    trainer.save(folder / "checkpoint")
    policy = load_policy(folder / "checkpoint/policies/default").policy
    assert before and not any(torch.equal(weight, before[name]) for name, weight in policy.named_parameters())
    export(policy, folder / "export")
    for file in ("policy.onnx", "policy.pt", "policy.pt2"):
        exported = load(folder / "export" / file)({"obs": OBS})["action"]
        assert exported.tolist() == policy({"obs": torch.from_numpy(OBS)})["action"].tolist()
    return policy


@pytest.mark.parametrize("mode", ["traced", COMPILED])
def test_an_algorithm_in_one_file_trains_fast_and_exports(mode, tmp_path):
    overrides = ["total_steps=1200", "evaluation.validations=0", f"resources.mode={mode}"]
    with Trainer(load_spec(FOLDER / "mellowmax.yaml", overrides)) as trainer:
        trains_and_exports(trainer, tmp_path)
        assert trainer.modes == {"default": mode}


@pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="keras is not installed")
def test_a_keras_model_loads_its_weights_trains_and_exports(tmp_path):
    spec = load_spec(FOLDER / "keras_actor.yaml", ["total_steps=600", "algorithm.epochs=1", "evaluation.validations=0"])
    example = importlib.import_module("keras_actor")
    original = example.actor(4, 2)
    original.save_weights(tmp_path / "actor.weights.h5")
    example.import_weights(tmp_path / "actor.weights.h5", tmp_path / "imported")
    with Trainer(spec) as trainer:
        trainer.warm_start({"default": tmp_path / "imported"})
        logits = trainer.best["default"].policy.parameters_of({"obs": torch.from_numpy(OBS)})
        torch.testing.assert_close(logits, original(OBS).cpu())
        policy = trains_and_exports(trainer, tmp_path)
    assert not torch.allclose(policy.parameters_of({"obs": torch.from_numpy(OBS)}), logits)
