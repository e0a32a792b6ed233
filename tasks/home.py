"""The folder that holds the local databases, artifacts, locks and caches."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from policyline.rllib_core.errors import InputError


def home(*parts: str) -> Path:
    """`POLICYLINE_HOME`, or a folder inside it, created if need be."""
    root = Path(os.environ.get("POLICYLINE_HOME") or ".policyline").expanduser().resolve()
    folder = root.joinpath(*parts)
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot use {root} as POLICYLINE_HOME: {error.strerror}") from error
    return folder


@contextmanager
def migrating(database: Path) -> Iterator[None]:
    """Lets one process at a time create or upgrade a SQLite file, and starts over if its creator died."""
    from filelock import FileLock

    unfinished = database.with_suffix(".creating")
    with FileLock(database.with_suffix(".lock")):
        if unfinished.exists():
            for part in database.parent.glob(f"{database.name}*"):
                part.unlink()
        if not database.exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)
