"""What a call is to return, and in which form."""

from collections.abc import Callable
from typing import Any

from . import _core, _out
from ._errors import InvalidArgumentError
from ._lazy import Lazy, Stored, as_lazy
from ._libraries import Array, Library, common_gpu, library_to


def library_of_result(lazy: Lazy, to: str | None, out: Array | None) -> Library:
    library = lazy._library if out is None else _out.library_for(out)
    if to is None:
        return library
    if out is not None:
        raise InvalidArgumentError("out already says where the result goes, so to must be None")
    return library_to(library, to)


class Outputs:
    """Sorts the arguments of `run` into those to return and those to store."""

    def __init__(self, values: tuple[object, ...], to: str | None) -> None:
        self.exprs: list[_core.Expr] = []
        self.libraries: list[Library] = []  # Of those that are returned.
        self.stores: list[_core.Store] = []
        self.stored_at: list[tuple[int, Library]] = []
        for place, value in enumerate(values):
            if isinstance(value, Stored):
                self.stores.append(value._store)
                self.stored_at.append((place, value._library))
                continue
            lazy = value if type(value) is Lazy else as_lazy(value)
            self.exprs.append(lazy._expr)
            self.libraries.append(lazy._library if to is None else library_to(lazy._library, to))
        self.to_gpu = common_gpu(self.libraries)

    def wrap(
        self,
        returned: "list[_core.Result]",
        stored: list[_core.Handle],
        adopt: Callable[[_core.Handle, Library], object],
    ) -> Any:
        """Gives the result of `run`."""
        answers = [each.wrap(one) for each, one in zip(self.libraries, returned, strict=True)]
        for (place, library), handle in zip(self.stored_at, stored, strict=True):
            answers.insert(place, adopt(handle, library))
        return answers[0] if len(answers) == 1 else tuple(answers)
