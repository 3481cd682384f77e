"""How an operator, which takes only tensors and numbers, finds its module's table."""

import functools
import json
import os
import secrets
import weakref
from dataclasses import asdict

import torch

from .._client import connect
from .._errors import NotFoundError
from .._remote import RemoteTensor
from .._settings import Tls
from ._gradient import Gradient

# Keys have one shape as a rule, so that one compiled graph serves many tables.
_KEY_BYTES = 512


class Link:
    """A module's table and its gradient. It lasts as long as the module, or any graph of it."""

    def __init__(self, table: RemoteTensor, gradient: Gradient) -> None:
        self.table = table
        self.gradient = gradient

    def new_key(self) -> torch.Tensor:
        """Gives a tensor that `find` takes. It also says where the table is, but has no token."""
        client = self.table._client
        tls = client._settings.tls
        place = {
            "id": secrets.token_hex(16),
            "address": client.address,
            "tls": asdict(tls) if isinstance(tls, Tls) else tls,
            "name": self.table.name,
        }
        text = _KeyText(json.dumps(place, default=os.fspath).ljust(_KEY_BYTES), "ascii")
        text.link = _links[bytes(text)] = self
        return torch.frombuffer(text, dtype=torch.uint8)


class _KeyText(bytearray):
    """A key's memory, through which whoever holds the key keeps the link alive."""

    link: Link


_links: weakref.WeakValueDictionary[bytes, Link] = weakref.WeakValueDictionary()


def find(key: torch.Tensor) -> Link:
    text = key.numpy(force=True).tobytes()
    return _links.get(text) or _reopen(text)


@functools.cache
def _reopen(text: bytes) -> Link:
    """For a graph that was saved, and loaded without its module."""
    place = json.loads(text)
    if place["name"] is None:
        raise NotFoundError(
            "this graph reads an unnamed table, whose module is not in this process; "
            "give the table a name before the graph is made"
        )
    tls = Tls(**place["tls"]) if isinstance(place["tls"], dict) else place["tls"]
    table = connect(place["address"], tls=tls).tensor(place["name"], library="torch")
    return Link(table, Gradient({}))
