"""Expressions, and the conversion of Python's arguments into them. The rules are the server's."""

import contextlib
import contextvars
import functools
import operator
import secrets
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from . import _core
from ._errors import InvalidArgumentError, InvalidKeyError, InvalidTypeError, OutOfRangeError
from ._libraries import Library, as_ndarray, encode, encode_ndarray, is_torch_tensor

_INT64_MIN = -(2**63)
_INT64_MAX = 2**63 - 1

_scope = contextvars.ContextVar("scope", default="")


def _refuse_elements(*_: object, **__: object) -> NoReturn:
    raise InvalidTypeError(
        "an expression has no elements until Client.run computes it; "
        "pass several to it as separate arguments"
    )


class Lazy:
    """An expression that Client.run or Client.put computes. Building one sends nothing.

    It refers to its arrays rather than copying them, so leave them unchanged until it has run.
    """

    __slots__ = ("_expr", "_library")

    def __init__(self, expr: _core.Expr, library: Library) -> None:
        self._expr = expr
        self._library = library

    def index(self, key: object, *, device: str | None = None) -> "Lazy":
        items = list(map(_key_item, key)) if isinstance(key, tuple) else [_key_item(key)]
        return Lazy(
            self._expr.index(items, _options(device, self._library, _scope.get())), self._library
        )

    __getitem__ = index

    def index_select(self, dim: int, index: object, *, device: str | None = None) -> "Lazy":
        expr = self._expr.index_select(
            _strict_int("dim", dim), _index(index), _options(device, self._library, _scope.get())
        )
        return Lazy(expr, self._library)

    def tril(self, diagonal: int = 0, *, device: str | None = None) -> "Lazy":
        expr = self._expr.tril(
            _strict_int("diagonal", diagonal), _options(device, self._library, _scope.get())
        )
        return Lazy(expr, self._library)

    def triu(self, diagonal: int = 0, *, device: str | None = None) -> "Lazy":
        expr = self._expr.triu(
            _strict_int("diagonal", diagonal), _options(device, self._library, _scope.get())
        )
        return Lazy(expr, self._library)

    def store(self, name: str | None = None, *, device: str | None = None) -> "Stored":
        """Asks Client.run to keep the result on the server, as Client.put would."""
        if name is not None and not checked_text("name", name):
            raise InvalidArgumentError("name is empty; pass None for an unnamed tensor")
        return Stored(_core.Store(self._expr, name or "", device_name(device)), self._library)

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
def _options(device: str | None, library: Library, scope: str) -> _core.OpOptions:
    return _core.OpOptions(device_name(device), library.is_torch, scope)


def _key_item(item: Any) -> "_core.KeyItem":
    # Arrays have __index__ too, but keep their dtype and rank for the server to judge.
    if isinstance(item, np.ndarray) or is_torch_tensor(item):
        return _index(item)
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
        return _index(item)
    position = operator.index(item)
    if not _INT64_MIN <= position <= _INT64_MAX:
        raise OutOfRangeError(f"index: an integer in the key is {position}, but must fit in int64")
    return position


def _index(value: object) -> _core.Expr:
    if isinstance(value, (list, tuple, range)):
        array = as_ndarray(value)
        # NumPy gives an empty list a float dtype.
        value = array if array.size else array.astype(np.int64)
    try:
        return encode_ndarray(value) if type(value) is np.ndarray else as_lazy(value)._expr
    except InvalidTypeError as error:
        raise InvalidKeyError(f"an index must hold 64-bit integers or bools: {error}") from None


def _clamped_int(name: str, value: Any) -> int:
    """Past int64, a slice's part, a dim or a diagonal acts as it does at the limit."""
    try:
        return max(_INT64_MIN, min(operator.index(value), _INT64_MAX))
    except TypeError:
        raise InvalidTypeError(f"{name} is {value!r}, but must be an integer") from None


def _strict_int(name: str, value: object) -> int:
    if isinstance(value, bool | np.bool_):
        raise InvalidTypeError(f"{name} is {value!r}, but must be an integer")
    return _clamped_int(name, value)
