"""Runs a private copy of a policy on fixed buffers, through onnxruntime where that is faster."""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from policyline.rllib_core.ops.conversion import light, to_arrays, to_tensors
from policyline.rllib_core.policy.features import is_image
from policyline.rllib_core.policy.graph import Chance, Graph, to_onnx
from policyline.rllib_core.policy.policy import Policy

logger = logging.getLogger(__name__)

Weights = Sequence[np.ndarray]
"""The values of a policy's `state_dict`, in order."""


def weights_of(policy: Policy) -> Weights:
    return list(to_arrays(policy.state_dict()).values())


class Actor:
    """Fill `inputs`, call `run`, read `outputs`. Small networks act several times faster in onnxruntime."""

    def __init__(self, policy: Policy, rows: int, explore: bool, device: str, chance: Chance) -> None:
        self.policy = copy.deepcopy(policy).to(device).requires_grad_(False)
        self._graph = Graph(self.policy, explore, chance)
        self.rows = rows
        self._weights = [light(tensor) for tensor in self.policy.state_dict().values()]
        self.inputs: dict[str, np.ndarray] = to_arrays(self._graph.example(rows))
        self.outputs: dict[str, np.ndarray] = to_arrays(self._compute())
        self.run: Callable[[], None] = self._run_torch
        self._suits_onnx = device == "cpu" and not any(is_image(leaf) for leaf in policy.obs_leaves)

    def speed_up(self) -> None:
        """Moves to onnxruntime, once. That costs about as much as 500 steps in torch."""
        if self._suits_onnx:
            self._suits_onnx, weights = False, weights_of(self.policy)
            self._try_onnx(self.rows)
            self.load(weights)

    def load(self, weights: Weights) -> None:
        for own, array in zip(self._weights, weights, strict=True):
            own[...] = array if isinstance(own, np.ndarray) else to_tensors(array)

    @torch.no_grad()
    def _compute(self) -> dict[str, torch.Tensor]:
        inputs = (torch.from_numpy(array).to(self.policy.device) for array in self.inputs.values())
        return dict(zip(self._graph.output_names, self._graph(*inputs), strict=True))

    def _run_torch(self) -> None:
        for name, value in self._compute().items():
            self.outputs[name][...] = value.numpy(force=True)

    def _try_onnx(self, rows: int) -> None:
        try:
            run = self._bind(to_onnx(self._graph, rows=rows, weights_as_inputs=True))
            # Other weights than those at export show whether the graph really reads them.
            for parameter in self.policy.parameters():
                parameter.mul_(0.9).add_(torch.linspace(-0.1, 0.1, parameter.numel()).view_as(parameter))
            run()
            if not all(np.allclose(self.outputs[name], value, 1e-3, 1e-4) for name, value in self._compute().items()):
                raise ValueError("the policy's ONNX form computes something else")
        except Exception as error:  # noqa: BLE001 (onnxruntime's errors have no other base class)
            logger.warning("Acting runs in torch, which is slower: %s", str(error).strip().splitlines()[0])
        else:
            self.run = run

    def _bind(self, model: bytes) -> Callable[[], None]:
        """The session reads the policy's own memory, so new weights cost one copy and no new session."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        arrays = {name: tensor.numpy() for name, tensor in self._graph.state_dict().items()} | self.inputs
        for name in (node.name for node in session.get_inputs()):
            binding.bind_input(name, "cpu", 0, arrays[name].dtype.type, arrays[name].shape, arrays[name].ctypes.data)
        for name, array in self.outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return partial(session.run_with_iobinding, binding)
