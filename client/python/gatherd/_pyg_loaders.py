"""Makes PyG's loaders fetch the edge features of a FeatureStore.

PyG indexes all of a store's features by node ids, or skips them, and never shows the store a
batch's edges. No argument or hook changes that, so the loaders' `filter_fn` is wrapped.
"""

import copy
import functools
from typing import TYPE_CHECKING, Any

from torch_geometric.data import Data, EdgeLayout, GraphStore, HeteroData, TensorAttr
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.typing import EdgeType

from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from .pyg import FeatureStore


def wrap_loaders(store_class: type["FeatureStore"]) -> None:
    """Loaders of any other data than a `store_class` and a graph store stay as they are."""
    _wrap(NodeLoader, "node_sampler", store_class)
    _wrap(LinkLoader, "link_sampler", store_class)


def _wrap(loader_class: Any, sampler_name: str, store_class: type["FeatureStore"]) -> None:
    original = loader_class.filter_fn

    @functools.wraps(original)
    def filter_fn(loader: Any, sample: Any) -> Any:
        if not (isinstance(loader.data, tuple | list) and isinstance(loader.data[0], store_class)):
            return original(loader, sample)
        store, graph = loader.data
        if not hasattr(loader, "_gatherd_fetcher"):
            loader._gatherd_fetcher = _Fetcher(store, graph)
        if loader.transform_sampler_output:
            sample = loader.transform_sampler_output(sample)
        permutation = getattr(loader, sampler_name).edge_permutation
        batch = loader._gatherd_fetcher.fetch(sample, permutation, loader.custom_cls)

        # PyG adds the rest to this batch, given a store that has nothing more to fetch.
        finisher = copy.copy(loader)
        finisher.data = (Data(), graph)
        finisher.custom_cls = lambda: batch
        finisher.transform_sampler_output = None
        return original(finisher, sample)

    loader_class.filter_fn = filter_fn


class _Fetcher:
    """Fetches features for one loader, whose graph does not change.

    A sampler numbers the edges in its own order, and its permutation leads back to the graph's.
    """

    def __init__(self, store: "FeatureStore", graph: GraphStore) -> None:
        self._store = store
        self._graph = graph
        self._edge_counts: dict[EdgeType | None, int] = {}

    def fetch(self, sample: Any, permutation: Any, batch_class: Any) -> Data | HeteroData:
        """Makes a batch that has only the sample's features, in one round trip."""
        if isinstance(sample, HeteroSamplerOutput):
            batch = (batch_class or HeteroData)()
            attrs = self._plan_heterogeneous(sample, permutation or {})
            parts = [batch[attr.group_name] for attr in attrs]
            for node_type in sample.node.keys() & {attr.group_name for attr in attrs}:
                batch[node_type].num_nodes = len(sample.node[node_type])
        else:
            batch = (batch_class or Data)()
            attrs = self._plan_homogeneous(sample, permutation)
            parts = [batch] * len(attrs)
            batch.num_nodes = len(sample.node)
        for part, attr, rows in zip(parts, attrs, self._store.multi_get_tensor(attrs), strict=True):
            part[attr.attr_name] = rows
        return batch

    def _plan_homogeneous(self, sample: SamplerOutput, permutation: Any) -> list[TensorAttr]:
        attrs = self._store.get_all_tensor_attrs()
        # A Data that infers its size from the edges misses the last nodes if they have none.
        node_counts = self._graph_size.union(
            len(self._store._table_of(attr)) for attr in attrs if attr.attr_name == "x"
        )
        edges = _edge_ids(sample.edge, permutation)
        for attr in attrs:
            if self._is_per_node(attr, node_counts):
                attr.index = sample.node
            else:
                self._select_edges(attr, None, edges)
        return attrs

    def _plan_heterogeneous(
        self, sample: HeteroSamplerOutput, permutations: dict[EdgeType, Any]
    ) -> list[TensorAttr]:
        edges = {
            edge_type: _edge_ids(positions, permutations.get(edge_type))
            for edge_type, positions in (sample.edge or {}).items()
        }
        attrs = []
        for attr in self._store.get_all_tensor_attrs():
            if attr.group_name in sample.node:
                attr.index = sample.node[attr.group_name]
            elif attr.group_name in sample.row:
                self._select_edges(attr, attr.group_name, edges.get(attr.group_name))
            else:
                continue
            attrs.append(attr)
        return attrs

    def _is_per_node(self, attr: TensorAttr, node_counts: frozenset[int]) -> bool:
        """As in a Data, the length decides, or the name if there are as many edges as nodes."""
        if isinstance(attr.group_name, tuple):
            return False
        table = self._store._table_of(attr)
        if not node_counts:
            raise InvalidArgumentError(
                f"cannot tell if {table.name!r} belongs to the nodes or the edges; "
                "put the edges into the graph store with size=(num_nodes, num_nodes)"
            )
        rows = len(table)
        if rows in node_counts:
            return "edge" not in attr.attr_name or rows != self._count_edges(None)
        if rows != self._count_edges(None):
            raise InvalidArgumentError(
                f"{table.name!r} has {rows} rows, but the graph has {max(node_counts)} nodes and "
                f"{self._count_edges(None)} edges; if another store replaced it, call refresh()"
            )
        return False

    def _select_edges(self, attr: TensorAttr, edge_type: EdgeType | None, edges: Any) -> None:
        table = self._store._table_of(attr)
        if len(table) != self._count_edges(edge_type):
            raise InvalidArgumentError(
                f"{table.name!r} has {len(table)} rows, but the graph has "
                f"{self._count_edges(edge_type)} such edges; "
                "if another store replaced it, call refresh()"
            )
        if edges is None:
            raise InvalidArgumentError(
                f"cannot fetch {table.name!r}, because the sampler gave no edge ids, "
                "as with subgraph_type='bidirectional' on a heterogeneous graph"
            )
        attr.index = edges

    @functools.cached_property
    def _graph_size(self) -> frozenset[int]:
        """The numbers of nodes that a homogeneous graph store states, if any."""
        sizes = [n for attr in self._graph.get_all_edge_attrs() for n in attr.size or ()]
        if not sizes and isinstance(self._graph, Data):
            sizes = [self._graph.num_nodes]
        return frozenset(filter(None, sizes))

    def _count_edges(self, edge_type: EdgeType | None) -> int:
        # Only once, and only if needed: a graph store may have to download the edges.
        if edge_type not in self._edge_counts:
            attrs = [a for a in self._graph.get_all_edge_attrs() if a.edge_type == edge_type]
            if len(attrs) != 1:
                raise InvalidArgumentError(
                    "edge features follow the order of the edges, so the graph store must have "
                    f"{edge_type or 'them'} in one layout, not {len(attrs)}"
                )
            row, col = self._graph.get_edge_index(attrs[0])
            self._edge_counts[edge_type] = len(col if attrs[0].layout == EdgeLayout.CSR else row)
        return self._edge_counts[edge_type]


def _edge_ids(positions: Any, permutation: Any) -> Any:
    return positions if positions is None or permutation is None else permutation[positions]
