"""FeatureStore against the features of a graph in memory.

PyG samples with a compiled extension, for which `one_hop` stands in. check_pyg.py has the real one.
"""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, TensorAttr
from torch_geometric.index import ptr2index
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, NodeLoader
from torch_geometric.sampler import HeteroSamplerOutput, NeighborSampler, SamplerOutput
from torch_geometric.testing import MyGraphStore

import gatherd
from gatherd.pyg import FeatureStore
from support.graphs import (
    CITES,
    WRITES,
    assert_same_batches,
    heterogeneous,
    homogeneous,
    links,
    seeds,
    split,
)
from support.servers import Server

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:.*pyg-lib")]

X = torch.arange(12.0).view(4, 3)


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def one_hop(sampler, seed, _time=None):
    """Takes every edge into the seeds, and a new copy of its source."""

    def follow(targets, known, colptr, sources):
        col, edge = (targets[:, None] == ptr2index(colptr)).nonzero().T
        return torch.cat([known, sources[edge]]), len(known) + torch.arange(len(edge)), col, edge

    if not isinstance(seed, dict):
        return SamplerOutput(*follow(seed, seed, sampler.colptr, sampler.row))
    node, row, col, edge = {"author": torch.arange(0), **seed}, {}, {}, {}
    for kind in WRITES, CITES:
        name = "__".join(kind)
        node[kind[0]], row[kind], col[kind], edge[kind] = follow(
            seed["paper"], node[kind[0]], sampler.colptr_dict[name], sampler.row_dict[name]
        )
    return HeteroSamplerOutput(node, row, col, edge)


@pytest.fixture(autouse=True)
def sampling(monkeypatch):
    monkeypatch.setattr(NeighborSampler, "_sample", one_hop)


@pytest.fixture
def store(gd):
    features = FeatureStore(gd, "graph")
    yield features
    for attr in features.get_all_tensor_attrs():
        del features[attr]


@pytest.fixture
def calls(gd, monkeypatch):
    """The names of what is asked of the client's core, through which every request goes."""
    core, names = gd._core, []

    class Spy:
        def __getattr__(self, name):
            names.append(name)
            return getattr(core, name)

    monkeypatch.setattr(gd, "_core", Spy())
    return names


def first_batch(stores, graph, **options):
    return next(iter(NeighborLoader(stores, [-1], **seeds(graph), **options)))


@pytest.mark.parametrize("make", [homogeneous, heterogeneous])
@pytest.mark.parametrize(
    ("loader", "inputs"), [(NeighborLoader, seeds), (LinkNeighborLoader, links)]
)
def test_a_loader_gives_the_same_batches_in_one_round_trip_each(store, calls, make, loader, inputs):
    graph = make()
    stores = split(graph, store)
    calls.clear()
    assert_same_batches(loader, graph, stores, num_neighbors=[-1], **inputs(graph))
    assert calls == ["run"] * 4


def test_a_loader_fetches_in_its_workers(store):
    graph = heterogeneous()
    options = {"num_workers": 2, "multiprocessing_context": "fork", **seeds(graph)}
    assert_same_batches(NeighborLoader, graph, split(graph, store), num_neighbors=[-1], **options)


def test_names_decide_if_there_are_as_many_edges_as_nodes(store):
    graph = homogeneous(edges=50)
    stores = split(graph, store)
    assert_same_batches(NeighborLoader, graph, stores, num_neighbors=[-1], **seeds(graph))

    store[CITES, "year", None] = torch.arange(50)
    batch = first_batch(stores, graph)
    assert_same(batch.year, batch.e_id)


def test_a_loader_keeps_its_hooks_and_its_own_labels(store):
    class Batch(Data):
        pass

    def drop_an_edge(sample):
        sample.row, sample.col, sample.edge = sample.row[1:], sample.col[1:], sample.edge[1:]
        return sample

    def scale(batch):
        batch.edge_attr = batch.edge_attr * batch.weight[:, None]
        return batch

    graph = homogeneous()
    graph.edge_label = torch.rand(200)
    stores = split(graph, store)
    options = {"transform_sampler_output": drop_an_edge, "transform": scale, **links(graph)}
    assert_same_batches(LinkNeighborLoader, graph, stores, num_neighbors=[-1], **options)
    assert type(first_batch(stores, graph, custom_cls=Batch)) is Batch


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_edge_features_follow_the_order_of_any_graph_store(store, layout):
    graph = homogeneous()
    row, col, order = getattr(graph, layout)()
    if order is not None:
        graph = graph.edge_subgraph(order)
    split(graph, store)
    edges = MyGraphStore()
    edges.put_edge_index((row, col), None, layout, size=(50, 50))
    batch = first_batch((store, edges), graph)
    assert_same(batch.n_id[batch.edge_index], graph.edge_index[:, batch.e_id])
    assert_same(batch.edge_attr, graph.edge_attr[batch.e_id])


def test_a_graph_store_needs_no_size_if_x_shows_it(store):
    graph = homogeneous()
    split(graph, store)
    edges = MyGraphStore()
    edges.put_edge_index(graph.edge_index, None, "coo")
    options = {"node_sampler": NeighborSampler(graph, [-1]), **seeds(graph)}
    assert_same_batches(NodeLoader, graph, (store, edges), **options)

    del store[None, "x"], graph.x
    graph.num_nodes = 50
    assert_same_batches(NodeLoader, graph, (store, graph), **options)
    with pytest.raises(gatherd.InvalidArgumentError, match=r"put the edges .* with size="):
        list(NodeLoader((store, edges), **options))


@pytest.mark.parametrize(
    ("make", "group", "message"),
    [
        (
            homogeneous,
            None,
            "'graph/weight' has 201 rows, but the graph has 50 nodes and 200 edges",
        ),
        (heterogeneous, WRITES, "paper/weight' has 201 rows, but the graph has 200 such edges"),
    ],
)
def test_a_feature_of_another_graph_is_refused(store, make, group, message):
    graph = make()
    stores = split(graph, store)
    store[group, "weight", None] = torch.rand(201)
    with pytest.raises(gatherd.InvalidArgumentError, match=message):
        first_batch(stores, graph)


def test_edge_features_are_refused_if_the_edges_are_not_known(store):
    graph = heterogeneous()
    stores = split(graph, store)
    with (
        pytest.warns(UserWarning, match="reverse edge type"),
        pytest.raises(gatherd.InvalidArgumentError, match=r"cites/paper/year'.* no edge ids"),
    ):
        first_batch(stores, graph, subgraph_type="bidirectional")

    edges = MyGraphStore()
    for kind in WRITES, CITES:
        edges.put_edge_index(graph[kind].edge_index, kind, "coo", size=graph[kind].size())
    row, colptr, _ = edges.csc()
    edges.put_edge_index((row[CITES], colptr[CITES]), CITES, "csc", size=(50, 50))
    with pytest.raises(gatherd.InvalidArgumentError, match="in one layout, not 2"):
        first_batch((store, edges), graph)


@pytest.mark.parametrize(
    "index",
    [2, slice(1, 3), torch.tensor([3]), torch.tensor([], dtype=int), np.array([3, 0]), X[:, 0] > 4],
)
def test_every_kind_of_index(store, index):
    store["paper", "x", None] = X.numpy()
    assert_same(store["paper", "x", index], X[index])
    assert_same(store["paper"].x[index], X[index])
    assert store.get_tensor_size("paper", "x", index) == X[index].shape

    expected = X.clone()
    store["paper", "x", index] = expected[index] = -X[index]
    assert_same(store["paper", "x", None], expected)


def test_put_update_and_remove(store):
    assert store.put_tensor(X, "paper", "x", torch.arange(4))
    assert store.update_tensor(-X[:2], "paper", "x", torch.tensor([3, 1]))
    assert_same(store["paper", "x"](), torch.stack([X[0], -X[1], X[2], -X[0]]))
    assert store.update_tensor(X[:2], "paper", "x", None)
    assert store.get_tensor_size("paper", "x") == (2, 3)

    assert store.remove_tensor("paper", "x", None)
    assert not store.remove_tensor("paper", "x", None)
    assert store.get_tensor_size("paper", "x") is None
    assert store.multi_get_tensor(store.get_all_tensor_attrs()) == []
    with pytest.raises(KeyError, match="no feature 'graph/paper/x'"):
        store.get_tensor("paper", "x", None)


@pytest.mark.parametrize("index", [slice(1, 3), torch.tensor([1, 2])])
def test_rows_take_the_dtype_that_the_feature_has_now(gd, store, index):
    store["paper", "x", None] = X
    FeatureStore(gd, "graph")["paper", "x", None] = X.half()
    store["paper", "x", index] = np.full((2, 3), 0.1)
    assert_same(store["paper", "x", index], torch.full((2, 3), 0.1).half())


def test_no_concurrent_put_is_lost(server, store):
    def put_rows(first):
        with gatherd.connect(server.address) as own:
            features = FeatureStore(own, "graph")
            for row in range(first, 200, 4):
                features["paper", "y", torch.tensor([row])] = torch.tensor([row])

    store["paper", "y", None] = torch.full((200,), -1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put_rows, range(4)))
    assert_same(store["paper", "y", None], torch.arange(200))


def test_rows_that_a_restart_has_lost_are_reported(tmp_path):
    address = f"unix:{tmp_path}/s"
    with Server(listen=address):
        gd = gatherd.connect(address)
        store = FeatureStore(gd, "graph")
        store["paper", "x", None] = X
        store["paper", "x", 0] = X[1]
    with Server(listen=address), gd:
        gd.put(X, "graph/paper/x")
        with pytest.raises(gatherd.FailedPreconditionError) as caught:
            store["paper", "x", 2] = X[1]
        assert caught.value.reason == "writes_lost"
        store.refresh()
        assert_same(store["paper", "x", None], X)


@pytest.mark.parametrize("index", [0, slice(3), torch.tensor([0, 1, 2]), np.array([], int)])
def test_part_of_a_feature_cannot_be_removed(store, index):
    store["paper", "x", None] = X
    with pytest.raises(gatherd.InvalidArgumentError, match="part of 'graph/paper/x'"):
        store.remove_tensor("paper", "x", index)
    assert_same(store["paper", "x", None], X)
    assert store.remove_tensor("paper", "x", torch.arange(4))
    assert not store.remove_tensor("paper", "x", index)


def test_a_refused_put_changes_nothing(store):
    store["paper", "x", None] = X
    with pytest.raises(IndexError):
        store.update_tensor(X[:2], "paper", "x", torch.tensor([0, 4]))
    with pytest.raises(gatherd.InvalidArgumentError, match="every row in order"):
        store["paper", "y", torch.tensor([5, 6])] = X[:2]
    with pytest.raises(gatherd.InvalidTypeError, match="named 7"):
        store[7, "x", None] = X
    assert store.get_all_tensor_attrs() == [TensorAttr("paper", "x")]
    assert_same(store["paper", "x", None], X)


def test_attrs_are_fresh(store):
    store["paper", "x", None] = X
    store.get_all_tensor_attrs()[0].index = torch.tensor([1])
    assert not store.get_all_tensor_attrs()[0].is_set("index")


def test_stores_of_one_name_share_their_features(gd, store):
    keys = {(None, "a/b"), ("a", "b"), ("", "%2F é"), (WRITES, "time")}
    early = FeatureStore(gd, "graph")
    for group, name in keys:
        store[group, name, None] = X
    early.refresh()
    for other in early, pickle.loads(pickle.dumps(store)):
        assert {(attr.group_name, attr.attr_name) for attr in other.get_all_tensor_attrs()} == keys
    assert FeatureStore(gd, "graph/a").get_all_tensor_attrs() == []

    store["a", "b", None] = -X
    assert_same(early["a", "b", None], -X)


def test_another_process_can_add_a_feature_without_pyg(server, store):
    script = "import gatherd, sys; gatherd.connect(sys.argv[1]).put([4, 5], 'graph/paper/y')"
    subprocess.check_call([sys.executable, "-c", script, server.address])
    store.refresh()
    assert_same(store["paper", "y", None], torch.tensor([4, 5]))
