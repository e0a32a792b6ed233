"""What `mlflow.pyfunc.load_model` returns for a registered policy.

This file is copied into every model, so it may import only MLflow, onnxruntime and numpy.
"""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

FORMAT_VERSION = 1
# Below this file size, waking a thread pool costs more than the arithmetic it would share.
THREADED_BYTES = 2**20

# The scoring server answers this error with status 400.
_refusal = MlflowException.invalid_parameter_value


class Input:
    """One named input. `read` gives the array that the graph takes, or says what is wrong with the value."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.name = described["name"]
        self.shape = tuple(described["shape"])
        self.dtype = np.dtype(described["dtype"])
        self.positions = {label: position for position, label in enumerate(described.get("labels", ()))}
        self.low, self.high = np.asarray(described.get("low")), np.asarray(described.get("high"))
        self.choice_starts = described.get("choice_starts", [])

    def read(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except ValueError:
            raise _refusal(f"{self.name} has rows of different lengths") from None
        if array.ndim == 1 and self.shape == (1,):
            array = array[:, None]
        if array.shape[1:] != self.shape or not array.ndim or not array.size:
            expected = ", ".join(map(str, ("batch", *self.shape)))
            hint = "; a single observation is a batch of 1" if array.shape == self.shape else ""
            raise _refusal(f"{self.name} has shape {list(array.shape)}, not [{expected}]{hint}")
        if self.positions:
            return self._positions(array)
        if array.dtype.kind not in "fiub":
            raise _refusal(f"{self.name} must hold only numbers, with no null or text")
        array = self._floats(array) if self.dtype.kind == "f" else self._integers(array)
        if self.choice_starts:
            self._check_mask(array)
        return array

    def _positions(self, array: np.ndarray) -> np.ndarray:
        labels = array.tolist()
        positions = [-1 if label is None else self.positions.get(str(label), -1) for label in labels]
        if -1 in positions:
            known = list(self.positions)
            shown = f"{known[:10]}" + (f" and {len(known) - 10} more" if len(known) > 10 else "")
            raise _refusal(f"{self.name} has no category {labels[positions.index(-1)]!r}; it has {shown}")
        return np.array(positions, self.dtype)

    def _floats(self, array: np.ndarray) -> np.ndarray:
        if array.dtype != self.dtype:
            with np.errstate(over="ignore"):
                array = array.astype(self.dtype)
        if not np.isfinite(array).all():
            raise _refusal(f"{self.name} holds NaN, infinity or a number too large for float32")
        return array

    def _integers(self, array: np.ndarray) -> np.ndarray:
        valid = (array >= self.low) & (array <= self.high)
        if array.dtype.kind == "f":
            valid &= array == np.floor(array)
        if not valid.all():
            at = tuple(np.argwhere(~valid)[0])
            low, high = (np.broadcast_to(bound, array.shape)[at] for bound in (self.low, self.high))
            raise _refusal(f"{self.name} holds {array[at]} where a whole number from {low} to {high} belongs")
        return array.astype(self.dtype, copy=False)

    def _check_mask(self, mask: np.ndarray) -> None:
        allowed = np.logical_or.reduceat(mask.reshape(len(mask), -1) != 0, self.choice_starts, axis=1)
        if not allowed.all():
            raise _refusal(f"{self.name} allows no action in row {np.argwhere(~allowed)[0, 0]}")


class ServedPolicy:
    """A dict of arrays in, a dict of arrays out. Safe to call from several threads."""

    def __init__(self, folder: Path) -> None:
        interface = json.loads((folder / "interface.json").read_text(encoding="utf-8"))
        if interface["format_version"] != FORMAT_VERSION:
            raise MlflowException(f"cannot read a model of format version {interface['format_version']}")
        self._folder = folder
        self._inputs = {described["name"]: Input(described) for described in interface["inputs"]}
        outputs = interface["outputs"]
        self._fetches = [output["name"] for output in outputs]
        self._outputs = ["state" if name == "next_state" else name for name in self._fetches]
        self._floats = [i for i, output in enumerate(outputs) if output["dtype"].startswith("float")]
        self._labels = {output["name"]: np.array(output["labels"]) for output in outputs if "labels" in output}
        self._gumbels, self._normals = interface["noise"]["gumbels"], interface["noise"]["normals"]
        self._random = np.random.default_rng()
        self._greedy = self._open("policy.onnx")

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        if type(data) is not dict or data.keys() != self._inputs.keys():
            data = self._by_name(data)
        feed = {name: described.read(data[name]) for name, described in self._inputs.items()}
        sizes = {len(array) for array in feed.values()}
        if len(sizes) > 1:
            raise _refusal(f"the inputs differ in batch size: { {name: len(feed[name]) for name in feed} }")

        if params and params.get("explore"):
            arrays = self._exploring.run(self._fetches, feed | {"noise": self._noise(sizes.pop())})
        else:
            arrays = self._greedy.run(self._fetches, feed)

        for index in self._floats:
            if not np.isfinite(arrays[index]).all():
                raise _refusal(f"the input is so large that {self._outputs[index]} is not finite")
        result = dict(zip(self._outputs, arrays, strict=True))
        for name, labels in self._labels.items():
            result[name] = labels[result[name]]
        return result

    @cached_property
    def _exploring(self) -> onnxruntime.InferenceSession:
        return self._open("explore.onnx")

    def _open(self, name: str) -> onnxruntime.InferenceSession:
        path = self._folder / name
        options = onnxruntime.SessionOptions()
        if path.stat().st_size < THREADED_BYTES:
            options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def _noise(self, rows: int) -> np.ndarray:
        noise = np.empty((rows, self._gumbels + self._normals), np.float32)
        noise[:, : self._gumbels] = self._random.gumbel(size=(rows, self._gumbels))
        noise[:, self._gumbels :] = self._random.standard_normal((rows, self._normals))
        return noise

    def _by_name(self, data: Any) -> dict[str, Any]:
        if hasattr(data, "columns"):
            data = data.to_dict("list")
        if not isinstance(data, Mapping):
            data = {"obs": data}
        named = {name: leaf for key, value in data.items() for name, leaf in self._leaves(str(key), value)}
        if missing := [name for name in self._inputs if name not in named]:
            hint = " (zeros start an episode; after that, pass the state last returned)"
            raise _refusal(f"missing input {missing}{hint * ('state' in missing)}; got {list(named)}")
        if unknown := [name for name in named if name not in self._inputs]:
            raise _refusal(f"unknown input {unknown}; this policy takes {list(self._inputs)}")
        return named

    def _leaves(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if name in self._inputs or not isinstance(value, Mapping | tuple):
            yield name, value
            return
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from self._leaves(f"{name}.{key}", member)


def _load_pyfunc(path: str) -> ServedPolicy:
    return ServedPolicy(Path(path))
