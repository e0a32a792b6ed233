"""The last stage of a round."""

from typing import TYPE_CHECKING

from policyline.tasks.stage import stage

if TYPE_CHECKING:
    from policyline.rllib_core.training.round import Round


@stage
def learn(round_: "Round") -> None:
    """Runs the updates on each loaded batch, and hands the new weights to the samplers."""
    round_.learn()
