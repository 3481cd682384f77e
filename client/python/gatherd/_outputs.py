"""What a call is to return, and in which form."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import _core, _out
from ._errors import InvalidArgumentError, InvalidTypeError
from ._lazy import Lazy, Stored, Write, as_lazy, is_expression
from ._libraries import Array, Library, common_gpu, library_to


def library_of_result(lazy: Lazy, to: str | None, out: Array | None) -> Library:
    library = lazy._library if out is None else _out.library_for(out)
    if to is None:
        return library
    if out is not None:
        raise InvalidArgumentError("out already says where the result goes, so to must be None")
    return library_to(library, to)


def unpack(
    arguments: tuple[object, ...],
) -> tuple[Iterable[object], Callable[[list[Any]], Any]]:
    """Gives the values that `run` was called with, and what packs their answers alike."""
    if len(arguments) != 1:
        return arguments, tuple
    only = arguments[0]
    # A list of numbers is a tensor.
    if isinstance(only, list) and (not only or any(map(is_expression, only))):
        return only, list
    if isinstance(only, tuple) and any(map(is_expression, only)):
        return only, tuple
    if isinstance(only, Mapping):
        keys = list(only)
        return only.values(), lambda answers: dict(zip(keys, answers, strict=True))
    return arguments, operator.itemgetter(0)


class Outputs:
    """Sorts the arguments of `run` into those to return, those to store and the writes."""

    def __init__(self, arguments: tuple[object, ...], to: str | None) -> None:
        values, self._pack = unpack(arguments)
        exprs, stores, writes = [], [], []
        self.libraries: list[Library] = []  # Of those that are returned.
        self._others: list[tuple[int, Library | None]] = []  # A write has no library.
        for place, value in enumerate(values):
            if isinstance(value, Stored):
                stores.append(value._store)
                self._others.append((place, value._library))
            elif isinstance(value, Write):
                writes.append(value._write)
                self._others.append((place, None))
            else:
                lazy = value if type(value) is Lazy else as_lazy(value)
                exprs.append(lazy._expr)
                library = lazy._library
                self.libraries.append(library if to is None else library_to(library, to))
        self.transaction = _core.Transaction(exprs, stores, writes, common_gpu(self.libraries))

    def to_explain(self) -> _core.Transaction:
        if any(library is None for _, library in self._others):
            raise InvalidTypeError("a write has no kernels to explain; pass its values instead")
        return self.transaction

    def wrap(
        self,
        returned: "list[_core.Result]",
        stored: list[_core.Handle],
        adopt: Callable[[_core.Handle, Library], object],
    ) -> Any:
        """Gives the result of `run`."""
        answers = [each.wrap(one) for each, one in zip(self.libraries, returned, strict=True)]
        handles = iter(stored)
        for place, library in self._others:
            answers.insert(place, None if library is None else adopt(next(handles), library))
        return self._pack(answers)
