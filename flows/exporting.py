"""The export flow."""

from typing import Any

from policyline.flows.definition import pipeline
from policyline.tasks.export import export_files


@pipeline
def export(model: str, out: str, opset: int | None = None, policy: str | None = None) -> dict[str, Any]:
    """Writes a policy as ONNX, TorchScript and a torch.export program, each checked against the policy.

    Args:
        model: A registered version such as models:/NAME@champion, a run or checkpoint URI, or a folder.
        out: The folder to write to. Files of an earlier export there are replaced.
        opset: The ONNX opset. The default is the one in the policy's spec.
        policy: Which policy to export, if a checkpoint holds several.
    """
    return export_files(model, out, opset, policy)
