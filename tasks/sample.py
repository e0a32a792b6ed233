"""The first stage of a round."""

from policyline.rllib_core.training.round import Round
from policyline.tasks.stage import stage


@stage
def sample(round_: Round) -> None:
    """Steps the environments, or reads logged data, and queues each batch."""
    round_.sample()
