"""The second stage of a round."""

from policyline.rllib_core.training.round import Round
from policyline.tasks.stage import stage


@stage
def load(round_: Round) -> None:
    """Moves each queued batch onto the learners' devices."""
    round_.load()
