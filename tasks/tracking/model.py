"""Wraps a checked export as an MLflow model, and logs it to a run."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from policyline.tasks.tracking.store import client

LOADER = Path(__file__).with_name("pyfunc.py")
REQUIREMENTS = ("mlflow", "numpy", "onnxruntime")
WEIGHTS_TAG = "policyline.weights"


def save_model(contents: Path, folder: Path, identity: Model | None = None) -> None:
    """Writes an MLflow model to the new `folder`: the export in `contents`, and what loads it as a pyfunc."""
    interface = json.loads((contents / "interface.json").read_text(encoding="utf-8"))
    # Python imports a module name once, so models that carry different loaders must name them differently.
    module = f"policyline_loader_{hashlib.sha256(LOADER.read_bytes()).hexdigest()[:8]}"
    with tempfile.TemporaryDirectory() as code:
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=module,
            code_paths=[shutil.copy(LOADER, str(Path(code, f"{module}.py")))],
            mlflow_model=identity,
            signature=_signature(interface),
            input_example=_example(interface, contents / "samples.npz"),
            pip_requirements=[f"{package}=={version(package)}" for package in REQUIREMENTS],
        )
    shutil.copytree(contents, folder, dirs_exist_ok=True)


def find_logged(run_id: str, name: str, weights: str) -> LoggedModel | None:
    """The model with these weights that an earlier attempt at the run logged, whole or not."""
    experiment = client().get_run(run_id).info.experiment_id
    logged = client().search_logged_models([experiment], f"source_run_id = '{run_id}'")
    same = (model for model in logged if model.name == _logged_name(name))
    return next((model for model in same if model.tags.get(WEIGHTS_TAG) == weights), None)


def log_model(run_id: str, name: str, contents: Path, tags: Mapping[str, str]) -> LoggedModel:
    """Logs the export in `contents`. The model is marked ready only once its last file has arrived."""
    store = client()
    logged = find_logged(run_id, name, tags[WEIGHTS_TAG]) or store.create_logged_model(
        store.get_run(run_id).info.experiment_id, _logged_name(name), run_id, dict(tags)
    )
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, "model")
        save_model(contents, folder, Model(run_id=run_id, model_id=logged.model_id))
        store.log_model_artifacts(logged.model_id, str(folder))
    if logged.model_id not in _outputs(run_id):
        store.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return store.finalize_logged_model(logged.model_id, LoggedModelStatus.READY)


def _outputs(run_id: str) -> list[str]:
    return [output.model_id for output in client().get_run(run_id).outputs.model_outputs]


def _logged_name(name: str) -> str:
    # A registered name may hold dots, but a logged model's may not.
    return name.replace(".", "_")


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


def _example(interface: Mapping[str, Any], samples: Path) -> dict[str, np.ndarray]:
    example = {}
    with np.load(samples) as arrays:
        for tensor in interface["inputs"]:
            row = arrays[tensor["name"]][:1]
            example[tensor["name"]] = np.array(tensor["labels"])[row] if "labels" in tensor else row
    return example
