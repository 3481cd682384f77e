"""How long unnamed tensors live, when connections break and processes stop."""

import contextlib
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gatherd
from support.proxy import Proxy
from support.servers import Server, eventually, memory_used
from support.stock import inline, pb, pb_grpc, request


@contextlib.contextmanager
def watched(*flags, **options):
    """Yields a server, and a function that counts its tensors."""
    with Server("--metrics-listen=127.0.0.1:0", *flags, **options) as server:
        yield server, lambda: server.metrics()["gatherd_resident_tensors"]


@contextlib.contextmanager
def owner_process(address):
    """Yields it and a copy of its handle. Given a line, it prints its tensor."""
    code = """if True:
        import pickle, sys, gatherd
        handle = gatherd.connect(sys.argv[1], shared_memory=False).put([7])
        print(pickle.dumps(handle).hex(), flush=True)
        input()
        print(handle[0])"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, address], **pipes) as owner:
        try:
            yield owner, pickle.loads(bytes.fromhex(owner.stdout.readline()))
        finally:
            owner.kill()


def causes(server):
    return [line["cause"] for line in server.logged("a lease ended")]


@pytest.mark.parametrize("shared_memory", [False, True])
def test_an_idle_client_resumes_its_lease_after_each_reset(shared_memory):
    with (
        Server("--lease-grace=3") as server,
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=shared_memory) as gd,
    ):
        first = gd.put([1])
        proxy.reset()
        assert first[0] == 1
        second = gd.put([2])
        proxy.reset()
        time.sleep(3.5)
        assert (first[0], second[0]) == (1, 2)
        assert causes(server) == []


def test_a_lease_that_runs_out_is_logged_and_named_as_the_cause():
    with (
        Server("--lease-grace=0.2") as server,
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=False) as gd,
    ):
        lost = gd.put([1])
        proxy.refusing = True
        proxy.reset()
        eventually(lambda: causes(server))
        proxy.refusing = False
        with pytest.raises(KeyError, match=r"connection broke.*--lease-grace"):
            lost[0]
        (line,) = server.logged("a lease ended")
        assert (line["level"], line["tensors"], line["bytes"]) == ("warning", 1, 8)
        assert gd.put([2])[0] == 2


def test_each_end_of_a_tensor_has_its_own_words():
    with Server() as server:
        with gatherd.connect(server.address) as gd:
            dropped, kept = gd.put([1]), gd.put([2])
            gd.drop(dropped)
            with pytest.raises(KeyError, match="it was dropped"):
                dropped[0]
            copy = pickle.loads(pickle.dumps(kept))
        with pytest.raises(KeyError, match="its client closed"):
            copy[0]
    with Server(listen=server.address), pytest.raises(KeyError, match="restarted"):
        copy[0]


@pytest.mark.parametrize(
    ("listen", "cause"), [("127.0.0.1:0", "process ended"), ("unix:{}/s", "connection ended")]
)
def test_a_death_on_the_servers_host_ends_a_lease_at_once(tmp_path, listen, cause):
    with (
        Server("--lease-grace=3600", listen=listen.format(tmp_path)) as server,
        owner_process(server.address) as (owner, copy),
    ):
        assert copy[0] == 7
        owner.kill()
        eventually(lambda: causes(server))
        with pytest.raises(KeyError, match=cause):
            copy[0]


@pytest.mark.large
def test_a_suspended_client_keeps_its_tensors():
    with (
        Server("--stall-timeout=0.5", "--lease-grace=0.1") as server,
        owner_process(server.address) as (owner, _),
    ):
        owner.send_signal(signal.SIGSTOP)
        time.sleep(25)  # Past the 20 s in which a probe must be answered.
        owner.send_signal(signal.SIGCONT)
        assert owner.communicate("\n")[0] == "7\n"


def test_freeing_waits_for_no_server_and_outlasts_a_broken_connection():
    with (
        watched() as (server, tensors),
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address) as gd,
        ThreadPoolExecutor() as pool,
    ):
        kept, handles = gd.put([0]), [gd.put([n]) for n in range(200)]
        with server.stalled():
            pool.submit(handles.clear).result(30)
            proxy.reset()
        eventually(lambda: tensors() == 1)
        assert kept[0] == 0


def test_the_next_put_has_the_room_of_a_freed_tensor():
    table = np.ones(40 << 20, np.uint8)
    with (
        Server("--memory-limit=64MiB") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
    ):
        for _ in range(10):
            assert gd.put(table)[0] == 1
        assert memory_used(gd) == 0


def test_a_put_whose_answer_is_lost_leaves_no_tensor():
    with (
        watched() as (server, tensors),
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=False) as gd,
    ):
        kept = gd.put([0])
        for _ in range(100):
            kept[0]  # So that the put needs no ping before it.
            proxy.losing_answers = True
            with pytest.raises(TimeoutError):
                gd.put([1], timeout=0.05)
            proxy.losing_answers = False
            proxy.reset()
            if (
                server.metrics().get('gatherd_requests_total{device="cpu",op="put",status="OK"}')
                > 1
            ):
                break
        else:
            pytest.fail("no put reached the server")
        eventually(lambda: tensors() == 1)


def test_stock_stubs_resume_and_release():
    with watched() as (server, tensors), grpc.insecure_channel(server.address) as channel:
        stub = pb_grpc.TensorServiceStub(channel)

        def put(ticket):
            outputs = [{"store": {}}]
            stored = request([inline(np.ones(1))], outputs=outputs, lease=lease, ticket=ticket)
            return stub.Run(stored).stored[0].ref.id

        first = stub.OpenLease(pb.OpenLeaseRequest(resumable=True))
        lease = next(first).lease
        ids = [put(ticket) for ticket in (0, 1, 2)]
        first.cancel()
        second = stub.OpenLease(pb.OpenLeaseRequest(resume=lease))
        assert next(second).lease == lease

        # A tensor's id does not give its lease away.
        stub.Release(pb.ReleaseRequest(lease=ids[0], ids=ids, end=True))
        assert tensors() == 3
        stub.Release(pb.ReleaseRequest(lease=lease, ids=[ids[2], "other"], tickets=[0, 1, 3]))
        assert tensors() == 1
        with pytest.raises(grpc.RpcError, match="ticket"):
            put(3)

        stub.Release(pb.ReleaseRequest(lease=lease, end=True))
        assert tensors() == 0
        with pytest.raises(grpc.RpcError, match="the lease has ended: its client closed"):
            next(stub.OpenLease(pb.OpenLeaseRequest(resume=lease)))
