"""A feature store for PyTorch Geometric."""

from typing import Any, TypeAlias
from urllib.parse import quote, unquote

import numpy as np
import torch
import torch_geometric.data
from torch_geometric.data import TensorAttr

from ._client import Client
from ._errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from ._pyg_loaders import wrap_loaders
from ._remote import RemoteTensor

__all__ = ["FeatureStore"]

_Group: TypeAlias = str | tuple[str, ...] | None
"""A node type, an edge type, or None in a homogeneous graph."""


class _TensorAttr(TensorAttr):
    def is_set(self, key: str) -> bool:
        # PyG compares with !=, which fails for an ndarray. Each field's default is "unset".
        return getattr(self, key) is not getattr(TensorAttr, key)


class FeatureStore(torch_geometric.data.FeatureStore):
    """Keeps a graph's features on a server, and fetches those of a batch in one round trip.

    A feature is the named tensor "NAME/GROUP/ATTRIBUTE", so any process can open the same store
    by its name. Features that this object puts go to `device`.

    PyG's node and link loaders fetch its edge features too, which they do for no other store.
    """

    def __init__(self, client: Client, name: str, *, device: str | None = None) -> None:
        super().__init__(_TensorAttr)
        self._client = client
        self._prefix = _join(name) + "/"
        self._device = device
        self.refresh()

    def refresh(self) -> None:
        """Learns which features others have added or removed. Values are always current."""
        # A loader asks for the list with every batch, which must not cost a round trip.
        self._tables: dict[str, RemoteTensor] = {
            table.name: self._client.tensor(table.name, library="torch")
            for table in self._client.tensors()
            if table.name and table.name.startswith(self._prefix)
        }

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        # New objects each time, because loaders set their index.
        return [TensorAttr(*_split(name.removeprefix(self._prefix))) for name in self._tables]

    def update_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """The same as put_tensor, which is atomic."""
        return bool(self.put_tensor(tensor, *args, **kwargs))

    def _put_tensor(self, tensor: Any, attr: TensorAttr) -> bool:
        name = self._name_of(attr)
        if not _is_everything(attr.index):
            tensor = torch.as_tensor(tensor, device="cpu")
            if self._put_rows(name, attr.index, tensor):
                return True
            if not _is_every_row(attr.index, tensor.shape):
                raise InvalidArgumentError(
                    f"{name!r} is new, so its index must be None or name every row in order"
                )
        self._client.put(tensor, name, device=self._device)
        self._tables[name] = self._client.tensor(name, library="torch")
        return True

    def _get_tensor(self, attr: TensorAttr) -> torch.Tensor:
        return self._multi_get_tensor([attr])[0]

    def _multi_get_tensor(self, attrs: list[TensorAttr]) -> list[torch.Tensor]:
        if not attrs:
            return []
        # The features of a group share one index, which is then sent once.
        arrays = {
            id(attr.index): self._client.lazy(attr.index)
            for attr in attrs
            if isinstance(attr.index, torch.Tensor | np.ndarray)
        }
        selections = []
        for attr in attrs:
            table = self._table_of(attr).lazy
            index = arrays.get(id(attr.index), attr.index)
            selections.append(table if index is None else table[index])
        results = self._client.run(*selections)
        return [results] if len(attrs) == 1 else list(results)

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        try:
            shape = self._client.tensor(self._name_of(attr)).shape
        except NotFoundError:
            return None
        if attr.index is None:
            return shape
        index = attr.index.cpu().numpy() if isinstance(attr.index, torch.Tensor) else attr.index
        return (*np.broadcast_to(0, shape[:1])[index].shape, *shape[1:])

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        name = self._name_of(attr)
        try:
            if not _is_everything(attr.index) and not _is_every_row(
                attr.index, self._client.tensor(name).shape
            ):
                raise InvalidArgumentError(
                    f"cannot remove part of {name!r}; "
                    "the index must be None or name every row in order"
                )
            self._client.drop(name)
            existed = True
        except NotFoundError:
            existed = False
        self._tables.pop(name, None)
        return existed

    def _put_rows(self, name: str, index: Any, rows: torch.Tensor) -> bool:
        """Returns False if there is no such feature."""
        try:
            current = self._client.tensor(name, library="torch")
        except NotFoundError:
            return False
        # Through the handle that it has, which knows if a restart has lost its earlier writes.
        self._tables.setdefault(name, current)[index] = rows.to(current.dtype)
        return True

    def _table_of(self, attr: TensorAttr) -> RemoteTensor:
        name = self._name_of(attr)
        if name not in self._tables:
            raise NotFoundError(f"no feature {name!r}; if another store put it, call refresh()")
        return self._tables[name]

    def _name_of(self, attr: TensorAttr) -> str:
        match attr.group_name:
            case None:
                return self._prefix + _join(attr.attr_name)
            case (source, relation, target):
                return self._prefix + _join(source, relation, target, attr.attr_name)
            case node_type:
                return self._prefix + _join(node_type, attr.attr_name)

    def __repr__(self) -> str:
        return f"FeatureStore({self._client!r}, {unquote(self._prefix[:-1])!r})"


wrap_loaders(FeatureStore)


def _is_everything(index: object) -> bool:
    return index is None or (isinstance(index, slice) and index == slice(None))


def _is_every_row(index: Any, shape: tuple[int, ...]) -> bool:
    return bool(shape) and np.array_equal(index, np.arange(shape[0]))


def _join(*parts: str) -> str:
    for part in parts:
        if not isinstance(part, str):
            raise InvalidTypeError(f"a store, group or attribute is named {part!r}, not a string")
    return "/".join(quote(part, safe="") for part in parts)


def _split(path: str) -> tuple[_Group, str]:
    *group, attribute = map(unquote, path.split("/"))
    if len(group) > 1:
        return tuple(group), attribute
    return (group[0] if group else None), attribute
