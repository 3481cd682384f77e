"""Handles to tensors that live on a server."""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core, _numpy_functions
from ._errors import InvalidArgumentError, InvalidTypeError
from ._lazy import Lazy, Write
from ._libraries import NUMPY, Array, Library
from ._tracers import hide_from_compiler
from ._verbs import TensorVerbs

if TYPE_CHECKING:
    from ._client import Client  # noqa: F401  (Named in a string below.)

ClientT = TypeVar("ClientT")

_ID_DTYPES = {np.dtype(name): _core.DTYPES[name] for name in ("int32", "int64")}
_NATIVE_DTYPES = {
    np.dtype(name): number for name, number in _core.DTYPES.items() if name in np.sctypeDict
}


class Handle(Generic[ClientT]):
    """The part of a RemoteTensor that needs no call.

    A named handle follows its name. Its attributes describe the generation that it was made
    from; Client.tensor gives the current ones.
    """

    _private_to: int | None = None
    """A process in which one module alone has this tensor, until the handle is passed on."""

    def __init__(self, client: ClientT, handle: _core.Handle, library: Library) -> None:
        self._client = client
        self._handle = handle
        self._library = library
        self.lazy = Lazy(_core.Expr(handle), library, handle)
        hide_from_compiler(type(self), type(client), Lazy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * int(self.dtype.itemsize)

    @property
    def dtype(self) -> Any:
        return self._library.dtype(self._handle.dtype)

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def name(self) -> str | None:
        return self._handle.name or None

    @property
    def generation(self) -> int:
        return self._handle.generation

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        self._private_to = None
        return type(self), (self._client, self._handle, self._library)

    def __deepcopy__(self, memo: object) -> Self:
        self._private_to = None
        # A copy would be the same tensor, and a pickled one would not keep that alive.
        return self

    def __repr__(self) -> str:
        return (
            f"RemoteTensor(name={self.name!r}, shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device!r}, generation={self.generation})"
        )


class RemoteTensor(Handle["Client"], TensorVerbs[Array]):
    """A tensor on the server. Its ops run there and return arrays."""

    _row_lookup: _core.RowLookup | None = None

    def _compute(
        self,
        build: Callable[[], Lazy],
        operands: tuple[object, ...],
        to: str | None,
        out: Array | None,
        timeout: float | None,
    ) -> Array:
        return self._client._compute(build, operands, to, out, timeout)

    def __getitem__(self, key: object) -> Array:
        # The usual lookup builds no expression, which would cost more than the call.
        if type(key) is np.ndarray and (dtype := _ID_DTYPES.get(key.dtype)):
            lookup = self._row_lookup or self._prepare_row_lookup()
            if lookup and (rows := lookup.run(key, dtype)):
                return self._library.wrap(rows)
        return self.index(key)

    def _write(
        self, build: Callable[[], Write], operands: tuple[object, ...], timeout: float | None
    ) -> None:
        self._client.run(build(), timeout=timeout)

    def __setitem__(self, key: object, values: object) -> None:
        # The usual write builds no expression either.
        if not (
            type(key) is np.ndarray
            and type(values) is np.ndarray
            and (id_dtype := _ID_DTYPES.get(key.dtype))
            and (row_dtype := _NATIVE_DTYPES.get(values.dtype))
            and self._row_writer.assign(key, id_dtype, values, row_dtype)
        ):
            self.assign(key, values)

    @functools.cached_property
    def _row_writer(self) -> _core.RowWriter:
        return _core.RowWriter(self._client._dialled(), self._handle, self._library.plain_options)

    def _prepare_row_lookup(self) -> _core.RowLookup | None:
        if self._library.to_gpu is None:
            core, options = self._client._dialled(), self._library.plain_options
            self._row_lookup = _core.RowLookup(core, self._handle, options)
        return self._row_lookup

    # Without these two, Python and NumPy would fetch one row per call.

    def __iter__(self) -> Iterator[Array]:
        yield from self._client.run(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("a remote tensor cannot be read without a copy")
        return np.asarray(self._client.run(_numpy_functions.as_numpy(self)), dtype)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if not all(issubclass(kind, np.ndarray | RemoteTensor) for kind in types):
            return NotImplemented
        on_server = _numpy_functions.ON_SERVER.get(function)
        result = NotImplemented if on_server is None else on_server(*args, **kwargs)
        if result is not NotImplemented:
            return result
        # NumPy's own code, which indexes the tensor or downloads it, and expects its own rules.
        args = tuple(
            RemoteTensor(arg._client, arg._handle, NUMPY) if isinstance(arg, RemoteTensor) else arg
            for arg in args
        )
        return np.empty(0).__array_function__(function, (), args, kwargs)
