"""Carries the user's modules to workers through MLflow, which every worker can already reach."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from policyline.rllib_core.errors import InputError
from policyline.tasks.home import home
from policyline.tasks.tracking.store import client, download, experiment_id, upload

MAX_FILES = 2000
MAX_BYTES = 20_000_000


def _modules(folder: Path) -> list[Path]:
    """Only Python files, and none from hidden folders or virtual environments: the rest may hold secrets."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name.isidentifier() and not Path(parent, name, "pyvenv.cfg").exists()]
        found += [Path(parent, name) for name in files if name.endswith(".py")]
    if len(found) > MAX_FILES or sum(path.stat().st_size for path in found) > MAX_BYTES:
        raise InputError(
            f"{folder} holds more than {MAX_FILES} Python files or {MAX_BYTES // 10**6} MB of them: "
            "give the spec a folder of its own, and install larger packages on the workers"
        )
    return found


def publish_code(name: str, folder: Path) -> str | None:
    """Uploads the modules under `folder` to a run of their own. Returns their URI, or None if it has none."""
    modules = _modules(folder)
    if not modules:
        return None
    run_id = client().create_run(experiment_id(name), run_name="deployed code").info.run_id
    with tempfile.TemporaryDirectory() as staging:
        for module in modules:
            copy = Path(staging, module.relative_to(folder))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, copy)
        uri = upload(run_id, Path(staging), "code")
    client().set_terminated(run_id)
    return uri


def fetch_code(uri: str) -> Path:
    """The folder of published modules, downloaded the first time that this machine needs it."""
    folder = home("cache", "code") / hashlib.sha256(uri.encode()).hexdigest()[:16]
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
                download(uri, Path(staging)).rename(folder)
    return folder
