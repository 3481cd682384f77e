"""Calls that cross shared memory and no gRPC, from our client and from ones that misbehave."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gatherd
from support import local, stock
from support.arrays import arange, assert_same
from support.local import FULL, MORE, SLOT_BYTES, LocalCall
from support.proxy import Proxy
from support.servers import Server, eventually, memory_used
from support.stock import pb

TABLE = arange(1024, 128)
IDS = np.arange(16) * 37


@pytest.fixture
def server():
    with Server("--max-message-size=4MiB") as running:
        yield running


@pytest.fixture
def gd(server):
    with gatherd.connect(server.address) as client:
        yield client


@pytest.fixture
def table(gd):
    return gd.put(TABLE, name="t")


@pytest.fixture
def channel(stub):
    return local.channel_of(stub)


def lookup_of(ids):
    inputs = [{"resident": {"name": "t"}}, {"streamed": stock.type_of(ids)}]
    program = stock.request(inputs, {"index_select": {"index": 1}})
    return pb.RunManyRequest(messages=[{"request": program, "id": 1, "chunk": ids.tobytes()}])


def code(name):
    return grpc.StatusCode[name].value[0]


def test_every_verb_works_while_grpc_is_cut_off(server):
    with Proxy(server.address) as proxy, gatherd.connect(proxy.address) as gd:
        proxy.refusing = True
        proxy.reset()
        named, unnamed = gd.put(TABLE, name="t"), gd.put(TABLE)
        assert_same(named[IDS], TABLE[IDS])
        assert_same(unnamed[::-1], TABLE[::-1])
        assert [each.name for each in gd.tensors()] == [gd.tensor("t").name]
        gd.drop("t")
        with pytest.raises(KeyError) as caught:
            gd.tensor("t")
        eventually(lambda: server.logged("request failed"))
        (line,) = server.logged("request failed")
        assert (line["request_id"], line["peer"]) == (
            caught.value.request_id,
            f"local:{os.getpid()}",
        )
        del unnamed
        eventually(lambda: memory_used(gd) == 0)


@pytest.mark.parametrize("count", [1, 127, 128, 129, 9000])
def test_messages_of_any_number_of_slots_cross_whole(table, channel, count):
    ids = np.arange(count) % 1024
    with LocalCall(channel, "RunMany") as call:
        for _ in range(5):  # Round the ring.
            call.send(lookup_of(ids))
            answers = []
            while not (answers and answers[-1].HasField("outcome")):
                answers += call.receive(pb.RunManyResponse).messages
            assert stock.read_answer(answers)[2] == TABLE[ids].tobytes()


def test_the_key_and_the_token_are_both_needed():
    tokens = {"GATHERD_TOKEN": "write", "GATHERD_READ_TOKEN": "read"}
    with Server(env=os.environ | tokens) as server, grpc.insecure_channel(server.address) as line:
        channel = local.channel_of(
            stock.pb_grpc.TensorServiceStub(line), [("authorization", "Bearer read")]
        )
        for key in ("", "0" * 32, channel.key[:-1]):
            with LocalCall(channel, "ListTensors", key=key, authorization="Bearer write") as call:
                assert call.ending().code == code("PERMISSION_DENIED")
                assert not call.accepted()
        for method in ("ListTensors", "RunMany", "OpenLease", "OpenArena"):
            with LocalCall(channel, method, authorization="Bearer wrong") as call:
                assert call.ending().code == code("UNAUTHENTICATED")
        with gatherd.connect(server.address, token="read") as gd:
            assert gd.transport == "shared_memory"
            with pytest.raises(PermissionError, match="read-only"):
                gd.put([1], name="t")


@pytest.mark.parametrize("rings", [{"seals": 0}, {"size": 4096}])
def test_memory_that_could_crash_the_server_is_refused(table, channel, rings):
    with LocalCall(channel, "RunMany", local.make_rings(**rings)) as call:
        assert call.ending() == pb.Outcome()
    assert_same(table[IDS], TABLE[IDS])


@pytest.mark.parametrize("state", [5, FULL | (SLOT_BYTES + 1), FULL | MORE | 5, 2**32 - 1])
def test_a_slot_that_makes_no_sense_ends_its_call(channel, state):
    with LocalCall(channel, "RunMany") as call:
        call.give_slot(b"", state)
        assert "no valid message" in call.ending().message


def test_a_message_without_end_is_refused_at_the_limit(channel):
    with LocalCall(channel, "RunMany") as call:
        for _ in range(65):
            call.give_slot(b"", FULL | MORE | SLOT_BYTES)
        assert "--max-message-size" in call.ending().message


@pytest.mark.parametrize("whole", [False, True])
def test_parked_messages_are_bounded_and_give_way_to_other_clients(whole):
    flags = ("--memory-limit=128MiB", "--max-message-size=4MiB", "--threads=2")
    # Its first answer fills the ring, and so the rest of the batch stays.
    batch = pb.RunManyRequest()
    for number in range(1, 200):
        batch.messages.add().CopyFrom(lookup_of(np.arange(48)).messages[0])
        batch.messages[-1].id = number
    batch.messages.add(id=200, chunk=bytes(3 << 20))
    with (
        Server(*flags) as server,
        gatherd.connect(server.address) as gd,
        grpc.insecure_channel(server.address) as line,
        contextlib.ExitStack() as stack,
    ):
        gd.put(arange(64, 128), name="t")
        unnamed = gd.put([7])
        channel = local.channel_of(stock.pb_grpc.TensorServiceStub(line))
        calls = [stack.enter_context(LocalCall(channel, "RunMany")) for _ in range(12)]
        for call in calls:
            if whole:
                call.send(batch)
            for _ in range(0 if whole else 48):
                call.give_slot(b"", FULL | MORE | SLOT_BYTES)
        assert "the local channel's buffers" in calls[0].ending().message
        large = np.zeros(40 << 20, np.uint8)  # Too much for a block, so it crosses the ring.
        assert gd.put(large).shape == large.shape
        assert unnamed[0] == 7


def test_an_unknown_method_is_named(channel):
    with LocalCall(channel, "RunStream") as call:
        assert call.ending().message == 'the local channel has no method "RunStream"'


def test_a_call_that_never_sends_its_request_is_ended():
    with Server("--stall-timeout=0.2") as server, grpc.insecure_channel(server.address) as line:
        channel = local.channel_of(stock.pb_grpc.TensorServiceStub(line))
        with LocalCall(channel, "GetTensor") as call:
            assert "--stall-timeout" in call.ending().message


def test_connections_that_say_nothing_crowd_nobody_out(server, gd, table, channel):
    before = server.descriptors()
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect("\0" + channel.socket)
        assert_same(gd.tensor("t")[IDS], TABLE[IDS])
        assert gd.transport == "shared_memory"
        eventually(lambda: server.descriptors() <= before + 128)


def scribble(call, rng):
    """Sends requests that are nearly right, while it writes all over both rings."""
    valid = lookup_of(np.arange(rng.choice([4, 16, 3000])) % 1024).SerializeToString()
    states = [ring + 64 + n * local.SLOT_STRIDE for ring in (0, local.RING_BYTES) for n in range(4)]
    for turn in range(40):
        slot = states[turn % 4]
        message = bytearray(valid)
        if rng.random() < 0.2:
            message[rng.randrange(min(len(message), 60))] = rng.randrange(256)
        call.memory[slot + 4 : slot + 4 + len(message)] = message
        call.memory[slot : slot + 4] = (FULL | len(message)).to_bytes(4, "little")
        call.wake()
        place = rng.choice([0, local.RING_BYTES, slot + rng.randrange(200), *states[4:] * 2])
        call.memory[place : place + 4] = rng.choice([bytes(4), rng.randbytes(4)])
        os.sched_yield()


def test_garbage_in_a_ring_harms_only_its_writer(server, gd, table, channel):
    def misbehave():
        for seed in range(300):
            with LocalCall(channel, "RunMany") as call:
                scribble(call, random.Random(seed))

    at_rest, descriptors = memory_used(gd), server.descriptors()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(misbehave)
        while not done.done():
            assert_same(table[IDS], TABLE[IDS])
        done.result()
    assert server.logged("request failed")
    eventually(lambda: memory_used(gd) <= at_rest and server.descriptors() <= descriptors)


def test_clients_that_are_killed_at_any_moment_leave_nothing(server, gd, table):
    code = """if True:
        import itertools, os, random, signal, sys, time, numpy as np, gatherd
        table = gatherd.connect(sys.argv[1]).tensor("t")
        for seed in range(40):
            if (child := os.fork()) == 0:
                for size in itertools.cycle([16, 200, 9000]):
                    ids = np.arange(size) % 1024
                    kept = table._client.put(table[ids])
            time.sleep(random.Random(seed).uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL"""
    at_rest, descriptors = memory_used(gd), server.descriptors()
    with subprocess.Popen([sys.executable, "-c", code, server.address]) as killer:
        while killer.poll() is None:
            assert_same(table[IDS], TABLE[IDS])
            time.sleep(0.001)
    assert killer.returncode == 0
    eventually(lambda: memory_used(gd) <= at_rest and server.descriptors() <= descriptors)


def test_the_channel_of_a_restarted_server_is_found_and_its_old_name_is_not_trusted():
    with Server() as first, grpc.insecure_channel(first.address) as line:
        gd = gatherd.connect(first.address, token="secret")
        name = local.channel_of(stock.pb_grpc.TensorServiceStub(line)).socket
    with contextlib.ExitStack() as stack:
        stack.enter_context(Server(listen=first.address))
        if os.geteuid() == 0:
            code = "import os, socket, sys; os.setuid(65534); s = socket.socket(socket.AF_UNIX);"
            code += "s.bind('\\0' + sys.argv[1]); s.listen(); print(flush=True);"
            code += "print(s.accept()[0].recv(999))"
            command = [sys.executable, "-c", code, name]
            stranger = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(stranger.kill)
            stranger.stdout.readline()
        stack.enter_context(gd)
        assert_same(gd.put(TABLE)[IDS], TABLE[IDS])
        eventually(lambda: gd.index([7], 0) == 7 and gd.transport == "shared_memory")
        if os.geteuid() == 0:
            assert stranger.stdout.readline() == b"b''\n"


@pytest.mark.parametrize("shared_memory", [True, False])
def test_the_short_cut_for_rows_answers_as_a_program_does(server, shared_memory):
    rng = np.random.default_rng(0)
    with gatherd.connect(server.address, shared_memory=shared_memory) as gd:
        table = gd.put(TABLE, name="t")
        for _ in range(300):
            # The name gets other tensors, of which the handle knows nothing.
            x = arange(*rng.choice([0, 1, 3, 40], rng.integers(4)), dtype=np.int16)
            gd.put(x, name="t")
            ids = rng.integers(-3, 4, rng.choice([0, 1, 2, 20], rng.integers(3)))
            ids = np.asarray(ids, rng.choice(["<i8", "<i4", ">i8", "<i2"])).T
            try:
                expected = gd.run(table.lazy[...][ids])
            except gatherd.Error as error:
                with pytest.raises(type(error)):
                    table[ids]
            else:
                assert_same(table[ids], expected)
                assert_same(expected, np.asarray(x[ids]))
