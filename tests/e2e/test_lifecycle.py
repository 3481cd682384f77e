"""Starting, losing and stopping servers, and giving up on calls."""

import asyncio
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.gatherctl import Gatherctl
from support.servers import SERVER, Server, eventually, memory_used


def socket_of(address):
    return Path(address.removeprefix("unix:"))


def test_a_private_server_ends_with_its_client():
    with gatherd.connect() as gd:
        result = gd.tril(arange(1000, 1000))
        assert socket_of(gd.address).stat().st_mode & 0o077 == 0
    assert not socket_of(gd.address).exists()
    assert_same(result, np.tril(arange(1000, 1000)))
    with pytest.raises(gatherd.ClosedError):
        gd.devices()


def test_a_private_server_outlives_its_thread_but_not_its_process():
    code = """if True:
        import concurrent.futures, gatherd
        with concurrent.futures.ThreadPoolExecutor() as pool:
            gd = pool.submit(gatherd.connect).result()
        gd.devices()
        print(gd.address)
        input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as child:
        path = socket_of(child.stdout.readline().strip())
        assert path.is_socket()
        child.kill()
    eventually(lambda: not path.exists())


def test_connecting_to_nothing_names_the_address(tmp_path):
    with pytest.raises(ConnectionError, match="no answer from unix:"):
        gatherd.connect(f"unix:{tmp_path}/none")


def test_reads_and_waits_outlast_a_long_restart(tmp_path):
    async def connect_and_list(**options):
        async with gatherd.aio.connect(address, **options) as gd:
            return await gd.tensors()

    address = f"unix:{tmp_path}/s"
    with Server(listen=address):
        patient, hasty = gatherd.connect(address, timeout=60), gatherd.connect(address)
    ctl = Gatherctl(address, tmp_path)
    with ThreadPoolExecutor(8) as pool:
        calls = [
            pool.submit(patient.tensors),
            pool.submit(hasty.tensors, timeout=60),
            pool.submit(lambda: gatherd.connect(address, wait=60, timeout=1.5).tensors()),
            pool.submit(
                lambda: gatherd.connect(address, wait=math.inf, timeout=math.inf).tensors()
            ),
            pool.submit(asyncio.run, connect_and_list(wait=60, timeout=1.5)),
            pool.submit(lambda: ctl.run("health", "--wait", 60).stderr),
        ]
        with pytest.raises(gatherd.UnavailableError):
            hasty.tensors()
        time.sleep(1)
        assert not any(call.done() for call in calls)
        with Server(listen=address):
            assert not any(call.result() for call in calls)


@pytest.mark.parametrize("options", [{"timeout": 0.5}, {"timeout": 0.2, "wait": 0.5}])
def test_a_server_that_never_comes_is_named_once_the_time_is_up(tmp_path, options):
    async def connect(address, **options):
        await gatherd.aio.connect(address, **options)

    for way in gatherd.connect, lambda address, **more: asyncio.run(connect(address, **more)):
        start = time.monotonic()
        with pytest.raises(gatherd.UnavailableError, match="no answer from unix:"):
            way(f"unix:{tmp_path}/none", **options)
        assert time.monotonic() - start >= 0.5


def test_proxy_variables_do_not_divert_the_client(server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("no_grpc_proxy", "none")
        with gatherd.connect(server.address, timeout=10) as gd:
            assert gd.devices()[0].name == "cpu"


def test_a_client_goes_on_after_a_restart(tmp_path):
    address = f"unix:{tmp_path}/s"
    with Server(listen=address):
        gd = gatherd.connect(address)
        named, unnamed = gd.put([1], name="t"), gd.put([2])
    with Server(listen=address), gd:
        gd.put([3], name="t")
        assert named[0] == 3
        assert gd.put([4])[0] == 4
        with pytest.raises(KeyError, match="gone"):
            unnamed[0]


def test_a_second_server_cannot_take_an_address(server, tmp_path):
    with Server(listen=f"unix:{tmp_path}/s") as on_socket:
        for address in (server.address, on_socket.address):
            second = subprocess.run([SERVER, "--listen", address], capture_output=True, timeout=30)
            assert second.returncode == 1
            assert b"in use" in second.stderr
            assert b"CompletionQueue" not in second.stderr
            gatherd.connect(address).close()


@pytest.mark.parametrize("flags", [["--memory-limit", "lots"], ["--memory-limit", "0"], ["--nope"]])
def test_a_bad_flag_is_named(flags):
    result = subprocess.run([SERVER, *flags], capture_output=True, text=True, timeout=30)
    assert result.returncode != 0
    assert flags[0] in result.stderr


def test_a_timeout_ends_an_upload_to_a_stalled_server():
    with Server() as server, gatherd.connect(server.address, timeout=2, shared_memory=False) as gd:
        gd.index(np.zeros(64 << 20, np.uint8), 0)  # Widens the flow-control window.
        with server.stalled(), pytest.raises(TimeoutError):
            gd.put(np.zeros(64 << 20, np.uint8), name="t")
        eventually(lambda: memory_used(gd) == 0)
        assert gd.tensors() == []


def test_ctrl_c_interrupts_a_call():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    with Server() as server, gatherd.connect(server.address) as gd:
        interrupt = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        with server.stalled():
            # Another thread can only run because the call releases the GIL.
            interrupt.start()
            with pytest.raises(KeyboardInterrupt):
                gd.tril(arange(2, 2))
        assert_same(gd.tril(arange(2, 2)), np.tril(arange(2, 2)))


def test_cancelled_calls_leak_no_descriptors():
    with Server() as server, gatherd.connect(server.address, shared_memory=False) as gd:
        gd.put(arange(2048, 2048), name="t")
        before = server.descriptors(), memory_used(gd)
        timeouts = 0
        for n in range(300):
            try:
                with gatherd.connect(server.address, timeout=n * 2e-5) as hasty:
                    hasty.tensor("t").tril()
            except TimeoutError:
                timeouts += 1
        assert timeouts > 0
        eventually(lambda: (server.descriptors(), memory_used(gd)) == before)


def test_python_exits_cleanly_while_daemon_threads_call(server):
    code = f"""if True:
        import contextlib, threading, time, gatherd
        gd = gatherd.connect({server.address!r})
        def loop():
            while True:
                with contextlib.suppress(gatherd.Error):
                    gd.put([1] * 999)[[1]]
        for _ in range(4):
            threading.Thread(target=loop, daemon=True).start()
        time.sleep(0.1)"""
    for _ in range(5):
        subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
