"""Rollout: consecutive steps of several environments, with each observation stored once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from policyline.rllib_core.batch.rows import Columns, SampleBatch, concatenate, episode_starts


@dataclass
class Rollout:
    """`steps` holds [T, N, ...] columns: T steps of N environments.

    Its `end` column marks each valid row that the next row does not continue: the episode ended or the rollout
    did. `final` holds the observations that followed those rows, in row-major order. Every other next
    observation is simply the next row's.
    """

    steps: SampleBatch
    final: SampleBatch

    @classmethod
    def from_rows(cls, rows: Columns) -> "Rollout":
        """Rows of logged data, in step order, as a rollout of one column."""
        batch = SampleBatch(rows)
        first = batch["first"] if "first" in batch else episode_starts(batch)
        end = torch.cat([first[1:], torch.ones_like(first[:1])])
        steps = SampleBatch({name: column for name, column in batch.items() if not name.startswith("next_obs")})
        steps.update(first=first, end=end, valid=torch.ones_like(end))
        return cls(steps.map(lambda column: column.unsqueeze(1)), batch.following().take(end.nonzero()[:, 0]))

    @property
    def shape(self) -> tuple[int, int]:
        length, width = self.steps["valid"].shape
        return length, width

    @property
    def nbytes(self) -> int:
        return self.steps.nbytes + self.final.nbytes

    def map(self, change: Callable[[Tensor], Tensor]) -> "Rollout":
        return Rollout(self.steps.map(change), self.final.map(change))

    def rows(self) -> SampleBatch:
        """The steps as T · N rows."""
        return self.steps.map(lambda column: column.flatten(0, 1))

    def shift(self, per_step: Tensor, per_final: Tensor) -> Tensor:
        """Some quantity of each next observation, given its values on the steps and on `final`."""
        shifted = per_step.roll(-1, 0)
        shifted[self.steps["end"]] = per_final
        return shifted

    def transitions(self) -> SampleBatch:
        """The rows, with their `next_obs` columns written out."""
        rows = self.rows()
        for name, final in self.final.items():
            rows[f"next_{name}"] = self.shift(self.steps[name], final).flatten(0, 1)
        return rows


def side_by_side(rollouts: Sequence[Rollout]) -> Rollout:
    """Rollouts of one length as a single wider one."""
    times = torch.cat([rollout.steps["end"].nonzero()[:, 0] for rollout in rollouts])
    final = concatenate([rollout.final for rollout in rollouts]).take(times.argsort(stable=True))
    return Rollout(concatenate([rollout.steps for rollout in rollouts], dim=1), final)
