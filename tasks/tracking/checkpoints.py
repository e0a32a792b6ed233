"""A run's checkpoints: written to disk, then copied to MLflow, and whole or absent in both.

On disk a checkpoint appears by a rename. In MLflow it appears when the run's tag names it, after its last
file has arrived. Only then is the one before it deleted.
"""

import os
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from safetensors import SafetensorError

from policyline.rllib_core.errors import InputError
from policyline.tasks.tracking.store import client, download, experiment_id, upload

CHECKPOINT_TAG = "policyline.checkpoint"
RESUMABLE_TAG = "policyline.resumable"
RESUMABLE_RUNS = 2
STATE_FILE = "state.safetensors"


def _artifacts(run_id: str) -> ArtifactRepository:
    return get_artifact_repository(client().get_run(run_id).info.artifact_uri)


def _steps(uri: str | None) -> int:
    return int(uri.rpartition("/")[2]) if uri else -1


class Checkpoints:
    def __init__(self, run_id: str, folder: Path) -> None:
        self._run_id = run_id
        self._folder = folder / "checkpoints"
        self._folder.mkdir(exist_ok=True)
        self._choosing = threading.Lock()
        self._uploading: int | None = None
        tags = client().get_run(run_id).data.tags
        self._pruned = tags.get(RESUMABLE_TAG) == "false"
        self.uri: str | None = tags.get(CHECKPOINT_TAG)
        """The newest checkpoint in MLflow."""

    def save(self, write: Callable[[Path], None], steps: int) -> None:
        """Calls `write` with an empty folder, which becomes the checkpoint at `steps` if it returns."""
        target, partial = self._folder / str(steps), self._folder / "partial"
        if target.exists():
            return
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir()
            write(partial)
            for path in partial.rglob("*"):
                descriptor = os.open(path, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
            partial.rename(target)
        except (OSError, SafetensorError) as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise OSError(
                f"cannot write a checkpoint in {self._folder}: {error}. The one before it is whole: "
                f"make room, then run `policyline train --resume {self._run_id}`"
            ) from error
        self._delete_unneeded()

    def latest(self) -> Path | None:
        """The newest checkpoint, fetched from MLflow if this machine lacks it."""
        on_disk = self._on_disk()
        if self.uri and _steps(self.uri) > max(on_disk, default=-1):
            if self._pruned:
                raise InputError(
                    f"run {self._run_id} is too old to resume: only a model's {RESUMABLE_RUNS} newest runs "
                    f"keep their optimizer and replay. Use start_from={self.uri}"
                )
            incoming = self._folder / "incoming"
            shutil.rmtree(incoming, ignore_errors=True)
            download(self.uri, incoming).rename(self._folder / str(_steps(self.uri)))
            on_disk = self._on_disk()
        return self._folder / str(on_disk[-1]) if on_disk else None

    def send(self) -> None:
        """Copies the newest checkpoint to MLflow, unless it is there already or nothing has been learned.

        One thread may do this while another saves.
        """
        with self._choosing:
            steps = self._uploading = max(self._on_disk(), default=0)
        try:
            if steps > max(_steps(self.uri), 0):
                self._upload(steps)
        finally:
            self._uploading = None
            self._delete_unneeded()

    def _upload(self, steps: int) -> None:
        path = f"checkpoints/{steps}"
        uri = upload(self._run_id, self._folder / str(steps), path)
        client().set_tag(self._run_id, RESUMABLE_TAG, "true")
        client().set_tag(self._run_id, CHECKPOINT_TAG, uri)
        self.uri = uri
        artifacts = _artifacts(self._run_id)
        for older in artifacts.list_artifacts("checkpoints"):
            if older.path != path:
                artifacts.delete_artifacts(older.path)

    def _on_disk(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.iterdir() if path.name.isdigit())

    def _delete_unneeded(self) -> None:
        """Leaves on disk the newest checkpoint, and any that is being uploaded."""
        with self._choosing:
            for steps in set(self._on_disk()[:-1]) - {self._uploading}:
                shutil.rmtree(self._folder / str(steps))


def prune_old_runs(name: str, current_run_id: str) -> None:
    """Deletes the optimizer state, replay and recorded episodes of all but a model's newest runs.

    Their policies stay, and a registered version has its own copy in any case.
    """
    runs = client().search_runs([experiment_id(name)], f"tags.`{RESUMABLE_TAG}` = 'true'")
    others = [run for run in runs if run.info.run_id != current_run_id and CHECKPOINT_TAG in run.data.tags]
    for run in others[RESUMABLE_RUNS - 1 :]:
        artifacts = _artifacts(run.info.run_id)
        client().set_tag(run.info.run_id, RESUMABLE_TAG, "false")
        artifacts.delete_artifacts(f"checkpoints/{_steps(run.data.tags[CHECKPOINT_TAG])}/{STATE_FILE}")
        artifacts.delete_artifacts("held-out")
