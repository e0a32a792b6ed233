"""Exporting a policy, and acting through each form of it, beside SB3's export and `predict`."""

import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
import mlflow
import numpy as np
import onnxruntime
import psutil
import torch
from launch import POLICYLINE, run_peer, train
from samples import OURS, comparison, in_turns, timed
from workloads import WORKLOADS

from policyline.rllib_core import TrainablePolicy
from policyline.rllib_core.export.files import ONNX, TORCHSCRIPT, export

MODELS = {"MLP": ("A", 1000), "CNN": ("Images", 64)}
"""The workload whose network each is, and the rows of its large batch."""


@contextmanager
def _served(uri):
    """A function that posts to `mlflow models serve`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [POLICYLINE.with_name("mlflow"), "models", "serve", "-m", uri, "--env-manager", "local", "-p", str(port)]
    environment = psutil.Process().environ() | {"MLFLOW_TRACKING_URI": mlflow.get_tracking_uri()}
    environment |= {"PATH": f"{POLICYLINE.parent}:{environment['PATH']}"}
    server = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    client.get("/ping")
                    break
                time.sleep(0.2)
            yield lambda obs: client.post("/invocations", json={"inputs": {"obs": obs.tolist()}}).raise_for_status()
    finally:
        for process in (*server.children(recursive=True), server):
            process.kill()


def _calls(name, home, stack):
    """What to time, and the case of SB3's that each stands beside."""
    workload, rows = MODELS[name]
    result = train(WORKLOADS[workload].spec | {"name": name, "total_steps": 256, "resources": {}}, home)
    mlflow.set_tracking_uri(f"sqlite:///{home}/mlflow.db")
    saved = mlflow.artifacts.download_artifacts(f"{result['checkpoint_uri']}/policies/default")
    policy, folder = TrainablePolicy.load(saved), home / name
    policy.export_model(folder)
    session, script = onnxruntime.InferenceSession(folder / ONNX), torch.jit.load(folder / TORCHSCRIPT)
    pyfunc, space = mlflow.pyfunc.load_model(result["model_uri"]), policy.algorithm.policy.observation_space
    forms = {
        "`policy.onnx`": lambda obs: session.run(None, {"obs": obs}),
        "`policy.pt`": lambda obs: script({"obs": torch.from_numpy(obs)}),
        "the pyfunc": lambda obs: pyfunc.predict({"obs": obs}),
        "the library": lambda obs: policy.compute_actions(obs, explore=False),
    }
    if name == "MLP":
        forms["HTTP"] = stack.enter_context(_served(result["model_uri"]))
    calls = {}
    for count in (1, rows):
        obs = np.zeros((count, *space.shape), space.dtype)
        for form, call in forms.items():
            beside = None if form == "HTTP" else f"{name} {count}"
            calls[f"{name}, {count:,} × obs through {form}"] = partial(call, obs), beside
    only_onnx = partial(export, policy.algorithm.policy, folder / "onnx", files=[ONNX])
    calls[f"{name}, exporting and checking `policy.onnx`"] = only_onnx, f"{name} export"
    calls[f"{name}, the same for all four files"] = partial(policy.export_model, folder / "all"), None
    return calls


def measure(scratch, passes):
    with ExitStack() as stack:
        calls = {case: own for name in MODELS for case, own in _calls(name, scratch / "home", stack).items()}

        def ours():
            # The first calls warm up. The pause lets the previous runtime's threads stop spinning.
            return {
                case: [time.sleep(0.1), timed(call, 0.1), timed(call, 0.3)][-1] for case, (call, _) in calls.items()
            }

        def sb3():
            found = run_peer("sb3_serving")
            return {case: found[beside] for case, (_, beside) in calls.items() if beside}

        return in_turns(passes, {OURS: ours, "SB3": sb3})


render = comparison
