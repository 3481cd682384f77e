"""Clients and handles in other processes: pickled, and inherited through a fork."""

import base64
import copy
import multiprocessing
import operator
import os
import pickle
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.servers import Server, eventually, memory_used, read_if_alive

# A fresh interpreter forks, since this one has grpcio's threads.
PRELUDE = """
import contextlib, os, signal, sys, threading, traceback
import numpy as np
import gatherd

TABLE = np.arange(1 << 18).reshape(1024, 256)

def in_child(check):
    if (pid := os.fork()) == 0:
        signal.alarm(60)
        try:
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

def failure_of(call):
    try:
        call()
    except gatherd.Error as error:
        return error

def read(table):
    assert (table[::-1] == TABLE[::-1]).all() and table[3, 4] == TABLE[3, 4]
"""


def run_script(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *arguments]
    subprocess.run(command, check=True, timeout=180)


def repickled(value):
    return pickle.loads(pickle.dumps(value))


def test_pickled_copies_reach_a_private_server_and_only_borrow():
    x = arange(3, 3)
    with gatherd.connect() as gd:
        handles = gd.put(x, name="t"), gd.put(x)
        client, *copies = repickled((gd, *handles))
        for handle in copies:
            assert handle.shape == (3, 3)
            assert_same(handle.tril(), np.tril(x))
        assert client.address == gd.address
        client.close()
        del copies, handle
        for handle in handles:
            assert_same(handle[1], x[1])


def test_a_pickled_handle_does_not_keep_its_tensor_but_a_deep_copy_does(gd):
    handle = gd.put([1])
    pickled, deep = repickled(handle), copy.deepcopy(handle)
    del handle
    assert pickled[0] == deep[0] == 1
    del deep
    gd.tensors()  # Waits until it is freed.
    with pytest.raises(KeyError, match="gone"):
        pickled[0]


def test_unpickling_makes_no_call():
    with gatherd.connect() as gd:
        saved = pickle.dumps(gd.put([1], name="t"))
    assert pickle.loads(saved).shape == (1,)


@pytest.fixture(scope="module")
def guarded_table():
    with (
        Server(env=os.environ | {"GATHERD_TOKEN": "secret"}) as server,
        gatherd.connect(server.address, token="secret") as gd,
    ):
        yield gd.put([5, 6], name="t")


def test_a_pickle_takes_its_token_from_the_environment(guarded_table, monkeypatch):
    gd = guarded_table._client
    for value in guarded_table, gd, gatherd.aio.connect(gd.address, token="secret"):
        assert b"secret" not in pickle.dumps(value)
        assert "secret" not in repr(value) + repr(vars(value))
    with pytest.raises(PermissionError):
        pickle.loads(pickle.dumps(guarded_table))[0]
    assert copy.deepcopy(gd).tensor("t")[0] == copy.copy(gd).tensor("t")[0] == 5
    monkeypatch.setenv("GATHERD_TOKEN", "secret")
    assert pickle.loads(pickle.dumps(guarded_table))[0] == 5


def test_processes_that_multiprocessing_starts_or_feeds_get_the_token(guarded_table):
    context = multiprocessing.get_context("spawn")
    started = context.Process(target=operator.getitem, args=(guarded_table, 0))
    started.start()
    started.join()
    assert started.exitcode == 0
    with context.Pool(1) as pool:
        assert pool.apply(operator.getitem, (guarded_table, 1)) == 6


# The handle "t" of a client that has the token "old-token" for "unix:ADDRESS".
PICKLE_OF_FIRST_RELEASE = """
    gAJjZ2F0aGVyZC5fcmVtb3RlClJlbW90ZVRlbnNvcgpxAGNnYXRoZXJkLl9jbGllbnQKQ2xpZW50CnEBY2dhdGhlcmQu
    X3NldHRpbmdzClNldHRpbmdzCnECKYFxA31xBChYBwAAAGFkZHJlc3NxBVgMAAAAdW5peDpBRERSRVNTcQZYBwAAAHRp
    bWVvdXRxB0dAFAAAAAAAAFgNAAAAc2hhcmVkX21lbW9yeXEIiFgFAAAAdG9rZW5xCVgJAAAAb2xkLXRva2VucQpYAwAA
    AHRsc3ELTlgIAAAAcHJvZ3Jlc3NxDIh1YoVxDVJxDmNnYXRoZXJkLl9jb3JlCkhhbmRsZQpxDyhYDAAAAHVuaXg6QURE
    UkVTU3EQWAEAAAB0cRFYAAAAAHESSwVLA4VxE1gDAAAAY3B1cRRLAXRxFVJxFmNnYXRoZXJkLl9saWJyYXJpZXMKTlVN
    UFkKcReHcRhScRku
"""


def test_a_pickle_of_the_first_release_still_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server(listen="unix:ADDRESS", env=os.environ | {"GATHERD_TOKEN": "old-token"}) as server:
        gatherd.connect(server.address, token="old-token").put([5, 6, 7], name="t")
        assert pickle.loads(base64.b64decode(PICKLE_OF_FIRST_RELEASE))[2] == 7


def test_errors_pickle_with_their_request_id(gd):
    with pytest.raises(KeyError) as caught:
        gd.tensor("missing")
    caught.value.request_id = "17"
    error = repickled(caught.value)
    assert type(error) is gatherd.NotFoundError
    assert (str(error), error.request_id) == (str(caught.value), "17")


def test_a_forked_child_uses_everything_and_frees_nothing():
    run_script("""
        environment = os.popen("env").read()
        gd = gatherd.connect()
        named, unnamed = gd.put(TABLE, name="t"), gd.put(TABLE)

        def use():
            read(named), read(unnamed), read(gd.put(TABLE))
            read(gatherd.connect(gd.address).tensor("t"))
            assert gd.transport == "shared_memory"

        def use_with_a_grandchild():
            use(), in_child(use), use()
            with gatherd.connect() as own:
                read(own.put(TABLE))

        in_child(use_with_a_grandchild)
        for call in (use, lambda: None):
            if os.fork() == 0:
                call()
                del unnamed
                sys.exit()  # Runs the finalizers.
            assert os.wait()[1] == 0
        use()
        assert os.popen("env").read() == environment  # Or grpcio would find our settings.
    """)


@pytest.mark.parametrize("form", ["shared_memory", "grpc", "replicas"])
def test_forks_in_mid_call_disturb_neither_side(server, gd, form):
    gd.put(np.arange(1 << 18).reshape(1024, 256), name="forked")
    code = """
        address, down, form = sys.argv[1:]
        # The replica that is down keeps gRPC's timers going.
        address = [address, down] if form == "replicas" else address
        gd = gatherd.connect(address, shared_memory=form == "shared_memory")
        table, done, failures = gd.tensor("forked"), threading.Event(), []
        threading.excepthook = failures.append

        def upload():
            assert (gd.index(np.tile(TABLE, (4, 1)), -1) == TABLE[-1]).all()

        def give_up():
            with contextlib.suppress(TimeoutError):
                gd.tril(TABLE + 1, timeout=0.001)

        def repeat(call):
            while not done.is_set():
                call()

        calls = (lambda: read(table), upload, give_up)
        threads = [threading.Thread(target=repeat, args=[call], daemon=True) for call in calls]
        for thread in threads:
            thread.start()
        for _ in range(20):
            in_child(lambda: [call() for call in calls])
        done.set()
        for thread in threads:
            thread.join()
        assert not failures, failures
    """
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        run_script(code, server.address, f"127.0.0.1:{unheard.getsockname()[1]}", form)
    gd.drop("forked")


def test_a_fork_does_not_wait_for_a_call_to_end():
    code = """
        gd, other = gatherd.connect(sys.argv[1]), gatherd.connect()
        pid, results = int(sys.argv[2]), []
        os.kill(pid, signal.SIGSTOP)
        try:
            waiting = threading.Thread(target=lambda: results.append(gd.index([7], 0)))
            waiting.start()
            waiting.join(0.2)
            in_child(lambda: read(other.put(TABLE)))
        finally:
            os.kill(pid, signal.SIGCONT)
        waiting.join()
        assert results == [7]
    """
    with Server() as server:
        run_script(code, server.address, str(server.process.pid))


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_child_that_closes_what_it_inherited_keeps_its_own_files(shared_memory):
    run_script(f"""
        table = gatherd.connect(shared_memory={shared_memory}).put(TABLE)
        results = [table[:], table[:]]

        def daemon():
            os.closerange(3, 256)
            files = [os.memfd_create("own") for _ in range(40)]
            read(table)
            results.clear()
            table._client.close()
            assert all("memfd:own" in os.readlink(f"/proc/self/fd/{{fd}}") for fd in files)
            assert not any(os.fstat(fd).st_size for fd in files)

        in_child(daemon)
    """)


def test_a_child_needs_a_relay_only_off_the_host_and_replaces_one_that_dies(server):
    code = """
        import glob, pickle
        near, far = (gatherd.connect(sys.argv[1], shared_memory=way) for way in (True, False))

        def children():
            return "".join(open(each).read() for each in glob.glob("/proc/self/task/*/children"))

        def use():
            read(near.put(TABLE))
            read((copy := pickle.loads(pickle.dumps(near))).put(TABLE))  # As in a Pool.
            assert not children()
            table = far.put(TABLE)
            read(table)
            error = failure_of(lambda: far.tensor("missing"))
            assert error.request_id and error.reason == "no_such_tensor"
            os.kill(int(children()), signal.SIGKILL)
            read(table)
            print(children(), flush=True)

        in_child(use)
    """
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), server.address]
    relay = int(subprocess.check_output(command, timeout=60))
    eventually(lambda: not read_if_alive(Path(f"/proc/{relay}/cmdline")))


def test_a_relay_has_its_owners_token_and_certificates(tmp_path):
    code = """
        tls = gatherd.Tls(ca_file=sys.argv[2], server_name="localhost")
        gd = gatherd.connect(sys.argv[1], token="secret", tls=tls, shared_memory=False)
        table = gd.put(TABLE)
        os.remove(sys.argv[2])
        in_child(lambda: read(table))

        def connect_without_the_authority():
            error = failure_of(lambda: gatherd.connect(sys.argv[1], tls=True))
            assert error.reason == "tls_handshake", error

        in_child(connect_without_the_authority)
    """
    authority = Authority(tmp_path, "authority")
    cert, key = authority.issue("server")
    env = os.environ | {"GATHERD_TOKEN": "secret"}
    with Server("--tls-cert", cert, "--tls-key", key, env=env) as server:
        run_script(code, server.address, authority.cert)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_living_child_does_not_keep_its_dead_parents_tensors(shared_memory):
    code = f"""
        handle = gatherd.connect(sys.argv[1], shared_memory={shared_memory}).put(TABLE)
        if os.fork() == 0:
            sys.stdin.read()
        os._exit(0)
    """
    with Server() as server, gatherd.connect(server.address) as gd:
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), server.address]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
            assert parent.wait(60) == 0
            eventually(lambda: memory_used(gd) == 0)


def test_a_copys_first_call_keeps_to_its_timeout_and_later_ones_do_not():
    with Server() as server, gatherd.connect(server.address) as gd:
        table = repickled(gd.put(arange(3), name="t"))
        with server.stalled(), pytest.raises(TimeoutError):
            table.index(0, timeout=0.2)
        assert table.index(1, timeout=2) == arange(3)[1]
        with ThreadPoolExecutor() as pool:
            with server.stalled():
                patient = pool.submit(table.index, 2)
                assert not wait([patient], 2.5).done
            assert patient.result() == arange(3)[2]
