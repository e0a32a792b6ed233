"""Moving nested data between NumPy and torch without changing a value."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def _map(convert: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _map(convert, value) for key, value in data.items()}
    if isinstance(data, tuple) or (isinstance(data, list) and not all(np.isscalar(item) for item in data)):
        return type(data)(_map(convert, value) for value in data)
    return convert(data)


def to_tensors(data: Any, device: torch.device | str | None = None) -> Any:
    """Arrays and lists of numbers become tensors of the same dtype. None, text and objects pass through.

    A writable, contiguous array is shared rather than copied.
    """

    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            return value
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)

    return _map(convert, data)


def light(tensor: Tensor) -> Any:
    """The same memory as an array where that is safe, for code that uses only what arrays and tensors share.

    On small data a NumPy operation costs a fifth of torch's.
    """
    return tensor.numpy() if tensor.is_cpu and not tensor.requires_grad and not _being_traced() else tensor


def _being_traced() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0 or torch.compiler.is_compiling()


def copy_tensors(data: Any, device: torch.device | str | None = None) -> Any:
    """Detached copies of the tensors in `data`."""
    return _map(lambda value: value.detach().to(device, copy=True) if isinstance(value, Tensor) else value, data)


def to_arrays(data: Any) -> Any:
    """NumPy copies of the tensors in `data`. bfloat16, which NumPy lacks, becomes float32."""

    def convert(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True).copy()

    return _map(convert, data)
