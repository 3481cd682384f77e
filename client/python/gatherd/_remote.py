"""Handles to tensors that live on a server."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import InvalidArgumentError, InvalidTypeError
from ._lazy import Lazy
from ._libraries import NUMPY, Array, Library

if TYPE_CHECKING:
    from ._client import Client


class RemoteTensor:
    """A tensor on the server. Its ops run there and return arrays.

    A named handle follows its name. Its attributes describe the generation that it was made
    from; Client.tensor gives the current ones.
    """

    def __init__(self, client: "Client", handle: _core.Handle, library: Library) -> None:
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

    def __getitem__(self, key: object) -> Array:
        return self._client.run(self.lazy[key])

    def index_select(self, dim: int, index: object, *, device: str | None = None) -> Array:
        return self._client.run(self.lazy.index_select(dim, index, device=device))

    def tril(self, diagonal: int = 0, *, device: str | None = None) -> Array:
        return self._client.run(self.lazy.tril(diagonal, device=device))

    def triu(self, diagonal: int = 0, *, device: str | None = None) -> Array:
        return self._client.run(self.lazy.triu(diagonal, device=device))

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    # Without these two, Python and NumPy would fetch one row per call.

    def __iter__(self) -> Iterator[Array]:
        yield from self._client.run(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("a remote tensor cannot be read without a copy")
        return np.asarray(self._client.run(Lazy(self.lazy._expr, NUMPY)), dtype)

    def __repr__(self) -> str:
        return (
            f"RemoteTensor(name={self.name!r}, shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device!r}, generation={self.generation})"
        )
