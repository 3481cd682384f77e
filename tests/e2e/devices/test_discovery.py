"""How the server finds its devices, and that it leaves them alone until they are needed."""

import os
import signal

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server, eventually, state_of
from support.standins import DEVICES, WORKERS, StandInServer

X = arange(3, 3)


def test_a_worker_starts_on_first_use(server, gd, device):
    assert_same(gd.tril(X), np.tril(X))
    assert [(each.name, each.health) for each in gd.devices()] == [(n, "ready") for n in DEVICES]
    assert server.workers() == {}
    assert_same(gd.tril(X, device=device), np.tril(X))
    assert [server.calls(name) > 0 for name in DEVICES] == [name == device for name in DEVICES]


def test_the_spare_takes_over_unless_it_has_died_too(server, gd, device):
    def spare():
        (pid,) = set(server.workers()) - {server.worker_pid(device)}
        return pid

    table = gd.put(X, device=device)
    successor = spare()
    server.kill_worker(gd, device)
    assert_same(table[1], X[1])
    assert server.worker_pid(device) == successor

    dead = spare()
    os.kill(dead, signal.SIGKILL)
    eventually(lambda: server.workers()[dead] == [""])
    server.kill_worker(gd, device)
    assert_same(table[1], X[1])
    assert state_of(gd, device).restarts == 2


def test_a_gpu_reports_its_uuid():
    with (
        StandInServer(env={"GATHERD_STANDIN_FIRST_GPU": "3"}) as server,
        gatherd.connect(server.address) as gd,
    ):
        assert state_of(gd, "cuda:0").uuid == "GPU-a3a3a3a3-a3a3-a3a3-a3a3-a3a3a3a3a3a3"
        assert state_of(gd, "cpu").uuid == ""


def test_a_gpu_that_was_not_ready_is_found_later(tmp_path):
    (obstacle := tmp_path / "starting").touch()
    with (
        StandInServer(env={"GATHERD_STANDIN_NOT_READY_WHILE": str(obstacle)}) as server,
        gatherd.connect(server.address) as gd,
    ):
        with pytest.raises(KeyError, match="CUDA error 802"):
            gd.tril(X, device="cuda:0")
        obstacle.unlink()
        eventually(lambda: len(gd.devices()) == len(DEVICES))
        assert_same(gd.tril(X, device="cuda:0"), np.tril(X))


def test_what_a_vendor_prints_hides_no_device(tmp_path):
    wrapper = tmp_path / "worker"
    wrapper.write_text(f'#!/bin/sh\necho "cannot make a log folder"\nexec {WORKERS["cuda"]} "$@"\n')
    wrapper.chmod(0o755)
    with Server(devices=[f"--worker={wrapper}"]) as server, gatherd.connect(server.address) as gd:
        assert_same(gd.tril(X, device="cuda:0"), np.tril(X))
