"""Holds a log's rows, in memory while they are few and as sorted runs on disk beyond that.

This is an external sort on the episode key. A partition is a range of keys, so it is one slice of each run
and holds its episodes whole, however the files divided them.
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.episodes import Columns, concatenate, take
from policyline.rllib_core.offline.files import reaching

MEMORY_BYTES = 256 << 20
MAX_PARTITION_BYTES = 4 << 30


def save_columns(columns: Columns, folder: Path) -> None:
    with reaching(f"data.staging ({folder.parent})"):
        folder.mkdir()
        (folder / "names.json").write_text(json.dumps(list(columns)))
        # Column names come from users' files, so they are not used as file names.
        for number, values in enumerate(columns.values()):
            np.save(folder / f"{number}.npy", values, allow_pickle=False)


def load_columns(folder: Path, mapped: bool = False) -> Columns:
    if not folder.is_dir():
        raise InputError(f"{folder} is not on this machine; set data.staging to a folder that every node mounts")
    names = json.loads((folder / "names.json").read_text())
    return {name: np.load(folder / f"{n}.npy", "r" if mapped else None) for n, name in enumerate(names)}


def check_size(parts: list[Columns]) -> None:
    """Refuses rows that must share a partition and are too many for one."""
    if sum(values.nbytes for part in parts for values in part.values()) > MAX_PARTITION_BYTES:
        raise InputError(
            f"an episode is too large: one partition would take over {MAX_PARTITION_BYTES >> 30} GiB. "
            "Check the episode ids and end flags, or divide the episode"
        )


def scratch_folder(parent: str | None) -> tempfile.TemporaryDirectory[str]:
    """A private folder that goes when its last user does."""
    with reaching("data.staging"):
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="policyline-data-", dir=parent)


@dataclass
class Runs:
    """Rows in file order: the runs on disk, then those still held."""

    folder: Path
    saved: list[Path] = field(default_factory=list)
    held: list[Columns] = field(default_factory=list)
    held_bytes: int = 0

    def add(self, columns: Columns) -> None:
        self.held.append(columns)
        self.held_bytes += sum(values.nbytes for values in columns.values())
        if self.held_bytes > MEMORY_BYTES:
            self.spill()

    def spill(self) -> None:
        if self.held:
            rows, self.held, self.held_bytes = concatenate(self.held), [], 0
            self.saved.append(self.folder / f"run-{len(self.saved)}")
            save_columns(take(rows, np.argsort(rows["key"], kind="stable")), self.saved[-1])

    def gather(self, index: int, count: int) -> Columns:
        """The rows of partition `index` of `count`. Each episode's rows stay in file order."""
        low, high = np.uint64((index << 64) // count), np.uint64(((index + 1) << 64) // count - 1)
        parts = []
        for folder in self.saved:
            run = load_columns(folder, mapped=True)
            start, stop = np.searchsorted(run["key"], low), np.searchsorted(run["key"], high, "right")
            parts.append({name: np.asarray(values[start:stop]) for name, values in run.items()})
        for rows in self.held:
            keys = rows["key"]
            parts.append(rows if count == 1 else take(rows, np.flatnonzero((keys >= low) & (keys <= high))))
        check_size(parts)
        return concatenate(parts)
