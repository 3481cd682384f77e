"""The stand-ins for nn.Embedding and nn.EmbeddingBag."""

import os
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._client import Client
from .._errors import InvalidArgumentError, InvalidTypeError
from .._libraries import dtype_name, library_named
from .._remote import RemoteTensor
from .._tracers import is_tracing
from ._gradient import Gradient
from ._link import Link
from ._operators import HAS_EFFECTS, embedding, embedding_bag
from ._weight import ExportedWeight, TracedWeight, Weight, refuse_write

_MODES = ("sum", "mean", "max")
_TRAINED_DTYPES = ("float16", "bfloat16", "float32", "float64")


class TableModule(nn.Module):
    """A module whose weight stays on a server. Copies of it share that table."""

    _stands_in_for: type[nn.Module]
    _options: tuple[str, ...]  # The attributes of that class which the constructor takes too.

    persistent = False  # Users' older pickles lack it.

    def __init__(
        self,
        table: RemoteTensor,
        padding_idx: int | None = None,
        *,
        freeze: bool = True,
        persistent: bool = False,
    ) -> None:
        super().__init__()
        self.table = table
        self.padding_idx = _checked_padding(padding_idx, self.num_embeddings)
        self.persistent = persistent
        # Module.to converts this placeholder, so it always has the dtype and device to return.
        like = torch.zeros(1, dtype=self.table.dtype)
        if freeze:
            self.register_buffer("_like", like, persistent=False)
        else:
            _check_trainable(like.dtype)
            self._like = nn.Parameter(like)

    @classmethod
    def from_embedding(
        cls,
        client: Client,
        embedding: nn.Module,
        name: str | None = None,
        *,
        device: str | None = None,
        freeze: bool = True,
        persistent: bool = True,
    ) -> Self:
        """Stores the module's weight as Client.put does, and returns its stand-in."""
        _check_replaceable(embedding, cls._stands_in_for)
        if not freeze:
            _check_trains_plainly(embedding)
        table = client.put(embedding.weight, name, device=device)
        options = {option: getattr(embedding, option) for option in cls._options}
        module = cls(table, **options, freeze=freeze, persistent=persistent)
        if name is None:
            module.table._private_to = os.getpid()
        module.to(embedding.weight.device).train(embedding.training)
        return module

    @property
    def table(self) -> RemoteTensor:
        return self._link.table

    @table.setter
    def table(self, table: RemoteTensor) -> None:
        if not isinstance(table, RemoteTensor):
            raise InvalidTypeError(
                f"table has type {type(table).__name__}, but must be a RemoteTensor from "
                "Client.put or Client.tensor"
            )
        if len(table.shape) != 2:
            raise InvalidArgumentError(f"table has shape {table.shape}, but must have rank 2")
        table._private_to = None
        # Under PyTorch's rules, whoever stored it, so that a negative index is refused.
        table = RemoteTensor(table._client, table._handle, library_named("torch"))
        self._link: Link = vars(self).get("_link") or Link(table, Gradient(self._parameters))
        self._link.table = table
        self._key = self._link.new_key()
        self._name = table.name  # vmap asks for the repr, where torch.compile cannot read a handle.
        self.num_embeddings, self.embedding_dim = table.shape

    @property
    def weight(self) -> Tensor:
        """The table as a read-only tensor, which is downloaded whenever its elements are read."""
        shape = (self.num_embeddings, self.embedding_dim)
        return _kind_of_weight()(self._key, self._like, shape, self._like.requires_grad)

    def extra_repr(self) -> str:
        options = {option: getattr(self, option) for option in self._options}
        shown = [f"{option}={value!r}" for option, value in options.items() if _is_set(value)]
        shown += [f"name={self._name!r}"] + ["freeze=False"] * self._can_train()
        return f"{self.num_embeddings}, {self.embedding_dim}, {', '.join(shown)}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__() | {"table": self.table}
        del state["_link"], state["_key"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = state.pop("table")
        super().__setstate__(state)
        self.table = table

    def _can_train(self) -> bool:
        return "_like" in self._parameters

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if not keep_vars:  # With it, a tracer is asking for the module's own tensors.
            state.pop(prefix + "_like", None)
        if self.persistent:
            state[prefix + "weight"] = self.weight if keep_vars else self.table[:]

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        name = prefix + "weight"
        missing[:] = [key for key in missing if key != prefix + "_like"]
        unexpected[:] = [key for key in unexpected if key != name]
        if name in state and (fault := self._load_weight(state[name])):
            errors.append(f'"{name}" {fault}')  # Unlike an unexpected key, even if not strict.

    def _load_weight(self, weight: object) -> str | None:
        """Makes the table equal to `weight`, or says why not."""
        if not isinstance(weight, Tensor):
            return f"has type {type(weight).__name__}, but must be a tensor"
        if weight.shape != self.table.shape:
            return f"has shape {tuple(weight.shape)}, but the table has {self.table.shape}"
        weight = weight.detach().to("cpu", self.table.dtype)
        if self.table._private_to == os.getpid():
            self.table[:] = weight
        elif not _same_bits(weight, self.table[:]):
            return (
                "differs from the table on the server, which others may be using. To overwrite "
                "that, first assign the checkpoint's to `module.table[:]`. To keep it, remove the "
                "key from the checkpoint"
            )
        return None


class RemoteEmbedding(TableModule):
    """Stands in for an nn.Embedding. Each call is one round trip.

    With `freeze=False`, gatherd.torch.SGD can train the table. With `persistent`, the state_dict
    has a copy of it.
    """

    _stands_in_for = nn.Embedding
    _options = ("padding_idx",)

    def forward(self, input: Tensor) -> Tensor:
        return embedding(self._key, self._like, input, self.embedding_dim, self.padding_idx)


class RemoteEmbeddingBag(TableModule):
    """Stands in for an nn.EmbeddingBag, as RemoteEmbedding does for its class.

    The server pools the rows, so only one for each bag travels.
    """

    _stands_in_for = nn.EmbeddingBag
    _options = ("mode", "include_last_offset", "padding_idx")

    def __init__(
        self,
        table: RemoteTensor,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = True,
        persistent: bool = False,
    ) -> None:
        if mode not in _MODES:
            raise InvalidArgumentError(f"mode is {mode!r}, but must be one of {', '.join(_MODES)}")
        super().__init__(table, padding_idx, freeze=freeze, persistent=persistent)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return embedding_bag(
            self._key,
            self._like,
            input,
            self.embedding_dim,
            self.padding_idx,
            offsets,
            per_sample_weights,
            self.mode,
            self.include_last_offset,
        )


def _kind_of_weight() -> type[Weight]:
    if torch.compiler.is_dynamo_compiling():
        return Weight
    if torch.compiler.is_exporting():
        return ExportedWeight
    symbolic = torch.fx._symbolic_trace._is_fx_tracing_flag and not is_tracing()
    return TracedWeight if symbolic or torch.jit.is_tracing() else Weight


def _is_set(option: object) -> bool:
    return option is not None and option is not False


def _same_bits(a: Tensor, b: Tensor) -> bool:
    return bool(torch.equal(a.contiguous().view(torch.uint8), b.view(torch.uint8)))


def _checked_padding(index: int | None, rows: int) -> int | None:
    if index is None:
        return None
    if not -rows <= index < rows:
        raise InvalidArgumentError(f"padding_idx is {index}, but the table has {rows} rows")
    return index % rows


def _check_replaceable(module: Any, kind: type[nn.Module]) -> None:
    if getattr(getattr(module, "forward", None), "__func__", None) is not kind.forward:
        raise InvalidTypeError(
            f"embedding has type {type(module).__name__}, but must be an nn.{kind.__name__} "
            "that does not override forward"
        )
    if module.max_norm is not None:
        raise InvalidArgumentError("max_norm changes the table, so it must be None")
    # Copies would be out of reach of the handles that remove them.
    for name, hooks in vars(module).items():
        if name.startswith("_") and name.endswith("_hooks") and hooks:
            raise InvalidArgumentError(
                f"embedding has {name[1:].replace('_', ' ')}, which its stand-in would lose; "
                "remove them, and register them on the stand-in"
            )


def _check_trainable(dtype: torch.dtype) -> None:
    if not HAS_EFFECTS:
        raise InvalidArgumentError(
            f"freeze=False needs a newer PyTorch than {torch.__version__}, such as 2.13"
        )
    if (name := dtype_name(dtype)) not in _TRAINED_DTYPES:
        raise InvalidTypeError(
            f"the table has dtype {name}, but training needs one of {', '.join(_TRAINED_DTYPES)}"
        )


def _check_trains_plainly(module: nn.Module) -> None:
    weight = module.weight
    _check_trainable(weight.dtype)
    extras = {
        "scale_grad_by_freq": module.scale_grad_by_freq,
        "a parametrization": nn.utils.parametrize.is_parametrized(module),
        "hooks on its weight": weight._backward_hooks or weight._post_accumulate_grad_hooks,
    }
    for extra, present in extras.items():
        if present:
            raise InvalidArgumentError(f"embedding has {extra}, so freeze must be True")
