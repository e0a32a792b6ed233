"""What a model was made from and with."""

import hashlib
import platform
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from policyline.tasks.tracking.store import client

LIBRARIES = ("policyline", "torch", "gymnasium", "numpy", "onnx", "onnxruntime", "mlflow", "prefect")
DATA_TAG = "policyline.data_fingerprint"
PARENT_TAG = "policyline.parent"


def weights_digest(saved_policy: Path) -> str:
    with (saved_policy / "weights.safetensors").open("rb") as weights:
        return hashlib.file_digest(weights, "sha256").hexdigest()


def lineage(run_id: str, checkpoint_uri: str, policy_id: str, code_folder: Path) -> dict[str, str]:
    """The facts known at export. Those that do not apply are left out."""
    libraries = [f"python=={platform.python_version()}", *(f"{name}=={version(name)}" for name in LIBRARIES)]
    facts = {
        "policy_id": policy_id,
        "checkpoint": checkpoint_uri,
        "libraries": " ".join(libraries),
        "commit": _commit(code_folder),
        "data_fingerprint": client().get_run(run_id).data.tags.get(DATA_TAG),
    }
    return {key: value for key, value in facts.items() if value}


def _commit(folder: Path) -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
