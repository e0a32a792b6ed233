"""What an evaluation found, as plain data."""

from typing import Literal

from pydantic import BaseModel

from policyline.rllib_core.evaluation.intervals import Estimate

Basis = Literal["rollouts", "logs"]


class Evaluation(BaseModel, frozen=True):
    """One policy, judged in its environment (`rollouts`) or on `logs`.

    `mean_return` is that of the episodes played, undiscounted, or else the headline's value if it is
    `reliable`. `doubts` says why it is not, and `notes` what could not be computed.
    """

    basis: Basis
    explore: bool
    episodes: int
    rows: int
    loss: float | None = None
    mean_return: float | None = None
    reliable: bool = False
    headline: Estimate | None = None
    estimates: dict[str, Estimate] = {}
    effective_sample_size: float | None = None
    coverage: float | None = None
    discount: float | None = None
    horizon: int | None = None
    doubts: list[str] = []
    notes: list[str] = []

    def metrics(self) -> dict[str, float]:
        """The numbers, under flat names."""
        numbers = self.model_dump(
            include={"loss", "mean_return", "reliable", "effective_sample_size", "coverage", "discount"}
        )
        if self.headline is not None:
            numbers |= {"low": self.headline.low, "high": self.headline.high}
        if self.basis == "logs":
            numbers |= {name: estimate.value for name, estimate in self.estimates.items()}
        return {name: float(value) for name, value in numbers.items() if value is not None}
