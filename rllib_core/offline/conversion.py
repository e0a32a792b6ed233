"""Converts logged values to their spaces' types, and reports those that do not fit."""

from collections.abc import Callable

import numpy as np

from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.offline.problems import Severity
from policyline.rllib_core.offline.survey import Layout
from policyline.rllib_core.policy.spaces import MASK, Categories, Leaf, leaves

Report = Callable[[np.ndarray, str, Severity, Callable[[int], str]], None]
"""Takes a flag for each row, the kind and severity of their problem, and the message for a row."""


class Conversion:
    """`rows` are whole episodes in step order, and `last` is true where each stops."""

    def __init__(self, rows: Columns, last: np.ndarray, layout: Layout, report: Report) -> None:
        self._rows, self._last, self._layout, self._report = rows, last, layout, report

    def columns(self) -> Columns:
        """The leaves of `obs`, `next_obs` and `action`, with `reward` and any `action_logp`."""
        with np.errstate(over="ignore", invalid="ignore"):
            columns = self._observations() | self._actions()
            columns["reward"] = self._finite("reward", self._rows["reward"])
        self._check_mask(columns)
        return columns

    def _observations(self) -> Columns:
        columns, rows = {}, self._rows
        for leaf in leaves(self._layout.observation_space, "obs"):
            raw = rows.get(leaf.name, np.zeros(len(self._last), np.int64))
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
        mask = columns[MASK].reshape(len(self._last), -1) != 0
        chosen = np.clip(columns["action"] - action.bounds[0], 0, mask.shape[1] - 1)
        masked = ~mask[np.arange(len(mask)), chosen] & mask.any(axis=1)
        self._report(masked, "out_of_range", "error", lambda i: f"the mask forbids action {columns['action'][i]}")


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    # A reduction along short rows is slow, and clean data does not need it.
    if not flags.any():
        return np.zeros(len(flags), bool)
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _show(value: np.ndarray) -> str:
    return np.array2string(np.asarray(value), threshold=8, edgeitems=2, precision=6).replace("\n", "")
