import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import torch
from exported import VECTOR, act, build_policy, observations
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export import formats
from policyline.rllib_core.export.files import EXPLORING, ONNX, PROGRAM, TORCHSCRIPT, export
from policyline.rllib_core.export.parity import ExportError
from policyline.rllib_core.policy.policy import Policy

GREEDY = (ONNX, TORCHSCRIPT, PROGRAM)
TORQUE = spaces.Box(-2, 2, (1,))


def runners(policy, folder, episodes=None):
    export(policy, folder, episodes, files=GREEDY)
    return [formats.load(folder / name) for name in GREEDY]


def test_normalisation_is_inside_every_file_and_stays_still(tmp_path):
    policy = build_policy(action_space=TORQUE)
    raw = np.random.default_rng(0).normal(1000, 50, (256, 4)).astype(np.float32)
    policy.features.update({"obs": torch.from_numpy(raw)}, torch.ones(256, dtype=torch.bool))
    before = {name: value.clone() for name, value in policy.state_dict().items()}
    expected = act(policy, {"obs": raw})["action"]
    assert expected.std() > 0.1

    for run in runners(policy, tmp_path, {"obs": raw, "first": np.ones(256, bool)}):
        run({"obs": raw + 500})
        np.testing.assert_allclose(run({"obs": raw})["action"], expected, atol=1e-5)
    torch.testing.assert_close(policy.state_dict(), before, rtol=0, atol=0)


def test_actions_come_in_the_environments_units_and_bounds(tmp_path):
    space = spaces.Box(np.float32([300, -1]), np.float32([500, 0]))
    policy = build_policy(action_space=space, activation="relu", normalize_observations=False)
    inputs = {"obs": observations(policy, 64)["obs"] * np.geomspace(0.01, 1e6, 64, dtype=np.float32)[:, None]}

    for run in runners(policy, tmp_path):
        actions = run(inputs)["action"]
        assert all(space.contains(action) for action in actions)
        assert (np.abs(actions - act(policy, inputs)["action"]) <= 1e-5 * (space.high - space.low)).all()


def test_any_batch_size_works_and_every_first_axis_is_symbolic(tmp_path):
    policy = build_policy(action_space=TORQUE)
    for run in runners(policy, tmp_path):
        for rows in (1, 7, 1000):
            shapes = {name: value.shape for name, value in run(observations(policy, rows)).items()}
            assert shapes == {"action": (rows, 1), "action_logp": (rows,)}

    graph = onnx.load(tmp_path / ONNX).graph
    declared = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert declared == {"obs": ["batch", 4], "action": ["batch", 1], "action_logp": ["batch"]}


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_memory_is_carried_and_only_the_reset_row_loses_it(tmp_path, memory):
    policy = build_policy(action_space=TORQUE, memory=memory, memory_size=8)
    steps = observations(policy, 150)["obs"].reshape(50, 3, 4)

    def play(run, state_name, reset):
        state, actions = np.zeros((3, policy.state_size), np.float32), []
        for step, obs in enumerate(steps):
            state[1] *= not (reset and step == 25)
            outputs = run({"obs": obs, "state": state})
            state = outputs[state_name].copy()
            actions.append(outputs["action"][:, 0])
        return np.array(actions)

    expected = play(lambda inputs: act(policy, inputs), "state", reset=True)
    for run in runners(policy, tmp_path):
        actions = play(run, "next_state", reset=True)
        np.testing.assert_allclose(actions, expected, atol=1e-5)
        changed = actions != play(run, "next_state", reset=False)
        assert changed[25, 1] and not changed[:25].any() and not changed[:, [0, 2]].any()


def test_each_key_is_a_named_input_of_its_raw_dtype_in_any_order(tmp_path):
    three = spaces.Box(-1, 1, (3,))
    space = spaces.Dict(img=spaces.Box(0, 255, (40, 40, 3), np.uint8), a=three, b=three, mode=spaces.Discrete(4))
    policy = build_policy(space, TORQUE)
    inputs = observations(policy, 5)

    for run in runners(policy, tmp_path):
        actions = run(dict(reversed(inputs.items())))["action"]
        np.testing.assert_allclose(actions, act(policy, inputs)["action"], atol=1e-5)
    described = json.loads((tmp_path / "interface.json").read_text())["inputs"]
    assert {each["name"]: each["dtype"] for each in described} == {
        "obs.a": "float32",
        "obs.b": "float32",
        "obs.img": "uint8",
        "obs.mode": "int64",
    }


def test_offsets_of_discrete_spaces_survive(tmp_path):
    space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, -2])])
    policy = build_policy(space, space)
    inputs = observations(policy, 100)

    for run in runners(policy, tmp_path):
        outputs = run(inputs)
        np.testing.assert_equal(outputs, act(policy, inputs))
        assert all(map(space.contains, zip(outputs["action.0"], outputs["action.1"], strict=True)))


def test_a_masked_action_is_never_taken(tmp_path):
    policy = build_policy(spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(5)), spaces.Discrete(5))
    with torch.no_grad():
        policy.head[0][-1].bias[2] = 20
    inputs = observations(policy, 200) | {"obs.action_mask": np.ones((200, 5), np.int64)}
    masked = inputs | {"obs.action_mask": np.tile([1, 1, 0, 1, 1], (200, 1))}

    for run in runners(policy, tmp_path):
        assert (run(inputs)["action"] == 2).all()
        assert (run(masked)["action"] != 2).all()


def test_files_reproduce_their_samples_alone_in_a_process_without_the_product(tmp_path):
    export(build_policy(action_space=TORQUE, hidden=(256, 256), memory="gru"), tmp_path / "all")
    (tmp_path / "alone").mkdir()
    shutil.copy(tmp_path / "all" / ONNX, tmp_path / "alone")
    script = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["policyline"] = sys.modules["ray"] = None
import numpy as np, onnxruntime, torch

samples = np.load("all/samples.npz")
inputs = {name: samples[name] for name in ("obs", "state")}
tensors = {name: torch.from_numpy(value) for name, value in inputs.items()}
names = ["action", "next_state"]
results = [onnxruntime.InferenceSession("alone/policy.onnx").run(names, inputs)]
for module in (torch.jit.load("all/policy.pt"), torch.export.load("all/policy.pt2").module()):
    results.append([module(tensors)[name].detach() for name in names])
pairs = [pair for outputs in results for pair in zip(names, outputs)]
print(max(np.abs(np.asarray(got) - samples[name]).max() for name, got in pairs))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) < 1e-5


@pytest.mark.parametrize("opset", [14, 20])
def test_the_opset_is_the_one_asked_for(tmp_path, opset):
    export(build_policy(action_space=TORQUE, memory="lstm"), tmp_path, opset=opset, files=(ONNX, EXPLORING))
    model = onnx.load(tmp_path / ONNX)
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == opset


def test_an_unsupported_opset_is_refused(tmp_path):
    with pytest.raises(InputError, match="from 14 to 20, not 9"):
        export(build_policy(), tmp_path, opset=9)


def test_dropout_is_off_in_the_files_and_the_policy_is_left_training(tmp_path):
    policy = build_policy(action_space=TORQUE, head=[torch.nn.Dropout(0.5)]).train()
    export(policy, tmp_path, files=(TORCHSCRIPT,))
    assert all(module.training for module in policy.modules())
    inputs = observations(policy, 20)
    np.testing.assert_equal(formats.load(tmp_path / TORCHSCRIPT)(inputs), act(policy, inputs))


class IgnoresAKey(Policy):
    def advance(self, obs, state=None):
        return super().advance({"obs.a": obs["obs.a"], "obs.b": obs["obs.a"]}, state)


def test_an_input_that_the_network_ignores_is_still_an_input(tmp_path):
    policy = build_policy(spaces.Dict(a=VECTOR, b=VECTOR), kind=IgnoresAKey)
    export(policy, tmp_path, files=(ONNX,))
    assert [value.name for value in onnx.load(tmp_path / ONNX).graph.input] == ["obs.a", "obs.b"]


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("name", [ONNX, TORCHSCRIPT])
@pytest.mark.parametrize(
    "untraceable",
    [
        lambda x: -x if len(x) == 1 else x,
        lambda x: -x if x.abs().max() > 0.1 else x,
        lambda x: torch.from_numpy(np.sin(x.detach().numpy())),
    ],
    ids=["branches on the batch size", "branches on a value", "leaves torch"],
)
def test_a_file_that_acts_differently_is_refused_and_nothing_is_written(tmp_path, name, untraceable):
    with pytest.raises(ExportError, match=f"{name} does not act as the policy does"):
        export(build_policy(head=[Layer(untraceable)]), tmp_path / "out", files=(name,))
    assert not (tmp_path / "out").exists()


def test_a_fault_that_only_real_observations_reach_is_caught(tmp_path):
    class Special(Policy):
        def parameterize(self, latent, obs):
            return super().parameterize(latent, obs) * (-1 if (obs["obs"] == 1234.5).any() else 1)

    episodes = {"obs": np.full((1, 4), 1234.5), "first": np.ones(1, bool)}
    export(build_policy(kind=Special), tmp_path, files=(ONNX,))
    with pytest.raises(ExportError, match="action is"):
        export(build_policy(kind=Special), tmp_path, episodes, files=(ONNX,))


def test_a_network_that_cannot_be_written_raises(tmp_path):
    policy = build_policy(head=[Layer(lambda x: torch.special.i0(x))])
    with pytest.raises(ExportError, match=r"policy\.onnx cannot be written.*i0"):
        export(policy, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_policy_that_gives_nan_is_refused(tmp_path):
    policy = build_policy(action_space=TORQUE, head=[Layer(lambda x: x.log())])
    with pytest.raises(ExportError):
        export(policy, tmp_path, files=(TORCHSCRIPT,))


def test_actions_that_tie_to_within_rounding_do_not_fail_the_check(tmp_path):
    policy = build_policy(action_space=spaces.Discrete(2))
    last = policy.head[0][-1].weight
    with torch.no_grad():
        last[1] = last[0] * (1 + 1e-7 * torch.randn(32))
    inputs = observations(policy, 256)
    export(policy, tmp_path, inputs | {"first": np.ones(256, bool)}, files=(ONNX,))
    parameters = policy.parameters_of({"obs": torch.from_numpy(inputs["obs"])})
    assert (parameters[:, 0] - parameters[:, 1]).abs().max() < 1e-6


def test_no_file_names_the_folders_of_the_machine_that_wrote_it(tmp_path):
    for file in export(build_policy(memory="gru"), tmp_path).files:
        contents = file.read_bytes()
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents = b"".join(map(archive.read, archive.namelist()))
        for source in (formats.__file__, torch.__path__[0]):
            assert source.encode() not in contents, file.name
