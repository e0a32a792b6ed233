"""Stored state: a versioned JSON file beside a safetensors file. Neither can hold code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from policyline.rllib_core.errors import InputError

FORMAT_VERSION = 1


def write_state(
    description_file: Path, description: dict[str, Any], tensor_file: Path, tensors: Mapping[str, Tensor]
) -> None:
    """Writes the description last, so that a folder which has one is whole."""
    tensor_file.parent.mkdir(parents=True, exist_ok=True)
    standalone, seen = {}, set()
    for name, tensor in tensors.items():
        # A tied weight, like every weight of a Keras model, appears under several names, which safetensors refuses.
        standalone[name] = _standalone(tensor.clone() if tensor.data_ptr() in seen else tensor)
        seen.add(tensor.data_ptr())
    try:
        save_file(standalone, tensor_file)
    except SafetensorError as error:
        raise OSError(f"cannot write {tensor_file}: {error}") from error
    description_file.write_text(json.dumps({"format_version": FORMAT_VERSION, **description}, indent=1), "utf-8")


def _standalone(tensor: Tensor) -> Tensor:
    # safetensors refuses views of a shared buffer. Going through NumPy hides the sharing and copies nothing.
    tensor = tensor.detach().cpu().contiguous()
    return tensor.clone() if tensor.dtype == torch.bfloat16 else torch.from_numpy(tensor.numpy())


def read_state(description_file: Path, tensor_file: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        description = json.loads(description_file.read_bytes())
        version = description.get("format_version")
        tensors = load_file(tensor_file) if version == FORMAT_VERSION else {}
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"{description_file.parent} is incomplete or damaged: {error}") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{description_file} has format version {version}; this release reads {FORMAT_VERSION}")
    return description, tensors


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
