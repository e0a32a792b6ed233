"""SampleBatch: named columns that share their first axis.

The names are those of logged data: `obs` or `obs.<key>`, `action`, `reward`, `next_obs`, `terminated`,
`truncated` and `action_logp`. `first` marks a row that starts an episode, `valid` is false on padding, and
`state` is the memory that the policy had before it saw the row.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.ops.conversion import to_tensors

Columns = Mapping[str, Tensor]

_CHUNK_ROWS = 2048
_CHUNK_BYTES = 8 << 20


class SampleBatch(dict[str, Tensor]):
    """A dict of tensors with operations on their rows."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Ray moves arrays through shared memory, but would pickle each tensor's whole storage.
        return _from_arrays, ({name: column.numpy(force=True) for name, column in self.items()},)

    @property
    def rows(self) -> int:
        return len(next(iter(self.values())))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.values())

    def map(self, change: Callable[[Tensor], Tensor]) -> "SampleBatch":
        return SampleBatch({name: change(column) for name, column in self.items()})

    def take(self, index: Tensor | np.ndarray | slice) -> "SampleBatch":
        """The rows at a slice, or at an integer index of any shape."""
        if isinstance(index, slice):
            return self.map(lambda column: column[index])
        if isinstance(index, np.ndarray) and all(
            column.is_cpu and not column.requires_grad for column in self.values()
        ):
            return self.map(lambda column: torch.from_numpy(column.numpy().take(index, 0)))
        flat = torch.as_tensor(index).reshape(-1)
        return self.map(
            lambda column: column.index_select(0, flat.to(column.device)).view(*index.shape, *column.shape[1:])
        )

    def to(self, device: torch.device | str) -> "SampleBatch":
        return self.map(lambda column: column.to(device))

    def under(self, *roots: str) -> "SampleBatch":
        """The columns called one of `roots`, and their leaves."""
        return SampleBatch({name: column for name, column in self.items() if name.partition(".")[0] in roots})

    def following(self) -> "SampleBatch":
        """The `next_obs` columns under the names of `obs`, as a policy takes them."""
        return SampleBatch({name.removeprefix("next_"): column for name, column in self.under("next_obs").items()})

    def in_chunks(self, compute: Callable[["SampleBatch"], Columns], device: torch.device) -> "SampleBatch":
        """`compute` on `device`, a bounded number of rows at a time. The results come back beside the rows."""
        home = next(iter(self.values())).device
        size = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES * self.rows // max(self.nbytes, 1)))
        if self.rows <= size and home == device:
            return SampleBatch(compute(self))
        chunks = (self.take(slice(start, start + size)) for start in range(0, max(self.rows, 1), size))
        return concatenate([SampleBatch(compute(chunk.to(device))).to(home) for chunk in chunks])


def _from_arrays(arrays: Mapping[str, Any]) -> SampleBatch:
    return SampleBatch(to_tensors(arrays))


def concatenate(batches: Sequence[Columns], dim: int = 0) -> SampleBatch:
    """The batches one after another."""
    names: Iterable[str] = batches[0]
    return SampleBatch({name: torch.cat([batch[name] for batch in batches], dim) for name in names})


def episode_starts(batch: Columns) -> Tensor:
    """Marks each row that follows an end flag, or a change of `episode_id` or `agent_id`."""
    first = torch.ones_like(batch["terminated"], dtype=torch.bool)
    first[1:] = batch["terminated"][:-1].bool() | batch["truncated"][:-1].bool()
    for name in ("episode_id", "agent_id"):
        if name in batch:
            first[1:] |= batch[name][1:] != batch[name][:-1]
    return first
