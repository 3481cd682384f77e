"""The optimizer of tables on a server."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from .._client import Client
from .._errors import InvalidArgumentError, InvalidTypeError
from .._lazy import Write
from .._tracers import hide_from_compiler
from ._link import Link
from ._modules import TableModule


class SGD(torch.optim.Optimizer):
    """Plain stochastic gradient descent for the modules that were made with freeze=False.

    It takes those, or models that contain them, where torch.optim.SGD takes parameters. A step is
    one request for each client, and adds to the rows, so it loses no other process's step.
    """

    def __init__(
        self, modules: nn.Module | Iterable[nn.Module] | Iterable[dict[str, Any]], lr: float = 1e-3
    ) -> None:
        if not lr >= 0:
            raise InvalidArgumentError(f"lr is {lr}, but must be at least 0")
        super().__init__(_as_list(modules), {"lr": lr})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        for option in ("momentum", "weight_decay", "maximize"):
            if param_group.get(option):
                raise InvalidArgumentError(f"a group sets {option}, but this SGD has only lr")
        given = _as_list(param_group["params"])
        modules = dict.fromkeys(each for model in given for each in _trainable_in(model))
        taken = {link for link, _ in self._links()}
        if any(module._link in taken for module in modules):
            raise InvalidArgumentError("a module is in more than one parameter group")
        super().add_param_group(param_group | {"params": [_parameter(each) for each in modules]})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        self._send()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for link, _ in self._links():
            link.gradient.replace(None)

    def __getstate__(self) -> dict[str, Any]:
        # A weight would be copied as a plain tensor, so its module stands for it.
        groups = [
            group | {"params": [weight._module for weight in group["params"]]}
            for group in self.param_groups
        ]
        return {**super().__getstate__(), "param_groups": groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["params"] = [_parameter(each) for each in group["params"]]

    def _send(self) -> None:
        requests: dict[Client, dict[Link, Write]] = defaultdict(dict)
        for link, lr in self._links():
            if (gradient := link.gradient.rows()) is not None:
                (ids, rows), table = gradient, link.table
                write = table.lazy.index_add_(0, ids, rows.to(table.dtype), -float(lr))
                requests[table._client][link] = write
        for client, writes in requests.items():
            client.run(*writes.values())
            for link in writes:
                link.gradient.note_sent()

    def _links(self) -> list[tuple[Link, float]]:
        return [
            (weight._module._link, group["lr"])
            for group in self.param_groups
            for weight in group["params"]
        ]


hide_from_compiler(SGD.zero_grad, SGD._send)


def _parameter(module: TableModule | torch.Tensor) -> torch.Tensor:
    """Gives the weight, whose `grad` tools such as GradScaler look for in the groups."""
    if isinstance(module, torch.Tensor):
        return module
    weight = module.weight
    weight._module = module
    return weight


def _as_list(modules: Any) -> list[Any]:
    return [modules] if isinstance(modules, nn.Module) else list(modules)


def _trainable_in(model: object) -> list[TableModule]:
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(
            f"SGD takes modules, such as a RemoteEmbedding, but was given a {type(model).__name__}"
        )
    found = [
        each for each in model.modules() if isinstance(each, TableModule) and each._can_train()
    ]
    if not found:
        raise InvalidArgumentError(
            f"this {type(model).__name__} has no table to train; make one with freeze=False"
        )
    return found
