"""The 64-bit key of each row's episode. Keys order episodes, place them in partitions and split them.

The hashes are part of the product's behaviour: changing them moves episodes in and out of the held-out set.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from policyline.rllib_core.offline.boundaries import whole_episodes
from policyline.rllib_core.offline.cells import fixed_width
from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.offline.mapping import Piece

BOOKKEEPING = ("row", "file", "key", "episode_id", "step")


def mix(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 step (Steele, Lea and Flood, 2014): a bijection on uint64 that spreads every bit."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def hash_text(text: np.ndarray) -> np.ndarray:
    """A hash of byte strings padded to whole words. It does not depend on the amount of padding."""
    words = np.ascontiguousarray(text).view("<u8").reshape(len(text), -1)
    # Neighbouring rows mostly repeat one id, so each run is hashed once.
    changes = np.ones(len(text), bool)
    changes[1:] = np.logical_or.reduce([word[1:] != word[:-1] for word in words.T])
    starts = np.flatnonzero(changes)
    hashes = np.zeros(len(starts), np.uint64)
    for word in words.take(starts, axis=0).T:
        hashes = np.where(word != 0, mix(hashes ^ word), hashes)
    return np.repeat(hashes, np.diff(starts, append=len(text)))


def hash_rows(columns: Columns) -> np.ndarray:
    """A hash of what each row says, whichever numeric types its file used."""
    hashes = np.zeros(len(columns["row"]), np.uint64)
    for name in sorted(columns.keys() - set(BOOKKEEPING)):
        values = columns[name]
        if values.dtype.kind == "S":
            hashes = mix(hashes ^ hash_text(values))
        else:
            with np.errstate(over="ignore"):
                bits = (values.astype(np.float32, order="C") + 0).view(np.uint32).reshape(len(values), -1)
            weights = mix(np.arange(bits.shape[1], dtype=np.uint64))
            hashes = mix(hashes ^ np.einsum("ij,j->i", bits, weights))
    return hashes


def with_keys(pieces: Iterable[Piece], one_step: bool) -> Iterator[Columns]:
    """The rows of `pieces`, which must come in file order, with `episode_id` and `key`."""
    if one_step:
        yield from _keyed_rows(pieces)
        return
    for named, alike in groupby(pieces, lambda piece: "episode_id" in piece.columns):
        if named:
            yield from (piece.columns | {"key": hash_text(piece.columns["episode_id"])} for piece in alike)
        else:
            yield from _keyed_episodes(alike)


def _keyed_rows(pieces: Iterable[Piece]) -> Iterator[Columns]:
    contents = _Contents()
    for piece in pieces:
        keys = contents.keys(hash_rows(piece.columns))
        digits = np.frombuffer(keys.astype(">u8").tobytes().hex().encode(), "S16")
        yield piece.columns | {"key": keys, "episode_id": digits}


def _keyed_episodes(pieces: Iterable[Piece]) -> Iterator[Columns]:
    """Ids count from 0, for messages. Keys come from the content, since deleting a file changes the count."""
    contents, count = _Contents(), 0
    for rows in whole_episodes(pieces):
        first = rows.pop("first")
        starts, episode = np.flatnonzero(first), np.cumsum(first) - 1
        position = (np.arange(len(first)) - starts[episode]).astype(np.uint64)
        keys = contents.keys(np.add.reduceat(mix(hash_rows(rows) ^ mix(position)), starts))
        ids = fixed_width(pa.array(count + np.arange(len(starts))).cast(pa.string()))
        count += len(starts)
        yield rows | {"key": keys[episode], "episode_id": ids[episode]}


class _Contents:
    """Counts the hashes that it has been given."""

    def __init__(self) -> None:
        self._contents, self._counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def keys(self, hashes: np.ndarray) -> np.ndarray:
        """A key from each hash and the number of equal ones before it, so that their order cannot matter."""
        order = np.argsort(hashes)
        contents, starts, counts = np.unique(hashes[order], return_index=True, return_counts=True)
        places = np.searchsorted(self._contents, contents)
        seen = places < len(self._contents)
        seen[seen] = self._contents[places[seen]] == contents[seen]
        before = np.zeros(len(contents), np.int64)
        before[seen] = self._counts[places[seen]]
        self._counts[places[seen]] += counts[seen]
        self._contents = np.insert(self._contents, places[~seen], contents[~seen])
        self._counts = np.insert(self._counts, places[~seen], counts[~seen])
        occurrence = np.empty(len(hashes), np.uint64)
        occurrence[order] = np.arange(len(hashes)) + np.repeat(before - starts, counts)
        return mix(hashes ^ mix(occurrence))
