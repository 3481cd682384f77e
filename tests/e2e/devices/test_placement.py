"""Where tensors live and ops run, and what moves."""

import importlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import BIN, ROOT, Server, eventually, read_if_alive, state_of
from support.standins import DEVICES, StandInServer


def traffic(gd):
    return np.array([(d.bytes_uploaded, d.bytes_downloaded) for d in gd.devices()])


@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.extras)])
def test_the_speculative_decoding_gather_uploads_only_its_host_index(gd, device, library):
    convert = importlib.import_module(library).asarray
    rng = np.random.default_rng(0)
    q, ids = convert(rng.random((2, 5, 51865), np.float32)), convert(rng.integers(51865, size=5))
    steps = convert(np.arange(5))
    remote_q, remote_ids = gd.put(q, device=device), gd.put(ids, device=device)

    before = state_of(gd, device).bytes_uploaded
    assert (remote_q[:, steps, remote_ids] == q[:, steps, ids]).all()
    with pytest.raises(IndexError):
        remote_q[:, steps + 1, remote_ids]
    assert (remote_q[:, steps, remote_ids] == q[:, steps, ids]).all()
    assert state_of(gd, device).bytes_uploaded - before == 2 * steps.nbytes
    assert (remote_q.device, remote_ids.device) == (device, device)


def test_an_op_runs_where_its_data_lives_unless_told(gd, device):
    x = arange(8, 8)
    handle = gd.put(x, device=device)
    for where, expected in [(None, {device}), ("npu:1", {"npu:1"}), ("cpu", set())]:
        before = traffic(gd)
        assert_same(handle.tril(device=where), np.tril(x))
        assert {DEVICES[n] for n in (traffic(gd) - before).nonzero()[0]} == expected
    assert handle.device == device


def test_indices_may_live_anywhere(gd, device):
    x, i = arange(3, 3, 3, 3), np.array([2, -1, 0])
    key = (i, gd.put(i), gd.put(i, device=device), gd.put(i, device="npu:1"))
    assert_same(gd.put(x, device=device)[key], x[i, i, i, i])


def test_a_chain_may_cross_devices(gd):
    x = arange(5, 5)
    lazy = gd.lazy(x).tril(device="cuda:0").index(np.s_[::-1], device="npu:1").triu(device="cpu")
    assert_same(gd.run(lazy), np.triu(np.tril(x)[::-1]))


def test_results_stay_on_the_device_between_steps_and_requests(gd, device):
    x = arange(2000, 2000)
    source = gd.put(x, device=device)
    before = state_of(gd, device).bytes_uploaded
    shared = source.lazy.tril()
    for result, expected in zip(gd.run(shared[1], shared[2]), np.tril(x)[1:3], strict=True):
        assert_same(result, expected)
    assert state_of(gd, device).bytes_downloaded == x[1:3].nbytes
    stored = gd.put(shared)
    assert stored.device == device
    assert_same(stored[::-1], np.tril(x)[::-1])
    assert state_of(gd, device).bytes_uploaded == before


@pytest.mark.flags("--device-memory-limit", "16MiB")
def test_running_out_of_device_memory_fails_one_request(gd, device):
    old = gd.put(np.ones(10 << 20, np.uint8), name="t", device=device)
    before = state_of(gd, device)
    assert before.memory_limit == 16 << 20
    with pytest.raises(MemoryError, match=device):
        gd.put(np.zeros(10 << 20, np.uint8), name="t", device=device)
    assert old[-1] == 1
    assert state_of(gd, device).memory_used == before.memory_used
    gd.drop(old)
    assert gd.put(np.zeros(10 << 20, np.uint8), device=device)[-1] == 0
    assert state_of(gd, device).restarts == 0


def test_a_missing_device_says_why():
    workers = [f"--worker={BIN / 'gatherd-ascend-worker'}"]
    env = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    with Server(devices=workers, env=env) as server, gatherd.connect(server.address) as gd:
        with pytest.raises(KeyError, match=r'no device "npu:0"; this server has cpu \(.*\.so'):
            gd.tril(arange(2, 2), device="npu:0")
        with pytest.raises(KeyError, match="no device"):
            gd.put([1], name="t", device="cuda:0")


def test_the_older_cann_layout_works():
    with StandInServer(layout="cann-legacy") as server, gatherd.connect(server.address) as gd:
        assert_same(gd.tril(arange(3, 3), device="npu:1"), np.tril(arange(3, 3)))


def test_only_workers_load_a_vendor_library(server, gd):
    gd.put([1], device="npu:0")
    assert "libacl_rt" in Path(f"/proc/{server.worker_pid('npu:0')}/maps").read_text()
    assert "libacl_rt" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_workers_end_with_a_killed_server():
    server = StandInServer()
    with gatherd.connect(server.address) as gd:
        for device in DEVICES:
            gd.put([1], device=device)
    workers = server.workers()
    assert len(workers) == 6  # Each has a spare.
    server.process.kill()
    server.process.wait()
    # A process that has ended has no command line, even before it is reaped.
    eventually(lambda: not any(read_if_alive(Path(f"/proc/{pid}/cmdline")) for pid in workers))


def test_dev_standins_serves_every_device():
    command = [ROOT / "dev", "standins", "--listen", "127.0.0.1:0", "--owner", str(os.getpid())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with gatherd.connect(process.stdout.readline().split()[-1]) as gd:
                for device in DEVICES:
                    assert_same(gd.tril(arange(2, 2), device=device), np.tril(arange(2, 2)))
        finally:
            process.terminate()
    assert process.returncode == 0


def test_tensors_on_a_device_leave_the_server_its_last_descriptors():
    def fill():
        for n in range(128):
            gd.put(np.arange(8), name=str(n), device="cuda:0")

    with StandInServer() as server, gatherd.connect(server.address) as gd:
        server.limit_descriptors(128)
        with pytest.raises(MemoryError, match="Too many open files"):
            fill()
        assert gd.tensor("0")[3] == 3
        assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) <= 128 - 16
