"""FeatureStore against the features of a graph in memory."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData, TensorAttr
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput

import gatherd
from gatherd.pyg import FeatureStore
from support.servers import Server

pytestmark = pytest.mark.extras

WRITES = ("author", "writes", "paper")
X = torch.arange(12.0).view(4, 3)


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


class OneHop(BaseSampler):
    """Takes every edge into the seeds. NeighborSampler would need a compiled extension."""

    def __init__(self, edge_index):
        self.edge_index = edge_index

    def sample_from_nodes(self, seeds):
        col, edge = (seeds.node[:, None] == self.edge_index[1]).nonzero().T
        sources, row = self.edge_index[0, edge].unique(return_inverse=True)
        metadata = (seeds.input_id, None)
        if seeds.input_type is None:
            node = torch.cat([seeds.node, sources])
            return SamplerOutput(node, row + len(seeds.node), col, edge, metadata=metadata)
        node = {"paper": seeds.node, "author": sources}
        return HeteroSamplerOutput(
            node, {WRITES: row}, {WRITES: col}, {WRITES: edge}, metadata=metadata
        )

    def sample_from_edges(self, *_):
        raise NotImplementedError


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


def homogeneous():
    edge_index = torch.randint(50, (2, 200))
    graph = Data(x=torch.randn(50, 8), y=torch.randint(5, (50,)), edge_index=edge_index)
    return graph, edge_index, torch.arange(50)


def heterogeneous():
    graph = HeteroData()
    graph["paper"].update({"x": torch.randn(50, 8), "y": torch.randint(5, (50,))})
    graph["author"].x = torch.randn(30, 4).half()
    graph[WRITES].edge_index = torch.stack([torch.randint(30, (200,)), torch.randint(50, (200,))])
    return graph, graph[WRITES].edge_index, ("paper", torch.arange(50))


def copy_features(graph, store):
    for nodes in graph.node_stores:
        for name in {"x", "y"}.intersection(nodes.keys()):
            store[nodes._key, name, None] = nodes[name]


def assert_same_batches(actual, expected):
    assert len(actual) == len(expected) == 4
    for ours, theirs in zip(actual, expected, strict=True):
        ours, theirs = ({part._key: part for part in batch.stores} for batch in (ours, theirs))
        for key, part in theirs.items():
            for name, value in part.items():
                assert_same(ours[key][name], value)


@pytest.mark.parametrize("make", [homogeneous, heterogeneous])
def test_a_node_loader_gives_the_same_batches_in_one_round_trip_each(store, calls, make):
    graph, edge_index, seeds = make()
    copy_features(graph, store)
    options = {"node_sampler": OneHop(edge_index), "input_nodes": seeds, "batch_size": 16}
    calls.clear()
    batches = list(NodeLoader((store, graph), **options))
    assert calls == ["run"] * len(batches)
    assert_same_batches(batches, list(NodeLoader(graph, **options)))


def test_a_node_loader_fetches_in_its_workers(store):
    graph, edge_index, seeds = heterogeneous()
    copy_features(graph, store)
    options = {"node_sampler": OneHop(edge_index), "input_nodes": seeds, "batch_size": 16}
    loader = NodeLoader((store, graph), num_workers=2, multiprocessing_context="fork", **options)
    assert_same_batches(list(loader), list(NodeLoader(graph, **options)))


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
