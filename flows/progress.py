"""Shows how far training has come: a bar on the terminal, and another on the Prefect run."""

import logging
import math
import shutil
import sys
import time
from collections.abc import Mapping
from typing import Self, cast
from uuid import UUID

import httpx
from prefect.artifacts import create_progress_artifact
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.context import SyncClientContext

RETURN_METRIC = "episode/return"
BAR_WIDTH = 24
REPORT_SECONDS = 10.0

logger = logging.getLogger(__name__)


def bar_line(share: float, text: str, columns: int) -> str:
    """Narrower than the terminal, because a line that wraps cannot be drawn over."""
    figures = f" {share:4.0%} {text}"
    width = max(0, min(BAR_WIDTH, columns - 1 - len(figures)))
    return (("━" * round(share * width)).ljust(width, "·") + figures)[: columns - 1]


class Progress:
    """A context manager. It draws only when told to: a thread of its own would take the GIL from training."""

    def __init__(self, name: str, steps: int, total_steps: int) -> None:
        self._name, self._first, self._total = name, steps, total_steps
        self._started = self._reported = time.monotonic()
        self._on_terminal = sys.stderr.isatty()
        percent = 100 * min(steps / total_steps, 1)
        self._artifact = cast(UUID, create_progress_artifact(percent, description="Training"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._on_terminal:
            print(file=sys.stderr)

    def update(self, steps: int, metrics: Mapping[str, float]) -> None:
        now = time.monotonic()
        share = min(steps / self._total, 1.0)
        text = f"{steps:,}/{self._total:,} steps, {(steps - self._first) / (now - self._started):,.0f}/s"
        if math.isfinite(metrics.get(RETURN_METRIC, math.nan)):
            text += f", return {metrics[RETURN_METRIC]:,.1f}"
        if self._on_terminal:
            line = bar_line(share, text, shutil.get_terminal_size().columns)
            # The cursor goes back to the margin, so that a warning overwrites the bar and does not join it.
            print(f"\033[K{line}", end="\r", file=sys.stderr, flush=True)
        if share == 1 or now - self._reported >= REPORT_SECONDS:
            self._reported = now
            if not self._on_terminal:
                print(f"{self._name}: {text}", file=sys.stderr)
            self._report(share, text)

    def _report(self, share: float, text: str) -> None:
        # `update_progress_artifact` would build a new client, certificates and all, each time.
        try:
            with SyncClientContext.get_or_create() as context:
                context.client.update_artifact(self._artifact, ArtifactUpdate(data=100 * share, description=text))
        except httpx.HTTPError as error:
            logger.info("Could not show progress in Prefect: %s", type(error).__name__)
