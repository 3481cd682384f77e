"""A call gets one version of a table, or an error that says how the servers differ."""

import os
import re

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.shards import Cluster, list_shards, replace_file, stub_of

X = arange(9, 4)
SPREAD = "--shard-above=0B"


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def assert_disagrees(cluster, *words):
    """Shard 1 is the one that differs."""
    cluster.await_peers()
    with gatherd.connect(cluster.address) as gd, stub_of(cluster.address) as stub:
        table = gd.tensor("x")
        with pytest.raises(gatherd.FailedPreconditionError) as raised:
            table[np.array([0, 4, 8])]
        assert raised.value.reason == "shards_disagree"
        assert f"shard 1 ({cluster.addresses[1][0]}): " in str(raised.value)
        first, second, third = (shard.error for shard in list_shards(stub))
        assert first == third == ""
        for word in words:
            assert re.search(word, str(raised.value))
            assert re.search(word, second)
        assert_same(table[[0, 8]], X[[0, 8]])


def test_a_sharded_tensor_is_read_only_and_others_stay_on_their_server(path):
    with Cluster(path, SPREAD) as cluster, gatherd.connect(cluster.address) as gd:
        table = gd.tensor("x")
        copy = gd.put(table.lazy[:], "copy")
        for change in (
            lambda: table.__setitem__(np.array([0]), X[:1]),
            lambda: table.assign(8, 0),
            lambda: gd.run(copy.lazy.assign(0, 7), table.lazy.index_add_(0, [0], X[:1])),
            lambda: gd.put(X + 1, "x"),
            lambda: gd.drop("x"),
        ):
            with pytest.raises(
                gatherd.FailedPreconditionError, match=r"shards, so it is read-only"
            ):
                change()
        copy[1] = table.lazy[8]
        assert_same(copy[:2], X[[0, 8]])
        assert_same(table[:], X)
        with gatherd.connect(cluster.servers[1][0].address) as other:
            assert [tensor.name for tensor in other.tensors()] == ["x"]


@pytest.mark.parametrize("how", ["--load", "--map"])
def test_sighup_brings_a_new_version_once_all_have_it(path, how):
    os.utime(path, (0, 0))  # Some file systems' clocks are coarse.
    with Cluster(path.parent, SPREAD, how=how) as cluster, gatherd.connect(cluster.address) as gd:
        table = gd.tensor("x")
        replace_file(path, X + 100)
        cluster.servers[1][0].reload()
        assert_disagrees(cluster, "version")
        np.save(path.with_name("new.npy"), -X)
        cluster.reload()
        assert_same(table[:], X + 100)
        assert_same(gd.tensor("new")[:], -X)

        # Shards whose own rows are the same must move on too.
        changed = X + 100
        changed[4] = 0
        replace_file(path, changed)
        os.utime(path, (1, 1))
        cluster.reload()
        assert_same(table[:], changed)


def test_copies_of_a_file_agree_by_an_id(path, tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy") / "x.npy"
    np.save(copy, X)
    os.utime(copy, (0, 0))
    monday = [SPREAD, "--shard-version=monday"]
    with Cluster(path, *monday) as cluster, gatherd.connect(cluster.address) as gd:
        cluster.restart(1, flags=["--load", copy, *monday])
        cluster.await_peers()
        assert_same(gd.tensor("x")[:], X)

        # The id would then stand for two contents.
        replace_file(copy, X + 100)
        cluster.reload()
        assert cluster.servers[1][0].logged("keeping the old tensors")
        assert_same(gd.tensor("x")[:], X)

        cluster.restart(1, flags=["--load", copy, SPREAD, "--shard-version=tuesday"])
        assert_disagrees(cluster, "monday", "tuesday")


def test_servers_say_how_their_types_or_layouts_differ(path, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    flags = [SPREAD, "--shard-version=1"]
    with Cluster(path, *flags) as cluster:
        first, second, third = cluster.addresses
        for array, words in [
            (X.astype(np.int32), ["int32", "float32"]),
            (X.reshape(18, 2), [r"\(18, 2\)", r"\(9, 4\)"]),
        ]:
            np.save(other / "x.npy", array)
            cluster.restart(1, flags=["--load", other, *flags])
            assert_disagrees(cluster, *words)

        (other / "x.npy").rename(other / "y.npy")
        cluster.restart(1, flags=["--load", other, *flags])
        assert_disagrees(cluster, '"x"')

        cluster.restart(1, flags=["--load", path, "--shard-version=1"])
        assert_disagrees(cluster, '"x"')

        cluster.restart(1, addresses=[first, second])
        assert_disagrees(cluster, "of 2", "of 3")

        cluster.restart(1)
        cluster.restart(0, addresses=[first, third, second])
        with (
            gatherd.connect(cluster.address) as gd,
            pytest.raises(gatherd.FailedPreconditionError, match=r"shard 1 \(.*\): .*shard 2"),
        ):
            gd.tensor("x")[4]
