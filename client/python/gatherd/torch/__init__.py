"""PyTorch modules whose weights live on a server, and their optimizer."""

from ._modules import RemoteEmbedding, RemoteEmbeddingBag
from ._sgd import SGD

__all__ = ["SGD", "RemoteEmbedding", "RemoteEmbeddingBag"]
