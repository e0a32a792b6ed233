"""A learner's place among the learners."""

import time
from dataclasses import dataclass, field

import torch.distributed
from torch import Tensor


@dataclass
class Ranks:
    """With a size above 1, `torch.distributed` must be initialised."""

    rank: int = 0
    size: int = 1
    _seconds: float = 0.0
    _spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = field(default_factory=list)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replaces `tensor` by its sum over the learners."""
        if self.size == 1:
            return tensor
        if tensor.is_cuda:
            # The call only queues the work, so the host's clock would miss it.
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            torch.distributed.all_reduce(tensor)
            stop.record()
            self._spans.append((start, stop))
        else:
            began = time.perf_counter()
            torch.distributed.all_reduce(tensor)
            self._seconds += time.perf_counter() - began
        return tensor

    def take_seconds(self) -> float:
        """The time in `add_up` since the last call, which includes waiting for slower learners."""
        if self._spans:
            self._spans[-1][1].synchronize()
        seconds = self._seconds + sum(start.elapsed_time(stop) for start, stop in self._spans) / 1000
        self._seconds, self._spans = 0.0, []
        return seconds
