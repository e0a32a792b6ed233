"""Settles what only the whole log can show: its spaces, and whether its probabilities can be believed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.config import DataConfig
from policyline.rllib_core.offline.keys import hash_text
from policyline.rllib_core.offline.mapping import Piece, under
from policyline.rllib_core.offline.problems import Findings
from policyline.rllib_core.policy.spaces import MASK, Categories, leaves

MAX_CHOICES = 10_000
MAX_STATES = 1_000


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


@dataclass
class _Extent:
    """The values that one column takes."""

    low: Any = np.inf
    high: Any = -np.inf
    whole: bool = True
    labels: set[str] = field(default_factory=set)

    def add(self, name: str, values: np.ndarray) -> None:
        if values.dtype.kind == "S":
            distinct = values[np.unique(hash_text(values), return_index=True)[1]]
            self.labels |= {label.decode() for label in distinct[: MAX_CHOICES + 2] if label}
            if len(self.labels) > MAX_CHOICES:
                raise InputError(f"{name} has more than {MAX_CHOICES:,} different labels; leave it out")
            return
        values = values.reshape(len(values), -1).astype(np.float64)
        values[~np.isfinite(values)] = np.nan
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        self.whole = self.whole and not (np.abs(values - np.rint(values)) > 0).any()


class Survey:
    """Sees every piece once, in file order."""

    def __init__(self, config: DataConfig, findings: Findings) -> None:
        self.rows = 0
        self.files: dict[str, int] = {}
        self._config, self._findings = config, findings
        self._model: Piece | None = None
        self._extents: dict[str, _Extent] = {}
        self._bytes: set[str] = set()
        self._spaces: dict[str, spaces.Space] = {}
        self._policies: set[str] = set()
        self._without_logp: list[str] = []
        self._declared: set[bool | None] = set()
        self._rllib = self._lone_done = self._normalized = False

    def add(self, piece: Piece) -> None:
        """Notes a piece, and gives it the `file` and `action_logp` columns that all must have."""
        traits, columns = piece.traits, piece.columns
        self._policies |= traits.policies
        if self._config.policy is None and len(self._policies) > 1:
            raise InputError(
                f"the log holds several policies, {sorted(self._policies)}; choose with data.policy"
            )
        if not columns:
            return
        rows = len(columns["row"])
        self.rows += rows
        columns["file"] = np.full(rows, self.files.setdefault(piece.file, len(self.files)), np.int32)
        if "action_logp" not in columns:
            self._without_logp.append(piece.file)
            columns["action_logp"] = np.full(rows, np.nan, np.float32)
        self._check_alike(piece)
        self._declared.add(traits.deterministic)
        self._rllib |= traits.rllib
        self._lone_done |= traits.lone_done
        self._normalized |= traits.normalized

        measured = ["action_logp", "step", *under("action", columns)]
        if traits.observation_space is None:
            # Vectors get unbounded boxes, so their values need no pass.
            observed = under("obs", columns) + under("next_obs", columns)
            measured += [name for name in observed if columns[name].ndim == 1]
        for name in (name for name in measured if name in columns):
            self._extents.setdefault(name.removeprefix("next_"), _Extent()).add(name, columns[name])

    def _check_alike(self, piece: Piece) -> None:
        for root, space in (("obs", piece.traits.observation_space), ("action", piece.traits.action_space)):
            if space is not None and self._spaces.setdefault(root, space) != space:
                raise InputError(
                    f"{piece.file} has the {root} space {space}; others have {self._spaces[root]}"
                )
        if self._model is None:
            self._model = Piece(piece.file, {k: v[:1].copy() for k, v in piece.columns.items()}, piece.traits)
            self._bytes = set(piece.columns)
        self._bytes &= {name for name, values in piece.columns.items() if values.dtype == np.uint8}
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
        action = self._spaces["action"] if "action" in self._spaces else self._infer("action")
        if "obs" in self._spaces:
            observation = self._spaces["obs"]
        elif under("obs", columns):
            observation = self._infer("obs")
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
                "the one done flag is read as terminated; if episodes also stop at a time limit, set data.time_limit",
            )
        has_logp, deterministic = self._judge_probabilities(action)
        first_step = int(self._extents["step"].low[0] == 1) if "step" in self._extents else 0
        return Layout(
            observation, action, list(self.files), has_logp, deterministic, first_step, self._rllib,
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

    def _infer(self, root: str) -> spaces.Space:
        assert self._model is not None
        tree: dict[str, Any] = {}
        for name in sorted(under(root, self._model.columns)):
            *path, last = name.split(".")
            node = tree
            for key in path:
                node = node.setdefault(key, {})
                if not isinstance(node, dict):
                    raise InputError(f"{name} is inside {key}, which is a column of its own; rename one")
            node[last] = self._infer_leaf(name, self._model.columns[name])

        def build(node: Any) -> spaces.Space:
            return spaces.Dict({key: build(node[key]) for key in node}) if isinstance(node, dict) else node

        return build(tree[root])

    def _infer_leaf(self, name: str, sample: np.ndarray) -> spaces.Space:
        extent, shape = self._extents.get(name, _Extent(whole=False)), sample.shape[1:]
        if sample.dtype.kind == "S":
            return Categories(sorted(extent.labels) or ["?"])
        if name == MASK:
            return spaces.MultiBinary(sample.size)
        # A column with no finite value gets a stand-in range, and its rows are reported later.
        low, high = (np.nan_to_num(bound, posinf=0, neginf=0) for bound in (extent.low, extent.high))
        count = high - low + 1
        if name.startswith("obs"):
            if name == "obs" and not shape and extent.whole and count[0] <= MAX_STATES:
                return spaces.Discrete(int(count[0]), start=int(low[0]))
            if name in self._bytes:
                return spaces.Box(0, 255, shape or (1,), np.uint8)
            return spaces.Box(-np.inf, np.inf, shape or (1,), np.float32)
        if extent.whole:
            if count.max() > MAX_CHOICES:
                raise InputError(
                    f"{name} holds whole numbers that span more than {MAX_CHOICES:,} choices; "
                    "list it in data.categories, or give data.action_space"
                )
            if sample.size == 1:
                return spaces.Discrete(int(count[0]), start=int(low[0]))
            return spaces.MultiDiscrete(count.reshape(shape), start=low.astype(np.int64).reshape(shape))
        if self._normalized:
            self._findings.warn(
                "action_units", f"{name} stays in [-1, 1]: the env's units need an env or data.action_space"
            )
            return spaces.Box(-1, 1, shape or (1,), np.float32)
        # Rounding outwards to two digits lets other logs of the same system fit too.
        grid = 10 ** (np.floor(np.log10(np.where(high > low, high - low, 1))) - 1)
        low, high = np.floor(low / grid + 1e-5) * grid, np.ceil(high / grid - 1e-5) * grid
        high = np.maximum(high, low + grid)
        return spaces.Box(*(bound.astype(np.float32).reshape(shape or (1,)) for bound in (low, high)))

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
        extent, parts = self._extents["action_logp"], leaves(space, "action")
        low, high, greedy = float(extent.low[0]), float(extent.high[0]), True in self._declared
        reason = None
        if self._without_logp:
            if low <= high:
                reason = f"{self._without_logp[0]} has none that can be used"
        elif low != high or self.rows == 1 or None not in self._declared:
            return True, greedy
        elif low == 0 and self._rllib:
            reason = "all are 1, which RLlib also records for epsilon-greedy actions"
        elif all(leaf.continuous for leaf in parts) and self._is_uniform(low, space):
            return True, greedy
        elif low == 0:
            self._findings.warn(
                "greedy_log", "every probability is 1, so the log is read as a greedy policy's"
            )
            return True, True
        elif all(leaf.continuous for leaf in parts):
            reason = f"every density is {np.exp(low):.4g}, which no policy with these actions has"
        else:
            return True, greedy
        if reason:
            self._findings.warn("probabilities_ignored", f"the logged probabilities are not used: {reason}")
        return False, greedy

    def _is_uniform(self, log_density: float, space: spaces.Space) -> bool:
        """Whether a constant density is that of a uniform draw from a box round the logged actions."""
        extents = [self._extents[leaf.name] for leaf in leaves(space, "action")]
        widths = np.concatenate([extent.high - extent.low for extent in extents])
        if widths.min() <= 0:
            return False
        # The range of n uniform draws falls short of the box's side by about 2 / n.
        log_mass = log_density + np.log(widths).sum()
        return bool(-0.05 - (4 * len(widths) + 12) / self.rows <= log_mass <= 0.05)


def _describe(values: np.ndarray | None) -> str:
    if values is None:
        return "absent"
    if values.dtype.kind == "S":
        return "text"
    return "a number" if values[0].size == 1 else f"{values[0].size} numbers"
