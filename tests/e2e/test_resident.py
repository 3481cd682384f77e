"""Tensors that live on the server."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used


@pytest.fixture
def server():
    with Server("--memory-limit=64MiB", "--max-result-size=2PiB") as running:
        yield running


@pytest.fixture
def gd(server):
    # Without shared memory, whose idle blocks would count as memory in use.
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client


def test_put_tensor_tensors_drop(gd):
    x = arange(3, 4, dtype=np.int16)
    handle = gd.put(x, name="b/é")
    unnamed = gd.put(x)
    gd.put([1, 2], name="a")
    assert (handle.name, handle.shape, handle.dtype, handle.device) == (
        "b/é",
        (3, 4),
        x.dtype,
        "cpu",
    )
    assert unnamed.name is None
    assert [t.name for t in gd.tensors()] == ["a", "b/é"]
    assert_same(gd.tensor("b/é").triu(1), np.triu(x, 1))
    assert_same(np.asarray(handle), x)
    assert [row.tolist() for row in handle] == x.tolist()

    for tensor in ("a", handle, unnamed):
        gd.drop(tensor)
        with pytest.raises(KeyError):
            gd.drop(tensor)
    with pytest.raises(gatherd.NotFoundError, match=r'^there is no tensor named "b/é"\n'):
        handle[0]
    assert memory_used(gd) == 0


def test_a_named_handle_follows_its_name(gd):
    old = gd.put(arange(2), name="t")
    new = gd.put(arange(3, 3), name="t")
    assert new.generation > old.generation
    assert_same(old[...], arange(3, 3))


def test_a_result_can_stay_on_the_server(gd):
    x = arange(4, 4)
    table = gd.put(x, name="t")
    gd.put(table.lazy[:2], name="head")
    gd.put(table.lazy.tril(), name="t")
    first, second = gd.run(gd.tensor("head"), table)
    assert_same(first, x[:2])
    assert_same(second, np.tril(x))


def test_an_unnamed_tensor_goes_with_its_handle(gd):
    lazy = gd.put(arange(2, 2)).lazy.tril()
    assert_same(gd.run(lazy), np.tril(arange(2, 2)))
    del lazy
    assert memory_used(gd) == 0


def test_an_unnamed_tensor_goes_with_its_client(gd, server):
    with gatherd.connect(server.address) as other:
        handle = other.put(arange(9))
        assert_same(gd.index(handle, 3), np.float32(3))
    eventually(lambda: memory_used(gd) == 0)


def test_an_unnamed_tensor_goes_when_its_client_is_killed(gd, server):
    code = f"import gatherd; t = gatherd.connect({server.address!r}).put([1]); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as child:
        child.stdout.readline()
        assert memory_used(gd) > 0
        child.kill()
    eventually(lambda: memory_used(gd) == 0)


def test_a_put_past_the_budget_leaves_the_old_tensor(gd):
    old = gd.put(np.ones(40 << 20, np.uint8), name="t")
    with pytest.raises(MemoryError, match="memory limit is 67108864"):
        gd.put(np.zeros(40 << 20, np.uint8), name="t")
    assert old[-1] == 1
    assert gd.put(np.zeros(20 << 20, np.uint8), name="t")[-1] == 0


def test_a_result_may_be_larger_than_the_budget(gd):
    rows = gd.put(arange(2, 2**16)).index_select(0, np.ones(1024, np.int8))
    assert rows.nbytes == 256 << 20
    assert (rows == arange(2, 2**16)[1]).all()


def test_a_result_past_the_clients_memory_is_refused(gd):
    zeros = np.zeros(2**16, np.int8)
    with pytest.raises(MemoryError, match="client's memory"):
        gd.index(arange(1, 1, 1), np.ix_(zeros, zeros, zeros))
    eventually(lambda: memory_used(gd) == 0)


@pytest.mark.parametrize("shared", [False, True])
def test_replacing_under_32_readers_never_mixes_generations(shared):
    with Server() as server, gatherd.connect(server.address, shared_memory=shared) as gd:
        # Three chunks, so that a replacement can fall in the middle of a result.
        handle = gd.put(np.zeros((768, 1024), np.int32), name="t")
        done = threading.Event()

        def read(_):
            seen = []
            while not done.is_set():
                rows = handle[::-1]
                assert rows.min() == rows.max()
                seen.append(rows[0, 0])
            assert seen == sorted(seen)
            return seen

        with ThreadPoolExecutor(32) as pool:
            readers = pool.map(read, range(32))
            try:
                for generation in range(1, 40):
                    gd.put(np.full((768, 1024), generation, np.int32), name="t")
            finally:
                done.set()
            assert len(set().union(*readers)) > 10


def test_a_handle_works_only_on_its_own_server(gd, server):
    handle = gd.put([1], name="t")
    alias = server.address.replace("127.0.0.1", "localhost")
    with gatherd.connect() as other, gatherd.connect(alias) as same:
        other.put([2], name="t")
        for call in (other.run, other.drop):
            with pytest.raises(ValueError, match=f'"t" is from {server.address}'):
                call(handle)
        assert same.index(handle, 0) == 1


def test_what_is_not_an_array_is_named(gd):
    lazy = gd.lazy([1])
    for value, message in [
        ([lazy, lazy], "one list or dict"),
        (lazy.store(), "no elements"),
        ("t", "Client.tensor"),
    ]:
        with pytest.raises(gatherd.InvalidTypeError, match=message):
            gd.put(value)
    with pytest.raises(TypeError, match="lose its mask"):
        gd.put(np.ma.masked_array([1], [True]))


def test_an_error_in_a_program_names_its_table(gd):
    tables = [gd.put(arange(10 - n, 2), name=f"table {n}") for n in range(3)]
    with pytest.raises(gatherd.OutOfRangeError, match=r'^step \d.*size 8 \(in tensor "table 2"\)'):
        gd.run(*(table.lazy[:, ::-1][[8]] for table in tables))
    for table in tables:
        gd.drop(table)
