"""The first stage of a round."""

from typing import TYPE_CHECKING

from policyline.tasks.stage import stage

if TYPE_CHECKING:
    from policyline.rllib_core.training.round import Round


@stage
def sample(round_: "Round") -> None:
    """Steps the environments, or reads logged data, and queues each batch."""
    round_.sample()
