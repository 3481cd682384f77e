"""The `weight` of a module: a tensor that has the table's shape, and fetches it only when read."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .._errors import InvalidArgumentError, InvalidTypeError
from .._tracers import is_tracing
from ._link import find
from ._operators import embedding

_tree_map_only = torch.utils._pytree.tree_map_only


def refuse_write() -> NoReturn:
    raise InvalidArgumentError(
        "weight is read-only, since its table is on the server; change that with "
        "`module.table[key] = values`, or take a copy with `weight.clone()`"
    )


def _refuse_gradient(*_: object) -> NoReturn:
    raise InvalidArgumentError(
        "a gradient cannot reach the table through weight; call the module, or use "
        "`weight.detach()`"
    )


def _as_inference_as(base: Tensor) -> AbstractContextManager[object]:
    """A view of a normal tensor must be normal too, even in inference mode."""
    differs = torch.is_inference_mode_enabled() and not base.is_inference()
    return torch.inference_mode(False) if differs else nullcontext()


class _ReadOnly(Tensor):
    """A tensor with no memory of its own. It and its views refuse every write."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def _elements(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for place, argument in enumerate(operator._schema.arguments):
            if argument.is_write:
                value = args[place] if place < len(args) else kwargs.get(argument.name)
                _tree_map_only(_ReadOnly, lambda _: refuse_write(), value)
        if operator is torch.ops.aten.detach.default and isinstance(weight := args[0], Weight):
            with _as_inference_as(weight):
                return type(weight)(weight._key, weight._like, weight.shape, False)
        plain, kwargs = _tree_map_only(_ReadOnly, lambda each: each._elements(), (args, kwargs))
        result = operator(*plain, **kwargs)
        if not operator.is_view:
            return result
        with _as_inference_as(args[0]):
            return _tree_map_only(Tensor, _View, result)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "data":
            refuse_write()
        if name == "requires_grad":
            self.requires_grad_(value)
        else:
            super().__setattr__(name, value)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad != self.requires_grad:
            raise InvalidArgumentError(
                "weight cannot change whether its table trains; make the module with "
                "freeze=False, and use the module's own requires_grad_"
            )
        return self

    # PyTorch does the rest on a tensor's memory, and not through an operator.

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        array: NDArray[Any] = self._copy().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self._copy().tolist()

    def data_ptr(self) -> NoReturn:
        raise InvalidTypeError("weight has no memory in this process; use `weight.clone()`")

    def __dlpack__(self, **options: object) -> NoReturn:
        self.data_ptr()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self._copy()

    def __reduce_ex__(self, protocol: object) -> Any:
        return self._copy().__reduce_ex__(protocol)

    def _copy(self) -> Tensor:
        return self.detach().clone()


class Weight(_ReadOnly):
    """The table as it is whenever an operator reads it."""

    _is_param = True  # Which makes it an instance of nn.Parameter.

    def __new__(cls, key: Tensor, like: Tensor, shape: tuple[int, ...], trains: bool) -> Any:
        return Tensor._make_wrapper_subclass(
            cls, shape, dtype=like.dtype, device=like.device, requires_grad=trains
        )

    def __init__(self, key: Tensor, like: Tensor, shape: tuple[int, ...], trains: bool) -> None:
        self._key, self._like = key, like.detach()
        if trains and not is_tracing():
            Tensor.register_hook(self, _refuse_gradient)

    def register_hook(self, hook: object) -> NoReturn:
        raise InvalidArgumentError(
            "a hook on weight would never run; change `weight.grad` before the step instead"
        )

    register_post_accumulate_grad_hook = register_hook

    @property
    def grad(self) -> Tensor | None:
        return None if is_tracing() else find(self._key).gradient.sparse(self.shape)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None and not self.requires_grad:
            refuse_write()
        find(self._key).gradient.replace(gradient)

    def _elements(self) -> Tensor:
        if self.requires_grad and torch.is_grad_enabled() and is_tracing():
            _refuse_gradient()  # Now, since a graph would drop the hook.
        rows, width = self.shape
        return embedding(self._key, self._like, torch.arange(rows, device="cpu"), width, None)

    def __repr__(self) -> str:
        return f"Weight(shape={tuple(self.shape)}, dtype={self.dtype}, device='{self.device}')"

    def __tensor_flatten__(self) -> tuple[list[str], bool]:
        return ["_key", "_like"], self.requires_grad

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], trains: bool, shape: Any, _: Any) -> Tensor:
        return Weight(inner["_key"], inner["_like"], shape, trains)


class ExportedWeight(Weight):
    """Non-strict torch.export cannot record operators on such a tensor, and does not say so."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        except RuntimeError as error:
            raise InvalidArgumentError(
                "torch.export can read only the shape, dtype and device of weight; for its rows, "
                "call the module"
            ) from error


class TracedWeight(Weight):
    """torch.jit.trace and torch.fx would keep what they read of it as a constant."""

    def _elements(self) -> NoReturn:
        raise InvalidArgumentError(
            "this tracer can read only the shape, dtype and device of weight; for its rows, call "
            "the module"
        )


class _View(_ReadOnly):
    """A view of a downloaded table."""

    def __new__(cls, elements: Tensor) -> Any:
        return Tensor._make_wrapper_subclass(
            cls,
            elements.shape,
            elements.stride(),
            elements.storage_offset(),
            dtype=elements.dtype,
            device=elements.device,
        )

    def __init__(self, elements: Tensor) -> None:
        self._viewed = elements

    def _elements(self) -> Tensor:
        return self._viewed

    def __repr__(self) -> str:
        return repr(self._viewed)

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_viewed"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: object) -> Tensor:
        return _View(inner["_viewed"])


def _copy_when_tied(module: nn.Module, name: str, parameter: Tensor) -> Tensor | None:
    """Another layer would otherwise download the table in each call, and fail to move or load."""
    if not isinstance(parameter, Weight):
        return None
    if parameter.requires_grad:
        raise InvalidArgumentError(
            f"{type(module).__name__}.{name} cannot be tied to a table that trains on a server"
        )
    return nn.Parameter(parameter._copy(), requires_grad=False)


nn.modules.module.register_module_parameter_registration_hook(_copy_when_tied)
