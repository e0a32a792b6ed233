"""Finds the files that a path, a glob or a URL stands for."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import fsspec

from policyline.rllib_core.errors import InputError

TEXT_FORMATS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
FORMATS = TEXT_FORMATS | {".parquet": "parquet", ".pq": "parquet", ".zip": "zip"}
FORMATS |= {".hdf5": "minari", ".arrow": "minari"}
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
KNOWN = "logs are Parquet, CSV or JSON Lines files (text may be .gz, .bz2, .xz or .zip) or Minari datasets"


@dataclass(frozen=True)
class Source:
    """One log file. `name` is what messages call it."""

    system: Any
    path: str
    name: str
    size: int

    def stamp(self) -> str:
        """Changes when the content does: a local file's digest, or the version that a store reports."""
        with reaching(self.name):
            if "://" in self.name:
                return self.system.ukey(self.path)
            with self.system.open(self.path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

    def open(self) -> Any:
        return self.system.open(self.path, "rb", compression=COMPRESSIONS.get(_suffixes(self.name)[-1]))


def format_of(name: str) -> str | None:
    """The reader that a file's name calls for."""
    *_, inner, outer = _suffixes(name)
    return TEXT_FORMATS.get(inner) if outer in COMPRESSIONS else FORMATS.get(outer)


def _suffixes(name: str) -> list[str]:
    return ["", "", *PurePosixPath(name.lower()).suffixes]


def is_hidden(relative: str) -> bool:
    """Whether a path in a folder or an archive is another tool's bookkeeping."""
    parts = PurePosixPath(relative).parts
    return any(part[0] in "._" for part in parts) or parts[-1] in ("metadata.json", "namespace_metadata.json")


def natural_order(name: str) -> list[Any]:
    """A sort key that puts `part-2` before `part-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def reaching(name: str) -> Iterator[None]:
    """Turns a failure to open, unpack or write `name` into an error that names it."""
    try:
        yield
    except (OSError, EOFError, ImportError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name}: {error}") from error


def locate(url: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the path within it."""
    try:
        return fsspec.core.url_to_fs(url)
    except ValueError as error:
        raise InputError(f"{_shown(url)}: {error}") from error


def _shown(url: str) -> str:
    # Passwords and signatures must not reach reports.
    return re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", url) if "://" in url else url


def find_files(url: str) -> tuple[list[Source], list[str]]:
    """The logs at `url` in natural order, and the names of files passed over as not being logs."""
    with reaching(_shown(url)):
        system, path = locate(url)
        found = {}
        if system.isfile(path):
            found = {path: system.info(path)}
        else:
            matches = {path: {"type": "directory"}} if system.isdir(path) else system.glob(path, detail=True)
            for match, info in matches.items():
                inside = system.find(match, detail=True) if info["type"] == "directory" else {match: info}
                base = match if info["type"] == "directory" else match.rpartition("/")[0]
                for file, details in inside.items():
                    relative = file.removeprefix(base).strip("/")
                    if relative and details["type"] != "directory" and not is_hidden(relative):
                        found[file] = details
    if not found:
        raise InputError(f"there are no files at {_shown(url)}")
    sources = []
    for file in sorted(found, key=natural_order):
        name = _shown(system.unstrip_protocol(file)) if "://" in url else file
        sources.append(Source(system, file, name, found[file].get("size") or 0))
    logs = [source for source in sources if format_of(source.name)]
    if not logs:
        raise InputError(f"{sources[0].name} is not named like a log: {KNOWN}")
    return logs, [source.name for source in sources if not format_of(source.name)]
