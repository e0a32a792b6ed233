"""The loss on logs: the mean over every row, whatever the partitions and chunks."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import EvaluationConfig
from policyline.rllib_core.learning.held_out import row_losses
from policyline.rllib_core.offline.dataset import Dataset
from policyline.rllib_core.offline.episodes import Episodes
from policyline.rllib_core.settings import import_named

RowLosses = Callable[[Algorithm, dict[str, Tensor]], Tensor]


def loss_function(config: EvaluationConfig) -> RowLosses:
    """The user's loss if there is one, and else the algorithm's own."""
    if config.loss is None:
        return row_losses
    function = import_named(config.loss)
    if not callable(function):
        raise InputError(f"evaluation.loss {config.loss} is not a function")
    return function


def mean_loss(algorithm: Algorithm, dataset: Dataset, config: EvaluationConfig) -> float:
    """The row-weighted loss in eval mode. `algorithm` itself is left as it was."""
    frozen = copy.deepcopy(algorithm).cpu().eval()
    sums = dataset.map(partial(_sum, algorithm=frozen, losses_of=loss_function(config), device=config.device))
    return sum(sums) / dataset.rows


@torch.no_grad()
def _sum(episodes: Episodes, algorithm: Algorithm, losses_of: RowLosses, device: str) -> float:
    algorithm.to(device)
    total = 0.0
    for part in episodes.chunks():
        arrays = part.columns | {"first": part.first}
        losses = losses_of(algorithm, {name: torch.tensor(x, device=device) for name, x in arrays.items()})
        if not isinstance(losses, Tensor) or losses.shape != (part.rows,):
            found = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
            raise InputError(f"a loss must give a tensor of one value for each of {part.rows} rows, not {found}")
        total += float(losses.sum(dtype=torch.float64))
    return total
