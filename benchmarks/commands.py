"""Whole-command times in an empty home, then the registered model's latency beside SB3's `predict`."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from peer_venvs import HERE, run_peer

POLICYLINE = Path(sys.executable).with_name("policyline")
DEMO = ["train", HERE.parent / "examples/cartpole.yaml"]
COMMANDS = {
    "--help": ["--help"],
    "the demo, first run": DEMO,
    "the demo, second run": DEMO,
    "one iteration": [*DEMO, "total_steps=200"],
}


def microseconds(call):
    return np.median(timeit.repeat(call, number=1000, repeat=9)) * 1000


with tempfile.TemporaryDirectory() as home:
    os.environ.update(POLICYLINE_HOME=home, ORT_DISABLE_TELEMETRY="1", MLFLOW_DISABLE_TELEMETRY="true")
    for name, arguments in COMMANDS.items():
        began = time.perf_counter()
        subprocess.run([POLICYLINE, *arguments], check=True, capture_output=True)
        print(f"{name}: {time.perf_counter() - began:.2f} s", flush=True)

    import mlflow
    import onnxruntime

    mlflow.set_tracking_uri(f"sqlite:///{home}/mlflow.db")
    model = mlflow.pyfunc.load_model("models:/cartpole@champion")
    session = onnxruntime.InferenceSession(next(Path(home).rglob("policy.onnx")))
    inputs = {"obs": np.zeros((1, 4), np.float32)}
    peer = run_peer("sb3", "sb3_predict.py")["microseconds"]
    for name, call in {"ONNX": lambda: session.run(None, inputs), "pyfunc": lambda: model.predict(inputs)}.items():
        own = microseconds(call)
        print(f"{name}: {own:.0f} µs; SB3 {peer:.0f} µs; {peer / own:.1f}×")
