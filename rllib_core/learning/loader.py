"""Moves batches into a ring of slots on the learner's device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from policyline.rllib_core.batch.rollout import Rollout, side_by_side
from policyline.rllib_core.batch.rows import SampleBatch


class Loader:
    """Batch k goes to slot k mod `slots`, so batch k − `slots` must have been learned and released by then.

    On a GPU the copy runs from pinned memory on a stream of its own, beside the learner's work. A batch that
    would not fit in `device_bytes` stays on the host, and the learner streams its minibatches from there.
    """

    def __init__(self, device: torch.device, slots: int, device_bytes: int, dtype: torch.dtype = torch.float32) -> None:
        self.device, self.device_bytes, self.dtype = device, device_bytes, dtype
        self._slots = [SampleBatch() for _ in range(slots)]
        self._staging = SampleBatch()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._released = [torch.cuda.Event() for _ in range(slots)] if self._stream is not None else []

    def load(self, iteration: int, parts: Sequence[Rollout]) -> Rollout:
        rollout = parts[0] if len(parts) == 1 else side_by_side(parts)
        if self.dtype != torch.float32:
            rollout = rollout.map(lambda column: column.to(self.dtype) if column.is_floating_point() else column)
        # `final` varies in size, and counting it could move a run back and forth between host and device.
        if self._stream is None or rollout.steps.nbytes * len(self._slots) > self.device_bytes:
            return rollout
        number, steps = iteration % len(self._slots), SampleBatch()
        with torch.cuda.stream(self._stream):
            self._stream.wait_event(self._released[number])
            for name, column in rollout.steps.items():
                if not column.is_pinned():
                    column = _buffer(self._staging, name, column, pin_memory=True).copy_(column)
                steps[name] = _buffer(self._slots[number], name, column, device=self.device)
                steps[name].copy_(column, non_blocking=True)
            final = rollout.final.map(lambda column: column.pin_memory().to(self.device, non_blocking=True))
            # Only this thread waits. After the event, the host's buffers are free and any stream may read the slot.
            self._stream.record_event().synchronize()
        for column in final.values():
            # Or the allocator could hand this memory to the next copy while the learner's kernels still read it.
            column.record_stream(torch.cuda.current_stream(self.device))
        return Rollout(steps, final)

    def release(self, iteration: int) -> None:
        """The slot may be overwritten once the work that is queued on the current stream has run."""
        if self._released:
            self._released[iteration % len(self._slots)].record()


def _buffer(buffers: SampleBatch, name: str, like: Tensor, **where: Any) -> Tensor:
    """The kept buffer for a column. It is made again only if the shape changes, as that of a last batch may."""
    if name not in buffers or (buffers[name].shape, buffers[name].dtype) != (like.shape, like.dtype):
        buffers[name] = torch.empty(like.shape, dtype=like.dtype, **where)
    return buffers[name]
