"""Wraps a checked export as an MLflow model, and logs it to a run."""

import hashlib
import json
import platform
import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from policyline.rllib_core.export.files import INTERFACE, SAMPLES
from policyline.tasks.tracking.store import client

LOADER = Path(__file__).with_name("pyfunc.py")
REQUIREMENTS = ("mlflow", "numpy", "onnxruntime")
WEIGHTS_TAG = "policyline.weights"


def add_pyfunc(folder: Path, run_id: str | None = None, model_id: str | None = None) -> None:
    """Makes the export in `folder` an MLflow model.

    `mlflow.pyfunc.save_model` writes the same files, but first spends a second or two reading the file list
    of every installed package.
    """
    interface = json.loads((folder / INTERFACE).read_text(encoding="utf-8"))
    # Python imports a module name once, so models that carry different loaders must name them differently.
    module = f"policyline_loader_{hashlib.sha256(LOADER.read_bytes()).hexdigest()[:8]}"
    (folder / "code").mkdir()
    shutil.copyfile(LOADER, folder / "code" / f"{module}.py")

    python, requirements = platform.python_version(), [f"{name}=={version(name)}" for name in REQUIREMENTS]
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    example = _example(interface, folder / SAMPLES)
    for name, text in {
        "requirements.txt": "\n".join(requirements),
        "conda.yaml": yaml.safe_dump({"name": "mlflow-env", **conda}),
        "python_env.yaml": yaml.safe_dump(virtualenv),
        "input_example.json": json.dumps(example),
        "serving_input_example.json": json.dumps({"inputs": example}),
    }.items():
        (folder / name).write_text(text)

    model = Model(run_id=run_id, model_id=model_id, signature=_signature(interface))
    model.saved_input_example_info = {
        "type": "ndarray",
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
    }
    environments = {"conda": "conda.yaml", "virtualenv": "python_env.yaml"}
    model.add_flavor("python_function", loader_module=module, code="code", env=environments, python_version=python)
    model.save(str(folder / "MLmodel"))


def find_logged(run_id: str, name: str, weights: str) -> LoggedModel | None:
    """The model with these weights that an earlier attempt at the run logged, whole or not."""
    experiment = client().get_run(run_id).info.experiment_id
    logged = client().search_logged_models([experiment], f"source_run_id = '{run_id}'")
    same = (model for model in logged if model.name == name)
    return next((model for model in same if model.tags.get(WEIGHTS_TAG) == weights), None)


def log_model(run_id: str, name: str, contents: Path, tags: Mapping[str, str]) -> LoggedModel:
    """Logs the export in `contents`. The model is marked ready only once its last file has arrived."""
    store = client()
    logged = find_logged(run_id, name, tags[WEIGHTS_TAG]) or store.create_logged_model(
        store.get_run(run_id).info.experiment_id, name, run_id, dict(tags)
    )
    add_pyfunc(contents, run_id, logged.model_id)
    store.log_model_artifacts(logged.model_id, str(contents))
    if logged.model_id not in _outputs(run_id):
        store.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return store.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)


def _outputs(run_id: str) -> list[str]:
    outputs = client().get_run(run_id).outputs
    return [output.model_id for output in outputs.model_outputs] if outputs else []


def _signature(interface: Mapping[str, Any]) -> ModelSignature:
    def schema(tensors: list[dict[str, Any]]) -> Schema:
        return Schema(
            [
                TensorSpec(
                    np.dtype(str if "labels" in tensor else tensor["dtype"]),
                    (-1, *tensor["shape"]),
                    "state" if tensor["name"] == "next_state" else tensor["name"],
                )
                for tensor in tensors
            ]
        )

    params = ParamSchema([ParamSpec("explore", "boolean", False)])
    signature = ModelSignature(schema(interface["inputs"]), schema(interface["outputs"]), params)
    # This MLmodel field tells MLflow that the model checks its own input. MLflow's check would refuse lists
    # and float64 in Python, and over HTTP would round 1.5 to the integer 1.
    signature._is_signature_from_type_hint = True
    return signature


def _example(interface: Mapping[str, Any], samples: Path) -> dict[str, list]:
    example = {}
    with np.load(samples) as arrays:
        for tensor in interface["inputs"]:
            row = arrays[tensor["name"]][:1]
            example[tensor["name"]] = [tensor["labels"][row[0]]] if "labels" in tensor else row.tolist()
    return example
