"""Hooks for the user's own code to watch a run."""

from policyline.rllib_core.batch.rollout import Rollout
from policyline.rllib_core.learning.results import Learned


class Callbacks:
    """Subclass this and name it under `callbacks`. It runs in the training process, on the learn stage's thread."""

    def on_start(self, step: int) -> None:
        """Training is about to begin, or to go on from `step`."""

    def on_iteration(
        self, policy: str, step: int, rollouts: list[Rollout], learned: Learned
    ) -> dict[str, float] | None:
        """A batch has been learned. Copy what you keep of it. Any numbers returned are logged under `custom/`."""
        return None

    def on_round_end(self, step: int) -> None:
        """A round is over, and a checkpoint is next."""
