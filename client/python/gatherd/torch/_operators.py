"""The operators torch.ops.gatherd.*, through which tracers and transforms see the lookups.

Each lookup takes the `key` of a table, and a tensor `like` that has the dtype and the device to
return. If that needs a gradient, the backward pass gives the table one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._errors import FailedPreconditionError, InvalidArgumentError
from .._tracers import hide_from_compiler, is_tracing
from ._gradient import MARK
from ._link import find

# Not torch.library.custom_op, which costs more than a small lookup and fails under torch.func.
_library = torch.library.Library("gatherd", "DEF")

HAS_EFFECTS = hasattr(_library, "_register_effectful_op")
"""Without them a compiler could drop a gradient, so an older PyTorch gets only frozen modules."""


def _define(name: str, signature: str, *, has_effect: bool = False) -> Any:
    """A compiler never drops or merges calls that have an effect, but cannot recompute them."""
    # The last tag is what keeps a lookup of constant ids from being folded into a constant.
    tags = (
        torch.Tag.pt2_compliant_tag,
        torch.Tag.cudagraph_unsafe,
        torch.Tag.nondeterministic_seeded,
    )
    _library.define(name + signature, tags=tags)
    if has_effect and HAS_EFFECTS:
        _library._register_effectful_op(f"gatherd::{name}", torch.library.EffectType.ORDERED)
    return getattr(torch.ops.gatherd, name).default


_ROWS = "Tensor key, Tensor like, Tensor ids, SymInt width, SymInt? padding_idx"
_BAGS = f"{_ROWS}, Tensor? offsets, Tensor? weights, str mode, bool include_last_offset"

embedding = _define("embedding", f"({_ROWS}) -> Tensor")
embedding_bag = _define("embedding_bag", f"({_BAGS}) -> Tensor")
_check_bags = _define("check_bags", f"({_BAGS}) -> Tensor", has_effect=True)
_add_gradient = _define(
    "add_gradient", "(Tensor key, Tensor ids, Tensor rows) -> ()", has_effect=True
)


class _Rows(NamedTuple):
    """The arguments of `embedding`."""

    key: Tensor
    like: Tensor
    ids: Tensor
    width: int
    padding_idx: int | None

    def fetch(self) -> Tensor:
        table, to = find(self.key).table, _device_of(self.like)
        if self.ids.ndim == 1:
            return _as_promised(table.index_select(0, self.ids, to=to), self)
        rows = _as_promised(table.index_select(0, self.ids.reshape(-1), to=to), self)
        # Detached, so that autograd takes it for a fresh tensor and not for a view.
        return rows.view(*self.ids.shape, self.width).detach()

    def fake(self) -> Tensor:
        return self.like.new_empty((*self.ids.shape, self.width))

    def with_autograd(self, operator: Any) -> Tensor:
        return _run_with_autograd(operator, self)

    def spread(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Turns the result's gradient into ids, of which those to skip are -1, and their rows."""
        ids = _flat_ids(self)
        return ids, gradient.reshape(ids.shape[0], self.width)

    def batched(self, operator: Any, size: int, dims: "_Rows") -> tuple[Tensor, int]:
        return operator(*self), dims.ids


class _Bags(NamedTuple):
    """The arguments of `embedding_bag`."""

    key: Tensor
    like: Tensor
    ids: Tensor
    width: int
    padding_idx: int | None
    offsets: Tensor | None
    weights: Tensor | None
    mode: str
    include_last_offset: bool

    def fetch(self) -> Tensor:
        table, weights = find(self.key).table, self.weights
        if weights is not None and weights.dtype == self.like.dtype:
            weights = weights.to(table.dtype)
        pooled = table.embedding_bag(
            self.ids,
            self.offsets,
            self.mode,
            weights,
            self.include_last_offset and self.ids.ndim == 1,
            self.padding_idx,
            to=_device_of(self.like),
        )
        return _as_promised(pooled, self)

    def fake(self) -> Tensor:
        return self.like.new_empty((self._starts().shape[0], self.width))

    def with_autograd(self, operator: Any) -> Tensor:
        if _is_differentiated(self.weights) or (self.mode == "max" and _needs_grad(self.like)):
            return self._pool_here()
        return _run_with_autograd(operator, self)

    def spread(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        ids, bags = self._members()
        gradient = nn.functional.pad(gradient, (0, 0, 0, 1))  # For the ids that are in no bag.
        bags = bags.to(gradient.device)
        if self.mode == "mean":
            counted = (ids >= 0).to(bags)
            sizes = bags.new_zeros(gradient.shape[0]).index_add(0, bags, counted)
            gradient = gradient / sizes.clamp(min=1)[:, None]
        rows = gradient.index_select(0, bags)
        return ids, rows if self.weights is None else rows * self.weights.reshape(-1, 1).to(rows)

    def batched(self, operator: Any, size: int, dims: "_Bags") -> tuple[Tensor, int]:
        def stacked(name: str) -> Any:
            tensor, dim = getattr(self, name), getattr(dims, name)
            if tensor is None:
                return None
            return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

        ids, offsets, weights = stacked("ids"), stacked("offsets"), stacked("weights")
        if ids.ndim == 3 and offsets is None:
            weights = None if weights is None else weights.flatten(0, 1)
            pooled = operator(*self._replace(ids=ids.flatten(0, 1), weights=weights))
            return pooled.unflatten(0, ids.shape[:2]), 0
        # Joined, the offsets of one sample could reach into the next without an error.
        samples = [
            self._replace(
                ids=ids[i],
                offsets=None if offsets is None else offsets[i],
                weights=None if weights is None else weights[i],
            )
            for i in range(size)
        ]
        return torch.stack([operator(*sample) for sample in samples]), 0

    def _pool_here(self) -> Tensor:
        """For gradients that depend on the rows, which may change before the backward pass."""
        weights = None if self.weights is None else self.weights.detach()
        # The server checks the arguments, since PyTorch can crash on bad offsets.
        _check_bags(*self._replace(like=self.like.detach(), weights=weights))
        rows = embedding(self.key, self.like, self.ids.reshape(-1), self.width, self.padding_idx)
        ids, _ = self._members()
        places = torch.arange(1, ids.shape[0] + 1, device=ids.device).masked_fill(ids < 0, 0)
        return nn.functional.embedding_bag(
            places.to(rows.device),
            nn.functional.pad(rows, (0, 0, 1, 0)),
            self._starts().to(rows.device),
            mode=self.mode,
            per_sample_weights=None if self.weights is None else self.weights.reshape(-1).to(rows),
            padding_idx=0,
        )

    def _starts(self) -> Tensor:
        """Where each bag starts among the flat ids."""
        if self.ids.ndim == 2:
            return torch.arange(self.ids.shape[0], device=self.ids.device) * self.ids.shape[1]
        if self.offsets is None:
            raise InvalidArgumentError("embedding_bag: the indices must have rank 2, or offsets")
        starts = self.offsets[:-1] if self.include_last_offset else self.offsets
        return starts.to(self.ids.device, torch.int64)

    def _members(self) -> tuple[Tensor, Tensor]:
        """Gives the flat ids, with -1 for those to skip, and their bags, or one past the last."""
        ids, starts = _flat_ids(self), self._starts()
        bounds = starts
        if self.offsets is not None and self.include_last_offset:
            bounds = self.offsets.to(starts)
        places = torch.arange(ids.shape[0], device=ids.device)
        bags = torch.searchsorted(bounds.contiguous(), places, right=True) - 1
        count = starts.shape[0]
        bags = bags.masked_fill(bags < 0, count)
        return ids.masked_fill(bags == count, -1), bags


_Lookup = _Rows | _Bags


def _device_of(like: Tensor) -> str | None:
    return None if like.is_cpu else str(like.device)


def _as_promised(rows: Tensor, lookup: _Lookup) -> Tensor:
    if rows.shape[1:] != (lookup.width,):
        raise FailedPreconditionError(
            f"the table was replaced by one whose rows have shape {tuple(rows.shape[1:])}, but "
            f"the module was made for a width of {lookup.width}"
        )
    return rows if rows.dtype == lookup.like.dtype else rows.to(lookup.like.dtype)


def _flat_ids(lookup: _Lookup) -> Tensor:
    """A copy, since the caller may refill its own before the step."""
    ids = lookup.ids.reshape(-1).to(torch.int64, copy=True)
    return ids if lookup.padding_idx is None else ids.masked_fill(ids == lookup.padding_idx, -1)


def _needs_grad(tensor: Tensor) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def _is_differentiated(tensor: Tensor | None) -> bool:
    return tensor is not None and (
        _needs_grad(tensor) or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def _run_with_autograd(operator: Any, lookup: _Lookup) -> Tensor:
    if not _needs_grad(lookup.like):
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*lookup)
    with torch._functorch.utils.enable_single_level_autograd_function():
        return _Trained.apply(lookup.like, operator, lookup)


class _Trained(torch.autograd.function._SingleLevelFunction):
    """Not a plain Function, since torch.func calls an autograd kernel once for each transform."""

    @staticmethod
    def forward(ctx: Any, like: Tensor, operator: Any, lookup: Any) -> Tensor:
        # Not `like`, which another optimizer may step before the backward pass.
        tensors = {
            name: value
            for name, value in lookup._asdict().items()
            if isinstance(value, Tensor) and name != "like"
        }
        ctx.save_for_backward(*tensors.values())
        ctx.names, ctx.lookup = list(tensors), lookup._replace(**dict.fromkeys(tensors))
        with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd():  # For outer transforms.
            return operator(*lookup)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        lookup = ctx.lookup._replace(**dict(zip(ctx.names, ctx.saved_tensors, strict=True)))
        ids, rows = lookup.spread(gradient.detach())
        if type(rows) is Tensor and not is_tracing() and not _is_transformed(rows):
            kept = find(lookup.key).gradient
            kept.check_owns(getattr(ctx.next_functions[0][0], "variable", None))
            kept.add(ids, rows)  # Which spares the operator's copy.
        else:
            _add_gradient(lookup.key, ids, rows)
        return gradient.new_full((1,), MARK), None, None


def _is_transformed(tensor: Tensor) -> bool:
    functorch = torch._C._functorch
    return bool(
        torch._C._are_functorch_transforms_active()
        or functorch.is_functorch_wrapped_tensor(tensor)
        or functorch.is_legacy_batchedtensor(tensor)
    )


def _register(operator: Any, kind: Callable[..., Any]) -> None:
    def batched(info: Any, in_dims: tuple[int | None, ...], *args: Any) -> Any:
        dims = kind(*in_dims)
        if dims.like is not None:
            raise InvalidArgumentError(
                "vmap cannot run over stacked modules, since their tables are not stacked"
            )
        return kind(*args).batched(operator, info.batch_size, dims)

    def fetch(*args: Any) -> Any:
        return kind(*args).fetch()

    def with_autograd(*args: Any) -> Any:
        return kind(*args).with_autograd(operator)

    hide_from_compiler(batched, fetch, with_autograd)
    _library.impl(operator, fetch, "CompositeExplicitAutograd")
    _library.impl(operator, with_autograd, "Autograd")
    torch.library.register_fake(operator, lambda *args: kind(*args).fake(), lib=_library)
    torch.library.register_vmap(operator, batched, lib=_library)


def _add_copy(key: Tensor, ids: Tensor, rows: Tensor) -> None:
    # A compiled graph reuses its buffers.
    find(key).gradient.add(ids.clone(), rows.clone(memory_format=torch.contiguous_format))


_register(embedding, _Rows)
_register(embedding_bag, _Bags)
_register(_check_bags, _Bags)
hide_from_compiler(_Trained.backward, _add_copy)
_library.impl(_add_gradient, _add_copy, "CompositeExplicitAutograd")
torch.library.register_fake(_add_gradient, lambda *args: None, lib=_library)
# A batch of backward passes returns its gradients, and accumulates none.
torch.library.register_vmap(_add_gradient, lambda *args: (None, None), lib=_library)
