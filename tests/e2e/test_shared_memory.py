"""Shared memory between a client and a server on one host."""

import contextlib
import mmap
import os
import resource
import socket
import struct
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import gatherd
from support import local, stock
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used
from support.stock import pb

MIB = 1 << 20
TABLE = arange(1024, 256, dtype=np.int32)  # 1 MiB.


@pytest.fixture
def server():
    with Server("--memory-limit", "256MiB", "--shared-memory-limit", "64MiB") as running:
        yield running


@pytest.fixture
def gd(server):
    with gatherd.connect(server.address) as client:
        yield client


@pytest.fixture
def table(gd):
    return gd.put(TABLE, name="t")


def is_shared(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return "memfd:gatherd" in line
    raise AssertionError("the array is not mapped")


def rolled(table, shift):
    return table[(np.arange(1024) + shift) % 1024]


def test_shared_memory_is_found_unless_it_is_turned_off(server, gd, table):
    assert gd.transport == "shared_memory"
    assert is_shared(table[::-1])
    assert not is_shared(table[0])
    with gatherd.connect(server.address, shared_memory=False) as plain:
        assert plain.transport == "grpc"
        assert not is_shared(plain.tensor("t")[::-1])


@pytest.mark.skipif(
    subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0,
    reason="needs a network namespace",
)
def test_a_client_that_cannot_reach_the_socket_uses_grpc(tmp_path):
    with Server(listen=f"unix:{tmp_path}/s") as server:
        code = f"import gatherd; gd = gatherd.connect({server.address!r});"
        code += "print(gd.transport, gd.run([1] * 99999).sum())"
        output = subprocess.check_output(
            ["unshare", "--net", sys.executable, "-c", code], text=True
        )
    assert output == "grpc 99999\n"


def test_a_block_is_reused_only_when_its_last_view_has_gone(table):
    row = table[::-1][5]
    address = row.ctypes.data - 5 * row.nbytes
    assert rolled(table, 1).ctypes.data != address
    assert_same(row, TABLE[-6])
    del row
    assert address in [result.ctypes.data for result in (rolled(table, 2), rolled(table, 3))]


def test_inputs_and_results_of_any_width_share_blocks(gd):
    arrays = [arange(300_001, dtype=np.uint8), arange(3, dtype=np.complex128), arange(0), arange(7)]
    for result, x in zip(gd.run(*(gd.lazy(x)[::-1] for x in arrays)), arrays, strict=True):
        assert_same(result, x[::-1])
        assert result.flags.aligned


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_results_outlive_the_client_and_the_server(ending):
    server = Server()
    with gatherd.connect(server.address) as gd:
        kept = gd.index(TABLE, np.s_[::-1])
        assert is_shared(kept)
        if ending == "kill":
            server.process.kill()
    server.process.terminate()
    server.process.wait()
    assert_same(kept, TABLE[::-1])
    kept += 1


def test_a_client_that_keeps_every_result_works_and_starves_nobody(server, gd, table):
    kept = [rolled(table, shift) for shift in range(100)]
    assert 8 <= sum(map(is_shared, kept)) <= 16
    assert memory_used(gd) <= 17 * MIB
    with gatherd.connect(server.address) as other:
        assert is_shared(other.tensor("t")[::-1])
    for shift, result in enumerate(kept):
        assert_same(result, rolled(TABLE, shift))


def test_a_client_that_hoards_gets_copies_and_holds_few_blocks(gd, table):
    kept = [table[start : start + 64] for start in range(100)]
    assert [is_shared(result) for result in kept] == [True] * 16 + [False] * 84
    assert memory_used(gd) < 5 * MIB
    for start, result in enumerate(kept):
        assert_same(result, TABLE[start : start + 64])
    kept.clear()
    assert is_shared(table[:64])


def test_small_results_that_are_kept_leave_room_for_large_ones(table):
    kept = [table[:32] for _ in range(100)]
    assert is_shared(kept[0])
    assert is_shared(table[::-1])


def test_all_clients_together_stay_within_the_limit(server, gd, table):
    with contextlib.ExitStack() as stack:
        handles = [
            stack.enter_context(gatherd.connect(server.address)).tensor("t") for _ in range(6)
        ]
        kept = [handle[::-1] for handle in handles for _ in range(16)]
        # The server may still hold the last chunk that it sent.
        eventually(lambda: 50 * MIB < memory_used(gd) <= 65 * MIB, seconds=5)
    assert all(np.array_equal(result, TABLE[::-1]) for result in kept)
    kept.clear()
    eventually(lambda: memory_used(gd) < 3 * MIB)


def test_idle_blocks_are_freed_in_time_and_kept_ones_never(gd, table):
    kept = table[::-1]
    gd.index(np.zeros(4 * MIB, np.uint8), ...)
    assert memory_used(gd) > 10 * MIB
    eventually(lambda: memory_used(gd) < 3 * MIB)
    assert_same(kept, TABLE[::-1])
    assert_same(rolled(table, 1), rolled(TABLE, 1))
    assert_same(gd.tril(TABLE), np.tril(TABLE))
    assert is_shared(table[::-1])


def test_one_input_block_serves_call_after_call():
    with Server("--log-level", "debug") as server, gatherd.connect(server.address) as gd:
        for rows in (1024, 20, 500, 1024):
            assert_same(gd.tril(TABLE[:rows] + rows), np.tril(TABLE[:rows] + rows))
        eventually(lambda: server.errors().count('"tril"') == 4)
        assert server.errors().count('"lend_block"') == 1


@pytest.mark.parametrize("last", [-1, 2**31, 2**32 + 1, -(2**32)])
def test_long_indices_keep_their_values_in_a_block(gd, last):
    x, ids = arange(5), np.append(np.arange(50_000) % 10 - 5, last)
    if last == -1:
        assert_same(gd.index(x, ids), x[ids])
        return
    with pytest.raises(IndexError, match=rf"key\[0\]\[50000\] is {last}, but"):
        gd.index(x, ids)


def test_an_index_past_int32_still_travels_in_a_block(gd):
    # Only an index that the server received as a stream takes memory of its own there.
    ids, empty = np.full(100_000, 2**40), gd.put(np.empty((2**41, 0), np.uint8))
    empty[ids]
    before = gd.devices()[0].bytes_allocated
    assert empty[ids - 2**41].shape == (100_000, 0)
    assert gd.devices()[0].bytes_allocated - before == ids.nbytes  # Its table.


@pytest.mark.parametrize("resident", [False, True])
def test_steps_that_read_one_index_share_its_memory(gd, resident):
    x, ids = np.arange(5, dtype=np.uint8), np.arange(100_000) % 5
    data, index = gd.put(x).lazy, gd.put(ids).lazy if resident else gd.lazy(ids)
    before = gd.devices()[0].bytes_allocated
    for result in gd.run(*(data[index] for _ in range(40))):
        assert_same(result, x[ids])
    assert gd.devices()[0].bytes_allocated - before < 40 * ids.size + 3 * ids.nbytes


def test_an_index_that_is_also_data_keeps_its_dtype(gd):
    ids = np.arange(50_000)[::-1].copy()
    sent, empty = gd.lazy(ids), gd.lazy(arange(0))
    nothing, picked = gd.run(empty[...], sent[sent])
    assert_same(picked, ids[ids])
    assert nothing.size == 0
    assert_same(gd.run(gd.lazy(ids + 1)[sent], sent)[1], ids)


def test_blocks_never_cost_a_put_its_memory(gd):
    gd.index(np.zeros(7 * MIB, np.uint8), ...)
    big = gd.put(np.ones(244 * MIB, np.uint8))
    assert gd.put(np.ones(10 * MIB, np.uint8))[-1] == big[-1] == 1


def test_a_stored_input_does_not_follow_its_block(gd):
    first = gd.put(gd.lazy(TABLE)[...])
    gd.index(TABLE + 1, 0)
    assert_same(first[...], TABLE)


def test_threads_share_a_client(gd, table):
    def check(shift):
        assert_same(rolled(table, shift), rolled(TABLE, shift))
        assert_same(gd.tril(TABLE + shift), np.tril(TABLE + shift))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(300)))


def test_a_call_that_timed_out_cannot_write_into_a_later_result():
    with Server() as server, gatherd.connect(server.address, timeout=1) as gd:
        table = gd.put(TABLE)
        for _ in range(3):
            table[...]  # Leaves a block for the next call.
            with server.stalled(), pytest.raises(TimeoutError):
                table[np.zeros(1024, int)]
            result = table[::-1]
            eventually(lambda: memory_used(gd) < 2.5 * MIB)
            assert is_shared(result)
            assert_same(result, TABLE[::-1])


def test_shared_memory_comes_back_after_a_shortage_of_descriptors(gd, table):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        result = table[np.zeros(4096, int)]
        assert gd.tensor("t").shape == TABLE.shape  # This needs a socket, and so takes gRPC.
        assert gd.transport == "grpc"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (result == TABLE[0]).all()
    assert not is_shared(result)
    eventually(lambda: is_shared(table[::-1]))
    assert gd.transport == "shared_memory"


def test_shared_memory_comes_back_after_a_refusal():
    def connect():
        with contextlib.suppress(MemoryError):  # A call that has just ended may still count.
            clients.append(gatherd.connect(server.address))
        return clients

    clients = []
    with Server("--max-streams=4") as server, grpc.insecure_channel(server.address) as channel:
        stub = stock.pb_grpc.TensorServiceStub(channel)
        others = [stub.OpenLease(pb.OpenLeaseRequest()) for _ in range(3)]
        for call in others:
            next(call)
        eventually(connect)
        with clients[0] as gd:  # Its stream has the last place, and its arena none.
            assert not is_shared(gd.index(TABLE, np.s_[::-1]))
            for call in others:
                call.cancel()
            eventually(lambda: is_shared(gd.index(TABLE, np.s_[::-1])))


def test_an_arena_that_is_asked_for_over_grpc_seems_to_be_on_another_host(stub):
    opened = next(call := stub.OpenArena(pb.OpenArenaRequest()))
    with socket.socket(socket.AF_UNIX) as side, pytest.raises(ConnectionRefusedError):
        side.connect("\0" + opened.socket)
    call.cancel()


def test_results_are_private_after_a_fork(server, table):
    code = f"""
        import os, gatherd
        table = gatherd.connect({server.address!r}).tensor("t")
        written, dropped = table[::-1], table[::-1]
        expected = dropped.copy()
        go, wait = os.pipe()[::-1]
        if os.fork() == 0:
            os.read(wait, 1)
            same = (written == expected).all() and (dropped == expected).all()
            written[:] = -2
            os._exit(0 if same else 1)
        written[:] = -1
        del dropped
        later = [table[...] for _ in range(20)]
        os.write(go, b"!")
        assert os.wait()[1] == 0
        if os.fork() == 0:
            os._exit(0)
        assert (written == -1).all()
        del written, later
        assert not [line for line in open("/proc/self/maps") if "rw-p" in line and "memfd" in line]
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, timeout=60)


class RawArena(local.RawArena):
    def lend(self, size, revocable=False):
        request = pb.LendBlockRequest(arena=self.id, size=size, revocable=revocable)
        return self.stub.LendBlock(request).block

    def receive(self):
        message, (fd,), _, _ = socket.recv_fds(self.socket, 28, 1)
        *_, size = struct.unpack("<IqQq", message)
        with os.fdopen(fd):
            with pytest.raises(PermissionError):
                os.ftruncate(fd, 0)
            return mmap.mmap(fd, size)

    def run(self, inputs, *steps, block):
        request = stock.request(inputs, *steps, arena=self.id, input_block=block)
        return stock.read_answer(self.stub.RunStream(iter([pb.RunStreamRequest(request=request)])))


def test_a_client_reaches_only_its_own_fresh_blocks(gd, stub):
    gd.index(TABLE, np.s_[::-1])
    gd.close()
    mine, other = RawArena(stub), RawArena(stub)
    block = mine.lend(MIB)
    assert not any(mine.receive()[:])
    streamed = [{"streamed": stock.type_of(TABLE[0])}]
    assert mine.run(streamed, block=block)[0].code == 0
    assert "has not lent" in other.run(streamed, block=block)[0].message
    too_large = [{"streamed": stock.type_of(arange(MIB))}]
    assert "the block has only" in mine.run(too_large, block=block)[0].message
    assert RawArena(stub, greeting="0" * 32).lend(MIB) == 0
    assert mine.lend(2**62) == 0
    with pytest.raises(grpc.RpcError, match="size is -1"):
        mine.lend(-1)


def test_only_a_revocable_block_gives_way_to_a_put(gd, stub):
    arena = RawArena(stub)
    firm, revocable = arena.lend(MIB), arena.lend(12 * MIB, revocable=True)
    big = gd.put(np.ones(246 * MIB, np.uint8))
    streamed = [{"streamed": stock.type_of(TABLE[0])}]
    assert arena.run(streamed, block=firm)[0].code == 0
    outcome = arena.run(streamed, block=revocable)[0]
    assert outcome.code == grpc.StatusCode.FAILED_PRECONDITION.value[0]
    assert "taken that block back" in outcome.message
    assert big[-1] == 1


@pytest.mark.parametrize("readers", [1, 2])
def test_indices_that_change_under_the_server_are_still_checked(gd, stub, readers):
    gd.put(np.full(2, 7, np.uint8), name="t")
    arena = RawArena(stub)
    block = arena.lend(8 * 10_000)  # Few enough for the result to come in a chunk.
    ids = np.frombuffer(arena.receive(), np.int64)[:10_000]
    inputs = [{"resident": {"name": "t"}}, {"streamed": stock.type_of(ids)}]
    with ThreadPoolExecutor(1) as pool:
        steps = [{"index_select": {"index": 1}}] * readers
        answers = pool.submit(lambda: [arena.run(inputs, *steps, block=block) for _ in range(500)])
        while not answers.done():
            for value in (2**45, 0):
                ids[-1] = value
                os.sched_yield()
    outcomes = {(outcome.code, frozenset(data)) for outcome, _, data in answers.result()}
    assert outcomes == {(0, frozenset([7])), (grpc.StatusCode.OUT_OF_RANGE.value[0], frozenset())}


def test_results_that_outlive_their_client_stay_in_the_budget_until_they_go():
    x = arange(1024, 1024)
    with (
        Server("--memory-limit=128MiB") as server,
        gatherd.connect(server.address, shared_memory=False) as watcher,
    ):
        watcher.put(x, name="x")
        at_rest, kept = memory_used(watcher), []
        for _ in range(16):
            with gatherd.connect(server.address) as gd:
                kept.append(gd.tensor("x")[:])
        time.sleep(1.5)  # The server looks once a second.
        # Past the 32 MiB for sharing, they came through gRPC.
        assert 24 << 20 <= memory_used(watcher) - at_rest <= 32 << 20
        assert all(np.array_equal(result, x) for result in kept)
        kept.clear()
        eventually(lambda: memory_used(watcher) == at_rest)
