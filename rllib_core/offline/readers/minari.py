"""Minari datasets, in HDF5, Arrow or Parquet.

The files are read directly: Minari's loader may import the environment that a dataset names.
"""

import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.cells import as_numbers
from policyline.rllib_core.offline.episodes import Columns, concatenate
from policyline.rllib_core.offline.files import Source, natural_order
from policyline.rllib_core.offline.readers.parquet import without_extensions
from policyline.rllib_core.offline.sheet import SHEET_BYTES, Sheet, Traits, arrow_columns, decoding
from policyline.rllib_core.policy.spaces import Leaf, leaves, space_from_json

COLUMNS = {"observations", "actions", "rewards", "terminations", "truncations"}
KINDS = {"Box": "box", "Discrete": "discrete", "MultiDiscrete": "multi_discrete"}

Fetch = Callable[[tuple[str | int, ...]], Any]


def is_episode_file(source: Source, header: list[str]) -> bool:
    """Whether a Parquet file is one episode of a Minari dataset."""
    return set(header) >= COLUMNS and source.system.isfile(_metadata_path(source))


def read_minari(source: Source, table: pa.Table | None = None) -> Iterator[Sheet]:
    """The episodes of an HDF5 file, or the one of an Arrow file or of a Parquet file's `table`."""
    if not source.system.isfile(_metadata_path(source)):
        raise InputError(f"{source.name} is not part of a Minari dataset: there is no metadata.json for it")
    with decoding(source.name):
        metadata = json.loads(source.system.cat_file(_metadata_path(source)))
        both = [space_from_json(_space(json.loads(metadata[f"{k}_space"]))) for k in ("observation", "action")]
        episodes = _hdf5_episodes(source) if source.path.endswith(".hdf5") else _arrow_episode(source, table)
        parts = leaves(both[0], "obs"), leaves(both[1], "action")
        held: dict[str, Columns] = {}
        size = 0
        for number, fetch, padding in episodes:
            columns = held[f"{metadata.get('dataset_id', 'episode')}/{number}"] = _episode(fetch, padding, *parts)
            if any(len(values) != len(columns["step"]) for values in columns.values()):
                raise ValueError(f"the arrays of episode {number} differ in length")
            if (size := size + sum(values.nbytes for values in columns.values())) >= SHEET_BYTES:
                yield _sheet(source, held, Traits(both[0], both[1]))
                held, size = {}, 0
        if held:
            yield _sheet(source, held, Traits(both[0], both[1]))


def _episode(fetch: Fetch, padding: int, obs: list[Leaf], action: list[Leaf]) -> Columns:
    columns = {name: fetch((name,)) for name in ("rewards", "terminations", "truncations")}
    count = len(columns["rewards"]) - padding
    columns = {name: values[:count] for name, values in columns.items()} | {"step": np.arange(count)}
    for leaf in obs:
        values = _frames(fetch(("observations", *leaf.path)), leaf.shape)
        columns[leaf.name], columns[f"next_{leaf.name}"] = values[:count], values[1 : count + 1]
    for leaf in action:
        columns[leaf.name] = _frames(fetch(("actions", *leaf.path))[:count], leaf.shape)
    return columns


def _sheet(source: Source, episodes: dict[str, Columns], traits: Traits) -> Sheet:
    """Many episodes at once, since each sheet has a fixed cost. Rows are numbered within their episode."""
    each = list(episodes.values())
    columns = concatenate(each)
    ids = pa.array(list(episodes)).take(np.repeat(np.arange(len(each)), [len(one["step"]) for one in each]))
    return Sheet(source.name, columns | {"episode_id": ids}, columns["step"] + 1, traits)


def _metadata_path(source: Source) -> str:
    folder = source.path.rpartition("/")[0]
    return f"{folder if source.path.endswith('.hdf5') else folder.rpartition('/')[0]}/metadata.json"


def _space(data: dict[str, Any]) -> dict[str, Any]:
    match data["type"]:
        case "Dict":
            return {
                "kind": "dict",
                "spaces": {key: _space(inner) for key, inner in data["subspaces"].items()},
            }
        case "Tuple":
            return {"kind": "tuple", "spaces": [_space(inner) for inner in data["subspaces"]]}
        case "MultiBinary":
            return {"kind": "multi_binary", "shape": list(spaces.MultiBinary(data["n"]).shape)}
    return data | {"kind": KINDS.get(data["type"], data["type"])}


def _hdf5_episodes(source: Source) -> Iterator[tuple[str, Fetch, int]]:
    try:
        import h5py
    except ImportError as error:
        raise ValueError("reading HDF5 needs the extra policyline[minari]") from error

    def child(episode: str, node: Any, name: str) -> Any:
        # HDF5 can point into other files on this machine, which a log has no business reading.
        for part in name.encode().split(b"/"):
            if not node.links.exists(part) or node.links.get_info(part).type != h5py.h5l.TYPE_HARD:
                raise ValueError(f"{episode} has no {part.decode()} of its own")
            node = h5py.h5o.open(node, part)
        return node

    # On short episodes, h5py's high-level objects would take several times as long as the reading.
    def fetch(episode: str, node: Any, path: tuple[str | int, ...]) -> np.ndarray:
        for key in path:
            node = child(episode, node, f"_index_{key}" if isinstance(key, int) else key)
        storage = node.get_create_plist()
        if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
            raise ValueError(f"the {path[0]} of {episode} are stored in another file")
        values = np.zeros(node.shape, node.dtype)
        node.read(h5py.h5s.ALL, h5py.h5s.ALL, values)
        return values

    with source.open() as file, h5py.File(file, "r") as root:
        for episode in sorted(root, key=natural_order):
            yield episode.removeprefix("episode_"), partial(fetch, episode, child("the file", root.id, episode)), 0


def _arrow_episode(source: Source, table: pa.Table | None) -> Iterator[tuple[str, Fetch, int]]:
    if table is None:
        table = pa.ipc.open_file(without_extensions(source.system.cat_file(source.path))).read_all()
        table.validate(full=True)
    sheet = Sheet(source.name, arrow_columns(table), np.arange(1, len(table) + 1))

    def fetch(path: tuple[str | int, ...]) -> Any:
        name = ".".join(map(str, path))
        cells = sheet.columns[name]
        return cells.to_pylist() if isinstance(cells, pa.BinaryArray) else as_numbers(sheet, name, None)

    # The last row holds the final observation and padding.
    yield PurePosixPath(source.path).parent.name, fetch, 1


def _frames(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Steps in the space's shape. Minari stores each image as a JPEG."""
    if len(shape) > 1 and len(values) and np.ndim(values[0]) < 2 and bytes(values[0][:3]) == b"\xff\xd8\xff":
        from PIL import Image

        values = [np.asarray(Image.open(io.BytesIO(bytes(frame)), formats=["JPEG"])) for frame in values]
    return np.asarray(values).reshape(len(values), *shape)
