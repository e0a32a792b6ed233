"""The 64-bit key of each row's episode. Keys order episodes, place them in partitions and split them.

The hashes are part of the product's behaviour: changing them moves episodes in and out of the held-out set.
"""

import numpy as np
import pyarrow as pa

from policyline.rllib_core.offline.cells import fixed_width
from policyline.rllib_core.offline.episodes import Columns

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


class EpisodeKeys:
    """Adds `episode_id` and `key` to rows, which must come in file order."""

    def __init__(self, one_step: bool) -> None:
        self._one_step = one_step
        self._episodes, self._ended, self._step = 0, True, 0
        self._contents, self._counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def assign(self, columns: Columns) -> Columns:
        if self._one_step:
            keys = self._by_content(columns)
            digits = np.frombuffer(keys.astype(">u8").tobytes().hex().encode(), "S16")
            return columns | {"key": keys, "episode_id": digits}
        ids = columns["episode_id"] if "episode_id" in columns else self._by_position(columns)
        return columns | {"key": hash_text(ids), "episode_id": ids}

    def _by_position(self, columns: Columns) -> np.ndarray:
        """Numbers episodes from 0. One starts after an end flag, or where the step count goes back."""
        ended = columns["terminated"] | columns["truncated"]
        starts = np.concatenate([[self._ended], ended[:-1]])
        if "step" in columns:
            starts |= np.diff(columns["step"], prepend=self._step) < 0
            self._step = columns["step"][-1]
        numbers = self._episodes - 1 + np.cumsum(starts)
        self._episodes, self._ended = int(numbers[-1]) + 1, bool(ended[-1])
        labels = pa.array(np.arange(numbers[0], numbers[-1] + 1)).cast(pa.string())
        return fixed_width(labels).take(numbers - numbers[0])

    def _by_content(self, columns: Columns) -> np.ndarray:
        """Keys a row by its content and the number of equal rows before it, so row order cannot matter."""
        hashes = hash_rows(columns)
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
