"""PyG's loaders with their real sampler, which needs an older PyTorch. `./dev pyg` runs this."""

import os
import subprocess
import sys

import pytest
import torch
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.sampler import NeighborSampler

from gatherd.pyg import FeatureStore
from support import manual
from support.graphs import assert_same_batches, heterogeneous, homogeneous, links, seeds, split
from support.servers import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*pyg-lib")

each_graph = pytest.mark.parametrize("make", [homogeneous, heterogeneous])


@pytest.fixture
def store(gd, request):
    return FeatureStore(gd, request.node.name)


@each_graph
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True, "shuffle": True},
        {"subgraph_type": "induced"},
        {"num_workers": 2},
        {"num_workers": 2, "filter_per_worker": False},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("loader", "inputs"), [(NeighborLoader, seeds), (LinkNeighborLoader, links)]
)
def test_the_batches_are_those_of_a_graph_in_memory(store, make, loader, inputs, options):
    graph = make()
    options = {"num_neighbors": [3, 2], **inputs(graph), **options}
    assert_same_batches(loader, graph, split(graph, store), **options)


@each_graph
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_negative_sampling(store, make, mode):
    graph = make()
    options = links(graph) | {"num_neighbors": [3, 2], "edge_label": None, "neg_sampling": mode}
    assert_same_batches(LinkNeighborLoader, graph, split(graph, store), **options)


def test_bidirectional_edges_of_a_homogeneous_graph(store):
    graph = homogeneous()
    options = {"num_neighbors": [3, 2], "subgraph_type": "bidirectional", **seeds(graph)}
    assert_same_batches(NeighborLoader, graph, split(graph, store), **options)


def test_a_spawned_worker_fetches_edge_features(store):
    graph = heterogeneous()
    options = {"num_workers": 1, "multiprocessing_context": "spawn", **seeds(graph)}
    assert_same_batches(NeighborLoader, graph, split(graph, store), num_neighbors=[3], **options)


def test_a_node_type_that_has_only_its_ids(store):
    graph = heterogeneous()
    del graph["author"].x
    graph["author"].n_id = torch.arange(30)
    stores = split(graph, store)
    assert_same_batches(NeighborLoader, graph, stores, num_neighbors=[3, 2], **seeds(graph))


@each_graph
def test_a_sampler_that_was_made_from_the_graph(store, make):
    graph = make()
    options = {"neighbor_sampler": NeighborSampler(graph, [3, 2]), **seeds(graph)}
    assert_same_batches(NeighborLoader, graph, split(graph, store), num_neighbors=None, **options)


def test_the_whole_page_runs(server):
    code = "\n".join(manual.blocks(ROOT / "docs" / "pyg.md", "python", skipped=True))
    assert "NeighborLoader(" in code
    env = os.environ | {"GATHERD_ADDRESS": server.address}
    subprocess.check_call([sys.executable, "-c", code], env=env)


def test_this_older_pytorch_has_frozen_modules(gd):
    from gatherd.torch import RemoteEmbedding

    local, ids = torch.nn.Embedding(5, 2), torch.tensor([[4, 0]])
    remote = RemoteEmbedding.from_embedding(gd, local)
    assert torch.equal(remote(ids), local(ids))
    assert torch.equal(remote.weight, local.weight)
