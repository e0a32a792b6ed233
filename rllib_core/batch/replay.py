"""A preallocated replay buffer with n-step and prioritised draws."""

import numpy as np
import torch
from torch import Tensor

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.batch.rows import SampleBatch
from policyline.rllib_core.batch.sum_tree import SumTree
from policyline.rllib_core.ops.returns import n_step

_POSITIONS = ("cursor", "written", "open", "largest")
_READ = ("valid", "first", "end", "terminated", "truncated", "reward")
_PER_ROW = ("drawable", "reward", "terminated")


class Replay:
    """One ring of rows for each environment, so that a step's next observation is the row after it.

    An episode's last observation takes a row of its own, which is never drawn. Observations and actions live on
    `device` in their own dtypes; the bookkeeping stays on the host.
    """

    def __init__(self, example: Rollout, capacity: int, device: torch.device, alpha: float = 0.0) -> None:
        length, self.width = example.shape
        # A rollout of one-step episodes takes two rows a step, and must not lap itself.
        self.depth = max(-(-capacity // self.width), 2 * length + 1) + 1
        size = self.depth * self.width
        # NumPy's zeros take no memory until they are written.
        self.columns = (
            example.steps.under("obs", "action")
            .map(lambda column: torch.from_numpy(np.zeros((size, *column.shape[2:]), column.numpy(force=True).dtype)))
            .to(device)
        )
        self.cursor = np.zeros(self.width, np.int64)
        self.written = np.zeros((), np.int64)
        self.open = np.zeros(self.width, bool)
        self.drawable = np.zeros(size, bool)
        self.reward = np.zeros(size, example.steps["reward"].cpu().numpy().dtype)
        self.terminated = np.zeros(size, bool)
        self.alpha = alpha
        self.priorities = SumTree(size) if alpha else None
        self.largest = np.ones(())

    def __len__(self) -> int:
        return int(self.drawable.sum())

    @property
    def filled(self) -> bool:
        """Whether there is anything to draw."""
        return bool(self.cursor.any())

    def insert(self, rollout: Rollout) -> None:
        valid, first, end, terminated, truncated, reward = (rollout.steps[name].numpy(force=True) for name in _READ)
        done = valid & (terminated | truncated)
        # An episode that was open, and that this rollout does not continue, keeps its last observation.
        start = self.cursor + (self.open & (first[0] | ~valid[0]))
        closed = end.copy()
        closed[-1] = done[-1]
        taken = valid.astype(np.int64) + closed
        offsets = start + taken.cumsum(0) - taken
        slots = offsets % self.depth * self.width + np.arange(self.width)
        steps, finals = slots[valid], self._after(slots[end])

        for name, column in self.columns.items():
            _write(column, steps, rollout.steps[name], valid)
        for name, values in rollout.final.items():
            _write(self.columns[name], finals, values, slice(None))
        self.drawable[steps], self.drawable[finals] = True, False
        self.reward[steps], self.terminated[steps] = reward[valid], terminated[valid]
        if self.priorities:
            touched = np.concatenate([steps, finals])
            self.priorities.set(touched, self.drawable[touched] * self.largest)
        self.cursor = start + taken.sum(0)
        self.open = valid[-1] & ~done[-1]
        self.written = np.minimum(self.cursor.max() + 1, self.depth) * self.width

    def choose(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Rows at random, uniformly or in proportion to their priority."""
        if self.priorities:
            return self.priorities.find(rng.random(shape))
        chosen = rng.integers(self.written, size=shape)
        while (again := ~self.drawable[chosen]).any():
            chosen[again] = rng.integers(self.written, size=again.sum())
        return chosen

    def transitions(self, rows: np.ndarray, steps: int, gamma: float) -> SampleBatch:
        """The `steps`-step transitions that start at `rows`, with the `discount` of their next value."""
        window = self._after(rows, np.arange(steps + 1).reshape(-1, *[1] * rows.ndim))
        parts = self.reward[window[:-1]], self.terminated[window[:-1]], ~self.drawable[window[1:]]
        rewards, terminated, end = map(torch.from_numpy, parts)
        reward, discount, taken = n_step(rewards, terminated, end, gamma)
        batch = self.columns.take(rows)
        following = self.columns.under("obs").take(self._after(rows, taken.numpy()))
        batch.update({f"next_{name}": column for name, column in following.items()})
        return SampleBatch(batch, reward=reward, discount=discount)

    def importance(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """Weights that undo prioritisation (Schaul et al., 2016), the largest in each minibatch being 1."""
        assert self.priorities
        weights = self.priorities.get(rows) ** -beta
        return weights / weights.max(-1, keepdims=True)

    def prioritise(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Sets priorities from TD errors. Rows whose error is not finite keep theirs."""
        assert self.priorities
        known = np.isfinite(errors)
        priorities = (np.abs(errors[known]).astype(np.float64) + 1e-6) ** self.alpha
        self.priorities.set(rows[known], priorities)
        self.largest = np.asarray(priorities.max(initial=self.largest))

    def state_dict(self) -> dict[str, Tensor]:
        """The rows written so far and the bookkeeping. They share memory with the buffer."""
        arrays = {name: np.asarray(getattr(self, name)) for name in _POSITIONS}
        arrays.update({name: getattr(self, name)[: self.written] for name in _PER_ROW})
        if self.priorities:
            arrays["priorities"] = self.priorities.get(np.arange(int(self.written)))
        columns = self.columns.take(slice(int(self.written)))
        return {**columns, **{name: torch.from_numpy(array) for name, array in arrays.items()}}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        written = int(state["written"])
        for name, column in self.columns.items():
            column[:written] = state[name]
        for name in _POSITIONS:
            setattr(self, name, state[name].numpy().copy())
        self.drawable[:] = False
        for name in _PER_ROW:
            getattr(self, name)[:written] = state[name].numpy()
        if self.priorities:
            self.priorities = SumTree(len(self.drawable))
            self.priorities.set(np.arange(written), state["priorities"].numpy())

    def _after(self, rows: np.ndarray, steps: int | np.ndarray = 1) -> np.ndarray:
        return (rows + steps * self.width) % len(self.drawable)


def _write(column: Tensor, rows: np.ndarray, values: Tensor, chosen: np.ndarray | slice) -> None:
    if column.is_cpu:
        column.numpy()[rows] = values.numpy(force=True)[chosen]
    else:
        column[rows] = values.to(column.device)[chosen]
