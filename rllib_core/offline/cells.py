"""Turns a column's cells into numbers, flags or text, or names the cell that cannot be."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.sheet import Cells, Sheet

MAX_TEXT_BYTES = 256

WORDS = dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none"), "nan")
WORDS |= dict.fromkeys(("true", "yes", "t", "y"), "1") | dict.fromkeys(("false", "no", "f", "n"), "0")
NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
NUMBER_LIKE = r"^([-+−]?[.,]?\d[\d.,\x{a0}\x{202f}]*(e[-+]?\d+)?|\[[-\d.\s\[].*|\([-\d.].*|true|false|-?inf)$"


def _is_string(cells: object) -> bool:
    return isinstance(cells, pa.StringArray | pa.LargeStringArray)


def _is_list(cells: object) -> bool:
    return isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _cells(sheet: Sheet, name: str) -> Cells:
    cells = sheet.columns[name]
    return pa.array(cells) if isinstance(cells, np.ndarray) and cells.dtype.kind == "U" else cells


def _plain_numbers(cells: pa.Array) -> np.ndarray | None:
    try:
        cells[:100].cast(pa.float64())  # A cast that fails is slow, so a sample goes first.
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def is_text(sheet: Sheet, name: str) -> bool:
    """Whether a column holds labels. One that is mostly numbers does not: its other cells are mistakes."""
    cells = _cells(sheet, name)
    if not _is_string(cells):
        return False
    sample = cells.drop_null()[:10_000]
    if _plain_numbers(sample) is not None:
        return False
    sample = pc.utf8_lower(pc.utf8_trim_whitespace(sample))
    sample = sample.filter(~_matches(sample, r"^(|na|n/a|#n/a|nan|null|none)$"))
    return 2 * int(_matches(sample, NUMBER_LIKE).sum()) < len(sample)


def as_text(sheet: Sheet, name: str) -> np.ndarray:
    """A column as UTF-8 byte strings. Whole numbers read the same whatever their type; blanks are empty."""
    cells = _cells(sheet, name)
    try:
        cells = pa.array(cells) if isinstance(cells, np.ndarray) else cells
        if pa.types.is_floating(cells.type):
            cells = cells.cast(pa.int64())
            if (pc.max(pc.abs(cells)).as_py() or 0) >= 2**53:
                raise InputError(f"{sheet.file}: {name} holds floats too large to tell apart; save it as text")
        coded = pc.dictionary_encode(cells, null_encoding="encode")
        labels = pc.utf8_trim_whitespace(coded.dictionary.cast(pa.string())).fill_null("")
    except pa.ArrowException as error:
        raise InputError(f"{sheet.file}: {name} must hold text or whole numbers ({error})") from error
    labels = pc.replace_substring_regex(labels, r"^(-?\d+)[.,]0+$", r"\1")
    indices = coded.indices.to_numpy()
    sizes = pc.binary_length(labels).to_numpy()
    if sizes.max() > MAX_TEXT_BYTES:
        index = int(np.argmax(sizes[indices] > MAX_TEXT_BYTES))
        raise sheet.refuse(index, f"{name} is longer than {MAX_TEXT_BYTES} bytes")
    return fixed_width(labels).take(indices)


def fixed_width(labels: pa.Array) -> np.ndarray:
    """Arrow strings as numpy byte strings, padded to whole 8-byte words."""
    width = max(-(-pc.max(pc.binary_length(labels)).as_py() // 8) * 8, 8)
    padded = pc.ascii_rpad(labels.cast(pa.large_string()), width, "\0")
    return np.frombuffer(padded.buffers()[2], f"S{width}", len(labels))


def as_flags(sheet: Sheet, name: str, decimal: str | None) -> np.ndarray:
    """A column of true and false, however spelt."""
    values = as_scalars(sheet, name, decimal)
    if values.dtype != bool and (bad := (values != 0) & (values != 1)).any():
        index = int(bad.argmax())
        found = "blank" if np.isnan(values[index]) else f"{values[index]:g}"
        raise sheet.refuse(index, f"{name} is {found}; a flag must be true or false, or 1 or 0")
    return values.astype(bool, copy=False)


def as_scalars(sheet: Sheet, name: str, decimal: str | None) -> np.ndarray:
    """A column of one number a row."""
    values = as_numbers(sheet, name, decimal)
    if values.size != len(values):
        raise InputError(f"{sheet.file}: {name} must hold one number a row, not {values[0].size}")
    return values.reshape(-1)


def as_numbers(sheet: Sheet, name: str, decimal: str | None) -> np.ndarray:
    """A column as [rows, ...] numbers. Blanks become NaN, which the checks on episodes then report."""
    cells = _cells(sheet, name)
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind not in "biuf":
            raise InputError(f"{sheet.file}: {name} holds {cells.dtype}, not numbers")
        return cells
    if _is_string(cells):
        pointed = decimal == "." or (decimal is None and not sheet.semicolons)
        if pointed and (plain := _plain_numbers(cells)) is not None:
            return plain
        cells = _split_lists(cells, decimal)

    present = np.arange(len(cells))
    if _is_list(cells) and cells.null_count:
        present = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
        cells = cells.drop_null()
    shape = [len(present)]
    while _is_list(cells):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        size = int(lengths[0]) if len(lengths) else 0
        if (lengths != size).any():
            size = int(np.median(lengths))
            odd = int((lengths != size).argmax())
            index = present[odd * len(present) // len(lengths)]
            raise sheet.refuse(index, f"{name} has {lengths[odd]} values where other rows have {size}")
        shape.append(size)
        cells = cells.flatten()
    if not len(cells):
        return np.full(len(sheet.rows), np.nan)
    if _is_string(cells):
        cells = _parse(sheet, name, cells, np.repeat(present, len(cells) // len(present)), decimal)
    kind = cells.type
    if cells.null_count or pa.types.is_decimal(kind):
        cells = cells.cast(pa.float64(), safe=False)
    if not (pa.types.is_primitive(cells.type) and not pa.types.is_temporal(kind)):
        raise InputError(f"{sheet.file}: {name} holds {kind}, not numbers")
    values = cells.to_numpy(zero_copy_only=False).reshape(shape)
    if len(present) == len(sheet.rows):
        return values
    filled = np.full((len(sheet.rows), *shape[1:]), np.nan)
    filled[present] = values
    return filled


def _split_lists(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Cells such as `[1, 2]`, `(1, 2)` or numpy's `[1 2]` as lists of text; other columns as they are."""
    # A lone number in round brackets is no list: spreadsheets write negative numbers that way.
    if not _matches(cells.unique(), r"^\s*(\[|\(.*,[ )])").any():
        return cells
    marks = r"[\[\]();]|, " if decimal == "," else r"[\[\](),]"
    inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, marks, " "))
    return pc.utf8_split_whitespace(pc.if_else(pc.equal(inner, ""), None, inner))


def _parse(sheet: Sheet, name: str, cells: pa.Array, rows: np.ndarray, decimal: str | None) -> pa.Array:
    # Flags and rounded numbers repeat, so only the distinct cells are worked on.
    coded = pc.dictionary_encode(cells.fill_null(""))
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(coded.dictionary)), "−", "-")
    words = pc.index_in(text, pa.array(list(WORDS), text.type))
    text = pc.coalesce(pa.array(list(WORDS.values()), text.type).take(words), text)

    def refuse(bad: np.ndarray, reason: str) -> InputError:
        index = int(bad[coded.indices.to_numpy()].argmax())
        return sheet.refuse(rows[index], f"{name} is {cells[index].as_py()[:40]!r}, {reason}")

    if decimal is None:
        decimal, in_doubt = _decimal_mark(text, sheet.semicolons)
        if in_doubt.any():
            raise refuse(in_doubt, "and its column leaves the decimal mark in doubt; set data.decimal")
    group = f"[{',' if decimal == '.' else '.'} '’\u00a0\u202f]"
    grouped = _matches(text, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?$")
    if grouped.any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    text = pc.replace_substring(text, decimal, ".")
    if (bad := ~_matches(text, NUMBER)).any():
        raise refuse(bad, "which is not a number or flag")
    return pc.utf8_ltrim(text, "+").cast(pa.float64()).take(coded.indices)


def _decimal_mark(text: pa.Array, semicolons: bool) -> tuple[str, np.ndarray]:
    """A column's decimal mark, and the cells that leave it in doubt: 1,234 may be a thousand and more."""
    last = {mark: _matches(text, rf"[{mark}]\d+(e[-+]?\d+)?$") for mark in ".,"}
    either = _matches(text, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
    only_groups = _matches(text, r"^[-+]?[1-9]\d{0,2}((\.\d{3}){2,}|(,\d{3}){2,})$")
    shown = {mark: last[mark] & ~either & ~only_groups for mark in ".,"}
    usual, other = ",." if semicolons else ".,"
    if shown["."].any() and shown[","].any():
        return usual, shown[other]
    mark, group = (other, usual) if shown[other].any() else (usual, other)
    groups_shown = (only_groups | _matches(text, r"\d[.,]\d{3}[.,]\d")).any()
    return mark, last[group] & either & ~groups_shown
