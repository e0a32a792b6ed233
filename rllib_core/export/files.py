"""Exports a policy: every file is written, loaded back and compared before any reaches the folder."""

import copy
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.export import formats
from policyline.rllib_core.export.config import OPSETS
from policyline.rllib_core.export.interface import describe
from policyline.rllib_core.export.parity import ExportError, Reference
from policyline.rllib_core.export.probes import made_up, probes
from policyline.rllib_core.policy.graph import DEFAULT_OPSET, Graph
from policyline.rllib_core.policy.policy import Policy

ONNX, TORCHSCRIPT, PROGRAM, EXPLORING = "policy.onnx", "policy.pt", "policy.pt2", "explore.onnx"
FILES = (ONNX, TORCHSCRIPT, PROGRAM, EXPLORING)
INTERFACE, SAMPLES = "interface.json", "samples.npz"
SAMPLE_ROWS = 8
# One ONNX file is one protobuf message, which holds at most 2 GB.
MOST_WEIGHT_BYTES = 1 << 30


@dataclass(frozen=True)
class Export:
    files: list[Path]
    max_error: float
    """The largest error in a continuous action, as a share of its range. Discrete actions are identical."""


def export(
    policy: Policy,
    folder: str | Path,
    episodes: Mapping[str, np.ndarray] | None = None,
    opset: int = DEFAULT_OPSET,
    files: Sequence[str] = FILES,
) -> Export:
    """Writes `files`, `interface.json` and `samples.npz` to `folder`, or raises and writes none of them.

    `episodes` are real observations to check on, beside extreme ones: columns of whole episodes, and `first`.
    """
    if opset not in OPSETS:
        raise InputError(f"the ONNX opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}")
    if unknown := set(files) - set(FILES):
        raise InputError(f"cannot export {sorted(unknown)}: the files are {list(FILES)}")
    if sum(weight.nbytes for weight in policy.state_dict().values()) > MOST_WEIGHT_BYTES:
        raise InputError(f"the policy's weights exceed {MOST_WEIGHT_BYTES >> 30} GiB, the limit of an export")
    if policy.device.type != "cpu":
        policy = copy.deepcopy(policy).cpu()
    modes = {module: module.training for module in policy.modules()}
    with tempfile.TemporaryDirectory() as staging:
        try:
            max_error = _write_checked(policy.eval(), Path(staging), episodes, opset, files)
        finally:
            for module, training in modes.items():
                module.training = training
        Path(folder).mkdir(parents=True, exist_ok=True)
        written = [_publish(Path(staging, name), Path(folder)) for name in (*files, INTERFACE, SAMPLES)]
    return Export(written, max_error)


def _write_checked(
    policy: Policy, folder: Path, episodes: Mapping[str, np.ndarray] | None, opset: int, files: Sequence[str]
) -> float:
    greedy = Graph(policy, explore=False)
    interface = describe(greedy)
    (folder / INTERFACE).write_text(json.dumps(interface, indent=1), encoding="utf-8")
    writers = {
        ONNX: lambda path: formats.write_onnx(greedy, path, interface, opset),
        TORCHSCRIPT: lambda path: formats.write_torchscript(greedy, path),
        PROGRAM: lambda path: formats.write_program(greedy, path),
        EXPLORING: lambda path: formats.write_onnx(Graph(policy, explore=True), path, interface, opset),
    }
    cases = probes(policy, episodes)
    references = {case: Reference(policy, probe) for case, probe in cases.items()}
    errors = [0.0]
    for name in files:
        case = None
        try:
            writers[name](folder / name)
            run = formats.load(folder / name)
            for case, probe in cases.items():
                noisy = name == EXPLORING
                reference = Reference(policy, probe.with_noise(policy)) if noisy else references[case]
                errors.append(reference.compare(run))
        except formats.FAILURES as error:
            problem = f"does not act as the policy does on {case}" if case else "cannot be written"
            raise ExportError(f"{name} {problem}: {error}") from error
    _write_samples(greedy, folder / SAMPLES)
    return max(errors)


def _write_samples(graph: Graph, path: Path) -> None:
    """A few inputs with the policy's own outputs, on which a consumer can test its runtime.

    They are made up, because whoever may read a model may not be allowed to read its training logs.
    """
    inputs = {name: value.numpy() for name, value in graph.example(SAMPLE_ROWS).items()}
    inputs |= made_up(graph.policy, SAMPLE_ROWS)
    np.savez_compressed(path, allow_pickle=False, **inputs, **formats.on_arrays(formats.Named(graph))(inputs))


def _publish(file: Path, folder: Path) -> Path:
    # By a rename, so that a service which is reading the folder never sees half a file.
    partial = Path(shutil.copyfile(file, folder / f".{file.name}.partial"))
    return partial.replace(folder / file.name)
