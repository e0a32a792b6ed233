"""Everything needed to build an algorithm's networks again, in another process or a later release."""

from dataclasses import dataclass
from typing import Annotated, Any

from gymnasium import spaces
from pydantic import BeforeValidator, SerializeAsAny

from policyline.rllib_core.algorithms.appo import APPO
from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.bc import BC
from policyline.rllib_core.algorithms.config import AlgorithmConfig
from policyline.rllib_core.algorithms.cql import CQL
from policyline.rllib_core.algorithms.dqn import DQN
from policyline.rllib_core.algorithms.iql import IQL
from policyline.rllib_core.algorithms.ppo import PPO
from policyline.rllib_core.algorithms.sac import SAC
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.ops.seeding import seeded_torch
from policyline.rllib_core.policy.networks import NetworkConfig
from policyline.rllib_core.policy.spaces import space_from_json, space_to_json
from policyline.rllib_core.settings import import_named

KINDS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "appo": APPO,
    "dqn": DQN,
    "sac": SAC,
    "bc": BC,
    "cql": CQL,
    "iql": IQL,
}


def algorithm_class(kind: str) -> type[Algorithm]:
    if ":" in kind:
        return import_named(kind, Algorithm)
    if kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)} or module:Class, not {kind!r}")
    return KINDS[kind]


def parse_algorithm(data: Any) -> AlgorithmConfig:
    """The settings of whichever algorithm `data` names, PPO if none. A bare name gives its defaults."""
    if isinstance(data, AlgorithmConfig):
        return data
    if not isinstance(data, dict):
        data = {"kind": data}
    kind = str(data.get("kind", "ppo"))
    kind = kind if ":" in kind else kind.lower()
    config = algorithm_class(kind).Config
    if isinstance(given := data.get("exploration"), dict | str):
        # Naming only the amount must not swap the algorithm's kind of exploration for another.
        default = config.model_fields["exploration"].default.model_dump()
        data = {**data, "exploration": default | ({"kind": given} if isinstance(given, str) else given)}
    return config.model_validate({**data, "kind": kind})


AnyAlgorithm = Annotated[SerializeAsAny[AlgorithmConfig], BeforeValidator(parse_algorithm)]


@dataclass(frozen=True)
class Blueprint:
    algorithm: AlgorithmConfig
    network: NetworkConfig
    observation_space: spaces.Space
    action_space: spaces.Space

    @classmethod
    def of(cls, built: Algorithm) -> "Blueprint":
        return cls(built.config, built.network, built.policy.observation_space, built.policy.action_space)

    def build(self, seed: int = 0) -> Algorithm:
        """Fresh networks on the CPU, in eval mode."""
        with seeded_torch(seed):
            kind = algorithm_class(self.algorithm.kind)
            return kind(self.algorithm, self.network, self.observation_space, self.action_space).eval()

    def to_json(self) -> dict[str, Any]:
        return {
            "algorithm": self.algorithm.model_dump(mode="json"),
            "network": self.network.model_dump(mode="json"),
            "observation_space": space_to_json(self.observation_space),
            "action_space": space_to_json(self.action_space),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Blueprint":
        sides = space_from_json(data["observation_space"]), space_from_json(data["action_space"])
        return cls(parse_algorithm(data["algorithm"]), NetworkConfig.model_validate(data["network"]), *sides)
