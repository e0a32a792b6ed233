"""What the estimators must know about a log before they start: its time limit, and a sample to fit on."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.evaluation.config import MAX_HORIZON
from policyline.rllib_core.offline.dataset import Dataset
from policyline.rllib_core.offline.episodes import Episodes, concatenate, spans, take
from policyline.rllib_core.offline.keys import mix

SAMPLE_ROWS = 100_000
SAMPLE_BYTES = 128 << 20
GROUPS = 200
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Survey:
    """A log's outline. The bootstrap draws `groups` of episodes, and `group` places the sampled ones."""

    sample: Episodes
    group: np.ndarray
    groups: int
    threshold: float
    longest: int
    time_limit: int | None
    reward_range: tuple[float, float]  # It includes 0, which an ended episode earns.

    def without_sample(self) -> "Survey":
        """Light enough to send to each evaluator."""
        return replace(self, sample=self.sample.select(np.zeros(len(self.sample), bool)), group=self.group[:0])

    def horizon(self, gamma: float, setting: int | None) -> int:
        """The steps over which a value is counted: up to the time limit, while the discount leaves any."""
        fades = math.ceil(math.log(NEGLIGIBLE) / math.log(max(gamma, NEGLIGIBLE))) if gamma < 1 else self.longest
        steps = setting or (min(self.time_limit, fades) if self.time_limit else fades)
        if steps > MAX_HORIZON and self.longest <= MAX_HORIZON:
            return MAX_HORIZON
        if steps > MAX_HORIZON:
            raise InputError(
                f"an episode has {self.longest:,} steps and values are counted over at most {MAX_HORIZON:,}: "
                "set evaluation.horizon, or a smaller evaluation.gamma"
            )
        return steps


def survey(dataset: Dataset) -> Survey:
    """Reads `dataset` twice. The sample is all of a small log, and a share of a large one's episodes."""
    outlines = dataset.map(_outline)
    lengths = sum((outline.lengths for outline in outlines), Counter[int]())
    longest = max(lengths)
    # Some logs call their time limit a termination, or never flag it. It still shows in the lengths.
    limited = any(outline.longest_cut == longest for outline in outlines)
    limited |= longest == 1 or lengths[longest] >= max(2, dataset.episodes / 10)
    rows = min(SAMPLE_ROWS, SAMPLE_BYTES / outlines[0].row_bytes)
    threshold = max(rows / dataset.rows, min(outline.lowest_rank for outline in outlines))
    sample = _in_order_of_content(dataset.map(partial(_sampled, threshold=threshold)))
    groups = min(dataset.episodes, GROUPS, max(GROUPS // 4, 100_000 // longest))
    group = np.random.default_rng(0).permutation(len(sample)) % groups
    rewards = [0.0, *(reward for outline in outlines for reward in outline.extreme_rewards)]
    return Survey(sample, group, groups, threshold, longest, longest if limited else None, (min(rewards), max(rewards)))


def rank(episodes: Episodes) -> np.ndarray:
    """A number in [0, 1) for each episode. The second mix makes it independent of a held-out split."""
    return mix(mix(episodes.keys)) / 2.0**64


@dataclass(frozen=True)
class _Outline:
    lengths: Counter[int]
    longest_cut: int
    lowest_rank: float
    row_bytes: int
    extreme_rewards: tuple[float, float]


def _outline(episodes: Episodes) -> _Outline:
    lengths, counts = np.unique(episodes.lengths, return_counts=True)
    cut = episodes.lengths[~episodes.columns["terminated"][episodes.last_rows]]
    counted = Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
    extremes = float(episodes.columns["reward"].min()), float(episodes.columns["reward"].max())
    return _Outline(counted, int(cut.max(initial=0)), float(rank(episodes).min()), episodes.row_bytes, extremes)


def _sampled(episodes: Episodes, threshold: float) -> Episodes:
    return episodes.select(rank(episodes) <= threshold)


def _in_order_of_content(parts: list[Episodes]) -> Episodes:
    """Sorted by what happened in them, so that the same episodes under other ids give the same numbers."""
    columns = concatenate([part.columns for part in parts])
    lengths = np.concatenate([part.lengths for part in parts])
    starts = np.cumsum(lengths) - lengths
    by_step = 2 + np.sin(columns["step"])

    def digest(name: str) -> np.ndarray:
        values = columns[name].reshape(len(by_step), -1)[:, :64]
        rows = (values * (2 + np.cos(np.arange(values.shape[1])))).sum(axis=1)
        return np.add.reduceat(rows * by_step, starts)

    # The last key sorts first. Actions only break ties, so that their units do not matter.
    roots = ("action_logp", "terminated", "next_obs", "action", "reward", "obs")
    names = [name for root in roots for name in sorted(columns) if name.partition(".")[0] == root]
    order = np.lexsort([*map(digest, names), lengths])
    offsets = np.concatenate([[0], np.cumsum(lengths[order])])
    rows = spans(starts[order], lengths[order])
    ids, keys = (np.concatenate([getattr(part, name) for part in parts])[order] for name in ("ids", "keys"))
    return Episodes(take(columns, rows), ids, keys, offsets)
