"""Parquet: policyline's own, RLlib's, and anyone's."""

import base64
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.cells import as_numbers
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.names import may_be_used
from policyline.rllib_core.offline.readers import rllib
from policyline.rllib_core.offline.sheet import SHEET_BYTES, Sheet, Traits, arrow_columns, decoding
from policyline.rllib_core.policy.spaces import space_from_json

METADATA_KEY = b"policyline"
FORMAT_VERSION = 1


def without_extensions(serialized: bytes) -> bytes:
    """Arrow metadata in which no extension type is named, since loading one can run a pickle."""
    return serialized.replace(b"ARROW:extension:name", b"ARROW_extension_name")


def open_parquet(name: str, file: Any) -> pq.ParquetFile:
    """Opens a file with its stored Arrow schema hidden, so that Arrow builds none of its extension types."""
    size = file.seek(0, io.SEEK_END)
    file.seek(max(size - 8, 0))
    tail = file.read(8)
    length = int.from_bytes(tail[:4], "little")
    if tail[4:] != b"PAR1" or length > size - 12:
        raise InputError(f"{name} is not a whole Parquet file; it may be cut short or still being written")
    file.seek(size - 8 - length)
    footer = file.read(length).replace(b"ARROW:schema", b"ARROW_schema")
    metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + footer + tail))
    return pq.ParquetFile(file, metadata=metadata, pre_buffer=False, buffer_size=1 << 20)


def read_parquet(name: str, file: pq.ParquetFile, config: DataConfig) -> Iterator[Sheet]:
    stored = file.metadata.metadata or {}
    header = file.schema_arrow.names
    used = [column for column in header if column in rllib.EXTRAS_IN_PARQUET or may_be_used(column, config)]
    with decoding(f"{name}, metadata"):
        traits, shapes = _traits(stored), _tensor_shapes(stored, used)

    start = 1
    for batch in file.iter_batches(_batch_rows(file), columns=used or header[:1]):
        rows = np.arange(start, start + len(batch))
        start += len(batch)
        if header == ["item"]:
            yield from rllib.episode_sheets(name, zip(rows, batch["item"].to_pylist(), strict=True))
        elif "type" in used and batch["type"][0].as_py() in rllib.BATCH_TYPES:
            yield from rllib.batch_sheets(name, zip(rows, batch.to_pylist(), strict=True), config)
        else:
            unread = [column for column in header if column not in batch.schema.names]
            sheet = Sheet(name, arrow_columns(batch), rows, Traits(**vars(traits)), unread)
            for column, shape in shapes.items():
                values = as_numbers(sheet, column, None)
                with decoding(f"{name}, {column}"):
                    sheet.columns[column] = values.reshape(len(rows), *shape)
            yield sheet


def _batch_rows(file: pq.ParquetFile) -> int:
    """How many rows make a sheet, judged by the first row group."""
    if not file.metadata.num_row_groups:
        return 1
    group = file.metadata.row_group(0)
    chunks = [group.column(index) for index in range(group.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
    return max(1, SHEET_BYTES * group.num_rows // max(size, 1))


def _traits(stored: dict[bytes, bytes]) -> Traits:
    if METADATA_KEY not in stored:
        return Traits()
    recorded = json.loads(stored[METADATA_KEY])
    if recorded["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"the log has format version {recorded['format_version']}; this release reads {FORMAT_VERSION}"
        )
    observation, action = (space_from_json(recorded[key]) for key in ("observation_space", "action_space"))
    return Traits(observation, action, bool(recorded["deterministic"]))


def _tensor_shapes(stored: dict[bytes, bytes], used: list[str]) -> dict[str, list[int]]:
    """The shapes of the tensor columns, which Parquet itself holds as flat lists."""
    if b"ARROW_schema" not in stored:
        return {}
    schema = pa.ipc.read_schema(pa.py_buffer(without_extensions(base64.b64decode(stored[b"ARROW_schema"]))))
    shapes = {}
    for column in (column for column in schema if column.name in used and column.metadata):
        kind = column.metadata.get(b"ARROW_extension_name", b"")
        details = column.metadata.get(b"ARROW:extension:metadata", b"")
        if kind in (b"ray.data.arrow_pickled_object", b"arrow.py_extension_type"):
            raise ValueError(f"{column.name} holds pickled objects, which could run code, so it is refused")
        # Some Ray releases pickle the shape. Those columns stay flat, and the space gives the shape.
        if kind.startswith(b"ray.data.arrow_tensor") and details.startswith(b"["):
            shapes[column.name] = json.loads(details)
        elif kind == b"arrow.fixed_shape_tensor":
            shapes[column.name] = json.loads(details)["shape"]
    return shapes
