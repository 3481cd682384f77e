"""Handles to tensors that live on a server."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import InvalidArgumentError, InvalidTypeError
from ._lazy import Lazy
from ._libraries import NUMPY, Array, Library

if TYPE_CHECKING:
    from ._client import Client  # noqa: F401  (Named in a string below.)

ClientT = TypeVar("ClientT")


class Handle(Generic[ClientT]):
    """The part of a RemoteTensor that needs no call.

    A named handle follows its name. Its attributes describe the generation that it was made
    from; Client.tensor gives the current ones.
    """

    def __init__(self, client: ClientT, handle: _core.Handle, library: Library) -> None:
        self._client = client
        self._handle = handle
        self._library = library
        self.lazy = Lazy(_core.Expr(handle), library)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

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
        return type(self), (self._client, self._handle, self._library)

    def __deepcopy__(self, memo: object) -> Self:
        # Nothing in it can change, and a pickled copy would not keep the tensor alive.
        return self

    def __repr__(self) -> str:
        return (
            f"RemoteTensor(name={self.name!r}, shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device!r}, generation={self.generation})"
        )


class RemoteTensor(Handle["Client"]):
    """A tensor on the server. Its ops run there and return arrays."""

    def __getitem__(self, key: object) -> Array:
        return self._client._compute(self.lazy[key], None, None)

    def index(
        self,
        key: object,
        *,
        device: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> Array:
        return self._client._compute(self.lazy.index(key, device=device), out, timeout)

    def index_select(
        self,
        dim: int,
        index: object,
        *,
        device: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> Array:
        selected = self.lazy.index_select(dim, index, device=device)
        return self._client._compute(selected, out, timeout)

    def tril(
        self,
        diagonal: int = 0,
        *,
        device: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> Array:
        return self._client._compute(self.lazy.tril(diagonal, device=device), out, timeout)

    def triu(
        self,
        diagonal: int = 0,
        *,
        device: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> Array:
        return self._client._compute(self.lazy.triu(diagonal, device=device), out, timeout)

    # Without these two, Python and NumPy would fetch one row per call.

    def __iter__(self) -> Iterator[Array]:
        yield from self._client.run(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("a remote tensor cannot be read without a copy")
        return np.asarray(self._client.run(Lazy(self.lazy._expr, NUMPY)), dtype)
