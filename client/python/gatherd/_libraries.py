"""Turns the arrays of NumPy and PyTorch into bytes and back."""

import functools
import re
import sys
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core, _gpu
from ._core import Convention
from ._errors import InvalidArgumentError, InvalidTypeError
from ._tracers import refuse_tracers

Array: TypeAlias = Any
"""An ndarray, a torch tensor or a GpuArray."""

_DTYPE_NAMES = {number: name for name, number in _core.DTYPES.items()}

# Those that NumPy has of its own, and so can hand to PyTorch.
_SHARED_DTYPES = {
    number: np.dtype(name)
    for number, name in _DTYPE_NAMES.items()
    if not name.startswith(("bfloat", "float8"))
}

# From this size on, an array in another layout is converted as it is sent, and never held whole.
_LARGE_BYTES = 64 << 20

# A torch tensor that shares its memory with us can never grow. Up to this size, a copy is cheap.
_SMALL_TENSOR_BYTES = 64 << 10


class Library(Protocol):
    """Decides the type of a result, and whose rules it follows."""

    @property
    def origin(self) -> Convention:
        """The library that the data came from."""

    @property
    def to_gpu(self) -> _core.ToGpu | None:
        """The GPU that its results belong on, if they can arrive there."""

    def convention(self, torch_key: bool) -> Convention:
        """The rules for an op, given whether its key or index came from PyTorch."""

    @property
    def plain_options(self) -> _core.OpOptions:
        """Those of an op with no device, no scope and no key from PyTorch."""

    def __hash__(self) -> int: ...

    def dtype(self, number: int) -> Any: ...

    def wrap(self, result: "_core.Result") -> Array: ...


class _Numpy:
    origin = Convention.NUMPY

    @property
    def to_gpu(self) -> _core.ToGpu | None:
        return None

    @functools.cached_property
    def plain_options(self) -> _core.OpOptions:
        return _core.OpOptions("", self.convention(torch_key=False), "")

    def convention(self, torch_key: bool) -> Convention:
        return Convention.NUMPY

    def dtype(self, number: int) -> Any:
        return _numpy_dtype(number)

    def wrap(self, result: "_core.Result") -> Array:
        if not isinstance(result, tuple):
            return _gpu.GpuArray(result, _numpy_dtype(result.dtype))
        data, dtype, shape = result
        # Before Python 3.12, no type stands for the buffer protocol.
        return np.ndarray(shape, _numpy_dtype(dtype), data)  # type: ignore[arg-type, unused-ignore]

    def __reduce__(self) -> str:
        return "NUMPY"


@dataclass(frozen=True)
class Unnamed(_Numpy):
    """For a tensor that was opened with no library. With PyTorch about, NumPy is only a guess."""

    origin: Convention

    def convention(self, torch_key: bool) -> Convention:
        involves_torch = torch_key or self.origin is Convention.TORCH
        return Convention.BOTH if involves_torch else Convention.NUMPY

    def __reduce__(self) -> Any:
        return Unnamed, (self.origin,)


@dataclass(frozen=True)
class _Dlpack(_Numpy):
    gpu: int

    @property
    def to_gpu(self) -> _core.ToGpu | None:
        return _to_gpu(self.gpu, or_host=False)


@dataclass(frozen=True)
class _Torch:
    device: Any = "cpu"
    origin = Convention.TORCH
    plain_options = _core.OpOptions("", Convention.TORCH, "")

    @property
    def to_gpu(self) -> _core.ToGpu | None:
        gpu = None if self.device == "cpu" else _gpu.ordinal_of(self.device)
        # What comes through the host had better go into PyTorch's own memory.
        return None if gpu is None else _to_gpu(gpu, or_host=True)

    def convention(self, torch_key: bool) -> Convention:
        return Convention.TORCH

    def dtype(self, number: int) -> Any:
        import torch

        name = _DTYPE_NAMES[number]
        if (dtype := getattr(torch, name, None)) is None:
            raise InvalidTypeError(
                f"the tensor has dtype {name}, which PyTorch {torch.__version__} lacks; "
                "upgrade PyTorch, or open the tensor with library='numpy'"
            )
        return dtype

    def wrap(self, result: "_core.Result") -> Array:
        import torch

        refuse_tracers()
        if not isinstance(result, tuple):
            return self._wrap_on_gpu(result)
        data, dtype, shape = result
        if 0 in shape:
            return torch.empty(shape, dtype=self.dtype(dtype), device=self.device)
        if dtype in _SHARED_DTYPES:
            tensor = torch.from_numpy(np.ndarray(shape, _SHARED_DTYPES[dtype], data))  # type: ignore[arg-type, unused-ignore]
        else:
            # Detached, so that autograd takes it for a fresh tensor and not for a view.
            tensor = torch.frombuffer(data, dtype=self.dtype(dtype)).view(shape).detach()
        if self.device != "cpu":
            return tensor.to(self.device)
        return tensor.clone() if tensor.nbytes <= _SMALL_TENSOR_BYTES else tensor

    def _wrap_on_gpu(self, result: _core.GpuTensor) -> Array:
        import torch

        if 0 in result.shape:
            return torch.empty(result.shape, dtype=self.dtype(result.dtype), device=self.device)
        float8 = _DTYPE_NAMES[result.dtype].startswith("float8")
        tensor = torch.from_dlpack(result.export(float8).__dlpack__())
        if float8:
            tensor = tensor.view(self.dtype(result.dtype)).detach()
        # Another output of the same request may have chosen the GPU.
        return tensor if result.gpu == self.device.index else tensor.to(self.device)


NUMPY = _Numpy()
_TORCH = _Torch()


@functools.cache
def _to_gpu(gpu: int, or_host: bool) -> _core.ToGpu:
    # One object for each, so that equal wishes compare equal.
    return _core.ToGpu(gpu, or_host)


def library_of(tensor: Any) -> Library:
    """That of a torch tensor."""
    return _TORCH if tensor.is_cpu else _Torch(tensor.device)


def library_to(library: Library, to: object) -> Library:
    """Gives the results of `library` on the caller's device `to`."""
    name = str(to)
    if not isinstance(library, _Torch):
        if name == "cpu":
            return library
        if match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name):
            return _Dlpack(int(match[1] or 0))
        raise InvalidArgumentError(f"to is {name!r}, but must be 'cpu' or like 'cuda:0'")
    if name == "cuda":  # Which that is may change.
        name = f"cuda:{_current_gpu()}"
    return _torch_on(name)


def common_gpu(libraries: list[Library]) -> _core.ToGpu | None:
    """Where the results of one request should arrive."""
    if libraries and libraries.count(libraries[0]) == len(libraries):  # Usual, and quick.
        return libraries[0].to_gpu
    wishes = {library.to_gpu for library in libraries}
    if len(wishes) == 1:
        return wishes.pop()
    # PyTorch's can be moved from the host, but a GpuArray cannot.
    return next((each.to_gpu for each in libraries if isinstance(each, _Dlpack)), None)


def _current_gpu() -> int:
    import torch

    return int(torch.cuda.current_device()) if torch.cuda.is_available() else 0


@functools.cache
def _torch_on(name: str) -> Library:
    import torch

    try:
        return library_of(torch.empty(0, device=name))
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InvalidArgumentError(f"to is {name!r}, which PyTorch cannot use: {error}") from None


def library_named(name: str) -> Library:
    if name not in ("numpy", "torch"):
        raise InvalidArgumentError(f"library is {name!r}, but must be 'numpy' or 'torch'")
    return NUMPY if name == "numpy" else _TORCH


def library_for_handle(handle: _core.Handle, name: str | None) -> Library:
    return Unnamed(handle.convention) if name is None else library_named(name)


def is_on_host(library: Library) -> bool:
    """Whether its results are plain host memory."""
    return library.device == "cpu" if isinstance(library, _Torch) else type(library) is not _Dlpack


def is_torch_tensor(value: object) -> bool:
    # Whoever has a torch tensor has imported torch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_ndarray(value: object) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidTypeError("a masked array would lose its mask; pass its .filled() or .data")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return _from_dlpack(value)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            # NumPy's DLPack lacks some dtypes, such as bfloat16, that __array__ can give.
            if not hasattr(value, "__array__"):
                raise InvalidTypeError(f"cannot read the array through DLPack: {error}") from None
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"cannot make an array: {error}") from None
    except (RuntimeError, TypeError) as error:  # As from a list of tensors that need gradients.
        raise InvalidTypeError(f"cannot make an array: {error}") from None


def _from_dlpack(value: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        # Older producers refuse this argument, so it is kept for arrays on another device.
        return np.from_dlpack(value, device="cpu")


def convert(values: Any, number: int, library: Library) -> Array:
    """Makes an array of Python's numbers and lists, as an assignment in `library` would."""
    try:
        if isinstance(library, _Torch):
            import torch

            return torch.tensor(values, dtype=library.dtype(number), device="cpu")
        # One of NumPy's own scalars would be cast without a check of its range.
        plain = values.item() if isinstance(values, np.integer | np.floating) else values
        return np.array(plain, _numpy_dtype(number))
    except (OverflowError, RuntimeError, TypeError, ValueError) as error:
        kind = InvalidTypeError if isinstance(error, TypeError) else InvalidArgumentError
        raise kind(f"cannot convert the values to {_DTYPE_NAMES[number]}: {error}") from None


def encode(value: Any) -> tuple[_core.Expr, Library]:
    """Refers to the bytes of an array or a list, copying only if they are not in C order."""
    if is_torch_tensor(value):
        return _encode_torch(value), library_of(value)
    return _gpu.encode_dlpack(value) or encode_ndarray(as_ndarray(value)), NUMPY


def encode_ndarray(array: NDArray[Any]) -> _core.Expr:
    dtype = array.dtype
    number = _dtype_number(dtype)
    if dtype.isnative and (expr := _core.Expr.from_array(array, number)):
        return expr
    if array.nbytes >= _LARGE_BYTES:
        return _core.Expr.from_strided(array, number, not dtype.isnative)
    native = np.ascontiguousarray(array, _numpy_dtype(number))
    return _core.Expr.from_bytes(native, number, array.shape)


def encode_plain_tensor(value: Any) -> _core.Expr | None:
    """The quick way for a usual torch tensor: any of PyTorch's operators would cost more."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return None
    refuse_tracers()
    try:
        if not (
            value.is_cpu
            and value.is_contiguous()
            and value.storage_offset() == 0  # So that its address is null if its storage was freed.
            and (address := value.data_ptr())
            and not (value.is_conj() or value.is_neg())
        ):
            return None
        number = _dtype_number(value.dtype)
        if value.nbytes <= _SMALL_TENSOR_BYTES:
            return _core.Expr.copied_from(address, number, value.shape)
        return _core.Expr.from_array(value.numpy(force=True), number)
    except (RuntimeError, TypeError):  # The other way knows what to do, or what to say.
        return None


def _encode_torch(tensor: Any) -> _core.Expr:
    import torch

    if plain := encode_plain_tensor(tensor):
        return plain
    refuse_tracers()
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        raise InvalidTypeError("a sparse, nested or meta tensor cannot be sent; pass a dense one")
    number = _dtype_number(tensor.dtype)
    try:
        # PyTorch would crash on a tensor whose storage was freed, as FSDP does between uses.
        if tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0:
            raise ValueError("its storage is empty")
        if tensor.is_cuda and (gpu := _gpu.ordinal_of(tensor.device)) is not None:
            return _encode_on_gpu(tensor, number, gpu)
        data = _bytes_of(tensor)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        # Subclasses, and the tensors inside tracers and transforms, each fail in their own way.
        raise InvalidTypeError(
            f"cannot read the elements of this {type(tensor).__name__}: {error}"
        ) from None
    return _core.Expr.from_bytes(data, number, tensor.shape)


def _encode_on_gpu(tensor: Any, number: int, gpu: int) -> _core.Expr:
    import torch

    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    if dense.numel() > 0 and dense.data_ptr() == 0:  # As in a subclass that only wraps others.
        raise ValueError("it has no memory of its own")
    stream = torch.cuda.current_stream(gpu).cuda_stream
    return _core.gpu_expr(dense, dense.data_ptr(), number, tuple(dense.shape), gpu, stream)


def _bytes_of(tensor: Any) -> Any:
    import torch

    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if dense.nbytes <= _SMALL_TENSOR_BYTES:
        dense = dense.clone()
    # Unlike reshape, this gives stride 1 even to a single element, as view() demands.
    flat = dense.as_strided((dense.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


@functools.cache
def dtype_name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


@functools.cache
def _dtype_number(dtype: Any) -> int:
    name = dtype_name(dtype)
    if name not in _core.DTYPES:
        raise InvalidTypeError(f"dtype is {name}, but must be one of {', '.join(_core.DTYPES)}")
    return _core.DTYPES[name]


@functools.cache
def _numpy_dtype(number: int) -> np.dtype[Any]:
    name = _DTYPE_NAMES[number]
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (Teaches NumPy the name; slow to import.)
    return np.dtype(name)
