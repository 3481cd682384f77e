"""PyTorch modules whose weights live on a server."""

from typing import Self

import torch
from torch import nn

from ._client import Client
from ._errors import InvalidArgumentError, InvalidTypeError
from ._libraries import library_named
from ._remote import RemoteTensor

__all__ = ["RemoteEmbedding"]


class RemoteEmbedding(nn.Module):
    """Stands in for a frozen nn.Embedding. Each call is one round trip.

    The table stays on the server: it is no part of the state_dict, copies of the module share it,
    and `to` converts the rows that are looked up.
    """

    def __init__(self, table: RemoteTensor, padding_idx: int | None = None) -> None:
        super().__init__()
        if not isinstance(table, RemoteTensor):
            raise InvalidTypeError(
                f"table has type {type(table).__name__}, but must be a RemoteTensor from "
                "Client.put or Client.tensor"
            )
        if len(table.shape) != 2:
            raise InvalidArgumentError(f"table has shape {table.shape}, but must have rank 2")
        # Under PyTorch's rules, whoever stored it, so that a negative index is refused.
        self.table = RemoteTensor(table._client, table._handle, library_named("torch"))
        self.num_embeddings, self.embedding_dim = table.shape
        self.padding_idx = _checked_padding(padding_idx, self.num_embeddings)
        # Module.to converts buffers, so this one always has the dtype and device to return.
        self.register_buffer("_like", torch.empty(0, dtype=self.table.dtype), persistent=False)

    @classmethod
    def from_embedding(
        cls,
        client: Client,
        embedding: nn.Embedding,
        name: str | None = None,
        *,
        device: str | None = None,
    ) -> Self:
        """Stores the module's weight as Client.put does, and returns its stand-in."""
        if getattr(type(embedding), "forward", None) is not nn.Embedding.forward:
            raise InvalidTypeError(
                f"embedding has type {type(embedding).__name__}, but must be an nn.Embedding "
                "that does not override forward"
            )
        if embedding.max_norm is not None:
            raise InvalidArgumentError("max_norm changes the table, so it must be None")
        module = cls(client.put(embedding.weight, name, device=device), embedding.padding_idx)
        module.to(embedding.weight.device).train(embedding.training)
        return module

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows = self.table.index_select(0, input.reshape(-1), to=str(self._like.device))
        # Detached, so that autograd takes it for a fresh tensor and not for a view.
        return rows.view(*input.shape, rows.shape[1]).detach().to(self._like)

    @property
    def weight(self) -> nn.Parameter:
        """A copy of the whole table, downloaded each time."""
        return nn.Parameter(self.table[:].to(self._like), requires_grad=False)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, name={self.table.name!r}"


def _checked_padding(index: int | None, rows: int) -> int | None:
    if index is None:
        return None
    if not -rows <= index < rows:
        raise InvalidArgumentError(f"padding_idx is {index}, but the table has {rows} rows")
    return index % rows
