"""Turns a function that updates tensors in place into a graph, and runs that graph fast."""

import hashlib
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, fx

from policyline.rllib_core.learning.rewrites import REWRITES, store_scalars
from policyline.rllib_core.policy.graph import TRACING

Mode = Literal["eager", "traced", "compiled"]
Program = Callable[[], object]

_INDUCTOR: dict[str, Any] = {"fallback_random": True}
_INDUCTOR_CPU = _INDUCTOR | {
    "pattern_matcher": False,  # It would undo the rewrites, and takes seconds to set up.
    "compile_threads": 1,  # A pool of compilers would start for nothing, and slow the first seconds of training.
    "cpp.enable_floating_point_contract_flag": "fast",
}


def can_compile() -> bool:
    """Whether the tools that Inductor needs are here."""
    return shutil.which(os.environ.get("CXX", "g++" if platform.system() == "Linux" else "clang++")) is not None


def trace(function: Program, rewrite: bool) -> tuple[fx.GraphModule, list[Tensor]]:
    """Runs `function` once. Gives its operations as a graph, and the tensors that it touched as the inputs."""
    from torch.fx.experimental.proxy_tensor import make_fx

    def with_output() -> tuple[Tensor]:
        function()
        return (torch.zeros(()),)

    with TRACING:
        module = make_fx(with_output, decomposition_table=REWRITES if rewrite else None)()
    module.graph.eliminate_dead_code()
    if rewrite:
        store_scalars(module.graph)
    return _lift_tensors(module)


def _lift_tensors(module: fx.GraphModule) -> tuple[fx.GraphModule, list[Tensor]]:
    """Makes one input of each storage. Parameters, which share one, become slices of it inside the graph."""
    graph, aten = module.graph, torch.ops.aten
    reads = {node: getattr(module, str(node.target)).detach() for node in graph.find_nodes(op="get_attr")}
    bases: dict[int, Tensor] = {}
    for tensor in reads.values():
        storage = tensor.untyped_storage()
        if tensor.nbytes == storage.nbytes() and tensor.is_contiguous():
            bases[storage.data_ptr()] = tensor
        elif storage.data_ptr() not in bases:
            bases[storage.data_ptr()] = tensor.new_empty(0).set_(storage)
    with graph.inserting_before(next(iter(graph.nodes))):
        inputs = {address: graph.placeholder(f"input{number}") for number, address in enumerate(bases)}
    for node, tensor in reads.items():
        address, start = tensor.untyped_storage().data_ptr(), tensor.storage_offset()
        view = inputs[address]
        with graph.inserting_before(node):
            if not tensor.is_contiguous():
                view = graph.call_function(aten.as_strided.default, (view, tensor.shape, tensor.stride(), start))
            elif tensor.shape != bases[address].shape:
                view = graph.call_function(aten.view.default, (view, [-1]))
                view = graph.call_function(aten.slice.Tensor, (view, 0, start, start + tensor.numel()))
                view = graph.call_function(aten.view.default, (view, list(tensor.shape)))
        node.replace_all_uses_with(view)
        graph.erase_node(node)
    for node in list(graph.nodes):
        node.meta = {}
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
        elif node.target == aten.lift_fresh_copy.default:
            node.target = aten.clone.default
    return fx.GraphModule({}, graph), list(bases.values())


def build_program(function: Program, mode: Mode, device: torch.device, cache: Path | None) -> Program:
    """A faster `function`. Building it runs the function a few times, so restore its state afterwards."""
    module, inputs = trace(function, rewrite=(mode, device.type) == ("compiled", "cpu"))
    if device.type == "cuda":
        return partial(
            torch.compile(module, fullgraph=True, dynamic=False, options=_INDUCTOR) if mode == "compiled" else module,
            *inputs,
        )
    return _compile_for_cpu(module, inputs, cache) if mode == "compiled" else _interpret(module, inputs)


def _interpret(module: fx.GraphModule, inputs: list[Tensor]) -> Program:
    """TorchScript's interpreter needs no compiler, and dispatches from C++ rather than from Python."""
    # Its tracer cannot take the list of flags that the gradients of convolutions and normalisations have.
    lists = (argument for node in module.graph.nodes for argument in node.args if isinstance(argument, list))
    if any(isinstance(item, bool) for items in lists for item in items):
        return partial(module.forward, *inputs)
    with TRACING, warnings.catch_warnings(action="ignore"):
        script = torch.jit.trace(module.forward, tuple(inputs), check_trace=False)

    def run() -> None:
        with torch.jit.optimized_execution(False):
            script(*inputs)

    return run


def _compile_for_cpu(module: fx.GraphModule, inputs: list[Tensor], cache: Path | None) -> Program:
    """One shared library for the whole graph. From the cache it loads in milliseconds, without Inductor."""
    layout = [(tensor.shape, tensor.dtype) for tensor in inputs]
    machine = (
        torch.__version__,
        platform.machine(),
        sorted(torch.cpu.get_capabilities().items()),
        torch.get_num_threads(),
    )
    key = hashlib.sha256(repr((module.code, layout, machine, _INDUCTOR_CPU)).encode()).hexdigest()[:32]
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        library = (cache or Path(scratch)) / f"update-{key}.so"
        if not library.exists():
            from torch._inductor import aot_compile

            options = {**_INDUCTOR_CPU, "aot_inductor.output_path": f"{scratch}/update.so"}
            with TRACING, warnings.catch_warnings(action="ignore"):
                Path(str(aot_compile(module, tuple(inputs), options=options))).replace(library)
        runner = torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1)
    # Each run frees its buffers. glibc hands those back to the system, to fault them in again in the next run,
    # unless it has once seen a larger block freed.
    np.empty(30 << 20, np.uint8)
    return partial(runner.run, inputs)


def as_cuda_graph(program: Program) -> Program:
    """Records the kernels of `program` once, so that each later call is a single launch."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        program()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        program()

    # The graph holds only addresses. `program` owns the constants that lie at some of them, so it must live on.
    def replay(owner: Program = program) -> None:
        graph.replay()

    return replay
