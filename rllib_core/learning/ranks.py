"""A learner's place among the learners."""

import time
from dataclasses import dataclass

import torch.distributed
from torch import Tensor


@dataclass
class Ranks:
    """With a size above 1, `torch.distributed` must be initialised."""

    rank: int = 0
    size: int = 1
    seconds: float = 0.0

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replaces `tensor` by its sum over the learners."""
        if self.size > 1:
            began = time.perf_counter()
            torch.distributed.all_reduce(tensor)
            self.seconds += time.perf_counter() - began
        return tensor
