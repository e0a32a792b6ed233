"""The settings of a run's export and report."""

from pydantic import Field

from policyline.rllib_core.policy.graph import DEFAULT_OPSET
from policyline.rllib_core.settings import Settings

OPSETS = range(14, 21)


class ExportConfig(Settings):
    """What a run ships."""

    opset: int = Field(DEFAULT_OPSET, ge=OPSETS[0], le=OPSETS[-1], description="The ONNX opset of policy.onnx.")
    clip: bool = Field(True, description="Put a short clip of the policy in the report, if the env renders.")
