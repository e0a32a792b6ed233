"""The second stage of a round."""

from typing import TYPE_CHECKING

from policyline.tasks.stage import stage

if TYPE_CHECKING:
    from policyline.rllib_core.training.round import Round


@stage
def load(round_: "Round") -> None:
    """Moves each queued batch onto the learners' devices."""
    round_.load()
