"""What one shard sends to another, and what it does if the answer is bad or never comes."""

import asyncio
import collections
import contextlib
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used
from support.shards import Cluster, list_shards, reserved_address, stub_of
from support.stock import pb, pb_grpc

X = arange(9, 4)
SPREAD = "--shard-above=0B"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("table") / "x.npy", X)
    return path


def row_request(row):
    inputs = [{"resident": {"name": "x"}}, stock.inline(np.array([row]))]
    return stock.request(inputs, {"index_select": {"index": 1}})


def test_a_dead_shard_fails_only_the_calls_that_touch_it(path):
    with Cluster(path, SPREAD) as cluster:
        cluster.kill(1)
        cluster.restart(0)  # It never sees shard 1 alive.
        with (
            gatherd.connect(cluster.address, timeout=20) as gd,
            grpc.insecure_channel(cluster.address) as channel,
        ):
            table, stub = gd.tensor("x"), pb_grpc.TensorServiceStub(channel)
            listing = stub.ListShards.future(pb.ListShardsRequest())
            named = re.escape(f"shard 1 ({cluster.addresses[1][0]}) does not answer: ")
            with pytest.raises(gatherd.UnavailableError, match=named) as raised:
                table[np.array([0, 4, 8])]
            assert raised.value.reason == "shard_unavailable"
            assert [bool(shard.error) for shard in listing.result().shards] == [False, True, False]
            assert_same(table[[0, 8]], X[[0, 8]])
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
            # The client has not tried again, which would make the failure slow.
            eventually(lambda: raised.value.request_id in cluster.servers[0][0].errors())
            failures = cluster.servers[0][0].logged("request failed")
            assert [line["op"] for line in failures].count("index") == 1

            cluster.start(1)
            eventually(lambda: not list_shards(stub)[1].error)
            assert_same(table[:], X)


def test_calls_that_a_replica_dies_with_go_to_the_other(path):
    with (
        Cluster(path, SPREAD, "--log-level=debug", shards=2, replicas=2) as cluster,
        gatherd.connect(cluster.address) as gd,
        stub_of(cluster.address) as stub,
    ):
        table = gd.tensor("x")

        def both_have_served():
            assert_same(table[8], X[8])
            return all('"op":"read_shard"' in each.errors() for each in cluster.servers[1])

        eventually(both_have_served)
        with cluster.servers[1][0].stalled():
            calls = [stub.Run.future(row_request(8)) for _ in range(8)]
            eventually(lambda: sum(call.done() for call in calls) >= 2)
            assert not all(call.done() for call in calls)
            cluster.kill(1, 0)
        assert [call.result().results[0].data for call in calls] == [X[8].tobytes()] * 8


def test_a_shards_log_has_the_id_of_the_clients_request(path):
    with Cluster(path, SPREAD, "--log-level=debug") as cluster:
        with gatherd.connect(cluster.address) as gd:
            gd.tensor("x")[np.array([4, 8])]

        def ids(server, op):
            return [
                line["request_id"] for line in server.logged("request served") if line["op"] == op
            ]

        router, *peers = cluster
        eventually(lambda: ids(router, "index") and all(ids(peer, "read_shard") for peer in peers))
        assert [ids(peer, "read_shard") for peer in peers] == [ids(router, "index")] * 2


class MockPeers(pb_grpc.TensorServiceServicer):
    """Stands for shards 1 and 2. A test takes their calls, and answers each when it likes."""

    def __init__(self):
        self.calls = queue.Queue()

    def ReadShard(self, request, context):  # noqa: N802
        answers, ended = queue.Queue(), threading.Event()

        def end():
            ended.set()
            answers.put(b"")

        if not context.add_callback(end):
            end()
        self.calls.put(Call(request, context.time_remaining(), answers.put, ended))
        return pb.ReadShardResponse(chunk=answers.get())

    def next_call(self):
        return self.calls.get(timeout=30)


Call = collections.namedtuple("Call", ["request", "seconds_left", "answer", "ended"])


@pytest.fixture
def mocked(path):
    """A real shard 0, and its peers."""
    with contextlib.ExitStack() as stack:
        listener = grpc.server(stack.enter_context(ThreadPoolExecutor(4)))
        pb_grpc.add_TensorServiceServicer_to_server(peers := MockPeers(), listener)
        own, *others = (stack.enter_context(reserved_address()) for _ in range(3))
        for address in others:
            listener.add_insecure_port(address)
        listener.start()
        stack.callback(lambda: listener.stop(0).wait())
        addresses = [f"--shard-address={address}" for address in (own, *others)]
        with Server("--load", path, SPREAD, "--shard=0", *addresses, listen=own) as server:
            yield server, peers


def test_shards_are_asked_at_the_same_time(mocked):
    server, peers = mocked
    with stub_of(server.address) as stub:
        whole = stub.Run.future(stock.request([{"resident": {"name": "x"}}]))
        for call in [peers.next_call(), peers.next_call()]:
            call.answer(np.split(X, 3)[call.request.shard].tobytes())
        assert whole.result().results[0].data == X.tobytes()


def test_an_answer_of_the_wrong_size_is_an_error(mocked):
    server, peers = mocked
    with stub_of(server.address) as stub:
        for size in (0, X[4].nbytes - 1, X[4].nbytes + 1):
            row = stub.Run.future(row_request(4))
            peers.next_call().answer(bytes(size))
            assert re.search(r"shard 1 \(.*wrong size", row.exception().details())


def test_a_forwarded_call_has_the_deadline_and_ends_with_its_request(mocked):
    server, peers = mocked
    with (
        stub_of(server.address) as stub,
        gatherd.connect(server.address, shared_memory=False) as gd,
    ):
        before = memory_used(gd)
        row = stub.Run.future(row_request(4), timeout=500)
        call = peers.next_call()
        assert 400 < call.seconds_left < 510  # gRPC rounds a timeout up.
        assert not call.ended.is_set()
        row.cancel()
        assert call.ended.wait(30)

        async def cancel_a_lookup(shared_memory):
            async with gatherd.aio.connect(server.address, shared_memory=shared_memory) as client:
                lookup = asyncio.ensure_future((await client.tensor("x"))[np.array([4])])
                call = await asyncio.to_thread(peers.next_call)
                lookup.cancel()
                assert await asyncio.to_thread(call.ended.wait, 30)

        for shared_memory in (True, False):
            asyncio.run(cancel_a_lookup(shared_memory))
        with pytest.raises(gatherd.DeadlineExceededError):
            gd.tensor("x").index(4, timeout=0.1)
        eventually(lambda: memory_used(gd) == before)


def test_a_read_with_bad_numbers_is_refused_and_never_forwarded(mocked, server):
    shard, peers = mocked
    with stub_of(shard.address) as stub:
        forwarded = stub.Run.future(row_request(4))
        call = peers.next_call()
        forwarded.cancel()
        good = {"tensor": "x", "type": stock.type_of(X), "version": call.request.reads[0].version}

        def read(shard=0, shards=3, **fields):
            reads = [good | {"length": 4, "starts": [8, 0]} | fields]
            request = pb.ReadShardRequest(shard=shard, shards=shards, reads=reads)
            return stub.ReadShard(request, timeout=30).chunk

        assert read() == X[[2, 0]].tobytes()
        for fields, cause in [
            ({"starts": [12]}, "from 12"),
            ({"starts": [0, 9]}, "from 9"),
            ({"starts": [-1]}, "-1"),
            ({"starts": [2**63 - 1]}, str(2**63 - 1)),
            ({"length": -4}, "-4"),
            ({"length": 2**62}, str(2**62)),
            ({"length": 12, "starts": [0] * 400_000}, "limit|most"),
            ({"type": {"dtype": "DATA_TYPE_FLOAT32", "shape": [2**62, -4]}}, "-4"),
            ({"tensor": "y"}, '"y"'),
            ({"version": "other"}, "other"),
            ({"shard": 7}, "7"),
            ({"shards": 0}, "of 0"),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                read(**fields)
            assert re.search(cause, raised.value.details()), fields.keys()
        assert peers.calls.empty()

    with stub_of(server.address) as stub, pytest.raises(grpc.RpcError, match="--shard"):
        read()
