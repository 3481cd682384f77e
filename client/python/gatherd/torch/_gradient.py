"""A table's sparse gradient, from the backward passes to the optimizer's step."""

import math
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._errors import FailedPreconditionError
from .._tracers import hide_from_compiler

MARK = -1e-30
"""A placeholder's gradient. It is too small to change a norm, and scaling never makes it +0.0."""


class _Part(NamedTuple):
    ids: torch.Tensor
    rows: torch.Tensor
    version: int  # Of the rows, which are autograd's own tensor and not a copy.


class Gradient:
    """Keeps the rows that backward passes give, without copying or coalescing them.

    A compiled graph cannot return a sparse gradient, so the rows come here by a side effect, and
    autograd sees only the module's placeholder parameter. The rows share the fate of that one's
    gradient: they are kept when it is accumulated, and forgotten when it is cleared.
    """

    def __init__(self, parameters: Mapping[str, torch.Tensor]) -> None:
        self._parameters = parameters  # The module's own, since `to` may replace the placeholder.
        self._parts: list[_Part] = []
        self._sparse: torch.Tensor | None = None  # The earlier parts, once a user has asked.
        self._unsent_since: int | None = None  # The placeholder's version at the last `add`.

    def add(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        """Takes one row for each id, and skips those of negative ids."""
        placeholder = self._parameters.get("_like")
        if placeholder is None or not _is_accumulating(placeholder):
            return
        if not _is_marked(placeholder):
            self.replace(None)
            placeholder.grad = torch.full_like(placeholder, MARK)
        if len(ids) > 0 and ids.min() < 0:
            kept = (ids >= 0).nonzero().squeeze(1)
            ids, rows = ids[kept], rows.index_select(0, kept.to(rows.device))
        # Part of a larger gradient may share its memory with another parameter's, which can change.
        if not rows.is_contiguous() or rows.untyped_storage().nbytes() > rows.nbytes:
            rows = rows.clone(memory_format=torch.contiguous_format)
        _unsent.add(self)
        self._parts.append(_Part(ids.to(rows.device), rows, rows._version))
        self._unsent_since = placeholder._version

    def check_owns(self, leaf: torch.Tensor | None) -> None:
        """Refuses a backward pass that would train a copy of the placeholder, and so nothing."""
        if (
            leaf is not None
            and leaf is not self._parameters.get("_like")
            and _is_accumulating(leaf)
        ):
            raise FailedPreconditionError(
                "a loaded program, or a copy of a module's parameters, cannot train the table; "
                "call requires_grad_(False) on it, or train the module itself"
            )

    def rows(self) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Gives the ids, which may repeat, and a row for each."""
        if self._was_cleared():
            self.replace(None)
        if any(part.rows._version != part.version for part in self._parts):
            raise FailedPreconditionError(
                "a gradient was changed in place after the backward pass gave it to a table; "
                "pass a copy of it to backward"
            )
        pairs = [(part.ids, part.rows) for part in self._parts]
        if self._sparse is not None:
            pairs.insert(0, (self._sparse._indices()[0], self._sparse._values()))
        if len(pairs) <= 1:
            return next(iter(pairs), None)
        ids, rows = zip(*pairs, strict=True)
        return torch.cat(ids), torch.cat(rows)

    def sparse(self, shape: torch.Size) -> torch.Tensor | None:
        """Gives it as a tensor that may be changed in place, as GradScaler does."""
        if (pair := self.rows()) is not None and self._parts:
            ids, rows = pair
            self._sparse = torch.sparse_coo_tensor(
                ids[None], rows.clone(), shape, check_invariants=False
            )
            self._parts = []
        return self._sparse

    def replace(self, gradient: torch.Tensor | None) -> None:
        self._parts = []
        self._sparse = None
        if gradient is not None:
            placeholder = self._parameters["_like"]
            placeholder.grad = torch.full_like(placeholder, MARK)
            self._sparse = gradient if gradient.is_sparse else gradient.to_sparse(1)

    def note_sent(self) -> None:
        self._unsent_since = None
        _unsent.discard(self)

    def _was_cleared(self) -> bool:
        placeholder = self._parameters.get("_like")
        if placeholder is None or _is_marked(placeholder):
            return False
        # An optimizer of model.parameters() that steps and clears first must not cost us our step.
        return self._unsent_since in (None, placeholder._version)


_unsent: weakref.WeakSet[Gradient] = weakref.WeakSet()


def _note_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """A fused optimizer steps a placeholder without changing its version."""
    for gradient in list(_unsent):
        placeholder = gradient._parameters.get("_like")
        if any(each is placeholder for group in optimizer.param_groups for each in group["params"]):
            torch.autograd.graph.increment_version(placeholder)


hide_from_compiler(_note_step)
register_optimizer_step_post_hook(_note_step)


def _is_marked(placeholder: torch.Tensor) -> bool:
    """Whether it has had a gradient since the last zero_grad, which leaves None or +0.0."""
    value = 0.0 if placeholder.grad is None else placeholder.grad.item()
    return value != 0 or math.copysign(1, value) < 0


def _is_accumulating(placeholder: torch.Tensor) -> bool:
    """Whether this pass adds to `grad`, which torch.autograd.grad and torch.func do not."""
    if torch._C._current_graph_task_id() < 0:  # A traced pass, which runs without the engine.
        return True
    try:
        node = torch.autograd.graph.get_gradient_edge(placeholder).node
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It is frozen by now, or its gradient is to be returned.
        return False
