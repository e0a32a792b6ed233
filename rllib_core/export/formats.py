"""Each file format: how it is written, and how it is loaded back as a function of named arrays."""

import io
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from policyline.rllib_core.policy.graph import TRACING, Graph, to_onnx
from policyline.rllib_core.policy.spaces import Arrays

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as ort

FAILURES = (
    RuntimeError,
    ort.Fail,
    ort.InvalidArgument,
    ort.InvalidGraph,
    ort.NotImplemented,
    ort.RuntimeException,
)
"""What the tracers and runtimes raise for a network that they cannot handle."""

Runner = Callable[[Arrays], Arrays]


class Named(nn.Module):
    """A graph that takes and returns a dict, so that the torch formats have the names that ONNX has."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.positional = graph

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.positional(*(inputs[name] for name in self.positional.input_names))
        return dict(zip(self.positional.output_names, outputs, strict=True))


def write_onnx(graph: Graph, path: Path, interface: Mapping[str, Any], opset: int) -> None:
    """One self-contained file, with the interface in its metadata."""
    import onnx

    def declare(name: str, dtype: str, shape: list[int]) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape]
        )

    model = onnx.load_from_string(to_onnx(graph, opset))
    # The exporter drops inputs that the network ignores, and leaves some output sizes unknown.
    for declared, side in ((model.graph.input, "inputs"), (model.graph.output, "outputs")):
        del declared[:]
        declared.extend(declare(each["name"], each["dtype"], each["shape"]) for each in interface[side])
    if graph.explore:
        model.graph.input.append(declare("noise", "float32", [sum(graph.policy.noise_layout)]))
    model.metadata_props.add(key="policyline.interface", value=json.dumps(interface))
    path.write_bytes(model.SerializeToString())


def write_torchscript(graph: Graph, path: Path) -> None:
    saved = io.BytesIO()
    with TRACING, warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = torch.jit.trace(Named(graph).eval(), (graph.example(2),), strict=False, check_trace=False)
        torch.jit.save(traced, saved)
    # The debug entries hold stack traces, which would tell every consumer the trainer's folders.
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as archive:
        for entry in source.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(zipfile.ZipInfo(entry.filename), source.read(entry), entry.compress_type)


def write_program(graph: Graph, path: Path) -> None:
    # With an example of one row, torch.export would fix the batch size.
    example = graph.example(2)
    batch = torch.export.Dim("batch")
    with TRACING, warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.export.export(
            Named(graph).eval(), (example,), dynamic_shapes=({name: {0: batch} for name in example},)
        )
        for module in program.graph_module.modules():
            for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
                node.meta.pop("stack_trace", None)
        torch.export.save(program, path)


def load(path: Path) -> Runner:
    """The file at `path`, loaded as its users load it."""
    if path.suffix == ".onnx":
        return _load_onnx(path)
    with warnings.catch_warnings(action="ignore"):
        return on_arrays(torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module())


def on_arrays(module: nn.Module) -> Runner:
    def run(inputs: Arrays) -> Arrays:
        with torch.no_grad():
            outputs = module({name: torch.from_numpy(array) for name, array in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return run


def _load_onnx(path: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
