"""Settles what only the whole log can show: its spaces, and whether its probabilities can be believed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.episodes import Columns
from policyline.rllib_core.offline.inference import Extent, infer_space
from policyline.rllib_core.offline.mapping import Piece, under
from policyline.rllib_core.offline.probabilities import is_uniform, why_placeholder
from policyline.rllib_core.offline.problems import Findings
from policyline.rllib_core.policy.spaces import Categories, leaves


@dataclass(frozen=True)
class Layout:
    """How every row of a log is to be read."""

    observation_space: spaces.Space
    action_space: spaces.Space
    files: list[str]
    has_logp: bool
    deterministic: bool
    first_step: int
    rllib: bool
    lone_done: bool
    time_limit: int | None


class Survey:
    """Sees every piece once, in file order."""

    def __init__(self, config: DataConfig, findings: Findings) -> None:
        self.rows = 0
        self._files: dict[str, int] = {}
        self._config, self._findings = config, findings
        self._model: Piece | None = None
        self._extents: dict[str, Extent] = {}
        self._spaces: dict[str, spaces.Space] = {}
        self._policies: set[str] = set()
        self._without_logp: list[str] = []
        self._declared: set[bool | None] = set()
        self._logp_lost: str | None = None
        self._rllib = self._lone_done = self._normalized = False

    def watch(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Hands on the pieces that have rows, with the `file` and `action_logp` columns that all must have."""
        for piece in pieces:
            self._policies |= piece.traits.policies
            if self._config.policy is None and len(self._policies) > 1:
                raise InputError(f"the log holds several policies, {sorted(self._policies)}; choose with data.policy")
            if piece.columns:
                self._add(piece)
                yield piece

    def _add(self, piece: Piece) -> None:
        traits, columns = piece.traits, piece.columns
        rows = len(columns["row"])
        self.rows += rows
        columns["file"] = np.full(rows, self._files.setdefault(piece.file, len(self._files)), np.int32)
        if "action_logp" not in columns:
            self._without_logp.append(piece.file)
            columns["action_logp"] = np.full(rows, np.nan, np.float32)
        self._check_alike(piece)
        self._declared.add(traits.deterministic)
        self._logp_lost = self._logp_lost or (piece.file if traits.logp_lost else None)
        self._rllib |= traits.rllib
        self._lone_done |= traits.lone_done
        self._normalized |= traits.normalized

        measured = ["action_logp", "step", *under("action", columns)]
        if traits.observation_space is None:
            measured += under("obs", columns) + under("next_obs", columns)
        for name in (name for name in measured if name in columns):
            self._extents.setdefault(name.removeprefix("next_"), Extent()).add(name, columns[name])

    def _check_alike(self, piece: Piece) -> None:
        for root, space in (("obs", piece.traits.observation_space), ("action", piece.traits.action_space)):
            if space is not None and self._spaces.setdefault(root, space) != space:
                raise InputError(f"{piece.file} has the {root} space {space}; others have {self._spaces[root]}")
        if self._model is None:
            _check_next_obs(piece)
            self._model = Piece(piece.file, {k: v[:1].copy() for k, v in piece.columns.items()}, piece.traits)
        model = self._model
        for name in sorted(model.columns.keys() | piece.columns.keys()):
            ours, theirs = _describe(piece.columns.get(name)), _describe(model.columns.get(name))
            if ours != theirs:
                hint = "; if it holds labels, list it in data.categories" if "text" in (ours, theirs) else ""
                raise InputError(
                    f"{name} is {ours} in {piece.file} from row {piece.columns['row'][0]}, "
                    f"but {theirs} in {model.file}{hint}"
                )
            if name in piece.columns:
                piece.columns[name] = piece.columns[name].reshape(-1, *model.columns[name].shape[1:])

    def layout(self) -> Layout:
        config = self._config
        if self._model is None:
            policies = f" for that policy; it has {sorted(self._policies)}" if self._policies else ""
            raise InputError(f"data.path holds no rows{policies}")
        columns = self._model.columns
        action = self._spaces["action"] if "action" in self._spaces else self._infer_actions(columns)
        if "obs" in self._spaces:
            observation = self._spaces["obs"]
        elif under("obs", columns):
            observation = infer_space("obs", columns, self._extents, normalized=False)
        else:
            observation = spaces.Discrete(1)
        if not under("obs", columns) and observation == spaces.Discrete(1):
            self._findings.warn("no_observation", "there is no obs column, so every row has the same context")
        else:
            self._check_fit(observation, "obs")
        self._check_fit(action, "action")
        self._check_units(action)
        if under("next_obs", columns):
            self._check_fit(observation, "next_obs")
        if self._lone_done and config.time_limit is None:
            self._findings.warn(
                "ambiguous_end",
                "the one done flag is read as terminated; if there was a time limit, set data.time_limit",
            )
        has_logp, deterministic = self._judge_probabilities(action)
        first_step = int(self._extents["step"].low[0] == 1) if "step" in self._extents else 0
        return Layout(
            observation, action, list(self._files), has_logp, deterministic, first_step, self._rllib,
            self._lone_done, config.time_limit,
        )  # fmt: skip

    def _check_fit(self, space: spaces.Space, root: str) -> None:
        assert self._model is not None
        columns, parts = self._model.columns, leaves(space, root)
        if (wanted := sorted(leaf.name for leaf in parts)) != (found := sorted(under(root, columns))):
            raise InputError(
                f"{self._model.file} gives {', '.join(found) or f'no {root}'}, but the space needs "
                f"{', '.join(wanted)}; map them in data.columns"
            )
        for leaf in parts:
            values = columns[leaf.name]
            reordered = values.ndim > 2 and len(leaf.shape) > 1 and values.shape[1:] != leaf.shape
            if (
                values.size != leaf.size
                or reordered
                or (values.dtype.kind == "S") != isinstance(leaf.space, Categories)
            ):
                raise InputError(
                    f"{leaf.name} is {_describe(values)} in {self._model.file}, which does not fit {leaf.space}"
                )

    def _infer_actions(self, samples: Columns) -> spaces.Space:
        space = infer_space("action", samples, self._extents, self._normalized)
        if self._normalized and any(leaf.continuous for leaf in leaves(space, "action")):
            message = "actions stay in [-1, 1]: the env's units need an env or data.action_space"
            self._findings.warn("action_units", message)
        return space

    def _check_units(self, space: spaces.Space) -> None:
        """RLlib's old stack does not record whether actions were scaled."""
        if not self._rllib or self._normalized or self._config.action_units or "action" not in self._spaces:
            return
        for leaf in (leaf for leaf in leaves(space, "action") if leaf.continuous):
            extent, size = self._extents[leaf.name], np.abs(leaf.bounds)
            if np.abs([extent.low, extent.high]).max() <= 1 and np.isfinite(size).all() and (size != 1).any():
                raise InputError(
                    f"every {leaf.name} in this RLlib log lies in [-1, 1], but the space is {leaf.space}; "
                    "set data.action_units to normalized if they were scaled, or to env if not"
                )

    def _judge_probabilities(self, space: spaces.Space) -> tuple[bool, bool]:
        """Whether `action_logp` is kept, and whether the logging policy was greedy."""
        extent, greedy = self._extents["action_logp"], True in self._declared
        low, high = float(extent.low[0]), float(extent.high[0])
        reason = None
        if self._logp_lost:
            reason = f"{self._logp_lost} has clipped actions, and not the Gaussian that they came from"
        elif self._without_logp:
            if low > high:
                return False, greedy
            reason = f"{self._without_logp[0]} has none"
        elif low == high and self.rows > 1 and None in self._declared:
            reason = why_placeholder(low, space, self._extents, self.rows, self._rllib)
            if low == 0 and not reason and not is_uniform(low, space, self._extents, self.rows):
                self._findings.warn("greedy_log", "every probability is 1, so the log is read as greedy")
                greedy = True
        if reason:
            self._findings.warn("probabilities_ignored", f"the logged probabilities are not used: {reason}")
        return reason is None, greedy


def _check_next_obs(piece: Piece) -> None:
    for name in under("next_obs", piece.columns):
        own = name.removeprefix("next_")
        after, before = _describe(piece.columns[name]), _describe(piece.columns.get(own))
        if after != before:
            raise InputError(f"{name} is {after} in {piece.file}, but {own} is {before}")


def _describe(values: np.ndarray | None) -> str:
    if values is None:
        return "absent"
    if values.dtype.kind == "S":
        return "text"
    return "a number" if values[0].size == 1 else f"{values[0].size} numbers"
