"""Graphs in PyG's own classes, which are the reference for loaders of a FeatureStore."""

import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData

WRITES = ("author", "writes", "paper")
CITES = ("paper", "cites", "paper")


def random_edges(sources, targets, count):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def homogeneous(edges=200):
    """The edges are unsorted, and two of the names would mislead."""
    return Data(
        x=torch.randn(50, 8),
        y=torch.randint(5, (50,)),
        edge_index=random_edges(50, 50, edges),
        edge_attr=torch.randn(edges, 3),
        weight=torch.randn(edges),
        knowledge=torch.randn(50, 2),
    )


def heterogeneous():
    graph = HeteroData()
    graph["paper"].update({"x": torch.randn(50, 8), "y": torch.randint(5, (50,))})
    graph["author"].x = torch.randn(30, 4).half()
    graph[WRITES].update(
        {"edge_index": random_edges(30, 50, 200), "edge_attr": torch.randn(200, 3)}
    )
    graph[CITES].update({"edge_index": random_edges(50, 50, 90), "year": torch.arange(90)})
    return graph


def split(graph, store):
    """Puts the features into `store`, and gives what a loader takes in place of `graph`."""
    edges = type(graph)()
    for part in graph.stores:
        for name, value in part.items():
            if name == "edge_index":
                edge_type = {"edge_type": part._key} if part._key else {}
                edges.put_edge_index(value, layout="coo", size=part.size(), **edge_type)
            elif name != "num_nodes":
                store[part._key, name, None] = value
    return store, edges


def seeds(graph):
    """The arguments of a node loader, for four batches."""
    nodes = "paper" if isinstance(graph, HeteroData) else torch.arange(50)
    return {"input_nodes": nodes, "batch_size": 16}


def links(graph):
    """The arguments of a link loader, for four batches."""
    edge_type = WRITES if isinstance(graph, HeteroData) else None
    pairs = random_edges(30, 50, 50)
    return {"edge_label_index": (edge_type, pairs), "edge_label": torch.rand(50), "batch_size": 16}


def contents(batch):
    found = {(part._key, name): value for part in batch.stores for name, value in part.items()}
    return found | {(part._key, "num_nodes"): part.num_nodes for part in batch.node_stores}


def assert_same_batches(loader_class, graph, stores, **options):
    """A loader of `stores` must give just what a loader of `graph` does."""

    def load(data, options):
        torch.manual_seed(0)
        return [contents(batch) for batch in loader_class(data, **options)]

    actual = load(stores, options)
    if isinstance(graph, Data) and "edge_label_index" in options:
        options["edge_label_index"] = options["edge_label_index"][1]
    assert len(actual) == 4
    assert_close(actual, load(graph, options), rtol=0, atol=0)
