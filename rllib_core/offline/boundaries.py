"""Finds where episodes begin in a log that does not name them."""

from collections.abc import Iterable, Iterator

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.episodes import Columns, concatenate, cut
from policyline.rllib_core.offline.mapping import Piece, under
from policyline.rllib_core.offline.staging import check_size


def leads_to(before: Columns, after: Columns) -> np.ndarray:
    """Whether each row of `after` has the observation that the same row of `before` led to, as far as is logged."""
    follows = np.ones(len(after["row"]), bool)
    for name in under("next_obs", before):
        obs = after[name.removeprefix("next_")]
        led_to = before[name].reshape(obs.shape)
        same = obs == led_to if obs.dtype.kind == "S" else np.isclose(obs, led_to, 1e-4, 1e-6, True)
        follows &= same.all(axis=tuple(range(1, same.ndim)))
    return follows


def whole_episodes(pieces: Iterable[Piece]) -> Iterator[Columns]:
    """The same rows in runs of whole episodes, with `first` true where each begins."""
    held: list[Columns] = []
    previous = None
    for piece in pieces:
        rows = piece.columns | {"first": _starts(piece, previous)}
        previous = piece
        if rows["first"].any():
            # The last episode may go on in the next piece.
            last = np.flatnonzero(rows["first"])[-1]
            if held or last:
                yield concatenate([*held, cut(rows, slice(last))])
            held, rows = [], cut(rows, slice(last, None))
        held.append(rows)
        check_size(held)
    if held:
        yield concatenate(held)


def _starts(piece: Piece, previous: Piece | None) -> np.ndarray:
    """An episode starts after an end flag, or where the step count goes back."""
    rows = piece.columns
    starts = np.roll(rows["terminated"] | rows["truncated"], 1)
    if "step" in rows:
        starts[1:] |= np.diff(rows["step"]) < 0
    starts[0] = previous is None or not _goes_on(previous, piece)
    return starts


def _goes_on(previous: Piece, piece: Piece) -> bool:
    last, first = cut(previous.columns, slice(-1, None)), cut(piece.columns, slice(1))
    if last["terminated"][0] or last["truncated"][0]:
        return False
    if "step" in last:
        return bool(first["step"][0] >= last["step"][0])
    if piece.file == previous.file:
        return True
    if not under("next_obs", last):
        raise InputError(
            f"{previous.file} stops in the middle of an episode, and with no episode_id, step or next_obs nothing "
            f"shows whether {piece.file} goes on with it. Log one of those; or join the files if it does, and mark "
            f"row {last['row'][0]} as truncated if it does not"
        )
    return bool(leads_to(last, first)[0])
