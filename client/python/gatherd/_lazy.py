"""Expressions, and the conversion of Python's arguments into them. The rules are the server's."""

import contextlib
import contextvars
import functools
import numbers
import operator
import secrets
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from . import _core, _gpu
from ._errors import InvalidArgumentError, InvalidKeyError, InvalidTypeError, OutOfRangeError
from ._libraries import (
    Library,
    Unnamed,
    as_ndarray,
    convert,
    encode,
    encode_ndarray,
    encode_plain_tensor,
    is_torch_tensor,
)

_INT64_MIN = -(2**63)
_INT64_MAX = 2**63 - 1
_PLAIN_VALUES = (list, tuple, range, numbers.Number, np.generic)

_scope = contextvars.ContextVar("scope", default="")


def _refuse_elements(*_: object, **__: object) -> NoReturn:
    raise InvalidTypeError(
        "an expression has no elements until Client.run computes it; "
        "pass several to it as arguments, or as one list or dict"
    )


class Lazy:
    """An expression that Client.run or Client.put computes. Building one sends nothing.

    It refers to its arrays rather than copying them, so leave them unchanged until it has run.
    """

    __slots__ = ("_expr", "_handle", "_library")

    def __init__(
        self, expr: _core.Expr, library: Library, handle: _core.Handle | None = None
    ) -> None:
        self._expr = expr
        self._library = library
        self._handle = handle  # If the expression is a resident tensor, with no op on it.

    def index(self, key: object, *, device: str | None = None) -> "Lazy":
        if type(key) is np.ndarray and device is None and not _scope.get():  # The usual lookup.
            expr = self._expr.index([_index(key, self._library)], self._library.plain_options)
            return Lazy(expr, self._library)
        parts = key if isinstance(key, tuple) else (key,)
        items = [_key_item(part, self._library) for part in parts]
        return Lazy(self._expr.index(items, self._options(device, parts)), self._library)

    __getitem__ = index

    def index_select(self, dim: int, index: object, *, device: str | None = None) -> "Lazy":
        expr = self._expr.index_select(
            _strict_int("dim", dim), _index(index, self._library), self._options(device, (index,))
        )
        return Lazy(expr, self._library)

    def gather(self, dim: int, index: object, *, device: str | None = None) -> "Lazy":
        expr = self._expr.gather(
            _strict_int("dim", dim), _index(index, self._library), self._options(device, (index,))
        )
        return Lazy(expr, self._library)

    def embedding_bag(
        self,
        indices: object,
        offsets: object = None,
        mode: str = "mean",
        per_sample_weights: object = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
    ) -> "Lazy":
        if not isinstance(mode, str) or mode not in _core.BAG_MODES:
            raise InvalidArgumentError(f"mode is {mode!r}, but must be 'sum', 'mean' or 'max'")
        expr = self._expr.embedding_bag(
            _index(indices, self._library),
            None if offsets is None else _index(offsets, self._library),
            _core.BAG_MODES[mode],
            None if per_sample_weights is None else self._values(per_sample_weights),
            bool(include_last_offset),
            None if padding_idx is None else _strict_int("padding_idx", padding_idx),
            self._options(device),
        )
        return Lazy(expr, self._library)

    def tril(self, diagonal: int = 0, *, device: str | None = None) -> "Lazy":
        expr = self._expr.tril(_strict_int("diagonal", diagonal), self._options(device))
        return Lazy(expr, self._library)

    def triu(self, diagonal: int = 0, *, device: str | None = None) -> "Lazy":
        expr = self._expr.triu(_strict_int("diagonal", diagonal), self._options(device))
        return Lazy(expr, self._library)

    def store(self, name: str | None = None, *, device: str | None = None) -> "Stored":
        """Asks Client.run to keep the result on the server, as Client.put would."""
        if name is not None and not checked_text("name", name):
            raise InvalidArgumentError("name is empty; pass None for an unnamed tensor")
        store = _core.Store(self._expr, name or "", device_name(device), self._library.origin)
        return Stored(store, self._library)

    def assign(self, key: object, values: object) -> "Write":
        """Asks Client.run for `tensor[key] = values`."""
        return self._write(self.index(key), values, None)

    def index_add_(self, dim: int, index: object, source: object, alpha: float = 1) -> "Write":
        """Asks Client.run to add `alpha * source` at the positions `index` along `dim`."""
        return self._write(self.index_select(dim, index), source, _alpha(alpha))

    def _write(self, where: "Lazy", values: object, alpha: float | None) -> "Write":
        if self._handle is None:
            raise InvalidTypeError(
                "only a tensor on the server can be written to, not an array or an op's result; "
                "use its `.lazy` as it is, and one key"
            )
        return Write(_core.Write(where._expr, self._values(values), alpha))

    def _values(self, values: object) -> _core.Expr:
        """Python's numbers and lists take this tensor's dtype, and arrays keep their own."""
        if isinstance(values, _PLAIN_VALUES):
            values = convert(values, self._expr.dtype, self._library)
        return as_lazy(values)._expr

    def _options(self, device: str | None, key: tuple[object, ...] = ()) -> _core.OpOptions:
        library, scope = self._library, _scope.get()
        torch_key = type(library) is Unnamed and any(map(_is_from_torch, key))
        if device is None and not scope and not torch_key:
            return library.plain_options
        return _options(device, library, torch_key, scope)

    def __repr__(self) -> str:
        return "<gatherd.Lazy: not computed; pass it to Client.run>"

    # Python would otherwise index with 0, 1, 2, ... for ever, and NumPy make an object array.
    __iter__ = __array__ = _refuse_elements


class Stored:
    """An output that Client.run keeps on the server, and returns a RemoteTensor for."""

    __slots__ = ("_library", "_store")

    def __init__(self, store: _core.Store, library: Library) -> None:
        self._store = store
        self._library = library

    __array__ = _refuse_elements


class Write:
    """A change to a tensor's elements, which Client.run applies and returns None for."""

    __slots__ = ("_write",)

    def __init__(self, write: _core.Write) -> None:
        self._write = write

    __array__ = _refuse_elements


@contextlib.contextmanager
def fusing(name: str | None) -> Iterator[None]:
    if name is None:
        # A scope of its own inside another would tend to form a cycle with it.
        name = _scope.get() or f"fuse-{secrets.token_hex(6)}"
    token = _scope.set(checked_text("name", name))
    try:
        yield
    finally:
        _scope.reset(token)


def as_lazy(value: object) -> Lazy:
    """Accepts an array, a list, a RemoteTensor or a Lazy."""
    if isinstance(value, Lazy):
        return value
    if isinstance(lazy := getattr(value, "lazy", None), Lazy):
        return lazy
    if isinstance(value, str):
        raise InvalidTypeError(f"{value!r} is a string; Client.tensor opens a tensor by its name")
    return Lazy(*encode(value))


def is_expression(value: object) -> bool:
    """Whether it is one of ours, as opposed to an array or a number."""
    return isinstance(getattr(value, "lazy", value), (Lazy, Stored, Write))


def device_name(device: object) -> str:
    """Accepts None, a string or a torch.device."""
    return "" if device is None else checked_text("device", str(device))


def checked_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{name} has type {type(value).__name__}, but must be a string")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidTypeError(f"{name} is {value!a}, which is not valid Unicode") from None
    return value


@functools.lru_cache
def _options(device: str | None, library: Library, torch_key: bool, scope: str) -> _core.OpOptions:
    return _core.OpOptions(device_name(device), library.convention(torch_key), scope)


def _is_from_torch(item: object) -> bool:
    if type(item) is np.ndarray:
        return False
    if isinstance(item, list | tuple):
        return len(item) > 0 and _is_from_torch(item[0])
    lazy = getattr(item, "lazy", item)
    if isinstance(lazy, Lazy):
        return lazy._library.origin is _core.Convention.TORCH
    return is_torch_tensor(item)


def _key_item(item: Any, library: Library) -> "_core.KeyItem":
    # Arrays have __index__ too, but keep their dtype and rank for the server to judge.
    if isinstance(item, np.ndarray) or is_torch_tensor(item):
        return _index(item, library)
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return slice(
            *(None if part is None else _clamped_int("a slice's part", part) for part in parts)
        )
    if not hasattr(item, "__index__") or getattr(item, "ndim", 0) > 0:
        return _index(item, library)
    try:
        position = operator.index(item)
    except (TypeError, ValueError):  # As from another library's 0-d bool.
        return _index(item, library)
    if not _INT64_MIN <= position <= _INT64_MAX:
        raise OutOfRangeError(f"index: an integer in the key is {position}, but must fit in int64")
    return position


def _index(value: Any, library: Library) -> _core.Expr:
    """NumPy overlooks the dtype of an empty index, unless that is one of its own arrays."""
    try:
        if type(value) is np.ndarray:
            return encode_ndarray(value)
        if plain := encode_plain_tensor(value):  # It is never empty.
            return plain
        if _is_container(value):
            if on_gpu := _gpu.encode_dlpack(value):
                return on_gpu
            array = as_ndarray(value)
            value = array if array.size else np.empty(array.shape, np.int64)
        expr = as_lazy(value)._expr  # This refuses a tensor whose shape cannot be read.
        if (
            is_torch_tensor(value)
            and value.dtype.is_floating_point
            and 0 in value.shape
            and library.convention(torch_key=False) is not _core.Convention.TORCH
        ):
            return encode_ndarray(np.empty(value.shape, np.int64))
        return expr
    except InvalidTypeError as error:
        raise InvalidKeyError(f"an index must hold 64-bit integers or bools: {error}") from None


def _is_container(value: object) -> bool:
    """Whether it is neither an array of NumPy or PyTorch, nor something that as_lazy knows."""
    return not (
        is_expression(value) or isinstance(value, np.ndarray | str) or is_torch_tensor(value)
    )


def _clamped_int(name: str, value: Any) -> int:
    """Past int64, a slice's part, a dim or a diagonal acts as it does at the limit."""
    try:
        return max(_INT64_MIN, min(operator.index(value), _INT64_MAX))
    except (RuntimeError, TypeError):  # The first from a tensor that has no elements to read.
        raise InvalidTypeError(f"{name} is {value!r}, but must be an integer") from None


def _alpha(value: Any) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, int) and _INT64_MIN <= number <= _INT64_MAX:
        return int(number)
    if isinstance(number, float):
        return number
    raise InvalidTypeError(f"alpha is {value!r}, but must be a float or fit in int64")


def _strict_int(name: str, value: object) -> int:
    if type(value) is int and _INT64_MIN <= value <= _INT64_MAX:
        return value
    if isinstance(value, bool | np.bool_):
        raise InvalidTypeError(f"{name} is {value!r}, but must be an integer")
    return _clamped_int(name, value)
