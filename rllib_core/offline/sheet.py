"""What a reader hands on: a bounded run of rows under the file's own column names."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from policyline.rllib_core.errors import InputError

SHEET_BYTES = 64 << 20

Cells = Any  # an Arrow or a numpy array


@dataclass
class Traits:
    """What a file says about itself, or its format implies."""

    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    deterministic: bool | None = None
    rllib: bool = False
    normalized: bool = False  # continuous actions are samples for [-1, 1], before scaling and clipping
    policies: set[str] = field(default_factory=set)
    logp_lost: bool = False  # probabilities were logged, but cannot be put in the env's units
    lone_done: bool = False  # one flag stands for both ways of ending


@dataclass
class Sheet:
    """Rows of one file. `rows` holds the number by which messages name each: its line, in a text file."""

    file: str
    columns: dict[str, Cells]
    rows: np.ndarray
    traits: Traits = field(default_factory=Traits)
    unread: list[str] = field(default_factory=list)  # columns that the reader had no need to decode
    semicolons: bool = False  # written by a spreadsheet whose locale may group thousands with points

    def refuse(self, index: int, reason: str) -> InputError:
        return InputError(f"{self.file}, row {self.rows[index]}: {reason}")

    def keep(self, wanted: np.ndarray) -> None:
        """Leaves only the rows for which the boolean `wanted` is true."""
        if not wanted.all():
            self.rows = self.rows[wanted]
            for name, cells in self.columns.items():
                self.columns[name] = cells[wanted] if isinstance(cells, np.ndarray) else cells.filter(wanted)


@contextmanager
def decoding(place: str) -> Iterator[None]:
    """Turns a malformed record into an error that says where it is."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: the record has no {error}") from error
    except (ValueError, TypeError, IndexError, AttributeError, zlib.error) as error:
        raise InputError(f"{place}: {error}") from error


def arrow_columns(table: pa.Table | pa.RecordBatch) -> dict[str, Cells]:
    """A table's columns, with each member of a struct under a dotted name."""
    flat = pa.table(table)
    while any(pa.types.is_struct(kind) for kind in flat.schema.types):
        flat = flat.flatten()
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(flat.column_names, flat.columns, strict=True)
    }


def python_columns(name: str, value: Any) -> dict[str, np.ndarray]:
    """Decoded steps as arrays under dotted names: from a nest of sequences, or a sequence of nests."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {key: [entry[key] for entry in value] for key in value[0]}
    elif isinstance(value, list) and value and isinstance(value[0], tuple):
        value = tuple(map(list, zip(*value, strict=True)))
    if isinstance(value, Mapping | tuple):
        members = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {k: v for key, member in members for k, v in python_columns(f"{name}.{key}", member).items()}
    values = np.asarray(value)
    return {name: values.astype(np.float64) if values.dtype == object else values}
