"""What a registry consumer gets, in an environment that holds only the model's own requirements."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import contract
import gymnasium
import httpx
import numpy as np
import psutil
import pytest
import torch
from exported import act, build_policy, observations, save_as_model
from processes import eventually

from policyline import flows
from policyline.rllib_core.export.files import export
from policyline.tasks.tracking.address import tracking_uri
from policyline.tasks.tracking.model import add_pyfunc

pytestmark = pytest.mark.slow
REPOSITORY = Path(__file__).parents[1]
STEPS, BATCH = 6, 5


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consumer")
    requirements = save_as_model(build_policy(), folder / "model") / "requirements.txt"
    python = folder / "venv/bin/python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, "-r", requirements], check=True)
    absent = "from importlib.util import find_spec as f; assert not any(map(f, ['torch', 'policyline', 'gymnasium']))"
    subprocess.run([python, "-I", "-c", absent], check=True)
    return python


@pytest.fixture(scope="module")
def cartpole(prefect_server):
    result = flows.train(REPOSITORY / "examples/cartpole.yaml", ["name=consumed", "resources.mode=traced"])
    assert result["verdict"] == "promoted"
    return "models:/consumed@champion"


@pytest.fixture(scope="module")
def contract_outputs(python, tmp_path_factory):
    """Exports every case, and has the consumers run it. Gives each case's folder, policy and own outputs."""
    root, cases = tmp_path_factory.mktemp("contract"), {}
    for case in contract.CASES:
        policy, folder = contract.build(*case).policy, root / "-".join(map(str, case))
        rows = observations(policy, STEPS * BATCH)
        if "obs.action_mask" in rows:
            rows["obs.action_mask"][:, 3] = 1
        torch.manual_seed(0)
        with torch.no_grad():
            policy.features.update(
                {name: torch.tensor(value) for name, value in rows.items()}, torch.ones(STEPS * BATCH, dtype=bool)
            )
            for parameter in policy.head.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        export(policy, folder, rows | {"first": np.arange(STEPS * BATCH) % STEPS == 0})
        add_pyfunc(folder)

        inputs = {name: value.reshape(STEPS, BATCH, *value.shape[1:]) for name, value in rows.items()}
        state = {"state": np.zeros((BATCH, policy.state_size), np.float32)} if policy.state_size else {}
        np.savez(folder / "inputs.npz", **inputs, **state)
        steps = []
        for step in range(STEPS):
            steps.append(act(policy, {name: value[step] for name, value in inputs.items()} | state))
            state = {name: steps[-1][name] for name in state}
        cases[case] = folder, policy, {name: np.array([each[name] for each in steps]) for name in steps[0]}
    for interpreter, runtime in ((python, "mlflow"), (sys.executable, "torch")):
        subprocess.run([interpreter, "-I", REPOSITORY / "tests/support/consumer.py", runtime, root], check=True)
    return cases


@pytest.mark.parametrize("case", contract.CASES, ids=str)
def test_every_format_and_the_served_model_act_as_the_policy_does(contract_outputs, case):
    folder, policy, expected = contract_outputs[case]
    for runner in ("onnx", "torchscript", "program", "pyfunc", "served"):
        got = np.load(folder / f"{runner}.npz")
        for leaf in policy.action_leaves:
            span = np.nan_to_num(leaf.bounds[1] - leaf.bounds[0], posinf=1.0) if leaf.continuous else 0
            assert got[leaf.name].shape == expected[leaf.name].shape, runner
            assert (np.abs(got[leaf.name] - expected[leaf.name].astype(float)) <= 1e-5 * span).all(), runner


def test_the_champion_plays_cartpole_without_torch_or_policyline(python, cartpole):
    script = f"""
import json, sys, mlflow
mlflow.set_tracking_uri({tracking_uri()!r})
policy = mlflow.pyfunc.load_model({cartpole!r})
for line in sys.stdin:
    print(policy.predict({{"obs": json.loads(line)}})["action"].tolist(), flush=True)
"""
    envs = gymnasium.make_vec("CartPole-v1", 50)
    obs, _ = envs.reset(seed=0)
    returns, playing = np.zeros(50), np.ones(50, bool)
    with subprocess.Popen(
        [python, "-I", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as run:
        while playing.any():
            print(json.dumps(obs.tolist()), file=run.stdin, flush=True)
            obs, reward, terminated, truncated, _ = envs.step(np.array(json.loads(run.stdout.readline())))
            returns += reward * playing
            playing &= ~(terminated | truncated)
    assert returns.mean() >= 475


def test_mlflow_serves_the_champion_and_answers_bad_requests_with_400(python, cartpole):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    server = psutil.Popen(
        [python.with_name("mlflow"), "models", "serve", "-m", cartpole, "--env-manager", "local", "--port", str(port)],
        env=os.environ | {"MLFLOW_TRACKING_URI": tracking_uri(), "PATH": f"{python.parent}:{os.environ['PATH']}"},
    )

    def post(body):
        with suppress(httpx.ConnectError):
            return httpx.post(f"http://127.0.0.1:{port}/invocations", content=body, headers=json_type, timeout=60)

    json_type = {"Content-Type": "application/json"}
    try:
        leaning = eventually(lambda: post('{"inputs": {"obs": [[0, 0, -0.1, -1], [0, 0, 0.1, 1]]}}'))
        assert leaning.json() == {"predictions": {"action": [0, 1], "action_logp": [0, 0]}}
        explored = post('{"inputs": [[0, 0, 0, 0]], "params": {"explore": true}}')
        assert explored.json()["predictions"]["action_logp"][0] < 0
        for inputs, message in [
            ('{"obs": [[0, null, 0, 0]]}', "no null"),
            ('{"obs": [[0, NaN, 0, 0]]}', "holds NaN"),
            ('{"obs": [[0, 0]]}', "not [batch, 4]"),
            ('{"observation": [[0, 0, 0, 0]]}', "missing input"),
        ]:
            refused = post(f'{{"inputs": {inputs}}}')
            assert (refused.status_code, message in refused.text) == (400, True), refused.text
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
