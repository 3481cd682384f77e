"""Stated limits, overload, and clients that stall."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used
from support.stock import inline, pb, pb_grpc, request

MIB = 2**20
X = arange(3, 3)


@contextlib.contextmanager
def stalled_upload(address, array):
    """Announces a put and sends none of it. Yields the answers."""
    messages = queue.Queue()
    put = request([{"streamed": stock.type_of(array)}], outputs=[{"store": {"name": "stalled"}}])
    messages.put(pb.RunStreamRequest(request=put, more=True))
    with grpc.insecure_channel(address) as channel:
        answers = pb_grpc.TensorServiceStub(channel).RunStream(iter(messages.get, None))
        yield answers
        messages.put(None)


def test_each_limit_allows_its_value_and_names_its_flag():
    def chain(steps):
        lazy = gd.lazy(X)
        for _ in range(steps):
            lazy = lazy.tril()
        return gd.run(lazy)

    cases = [
        ("--max-rank", 5, lambda n: gd.run(np.zeros([1] * n))),
        ("--max-rank", 5, lambda n: gd.index(X, (None,) * (n - 2))),
        ("--max-key-items", 6, lambda n: gd.index(X, (True,) * n)),
        ("--max-steps", 7, chain),
        ("--max-inputs", 4, lambda n: gd.index(np.zeros([1] * 4), ([0],) * (n - 1))),
        ("--max-outputs", 3, lambda n: gd.run(*[gd.lazy(X)] * n)),
        ("--max-result-size", 1000, lambda n: gd.run(np.zeros(n, np.uint8))),
        ("--max-name-size", 8, lambda n: gd.put(X, name="n" * n)),
        ("--max-tensors", 3, lambda n: [gd.put(X, name="n" * (8 - k)) for k in range(n)]),
    ]
    flags = {f"{flag}={limit}" for flag, limit, _ in cases}
    with Server(*flags) as server, gatherd.connect(server.address) as gd:
        for flag, limit, use in cases:
            use(limit)
            with pytest.raises(MemoryError, match=re.escape(f"the limit is {limit} ({flag})")):
                use(limit + 1)


def test_streams_are_limited_until_one_ends():
    with Server("--max-streams=2") as server, grpc.insecure_channel(server.address) as channel:
        stub = pb_grpc.TensorServiceStub(channel)
        leases = [stub.OpenLease(pb.OpenLeaseRequest()) for _ in range(2)]
        assert all(next(lease).lease for lease in leases)

        def answer():
            return stub.Run.future(request([inline(X)]))

        assert answer().code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert "--max-streams" in answer().details()
        leases[0].cancel()
        eventually(lambda: answer().code() == grpc.StatusCode.OK)


def test_a_message_that_grows_when_parsed_is_refused_before():
    with Server("--max-message-size=4MiB") as server:
        before = server.memory("VmHWM")
        with grpc.insecure_channel(server.address) as channel:
            empty_inputs = b"\x0a\x00" * (2 * MIB - 8)
            with pytest.raises(grpc.RpcError, match="16 times --max-message-size"):
                channel.unary_unary("/gatherd.v1.TensorService/Run")(empty_inputs)
        assert server.memory("VmHWM") - before < 64 * MIB


def test_a_request_waits_for_memory_that_another_will_free():
    table = np.ones((40, MIB), np.uint8)
    with (
        Server("--memory-limit=64MiB") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        ThreadPoolExecutor() as pool,
    ):
        with stalled_upload(server.address, table):
            eventually(lambda: memory_used(gd) >= table.nbytes)
            waiting = pool.submit(gd.index, table, (0, 0))
            with pytest.raises(MemoryError, match="--memory-limit"):
                gd.put(np.zeros(65 * MIB, np.uint8))
            assert_same(gd.tril(X), np.tril(X))
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
        assert waiting.result() == 1


def test_a_request_keeps_its_input_block_while_it_waits_for_memory():
    with (
        Server(
            "--memory-limit=48MiB", "--shared-memory-limit=32MiB", "--log-level=debug"
        ) as server,
        gatherd.connect(server.address) as gd,
        ThreadPoolExecutor() as pool,
    ):
        with stalled_upload(server.address, np.ones(40 * MIB, np.uint8)):
            eventually(lambda: memory_used(gd) >= 40 * MIB)
            waiting = pool.submit(gd.index, np.ones((3, MIB), np.uint8), (0, 0))
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
            # Before it refuses, the server takes back every block that it can.
            with pytest.raises(MemoryError):
                gd.put(gd.lazy(arange(1, 1000))[np.zeros(10_000, np.int8)])
        assert waiting.result() == 1
        eventually(lambda: '"index"' in server.errors())
        assert "taken that block back" not in server.errors()


def test_a_waiting_request_goes_on_when_clients_release_their_results():
    with (
        Server("--memory-limit=128MiB", "--shared-memory-limit=128MiB") as server,
        gatherd.connect(server.address) as gd,
        gatherd.connect(server.address, shared_memory=False) as other,
        ThreadPoolExecutor() as pool,
    ):
        held = gd.put(np.ones((1, MIB), np.uint8), name="row")[[0] * 28]
        with stalled_upload(server.address, np.ones(56 * MIB, np.uint8)):
            eventually(lambda: memory_used(gd) >= 84 * MIB)
            waiting = pool.submit(other.put, np.ones(44 * MIB, np.uint8))
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
            del held
            assert waiting.result(15).nbytes == 44 * MIB


def test_stalled_uploads_and_downloads_are_reaped_but_idle_streams_are_not():
    with (
        Server("--stall-timeout=1") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        grpc.insecure_channel(server.address) as channel,
    ):
        unnamed = gd.put(X)
        at_rest = memory_used(gd)
        gd.put(np.zeros(64 * MIB, np.uint8), name="big")
        done = threading.Event()

        def ask_and_wait():
            yield pb.RunStreamRequest(request=request([{"resident": {"name": "big"}}]))
            done.wait()

        download = pb_grpc.TensorServiceStub(channel).RunStream(ask_and_wait())
        next(download)
        gd.drop("big")
        with stalled_upload(server.address, np.zeros(8 * MIB)) as answers:
            with pytest.raises(grpc.RpcError, match="--stall-timeout"):
                next(answers)
            eventually(lambda: memory_used(gd) == at_rest)
        done.set()
        reaped = "cancelling a call that stalled past --stall-timeout"
        eventually(lambda: len(server.logged(reaped)) >= 2)
        assert_same(unnamed[:], X)
        eventually(lambda: len(server.logged("request failed")) == 2)
        for line in server.logged("request failed"):
            assert line["status"] == "DEADLINE_EXCEEDED"
            assert "--stall-timeout" in line["error"]


def test_our_client_is_told_that_its_put_stalled():
    code = """if True:
        import sys, numpy as np, gatherd
        try:
            gatherd.connect(sys.argv[1]).put(np.broadcast_to(np.uint8(1), 1 << 30), name="t")
        except gatherd.UnavailableError as error:
            print(error)"""
    with Server("--stall-timeout=0.5") as server, gatherd.connect(server.address) as gd:
        command = [sys.executable, "-c", code, server.address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            eventually(lambda: memory_used(gd) >= 1 << 30)
            client.send_signal(signal.SIGSTOP)
            eventually(lambda: server.logged("request failed"))
            client.send_signal(signal.SIGCONT)
            assert "--stall-timeout" in client.stdout.read()


def test_an_upload_whose_client_goes_is_logged_as_cancelled():
    with Server() as server, gatherd.connect(server.address) as gd:
        with stalled_upload(server.address, np.zeros(MIB)) as answers:
            eventually(lambda: memory_used(gd) >= MIB)
            answers.cancel()
        eventually(lambda: server.logged("request failed"))
        assert server.logged("request failed")[0]["status"] == "CANCELLED"


@pytest.mark.large
@pytest.mark.parametrize(("clients", "mib"), [(40, 256), (640, 16)])
def test_ten_times_the_memory_limit_at_once(clients, mib):
    table = np.arange(mib * MIB // 4, dtype=np.float32).reshape(-1, 1024)
    ids = np.arange(0, len(table), 16)
    expected = table[ids]
    start = threading.Barrier(clients)

    def demand(number):
        gd = connections[number % 2]
        start.wait()
        try:
            rows = gd.put(table)[ids] if number % 3 else gd.index(table, ids)
        except MemoryError as error:
            return str(error)
        assert_same(rows, expected)
        return "served"

    with Server("--memory-limit=1GiB") as server, ThreadPoolExecutor(clients) as pool:
        connections = [gatherd.connect(server.address, shared_memory=way) for way in (True, False)]
        kept = connections[0].put(X)
        answers = list(pool.map(demand, range(clients)))
        print(f"{answers.count('served')} served; peak {server.memory('VmHWM') / 2**30:.3f} GiB")
        assert {answer for answer in answers if "--memory-limit" not in answer} == {"served"}
        assert answers.count("served") > clients / 2
        assert server.memory("VmHWM") < 1.25 * 2**30
        assert_same(kept[:], X)


@pytest.mark.parametrize("resident_mib", [0, 58])
def test_lookups_pass_a_slow_upload_and_those_that_wait_behind_it(resident_mib):
    ids = np.zeros(33_000, int)  # 258 KiB.
    large = np.zeros((64 - resident_mib) * MIB * 7 // 8, np.uint8)
    with (
        Server("--memory-limit=64MiB") as server,
        gatherd.connect(server.address, shared_memory=False, timeout=20) as gd,
        ThreadPoolExecutor() as pool,
    ):
        table = gd.put(np.ones(max(resident_mib * MIB, 1), np.uint8))
        with stalled_upload(server.address, large):
            eventually(lambda: memory_used(gd) >= table.nbytes + large.nbytes)
            waiting = pool.submit(gd.index, large, 0)
            for _ in range(20):
                assert table[ids].all()
            assert not waiting.done()
        assert waiting.result() == 0


def test_threads_follow_the_affinity_mask_unless_they_are_given():
    def count(*flags):
        with Server(*flags) as server, gatherd.connect(server.address) as gd:
            gd.tril(np.ones((4096, 4096), np.uint8))
            [line] = server.logged("starting")
            return line["threads"], len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        few, many = count(), count("--threads=32")
    finally:
        os.sched_setaffinity(0, cores)
    assert (few[0], many[0]) == (1, 32)
    assert many[1] >= few[1] + 10  # It has 15 more pollers, and a few of gRPC's come and go.
