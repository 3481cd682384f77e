"""Three shards give what one server does, and fetch no more than they must."""

import asyncio
import contextlib

import numpy as np
import pytest
import tritonclient.grpc as triton

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import Server
from support.shards import Cluster, list_shards, stub_of
from support.standins import StandInServer

MIB = 1 << 20
RNG = np.random.default_rng(0)
X = RNG.standard_normal((1000, 33), np.float32)
IDS = RNG.integers(len(X), size=(300, 5))
TENSORS = {
    "x": X,
    "cube": arange(50, 7, 9, dtype=np.int16),
    "ids": IDS,
    "mask": X > 1,
    "weights": X[:300, :5].copy(),
    "two_rows": X.reshape(2, -1),
    "small": X[:3],
}

# Each takes the tensors, as expressions, and the device of its steps.
PROGRAMS = {
    "whole": lambda t, on: t["x"],
    "one row": lambda t, on: t["x"].index(-1, device=on),
    "no row": lambda t, on: t["x"].index(IDS[:0], device=on),
    "rows": lambda t, on: t["x"].index(IDS - 500, device=on),
    "beside the borders": lambda t, on: t["x"].index([332, 333, 665, 666], device=on),
    "steps": lambda t, on: t["cube"].index(np.s_[::-3, None, 1:, ::2], device=on),
    "elements": lambda t, on: t["x"].index((IDS, IDS % 33), device=on),
    "columns": lambda t, on: t["x"].index_select(1, [32, 0, 0], device=on),
    "gather down": lambda t, on: t["x"].gather(0, IDS[:, :1] ^ np.arange(33) % 8, device=on),
    "gather across": lambda t, on: t["two_rows"].gather(1, IDS[:2], device=on),
    "tril": lambda t, on: t["x"].tril(-400, device=on),
    "triu of rows": lambda t, on: t["cube"][IDS[0] % 50].triu(2, device=on),
    "sharded ids": lambda t, on: t["x"].index(t["ids"], device=on),
    "sharded ids of a whole table": lambda t, on: t["small"].index(t["cube"][0, 0, :3], device=on),
    "sharded mask": lambda t, on: t["x"].index(t["mask"], device=on),
    "bags": lambda t, on: t["x"].embedding_bag(IDS, padding_idx=int(IDS[0, 0]), device=on),
    "weighted bags": lambda t, on: t["x"].embedding_bag(
        t["ids"], None, "sum", t["weights"], device=on
    ),
    "strided bags": lambda t, on: t["x"][::-1, ::2].embedding_bag(IDS, mode="sum", device=on),
    "bags of a triangle": lambda t, on: t["x"].tril(-500).embedding_bag(IDS, mode="max", device=on),
    "a bag of bags": lambda t, on: t["x"].embedding_bag(IDS, device=on).embedding_bag([[0, 299]]),
}
MISTAKES = [
    lambda t: t["x"][[0, 1000]],
    lambda t: t["x"][-1001],
    lambda t: t["x"][0, 0, 0],
    lambda t: t["x"][np.ones(333, bool)],
    lambda t: t["x"][::2][[500]][:0],
    lambda t: t["cube"][t["ids"]],
    lambda t: t["x"].gather(0, [[0, 1]]),
    lambda t: t["x"].embedding_bag([[0, 1000]]),
    lambda t: t["cube"].embedding_bag(IDS),
    lambda t: t["x"].tril(device="cuda:7"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    for name, array in TENSORS.items():
        np.save(folder / name, array)
    return folder


@pytest.fixture(scope="module")
def cluster(folder):
    with Cluster(folder, "--shard-above=1KiB") as running:
        running.await_peers()
        yield running


@pytest.fixture(scope="module")
def one(folder):
    with Server("--load", folder) as server, gatherd.connect(server.address) as client:
        yield client


def tensors_of(gd):
    return {tensor.name: tensor.lazy for tensor in gd.tensors()}


def assert_reads_as_one_server(gd, one, device=None):
    ours, theirs = tensors_of(gd), tensors_of(one)
    programs = {name: program(ours, device) for name, program in PROGRAMS.items()}
    together = gd.run(programs)
    for name, program in PROGRAMS.items():
        expected = one.run(program(theirs, None))
        assert_same(gd.run(programs[name]), expected)
        assert_same(together[name], expected)
        assert_same(gd.run(gd.put(programs[name])), expected)
    assert_same(gd.tensor("x")[IDS[0]], X[IDS[0]])


@pytest.mark.parametrize("shared_memory", [True, False])
def test_any_server_gives_the_same_bytes_and_errors(cluster, one, shared_memory):
    def failure(gd, mistake):
        with pytest.raises(gatherd.Error) as raised:
            gd.run(mistake(tensors_of(gd)))
        return raised.type, raised.value.reason, str(raised.value)

    for server in cluster:
        with gatherd.connect(server.address, shared_memory=shared_memory) as gd:
            assert (gd.transport == "shared_memory") == shared_memory
            shapes = {tensor.name: tensor.shape for tensor in gd.tensors()}
            assert shapes == {name: array.shape for name, array in TENSORS.items()}
            assert_reads_as_one_server(gd, one)
            for mistake in MISTAKES:
                assert failure(gd, mistake) == failure(one, mistake)


def test_mapped_shards_and_steps_on_a_gpu(folder, one):
    def with_stand_ins(*flags, listen):
        return StandInServer(*flags, "--listen", listen)

    with (
        Cluster(folder, "--shard-above=1KiB", shards=2, how="--map", server=with_stand_ins) as two,
        gatherd.connect(two.address) as gd,
    ):
        assert_reads_as_one_server(gd, one)
        assert_reads_as_one_server(gd, one, "cuda:0")
        assert gd.put(gd.tensor("x").lazy.tril(device="cuda:0")).device == "cuda:0"


def test_many_lookups_at_once_get_their_own_rows_and_errors(cluster):
    async def look_up_all():
        async with gatherd.aio.connect(cluster.address) as gd:
            table = await gd.tensor("x")
            return await asyncio.gather(*(table[ids + 9] for ids in IDS), return_exceptions=True)

    for ids, answer in zip(IDS + 9, asyncio.run(look_up_all()), strict=True):
        if ids.max() < len(X):
            assert_same(answer, X[ids])
        else:
            assert isinstance(answer, gatherd.OutOfRangeError)


def test_stock_stubs_and_tritons_client(cluster):
    inputs = [{"resident": {"name": "x"}}, stock.inline(IDS.ravel())]
    request = stock.request(inputs, {"index_select": {"index": 1}})
    with stub_of(cluster.address) as stub:
        [result] = stub.Run(request).results
        assert result.data == X[IDS].tobytes()
        answer = stub.RunStream(iter([stock.pb.RunStreamRequest(request=request)]))
        outcome, _, data = stock.read_answer(answer)
        assert (outcome.code, data) == (0, X[IDS].tobytes())
    with triton.InferenceServerClient(cluster.address) as client:
        ids = triton.InferInput("index0", IDS.shape, "INT64").set_data_from_numpy(IDS)
        assert_same(client.infer("x.index", [ids]).as_numpy("output").copy(), X[IDS])


def test_the_list_says_which_shard_has_which_rows(cluster, one):
    with stub_of(cluster.servers[1][0].address) as stub:
        shards = list_shards(stub)
    assert [[shard.address] for shard in shards] == cluster.addresses
    assert [(shard.own, shard.error) for shard in shards] == [(False, ""), (True, ""), (False, "")]
    ranges = [{rows.tensor: (rows.begin, rows.end) for rows in shard.rows} for shard in shards]
    assert list(ranges[0]) == sorted(TENSORS.keys() - {"small"})
    assert [each["x"] for each in ranges] == [(0, 333), (333, 666), (666, 1000)]
    assert [each["two_rows"] for each in ranges] == [(0, 0), (0, 1), (1, 2)]
    with stub_of(one.address) as stub:
        assert not list_shards(stub)


@contextlib.contextmanager
def traffic_to_peers(cluster):
    """Gives a list, which afterwards has the calls and the bytes of each."""
    with stub_of(cluster.address) as stub:
        traffic, before = [], list_shards(stub)
        yield traffic
        for old, new in zip(before[1:], list_shards(stub)[1:], strict=True):
            traffic.append((new.calls - old.calls, new.bytes - old.bytes))


def test_a_shard_is_asked_once_and_for_each_row_once(cluster):
    row, plane = X[0].nbytes, TENSORS["cube"][0].nbytes
    ids = np.array([999, 400, 0, 999, 700, 400, -1] * 50)
    with gatherd.connect(cluster.address) as gd:
        t = tensors_of(gd)
        for read, expected in [
            (lambda: gd.tensor("x")[ids], [(1, row), (1, 2 * row)]),
            (lambda: gd.run(t["x"].embedding_bag(ids % 1000, [0, 9])), [(1, row), (1, 2 * row)]),
            (lambda: gd.run(t["x"][ids], t["cube"][[49, 49]]), [(1, row), (1, 2 * row + plane)]),
            (lambda: gd.run(t["x"][[0, 400]]), [(1, row), (0, 0)]),
            (lambda: gd.run(t["x"][:333], t["small"]), [(0, 0), (0, 0)]),
        ]:
            with traffic_to_peers(cluster) as traffic:
                read()
            assert traffic == expected


def test_fortran_order_and_big_endian_files(tmp_path):
    cube = arange(7, 5, 3, dtype=np.complex64) * (1 + 2j)
    forms = {"f": np.asfortranarray(cube), "b": cube.astype(">c8"), "fb": cube.astype(">c8", "F")}
    for name, array in forms.items():
        np.save(tmp_path / name, array)
    with Cluster(tmp_path, "--shard-above=0B") as cluster, gatherd.connect(cluster.address) as gd:
        for name in forms:
            assert_same(gd.tensor(name)[::-1], cube[::-1])


@pytest.fixture(scope="module")
def small_servers(tmp_path_factory):
    """A table of 73 MiB, with more rows than one fetch has runs."""
    table = np.random.default_rng(0).random((300_000, 64), np.float32)
    np.save(path := tmp_path_factory.mktemp("large") / "x.npy", table)
    with Cluster(path, "--memory-limit=72MiB") as cluster:
        path.unlink()
        yield cluster, table


@pytest.mark.parametrize("shared_memory", [True, False])
def test_tables_and_results_past_each_servers_memory(small_servers, shared_memory):
    cluster, table = small_servers
    ids = np.random.default_rng(1).integers(len(table), size=len(table))
    with gatherd.connect(cluster.address, shared_memory=shared_memory) as gd:
        x = gd.tensor("x").lazy
        with traffic_to_peers(cluster) as traffic:
            assert_same(gd.run(x[ids]), table[ids])
        assert all(5 <= calls < 74 for calls, _ in traffic)  # The result has 74 chunks.
        columns, rest = gd.run(x[::-1, 3], x[1::3])
        assert_same(columns, table[::-1, 3])
        assert_same(rest, table[1::3])


def test_one_bag_past_each_servers_memory_is_summed_in_order(small_servers):
    cluster, table = small_servers
    ids = np.random.default_rng(2).permutation(len(table))
    with gatherd.connect(cluster.address) as gd:
        total = gd.tensor("x").embedding_bag(ids, [0], "sum")
    assert_same(total, np.add.accumulate(table[ids])[-1:])


def test_rows_longer_than_a_fetch_and_offsets_past_32_bits(tmp_path):
    shape = (1001, 4 * MIB + 5)
    table = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int32, shape)
    table[-1] = row = np.arange(shape[1], dtype=np.int32)
    table[500, -3:] = 7
    del table
    with Cluster(tmp_path, how="--map") as cluster, gatherd.connect(cluster.address) as gd:
        x = gd.tensor("x")
        assert_same(x[np.array([1000, 1000])], [row, row])
        assert_same(x[::500, -2:], np.array([[0, 0], [7, 7], row[-2:]], np.int32))
