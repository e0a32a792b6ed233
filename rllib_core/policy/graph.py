"""A policy as a function of positional tensors, which is what tracers and ONNX take."""

import io
import threading
import warnings
from typing import Literal

import torch
from torch import Tensor, nn

from policyline.rllib_core.policy.policy import Policy

TRACING = threading.RLock()
"""torch's tracers keep global state, so only one may run at a time."""

DEFAULT_OPSET = 17

Chance = Literal["action_logp", "parameters"] | None
"""The output that tells how likely the action was: its log-probability, what gives that later, or none."""


class Graph(nn.Module):
    """Inputs are the observation's leaves, then `state` with memory, then `noise` when exploring.

    The policy's `state` output is called `next_state` here.
    """

    def __init__(self, policy: Policy, explore: bool, chance: Chance = "action_logp") -> None:
        super().__init__()
        self.policy, self.explore, self.chance = policy, explore, chance
        self.eval()
        example = self.example(2)
        self.input_names = list(example)
        with torch.no_grad():
            self.output_names = ["next_state" if name == "state" else name for name in self._run(example)]

    def example(self, rows: int) -> dict[str, Tensor]:
        """Valid inputs, by name."""
        policy = self.policy
        inputs = {leaf.name: torch.from_numpy(leaf.blank(rows)) for leaf in policy.obs_leaves}
        if policy.state_size:
            inputs["state"] = torch.zeros(rows, policy.state_size)
        if self.explore:
            inputs["noise"] = torch.zeros(rows, sum(policy.noise_layout))
        return {name: value.to(policy.device) for name, value in inputs.items()}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._run(dict(zip(self.input_names, inputs, strict=True))).values())

    def _run(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        act = self.policy if self.chance == "action_logp" else self.policy.step
        outputs = act(inputs, inputs.get("state"), inputs.get("noise"))
        if self.chance is None:
            del outputs["parameters"]
        return outputs


def to_onnx(
    graph: Graph, opset: int = DEFAULT_OPSET, rows: int | None = None, weights_as_inputs: bool = False
) -> bytes:
    """The graph as one ONNX model, for any number of rows unless `rows` fixes it.

    With `weights_as_inputs` the entries of `graph.state_dict()` are inputs of those names.
    """
    names = graph.input_names + graph.output_names
    model = io.BytesIO()
    # The TorchScript exporter takes 20 ms where the dynamo one takes over a second, and keeps a cell's batch axis.
    with TRACING, warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            graph,
            tuple(graph.example(rows or 2).values()),
            model,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=opset,
            input_names=graph.input_names,
            output_names=graph.output_names,
            dynamic_axes=None if rows else {name: {0: "batch"} for name in names},
            export_params=not weights_as_inputs,
            keep_initializers_as_inputs=weights_as_inputs,
            do_constant_folding=not weights_as_inputs,
        )
    return model.getvalue()
