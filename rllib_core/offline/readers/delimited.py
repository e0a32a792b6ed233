"""CSV as programs and spreadsheets save it."""

import csv
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.names import folded, may_be_used, spellings
from policyline.rllib_core.offline.sheet import SHEET_BYTES, Sheet

SEPARATORS = ",;\t|"
HEADER_WITHIN_BYTES = 1 << 20
HEADER_WITHIN_LINES = 50


def read_delimited(name: str, file: IO[bytes], config: DataConfig) -> Iterator[Sheet]:
    lines = file.read(HEADER_WITHIN_BYTES).splitlines(keepends=True)[:HEADER_WITHIN_LINES]
    if not any(line.strip() for line in lines):
        return
    position, separator, header = _find_header(name, lines, config)
    file.seek(sum(map(len, lines[: position + 1])))
    if not any(line.strip() for line in lines[position + 1 :]) and len(lines) < HEADER_WITHIN_LINES:
        return
    used = [index for index, column in enumerate(header) if may_be_used(column, config) or column == "t"]
    used = used or [0]
    if repeated := [header[index] for index in used if header.count(header[index]) > 1]:
        raise InputError(f"{name}: two columns are both called {repeated[0]!r}")
    skipped: list[int] = []
    ragged: list[Any] = []

    def odd_row(row: Any) -> str:
        text = row.text.strip(f" \t{separator}")
        if text and not text.startswith("#"):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    try:
        reader = pyarrow.csv.open_csv(
            file,
            # Only a reader on one thread knows the number of an odd row.
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=SHEET_BYTES // 4,
                column_names=list(map(str, range(len(header)))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={str(index): pa.string() for index in used}, include_columns=list(map(str, used))
            ),
        )
        count = 0
        for batch in _read_ahead(reader):
            rows = np.arange(count + 1, count + 1 + len(batch))
            count += len(batch)
            gaps = np.array(skipped.copy(), np.int64)  # The next block is adding to them.
            rows += np.searchsorted(gaps - np.arange(len(gaps)), rows, "right")
            columns = {header[index]: batch[str(index)] for index in used}
            unread = [column for column in header if column not in columns]
            sheet = Sheet(name, columns, rows + position + 1, unread=unread, semicolons=separator == ";")
            sheet.keep(_holds_data(columns))
            yield sheet
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{name}, row {row.number + position + 1}: {row.actual_columns} cells separated by "
            f"{separator!r}, but the header has {len(header)}"
        ) from error


def _read_ahead(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Splitting the next block into cells takes about as long as converting this one's."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch


def _find_header(name: str, lines: list[bytes], config: DataConfig) -> tuple[int, str, list[str]]:
    """The first line that names the reward column, so that titles above it do no harm; else the widest."""
    candidates = [
        (position, separator, next(csv.reader([line.decode("utf-8-sig")], delimiter=separator), []))
        for position, line in enumerate(lines)
        for separator in SEPARATORS
    ]
    reward = set(spellings("reward", config))
    named = (found for found in candidates if len(found[2]) > 1 and reward & set(map(folded, found[2])))
    position, separator, header = next(named, None) or max(candidates, key=lambda found: len(found[2]))
    if len(header) < 2:
        raise InputError(f"{name} has no header with columns separated by commas, semicolons, tabs or bars")
    return position, separator, [column.strip() for column in header]


def _holds_data(columns: dict[str, pa.Array]) -> np.ndarray:
    """False for blank rows, and for the header again where files were joined end to end."""
    rows = len(next(iter(columns.values())))
    blank, header = np.ones(rows, bool), np.ones(rows, bool)
    for name, cells in columns.items():
        if blank.any() or header.any():
            text = pc.utf8_trim(cells, " \t\xa0\ufeff")
            blank &= pc.equal(text, "").to_numpy(zero_copy_only=False)
            header &= pc.equal(text, name).to_numpy(zero_copy_only=False)
    return ~(blank | header)
