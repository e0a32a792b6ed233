"""JSON Lines: a step a line, or one of RLlib's batches a line."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.readers import rllib
from policyline.rllib_core.offline.sheet import SHEET_BYTES, Cells, Sheet, arrow_columns

MAX_LINE_BYTES = 256 << 20


def read_json_lines(name: str, file: IO[bytes], config: DataConfig) -> Iterator[Sheet]:
    start = 1
    while block := file.read(SHEET_BYTES // 2):
        if start == 1:
            block = block.removeprefix(codecs.BOM_UTF8)
            if re.match(rb"\s*\[", block):
                yield from _read_array(name, block + _bounded(name, file.read(MAX_LINE_BYTES)))
                return
        block += _bounded(name, file.readline(MAX_LINE_BYTES))
        lines = block.splitlines()
        filled = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, lines)), np.int64, len(lines)))
        rows, start = filled + start, start + len(lines)
        if not len(rows):
            continue
        records = ((int(row), _record(name, int(row), lines[index])) for row, index in zip(rows, filled, strict=True))
        if _record(name, rows[0], lines[filled[0]]).get("type") in rllib.BATCH_TYPES:
            yield from rllib.batch_sheets(name, records, config)
        else:
            columns = _uniform_columns(block, len(rows)) or _mixed_columns([record for _, record in records])
            yield Sheet(name, columns, rows)


def _bounded(name: str, rest: bytes) -> bytes:
    if len(rest) == MAX_LINE_BYTES:
        raise InputError(f"{name} holds a JSON value of over {MAX_LINE_BYTES >> 20} MiB; write a step a line")
    return rest


def _parse(name: str, row: int, text: bytes) -> Any:
    try:
        return json.loads(text.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, row {row + error.lineno - 1}: not one whole JSON object a line "
            f"({error.msg} at character {error.colno})"
        ) from error
    except RecursionError as error:
        raise InputError(f"{name}, row {row}: the JSON is nested too deeply") from error


def _record(name: str, row: int, line: bytes) -> dict[str, Any]:
    record = _parse(name, row, line)
    if not isinstance(record, dict):
        raise InputError(f"{name}, row {row}: each line must be a JSON object")
    return record


def _read_array(name: str, text: bytes) -> Iterator[Sheet]:
    records = _parse(name, 1, text)
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{name}: a JSON array must hold one object for each step")
    if records:
        yield Sheet(name, _mixed_columns(records), np.arange(1, len(records) + 1))


def _uniform_columns(block: bytes, rows: int) -> dict[str, Cells] | None:
    """Arrow's fast reading. It gives None if a line is malformed or a column's type varies."""
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block))
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return arrow_columns(table) if len(table) == rows else None


def _mixed_columns(records: list[dict[str, Any]], prefix: str = "") -> dict[str, Cells]:
    """Columns from parsed records. One whose type varies becomes text, which is then read as CSV's is."""
    columns: dict[str, Cells] = {}
    for key in {key: None for record in records for key in record}:
        values = [record.get(key) for record in records]
        if all(isinstance(value, dict | None) for value in values) and any(values):
            columns |= _mixed_columns([value or {} for value in values], f"{prefix}{key}.")
            continue
        try:
            columns[prefix + key] = pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            text = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
            columns[prefix + key] = pa.array(text, pa.string())
    return columns
