"""Whole episodes as flat columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Columns = dict[str, np.ndarray]

CHUNK_ROWS = 32_768
CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, ordered by their keys, each in step order.

    `columns` has one row a step: `step` (from 0), the leaves of `obs`, `action` and `next_obs`, `reward`,
    `terminated`, `truncated`, and `action_logp` if it was logged. Episode `i` is rows `offsets[i]` to
    `offsets[i + 1]`. The last row of an unfinished episode has neither flag set. Treat the arrays as
    read-only: a small dataset hands out the same ones each time.
    """

    columns: Columns
    ids: np.ndarray  # [episodes] UTF-8 bytes
    keys: np.ndarray  # [episodes] uint64, the hash of each id, or of the content where the log has none
    offsets: np.ndarray  # [episodes + 1]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def first(self) -> np.ndarray:
        """True on each episode's first row."""
        return self.columns["step"] == 0

    @property
    def last_rows(self) -> np.ndarray:
        """The number of each episode's last row."""
        return self.offsets[1:] - 1

    @property
    def row_bytes(self) -> int:
        return sum(values[:1].nbytes for values in self.columns.values())

    @property
    def unfinished(self) -> np.ndarray:
        """True for each episode whose log stops before it ended."""
        last = self.last_rows
        return ~(self.columns["terminated"][last] | self.columns["truncated"][last])

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        """Each episode's discounted sum of logged rewards, in float64."""
        rewards = self.columns["reward"].astype(np.float64)
        if gamma != 1:
            rewards *= gamma ** self.columns["step"]
        return np.add.reduceat(rewards, self.offsets[:-1])

    def select(self, wanted: np.ndarray) -> "Episodes":
        """The episodes for which the boolean `wanted` is true."""
        if wanted.all():
            return self
        rows = np.flatnonzero(np.repeat(wanted, self.lengths))
        offsets = np.concatenate([[0], np.cumsum(self.lengths[wanted])])
        return Episodes(take(self.columns, rows), self.ids[wanted], self.keys[wanted], offsets)

    def chunks(self) -> Iterator["Episodes"]:
        """Runs of whole episodes, small enough to pass through a network at once."""
        if not len(self):
            return
        rows = max(1, min(CHUNK_ROWS, CHUNK_BYTES // self.row_bytes))
        _, firsts = np.unique(self.offsets[:-1] // rows, return_index=True)
        for first, last in zip(firsts, [*firsts[1:], len(self)], strict=True):
            offsets = self.offsets[first : last + 1]
            columns = cut(self.columns, slice(offsets[0], offsets[-1]))
            yield Episodes(columns, self.ids[first:last], self.keys[first:last], offsets - offsets[0])


def take(columns: Columns, rows: np.ndarray) -> Columns:
    """The numbered rows of every column."""
    return {name: values.take(rows, axis=0) for name, values in columns.items()}


def cut(columns: Columns, rows: slice) -> Columns:
    """A view of some consecutive rows of every column."""
    return {name: values[rows] for name, values in columns.items()}


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The row numbers of runs that begin at `starts`, laid end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def concatenate(parts: list[Columns]) -> Columns:
    """The rows of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
