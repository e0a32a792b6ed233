"""Gymnasium spaces as flat, named leaves, and as plain data.

A plain space has one leaf, named after its root (`obs` or `action`). A nested one has a leaf for each
member: `obs.position` in a Dict, `obs.0` in a Tuple. Batches, logs and exports all use these names.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from policyline.rllib_core.errors import InputError

MASK = "obs.action_mask"

Arrays = dict[str, np.ndarray]


class Categories(spaces.Discrete):
    """Text labels. Tensors hold each label's position in `labels`."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(len(labels))
        self.labels = tuple(labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Categories) and self.labels == other.labels

    def __repr__(self) -> str:
        return f"Categories({list(self.labels)})"


@dataclass(frozen=True)
class Leaf:
    """One array of a possibly nested space."""

    name: str
    path: tuple[str | int, ...]
    space: Any

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.space.shape)

    @cached_property
    def size(self) -> int:
        return int(np.prod(self.shape, dtype=np.int64))

    @cached_property
    def dtype(self) -> np.dtype:
        """The dtype in batches and exports: float32, int64, or uint8 for a uint8 Box."""
        if self.continuous:
            return np.dtype(np.float32)
        is_bytes = isinstance(self.space, spaces.Box) and self.space.dtype == np.uint8
        return np.dtype(np.uint8 if is_bytes else np.int64)

    @cached_property
    def continuous(self) -> bool:
        return bool(np.issubdtype(self.space.dtype, np.floating))

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest value of each element, both included."""
        space = self.space
        if isinstance(space, spaces.Box):
            return space.low, space.high
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(self.shape, np.int64), np.ones(self.shape, np.int64)
        start = np.asarray(space.start, np.int64)
        return start, np.asarray(start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1)

    def blank(self, *batch: int) -> np.ndarray:
        """A batch of the value nearest to zero."""
        nearest = np.clip(np.zeros(self.shape), *self.bounds).astype(self.dtype)
        return np.broadcast_to(nearest, (*batch, *self.shape)).copy()

    def pick(self, value: Any) -> Any:
        """This leaf's part of a nested value."""
        for key in self.path:
            value = value[key]
        return value


def leaves(space: spaces.Space, root: str) -> list[Leaf]:
    """The leaves of `space`, Dict keys in sorted order. An unsupported one is refused by name."""

    def walk(node: spaces.Space, path: tuple[str | int, ...]) -> list[Leaf]:
        name = ".".join(map(str, (root, *path)))
        if isinstance(node, spaces.Dict):
            return [leaf for key in sorted(node.spaces) for leaf in walk(node[key], (*path, key))]
        if isinstance(node, spaces.Tuple):
            return [leaf for index, member in enumerate(node.spaces) for leaf in walk(member, (*path, index))]
        if isinstance(node, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            return [Leaf(name, path, node)]
        raise InputError(
            f"{name} is a {type(node).__name__} space; policies take Box, Discrete, MultiDiscrete, "
            "MultiBinary, Dict and Tuple"
        )

    found = walk(space, ())
    names = [leaf.name for leaf in found]
    if not found:
        raise InputError(f"the {root} space is empty")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"two members of the {root} space are both called {min(repeated)}; rename one")
    return found


def flatten(parts: Sequence[Leaf], value: Any) -> Arrays:
    """A nested value, batched or not, as one array for each leaf."""
    return {leaf.name: np.asarray(leaf.pick(value), leaf.dtype) for leaf in parts}


def nest(space: spaces.Space, columns: Mapping[str, Any], root: str) -> Any:
    """The inverse of `flatten`, in the dtypes that the space declares."""
    if isinstance(space, spaces.Dict):
        return {key: nest(member, columns, f"{root}.{key}") for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(member, columns, f"{root}.{index}") for index, member in enumerate(space.spaces))
    return np.asarray(columns[root], space.dtype)[()]


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    """`space` as strict JSON data."""
    if isinstance(space, spaces.Dict):
        return {
            "kind": "dict",
            "spaces": {key: space_to_json(member) for key, member in space.spaces.items()},
        }
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "spaces": [space_to_json(member) for member in space.spaces]}
    if isinstance(space, Categories):
        return {"kind": "categories", "labels": list(space.labels)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multi_discrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "multi_binary", "shape": list(space.shape)}
    assert isinstance(space, spaces.Box)
    bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
    return {"kind": "box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def _bound_to_json(bound: np.ndarray) -> Any:
    values = [value if np.isfinite(value) else str(value) for value in bound.ravel().tolist()]
    return values[0] if len(set(values)) == 1 else values


def space_from_json(data: Mapping[str, Any]) -> spaces.Space:
    """The inverse of `space_to_json`."""
    match data["kind"]:
        case "dict":
            return spaces.Dict({key: space_from_json(member) for key, member in data["spaces"].items()})
        case "tuple":
            return spaces.Tuple([space_from_json(member) for member in data["spaces"]])
        case "categories":
            return Categories(data["labels"])
        case "discrete":
            return spaces.Discrete(data["n"], start=data.get("start", 0))
        case "multi_discrete":
            return spaces.MultiDiscrete(data["nvec"], start=data.get("start"))
        case "multi_binary":
            return spaces.MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])
        case "box":
            shape, dtype = tuple(data["shape"]), np.dtype(data.get("dtype", "float32"))
            low, high = (np.resize(np.array(data[side], object).astype(dtype), shape) for side in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
    raise InputError(f"unknown kind of space {data['kind']!r}")
