"""What the client knows of the caller's GPUs. None of it loads the driver until it is asked."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._errors import Error

_DLPACK_CUDA = 2
_LEGACY_STREAM = 1  # As DLPack numbers it.


class GpuArray:
    """A result on the caller's GPU, for any library's `from_dlpack`. That makes no copy."""

    __slots__ = ("_tensor", "dtype")

    def __init__(self, tensor: _core.GpuTensor, dtype: np.dtype[Any]) -> None:
        self._tensor = tensor
        self.dtype = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def device(self) -> str:
        return f"cuda:{self._tensor.gpu}"

    def __dlpack__(self, *, stream: object = None, **options: object) -> Any:
        # The result is complete, so no stream has to wait.
        return self._tensor.export(False).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._tensor.gpu

    def __repr__(self) -> str:
        return f"GpuArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"


def can_use(gpu: int) -> bool:
    """Whether this process can share that GPU's memory. A no may pass, so it is not kept."""
    try:
        _check(gpu)
    except Error:
        return False
    return True


_check = functools.cache(_core.check_gpu)


def ordinal_of(device: Any) -> int | None:
    """That of a torch.device, if it is a GPU whose memory this process can share."""
    # PyTorch calls AMD's GPUs "cuda" too.
    if device.type != "cuda" or sys.modules["torch"].version.hip or not can_use(device.index):
        return None
    ordinal: int = device.index
    return ordinal


def encode_dlpack(value: Any) -> _core.Expr | None:
    """Refers to another library's array, if that lies on such a GPU, in C order."""
    if not hasattr(value, "__dlpack_device__") or isinstance(value, np.ndarray):
        return None
    try:
        kind, ordinal = value.__dlpack_device__()
        if kind == _DLPACK_CUDA and (isinstance(value, GpuArray) or can_use(ordinal)):
            return _core.dlpack_expr(value.__dlpack__(stream=_LEGACY_STREAM))
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        pass  # Reading it through the host will say what is wrong.
    return None


def current_stream() -> Callable[[], None]:
    """Gives another thread this one's PyTorch stream and device, when it calls the result.

    Going back to that thread's own device would open GPU 0, which the caller may never use.
    """
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return lambda: None
    return functools.partial(torch.cuda.set_stream, torch.cuda.current_stream())
