"""A saved policy: the blueprint, networks and normalisers that checkpoints and model versions carry."""

from pathlib import Path

from policyline.rllib_core.algorithms.base import Algorithm
from policyline.rllib_core.algorithms.blueprint import Blueprint
from policyline.rllib_core.errors import InputError
from policyline.rllib_core.storage import read_state, write_state

DESCRIPTION, WEIGHTS = "policy.json", "weights.safetensors"


def save_policy(algorithm: Algorithm, folder: Path | str) -> None:
    folder = Path(folder)
    write_state(folder / DESCRIPTION, Blueprint.of(algorithm).to_json(), folder / WEIGHTS, algorithm.state_dict())


def load_policy(folder: Path | str) -> Algorithm:
    """The algorithm on the CPU, in eval mode. Any `module:Class` that it names must be importable."""
    folder = Path(folder)
    description, weights = read_state(folder / DESCRIPTION, folder / WEIGHTS)
    algorithm = Blueprint.from_json(description).build()
    try:
        algorithm.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights in {folder} do not fit the network that its code builds now: {error}") from error
    return algorithm
