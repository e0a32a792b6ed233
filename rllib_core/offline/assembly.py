"""Sorts the rows of one partition into episodes, checks them, and converts them to their spaces' types."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from policyline.rllib_core.offline.boundaries import leads_to
from policyline.rllib_core.offline.episodes import Columns, Episodes, cut, take
from policyline.rllib_core.offline.keys import hash_rows
from policyline.rllib_core.offline.mapping import under
from policyline.rllib_core.offline.problems import LISTED_OF_EACH_KIND, Findings, Problem, Severity
from policyline.rllib_core.offline.survey import Layout
from policyline.rllib_core.policy.spaces import MASK, Categories, Leaf, leaves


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
        with np.errstate(over="ignore", invalid="ignore"):
            columns = self._ends() | self._observations() | self._actions()
            columns["reward"] = self._finite("reward", self._rows["reward"])
        self._check_mask(columns)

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

    def _observations(self) -> Columns:
        columns, rows = {}, self._rows
        for leaf in leaves(self._layout.observation_space, "obs"):
            raw = rows.get(leaf.name, np.zeros(len(self._first), np.int64))
            values = columns[leaf.name] = self._convert(leaf.name, raw, leaf)
            name = f"next_{leaf.name}"
            if name not in rows:
                columns[name] = values.take(np.arange(len(values)) + ~self._last, axis=0)
                continue
            # Nothing reads the observation after a terminal step, and people leave it blank.
            after, terminal = rows[name].reshape(raw.shape), np.flatnonzero(rows["terminated"])
            blank = after[terminal] == b"" if after.dtype.kind == "S" else np.isnan(after[terminal])
            if blank.any():
                after = after.astype(np.result_type(after, raw))
                after[terminal] = np.where(blank, raw[terminal], after[terminal])
            columns[name] = self._convert(name, after, leaf)
        return columns

    def _actions(self) -> Columns:
        columns, parts = {}, leaves(self._layout.action_space, "action")
        for leaf in parts:
            values = self._convert(leaf.name, self._rows[leaf.name], leaf)
            if leaf.continuous:
                low, high = (bound.astype(np.float32) for bound in leaf.bounds)
                # Text rounds an action that lay on a bound to either side of it.
                slack = 1e-5 * np.nan_to_num(np.maximum(high - low, np.maximum(-low, high)), posinf=1)
                outside = np.isfinite(values) & ((values < low - slack) | (values > high + slack))
                self._report_outside(leaf.name, outside, values, leaf)
                values = np.clip(values, low, high)
            columns[leaf.name] = values
        if self._layout.has_logp:
            logp = self._rows["action_logp"].astype(np.float32, copy=False)
            self._report(
                ~np.isfinite(logp),
                "impossible_probability",
                "error",
                lambda i: f"the action's probability is {'0 or less' if logp[i] < 0 else 'blank or not finite'}",
            )
            if not any(leaf.continuous for leaf in parts):
                self._report(
                    np.isfinite(logp) & (logp > 1e-5),
                    "impossible_probability",
                    "error",
                    lambda i: (
                        f"the action's probability is {np.exp(logp[i]):.4g} (log {logp[i]:.4g}), above 1; "
                        "action_prob is for probabilities and action_logp for their logarithms"
                    ),
                )
                logp = np.minimum(logp, 0)
            columns["action_logp"] = logp
        return columns

    def _convert(self, name: str, raw: np.ndarray, leaf: Leaf) -> np.ndarray:
        raw = raw.reshape(len(raw), *leaf.shape)
        if isinstance(leaf.space, Categories):
            labels = np.array([label.encode() for label in leaf.space.labels])
            order = np.argsort(labels)
            codes = order[np.minimum(np.searchsorted(labels[order], raw), len(order) - 1)]
            self._report(
                labels[codes] != raw,
                "out_of_range",
                "error",
                lambda i: f"{name} is {repr(raw[i].decode()) if raw[i] else 'blank'}, not a label of its space",
            )
            return codes
        if leaf.continuous:
            return self._finite(name, raw)
        if raw.dtype != np.uint8 or leaf.dtype != np.uint8:
            low, high = leaf.bounds
            outside = (raw < low) | (raw > high)
            if raw.dtype.kind == "f":
                self._finite(name, raw)
                outside = np.isfinite(raw) & (outside | (raw != np.rint(raw)))
            self._report_outside(name, outside, raw, leaf)
        return raw.astype(leaf.dtype, copy=False)

    def _finite(self, name: str, raw: np.ndarray) -> np.ndarray:
        values = raw.astype(np.float32, copy=False)
        self._report(
            _any_in_row(~np.isfinite(values)),
            "non_finite",
            "error",
            lambda i: f"{name} is {_show(raw[i])}: blank, or not finite as a 32-bit float",
        )
        return values

    def _report_outside(self, name: str, outside: np.ndarray, values: np.ndarray, leaf: Leaf) -> None:
        self._report(
            _any_in_row(outside),
            "out_of_range",
            "error",
            lambda i: f"{name} is {_show(values[i])}, out of range for {leaf.space}",
        )

    def _check_mask(self, columns: Columns) -> None:
        action = leaves(self._layout.action_space, "action")[0]
        if MASK not in columns or action.name != "action" or action.shape or action.continuous:
            return
        mask = columns[MASK].reshape(len(self._first), -1) != 0
        chosen = np.clip(columns["action"] - action.bounds[0], 0, mask.shape[1] - 1)
        masked = ~mask[np.arange(len(mask)), chosen] & mask.any(axis=1)
        self._report(masked, "out_of_range", "error", lambda i: f"the mask forbids action {columns['action'][i]}")


def _in_step_order(rows: Columns) -> Columns:
    keys = rows["key"]
    order = np.argsort(keys, kind="stable")
    if "step" in rows:
        ordered, steps = keys[order], rows["step"][order]
        # Most logs are in step order within each episode, which spares the slower sort on two keys.
        if ((ordered[1:] == ordered[:-1]) & (steps[1:] < steps[:-1])).any():
            order = order[np.lexsort((steps, ordered))]
    return take(rows, order)


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    # A reduction along short rows is slow, and clean data does not need it.
    if not flags.any():
        return np.zeros(len(flags), bool)
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _show(value: np.ndarray) -> str:
    return np.array2string(np.asarray(value), threshold=8, edgeitems=2, precision=6).replace("\n", "")
