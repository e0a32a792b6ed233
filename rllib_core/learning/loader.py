"""Moves batches into a ring of slots on the learner's device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from policyline.rllib_core.batch.rollout import Rollout, side_by_side
from policyline.rllib_core.batch.rows import SampleBatch


class Loader:
    """Batch k goes to slot k mod `slots`, so the caller must not run further ahead of learning than that.

    On a GPU the copy runs from pinned memory on a stream of its own, beside the learner's work. A batch that
    would not fit in `device_bytes` stays on the host, and the learner streams its minibatches from there.
    """

    def __init__(self, device: torch.device, slots: int, device_bytes: int, dtype: torch.dtype = torch.float32) -> None:
        self.device, self.device_bytes, self.dtype = device, device_bytes, dtype
        self._slots = [SampleBatch() for _ in range(slots)]
        self._staging = SampleBatch()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def load(self, iteration: int, parts: Sequence[Rollout]) -> Rollout:
        rollout = parts[0] if len(parts) == 1 else side_by_side(parts)
        if self.dtype != torch.float32:
            rollout = rollout.map(lambda column: column.to(self.dtype) if column.is_floating_point() else column)
        if self._stream is None or rollout.nbytes * len(self._slots) > self.device_bytes:
            return rollout
        slot = self._slots[iteration % len(self._slots)]
        with torch.cuda.stream(self._stream):
            for name, column in rollout.steps.items():
                if name not in slot:
                    slot[name] = torch.empty_like(column, device=self.device)
                slot[name].copy_(self._pinned(name, column), non_blocking=True)
            final = rollout.final.map(lambda column: column.pin_memory().to(self.device, non_blocking=True))
            # Only this thread waits. After the event, the host's buffers are free and any stream may read the slot.
            self._stream.record_event().synchronize()
        return Rollout(SampleBatch(slot), final)

    def _pinned(self, name: str, column: Tensor) -> Tensor:
        if column.is_pinned():
            return column
        if name not in self._staging:
            self._staging[name] = torch.empty_like(column, pin_memory=True)
        return self._staging[name].copy_(column)
