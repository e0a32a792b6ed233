"""RLlib's packed columns: base64 of an LZ4 frame of a pickle.

The pickle is never given a real callable. The few numpy names that arrays need resolve to stand-ins that
only collect their arguments, and the arrays are then built here from raw bytes. Allowing numpy's own
constructors would not be safe: with an object dtype they read bytes as pointers.
"""

import base64
import io
import pickle
import re
from typing import Any

import lz4.frame
import numpy as np

PREFIX = "BCJNG"
MAX_UNPACKED_BYTES = 1 << 30


def plain_array(data: bytes, code: str, shape: Any, order: Any = "C") -> np.ndarray:
    """An array over raw bytes. Only numbers, booleans and fixed-width text are accepted."""
    if not re.fullmatch(r"[<>|=]?[biufU]\d+", code):
        raise ValueError(f"an array of type {code!r} could run code when loaded, so it is refused")
    values = np.frombuffer(data, code).reshape(shape, order=order)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple) -> None:
        self.code = state[1] + self.code


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values: np.ndarray | None = None

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, fortran, data = state
        self.values = plain_array(data, dtype.code, shape, "F" if fortran else "C")


class _Buffer(_Array):
    def __init__(self, data: bytes, dtype: _Dtype, shape: Any = (), order: str = "C") -> None:
        self.values = plain_array(data, dtype.code, shape, order)


class _Scalar(_Array):
    def __init__(self, dtype: _Dtype, data: bytes) -> None:
        self.values = plain_array(data, dtype.code, ())


STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _Scalar,
    "numpy.core.numeric._frombuffer": _Buffer,
    "collections.OrderedDict": type("_Ordered", (dict,), {}),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = STAND_INS.get(f"{module.replace('numpy._core', 'numpy.core')}.{name}")
        if found is None:
            raise ValueError(f"a packed value asks for {module}.{name}, which could run code, so it is refused")
        return found


def unpack(text: str) -> Any:
    """The arrays in a packed string. Raises ValueError for anything else."""
    try:
        frame = lz4.frame.LZ4FrameDecompressor()
        compressed = base64.b64decode(text)
        # LZ4 cannot shrink data by more than 255 times, and the limit is allocated up front.
        data = frame.decompress(compressed, max_length=min(256 * len(compressed), MAX_UNPACKED_BYTES))
        if not frame.eof:
            raise ValueError(f"a packed value is cut short, or unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
        return _arrays(_Unpickler(io.BytesIO(data)).load())
    except (RuntimeError, pickle.UnpicklingError, EOFError, AttributeError, TypeError, LookupError) as error:
        raise ValueError(f"a packed value is damaged ({error})") from error


def _arrays(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.values
    if isinstance(value, dict):
        return {key: _arrays(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_arrays, value))
    return value
