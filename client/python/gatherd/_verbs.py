"""The ops that compute at once, for the blocking classes and for asyncio's alike.

Each builds the expression of the same name on Lazy. It does so in a function, since converting the
operands may copy them, which for large ones must not happen on an event loop's thread.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from ._lazy import Lazy, Write, as_lazy
from ._libraries import Array

ResultT = TypeVar("ResultT")
"""An array, or a coroutine that gives one."""


class Computes(ABC, Generic[ResultT]):
    @abstractmethod
    def _compute(
        self,
        build: Callable[[], Lazy],
        operands: tuple[object, ...],
        to: str | None,
        out: Array | None,
        timeout: float | None,
    ) -> ResultT: ...


class ClientVerbs(Computes[ResultT]):
    def index(
        self,
        x: object,
        key: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Returns x[key]."""
        return self._compute(
            lambda: as_lazy(x).index(key, device=device), (x, key), to, out, timeout
        )

    def index_select(
        self,
        x: object,
        dim: int,
        index: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Returns the positions `index` along axis `dim`."""
        return self._compute(
            lambda: as_lazy(x).index_select(dim, index, device=device), (x, index), to, out, timeout
        )

    def gather(
        self,
        x: object,
        dim: int,
        index: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Picks a position along `dim` for each element: torch.gather, or np.take_along_axis."""
        return self._compute(
            lambda: as_lazy(x).gather(dim, index, device=device), (x, index), to, out, timeout
        )

    def embedding_bag(
        self,
        x: object,
        indices: object,
        offsets: object = None,
        mode: str = "mean",
        per_sample_weights: object = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Reduces each bag of x's rows to one row, as torch.nn.functional.embedding_bag does."""
        bags = (indices, offsets, mode, per_sample_weights, include_last_offset, padding_idx)
        return self._compute(
            lambda: as_lazy(x).embedding_bag(*bags, device=device), (x, *bags), to, out, timeout
        )

    def tril(
        self,
        x: object,
        diagonal: int = 0,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Zeroes what lies above a diagonal of the last two axes."""
        return self._compute(
            lambda: as_lazy(x).tril(diagonal, device=device), (x,), to, out, timeout
        )

    def triu(
        self,
        x: object,
        diagonal: int = 0,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        """Zeroes what lies below a diagonal of the last two axes."""
        return self._compute(
            lambda: as_lazy(x).triu(diagonal, device=device), (x,), to, out, timeout
        )


class TensorVerbs(Computes[ResultT]):
    lazy: Lazy

    @abstractmethod
    def _write(
        self, build: Callable[[], Write], operands: tuple[object, ...], timeout: float | None
    ) -> ResultT: ...

    def assign(self, key: object, values: object, *, timeout: float | None = None) -> ResultT:
        """Does `tensor[key] = values`, all at once or not at all."""
        return self._write(lambda: self.lazy.assign(key, values), (key, values), timeout)

    def index_add_(
        self,
        dim: int,
        index: object,
        source: object,
        alpha: float = 1,
        *,
        timeout: float | None = None,
    ) -> ResultT:
        """Adds `alpha * source` at the positions `index` along `dim`. No other write is lost."""
        return self._write(
            lambda: self.lazy.index_add_(dim, index, source, alpha), (index, source), timeout
        )

    def __getitem__(self, key: object) -> ResultT:
        return self._compute(lambda: self.lazy[key], (key,), None, None, None)

    def index(
        self,
        key: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        return self._compute(lambda: self.lazy.index(key, device=device), (key,), to, out, timeout)

    def index_select(
        self,
        dim: int,
        index: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        return self._compute(
            lambda: self.lazy.index_select(dim, index, device=device), (index,), to, out, timeout
        )

    def gather(
        self,
        dim: int,
        index: object,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        return self._compute(
            lambda: self.lazy.gather(dim, index, device=device), (index,), to, out, timeout
        )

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
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        bags = (indices, offsets, mode, per_sample_weights, include_last_offset, padding_idx)
        return self._compute(
            lambda: self.lazy.embedding_bag(*bags, device=device), bags, to, out, timeout
        )

    def tril(
        self,
        diagonal: int = 0,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        return self._compute(lambda: self.lazy.tril(diagonal, device=device), (), to, out, timeout)

    def triu(
        self,
        diagonal: int = 0,
        *,
        device: str | None = None,
        to: str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> ResultT:
        return self._compute(lambda: self.lazy.triu(diagonal, device=device), (), to, out, timeout)
