"""The last stage of a round."""

from policyline.rllib_core.training.round import Round
from policyline.tasks.stage import stage


@stage
def learn(round_: Round) -> None:
    """Runs the updates on each loaded batch, and hands the new weights to the samplers."""
    round_.learn()
