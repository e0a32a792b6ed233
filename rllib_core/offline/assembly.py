"""Sorts the rows of one partition into episodes, and leaves out those with errors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policyline.rllib_core.offline.boundaries import leads_to
from policyline.rllib_core.offline.conversion import Conversion
from policyline.rllib_core.offline.episodes import Columns, Episodes, cut, take
from policyline.rllib_core.offline.keys import hash_rows
from policyline.rllib_core.offline.mapping import under
from policyline.rllib_core.offline.problems import LISTED_OF_EACH_KIND, Findings, Problem, Severity
from policyline.rllib_core.offline.survey import Layout


@dataclass
class Tally:
    """What was read, episodes with errors included and repeated rows not."""

    rows: int = 0
    episodes: int = 0
    reward_sum: float = 0.0


class Assembly:
    """`episodes` are the usable ones among `rows`, which must hold all the rows of each, in file order."""

    def __init__(self, rows: Columns, layout: Layout) -> None:
        self.findings = Findings()
        self._layout = layout
        self._set_rows(_in_step_order(rows))
        self._drop_repeats()
        self._bad = np.zeros(len(self._first), bool)
        self._check_order()
        columns = self._ends() | Conversion(self._rows, self._last, layout, self._report).columns()

        starts = np.flatnonzero(self._first)
        offsets = np.append(starts, len(self._first))
        columns["step"] = np.arange(len(self._first)) - np.repeat(starts, np.diff(offsets))
        everything = Episodes(columns, self._rows["episode_id"][starts], self._rows["key"][starts], offsets)
        self.episodes = everything.select(~np.logical_or.reduceat(self._bad, starts))
        rewards = self._rows["reward"].astype(np.float64)
        self.tally = Tally(len(rewards), len(starts), float(rewards[np.isfinite(rewards)].sum()))

    def _set_rows(self, rows: Columns) -> None:
        self._rows = rows
        self._first = np.append(True, rows["key"][1:] != rows["key"][:-1])
        self._last = np.append(self._first[1:], True)
        self._ended = rows["terminated"] | rows["truncated"]

    def _report(self, where: np.ndarray, kind: str, severity: Severity, message: Callable[[int], str]) -> None:
        found, rows = np.flatnonzero(where), self._rows
        problems = [
            Problem(
                kind,
                severity,
                message(index),
                self._layout.files[rows["file"][index]],
                int(rows["row"][index]),
                rows["episode_id"][index].decode(),
            )
            for index in found[:LISTED_OF_EACH_KIND]
        ]
        self.findings.add(problems, len(found))
        if severity == "error":
            self._bad[found] = True

    def _breaks(self) -> np.ndarray:
        """Rows whose observation is not the one that the row before led to."""
        follows = leads_to(cut(self._rows, slice(-1)), cut(self._rows, slice(1, None)))
        return np.append(False, ~follows) & ~self._first

    def _drop_repeats(self) -> None:
        """Leaves out rows that were written twice, as RLlib's recorder and retried uploads do."""
        rows, repeats = self._rows, np.zeros(len(self._first), bool)
        if "step" in rows:
            again = np.flatnonzero(~self._first[1:] & (rows["step"][1:] == rows["step"][:-1])) + 1
            if len(again):
                repeats[again] = hash_rows(take(rows, again)) == hash_rows(take(rows, again - 1))
        elif self._layout.rllib:
            # With no step numbers, a repeat shows as a restart that copies the opening of a longer stretch.
            restarts = self._breaks() | (~self._first & np.roll(self._ended, 1))
            if restarts.any():
                hashes = hash_rows(rows)
                starts = np.flatnonzero(self._first | restarts)
                ends = np.append(starts[1:], len(repeats))
                for group in np.split(np.arange(len(starts)), np.flatnonzero(self._first[starts])[1:]):
                    longest = group[np.argmax(ends[group] - starts[group])]
                    for stretch in group[group != longest]:
                        copy = hashes[starts[stretch] : ends[stretch]]
                        repeats[starts[stretch] : ends[stretch]] = (
                            copy == hashes[starts[longest] :][: len(copy)]
                        ).all()
        if repeats.any():
            self._report(repeats, "duplicate", "warning", lambda _: "an exact duplicate of another row; counted once")
            self._set_rows(take(rows, np.flatnonzero(~repeats)))

    def _check_order(self) -> None:
        rows, layout = self._rows, self._layout
        repeated = np.zeros(len(self._first), bool)
        if "step" in rows:
            step = rows["step"]
            jump = np.where(self._first, 1, np.diff(step, prepend=0))
            repeated = jump == 0

            def duplicate(index: int) -> str:
                other = f"{layout.files[rows['file'][index - 1]]}, row {rows['row'][index - 1]}"
                return f"duplicate step {step[index]}, with other values than in {other}"

            self._report(repeated, "duplicate", "error", duplicate)
            self._report(jump > 1, "gap", "error", lambda i: f"steps are missing between {step[i - 1]} and {step[i]}")
            self._report(
                self._first & (step > layout.first_step),
                "late_start",
                "warning",
                lambda i: f"the episode's log starts at step {step[i]}, so its return leaves out earlier rewards",
            )
        else:
            self._report(
                self._breaks(),
                "gap",
                "error" if layout.rllib else "warning",
                lambda _: "obs is not the next_obs of the row before: steps are missing or out of order",
            )
        self._report(
            self._ended & ~self._last & ~np.roll(repeated, -1),
            "early_end",
            "error",
            lambda _: "the episode ends here but has more rows: its id is reused, or the rows are out of order",
        )

    def _ends(self) -> Columns:
        terminated, truncated = self._rows["terminated"], self._rows["truncated"]
        if (limit := self._layout.time_limit) is not None:
            index = np.arange(len(terminated))
            position = index - np.maximum.accumulate(np.where(self._first, index, 0))
            steps = self._rows["step"] - self._layout.first_step if "step" in self._rows else position
            at_limit = self._last & (steps + 1 == limit) & (self._layout.lone_done | ~self._ended)
            terminated, truncated = terminated & ~at_limit, truncated | at_limit
        unfinished = self._last & ~terminated & ~truncated
        self._report(unfinished, "unfinished", "warning", lambda _: "the episode is unfinished; it is not terminal")
        if not under("next_obs", self._rows):
            self._report(
                self._last & ~terminated,
                "no_final_observation",
                "warning",
                lambda _: "there is no next_obs for the last step, so its own obs stands in",
            )
        return {"terminated": terminated, "truncated": truncated}


def _in_step_order(rows: Columns) -> Columns:
    keys = rows["key"]
    order = np.argsort(keys, kind="stable")
    if "step" in rows:
        ordered, steps = keys[order], rows["step"][order]
        # Most logs are in step order within each episode, which spares the slower sort on two keys.
        if ((ordered[1:] == ordered[:-1]) & (steps[1:] < steps[:-1])).any():
            order = order[np.lexsort((steps, ordered))]
    return take(rows, order)
