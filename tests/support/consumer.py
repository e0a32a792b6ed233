"""Uses exported policies as their consumers do. It is run by an interpreter that cannot import policyline.

python consumer.py mlflow|torch FOLDER    runs each model in FOLDER on its inputs.npz, and saves what came out
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["policyline"] = sys.modules["ray"] = None


def mlflow_runners(folder):
    import mlflow.pyfunc
    import onnxruntime
    from mlflow.pyfunc.scoring_server import invocations

    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    names = [output.name for output in session.get_outputs()]
    model = mlflow.pyfunc.load_model(str(folder))

    def served(inputs):
        request = json.dumps({"inputs": {name: value.tolist() for name, value in inputs.items()}})
        answer = invocations(request, "application/json", model, model.metadata.get_input_schema())
        return json.loads(answer.response)["predictions"]

    def onnx(inputs):
        return dict(zip(names, session.run(names, inputs), strict=True))

    return {"onnx": onnx, "pyfunc": model.predict, "served": served}


def torch_runners(folder):
    import torch

    def on_arrays(module):
        return torch.no_grad()(lambda inputs: module({name: torch.tensor(value) for name, value in inputs.items()}))

    return {
        "torchscript": on_arrays(torch.jit.load(folder / "policy.pt")),
        "program": on_arrays(torch.export.load(folder / "policy.pt2").module()),
    }


def play(run, inputs):
    """`inputs` are [steps, batch, ...], apart from the first `state`."""
    state = {"state": inputs["state"]} if "state" in inputs else {}
    observed = {name: value for name, value in inputs.items() if name != "state"}
    steps = []
    for step in zip(*observed.values(), strict=True):
        steps.append(run(dict(zip(observed, step, strict=True)) | state))
        state = {"state": np.asarray(steps[-1].get("next_state", steps[-1].get("state")))} if state else {}
    return {name: np.array([np.asarray(each[name]) for each in steps]) for name in steps[0]}


if __name__ == "__main__":
    runners = {"mlflow": mlflow_runners, "torch": torch_runners}[sys.argv[1]]
    for folder in Path(sys.argv[2]).iterdir():
        for name, run in runners(folder).items():
            np.savez(folder / f"{name}.npz", **play(run, dict(np.load(folder / "inputs.npz"))))
