"""NumPy's functions that the server can run on a RemoteTensor, which would else be downloaded.

Each has NumPy's signature, and returns NotImplemented for a case that it leaves to NumPy.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _out
from ._errors import InvalidKeyError, InvalidTypeError, OutOfRangeError
from ._lazy import Lazy
from ._libraries import NUMPY, as_ndarray

if TYPE_CHECKING:
    from ._remote import RemoteTensor


def as_numpy(tensor: "RemoteTensor") -> Lazy:
    """Whoever calls NumPy has chosen its types and its rules."""
    return Lazy(tensor.lazy._expr, NUMPY)


def _take(a: Any, indices: object, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    if isinstance(a, np.ndarray) or mode not in ("raise", "wrap", "clip") or a.ndim == 0:
        return NotImplemented
    positions = _as_positions(indices)
    table, shape = as_numpy(a), a.shape
    # The key depends on the shape, which a put may have changed. This asks for no elements.
    current = table[False]
    while True:
        try:
            key = _key_for_take(shape, positions, axis, mode)
            result, empty = a._client.run(table[key], current)
        except IndexError:
            empty = a._client.run(current)
            if empty.shape[1:] == shape:
                raise
        if empty.shape[1:] == shape:
            return result[()] if out is None else _out.fill(out, result)
        shape = empty.shape[1:]


def _as_positions(indices: object) -> NDArray[np.int64]:
    array = as_ndarray(indices)
    if array.size > 0 and array.dtype.kind not in "biu":
        raise InvalidTypeError(f"take: indices have dtype {array.dtype}, but must be integers")
    return array.astype(np.int64, copy=False)


def _key_for_take(
    shape: tuple[int, ...], positions: NDArray[np.int64], axis: Any, mode: str
) -> tuple[object, ...]:
    if axis is not None and not -len(shape) <= operator.index(axis) < len(shape):
        raise InvalidKeyError(f"take: axis is {axis}, but the tensor has shape {shape}")
    size = math.prod(shape) if axis is None else shape[axis]
    if mode != "raise" and size > 0:
        positions = positions % size if mode == "wrap" else positions.clip(0, size - 1)
    if axis is not None:
        return *[slice(None)] * (axis % len(shape)), positions
    if (outside := positions[(positions < -size) | (positions >= size)]).size > 0:
        raise OutOfRangeError(f"take: an index is {outside[0]}, but the tensor has size {size}")
    return np.unravel_index(np.where(positions < 0, positions + size, positions), shape)


def _take_along_axis(arr: Any, indices: object, axis: Any = -1) -> Any:
    if isinstance(arr, np.ndarray) or axis is None:
        return NotImplemented
    return arr._client.run(as_numpy(arr).gather(axis, indices))


def _triangle(op: Callable[[Lazy, int], Lazy], m: "RemoteTensor", k: int = 0) -> Any:
    # NumPy repeats a vector to make a matrix, and takes any number for a diagonal.
    if m.ndim < 2 or isinstance(k, bool) or not isinstance(k, int | np.integer):
        return NotImplemented
    return m._client.run(op(as_numpy(m), k))


ON_SERVER: dict[Callable[..., Any], Callable[..., Any]] = {
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.tril: functools.partial(_triangle, Lazy.tril),
    np.triu: functools.partial(_triangle, Lazy.triu),
}
