"""Many clients, bad requests, tiny deadlines, killed clients and killed workers, all at once.

It lasts a few seconds, or GATHERD_SOAK_SECONDS as `./dev soak` sets it.
"""

import collections
import contextlib
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

import gatherd
from soak.clients import TABLE
from support.servers import ROOT, eventually, memory_used
from support.standins import DEVICES, StandInServer

SECONDS = float(os.environ.get("GATHERD_SOAK_SECONDS", "10"))
PROCESSES, CLIENTS_EACH = 4, 16


def start_clients(address, seed):
    command = [sys.executable, "-m", "soak.clients", address, str(CLIENTS_EACH), str(seed)]
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes)


def replace_file(path):
    np.save(path.with_name("new.npy"), TABLE)
    path.with_name("new.npy").rename(path)


def torment(server, mapped):
    """Returns what the clients counted, and samples of the server's memory and descriptors."""
    rng, seeds = random.Random(1), itertools.count()
    outcomes, samples = collections.Counter(), []
    with contextlib.ExitStack() as stack:

        def start():
            return stack.enter_context(start_clients(server.address, next(seeds)))

        processes = [start() for _ in range(PROCESSES)]
        for second in range(1, int(SECONDS) + 1):
            time.sleep(1)
            assert all(process.poll() is None for process in processes), "a client has failed"
            samples.append((server.memory("VmRSS") >> 20, server.descriptors()))
            replace_file(mapped)  # So that its pages are cold again.
            server.process.send_signal(signal.SIGHUP)
            if second % 4 == 0:
                # The first ones last, so that their counts cover the whole run.
                victim = rng.randrange(PROCESSES // 2, PROCESSES)
                processes[victim].kill()
                assert processes[victim].wait() == -signal.SIGKILL
                processes[victim] = start()
                outcomes["clients killed"] += CLIENTS_EACH
            if second % 3 == 0 and (workers := list(server.workers())):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(rng.choice(workers), signal.SIGKILL)
                    outcomes["workers killed"] += 1
        for process in processes:
            process.stdin.close()
        for process in processes:
            assert process.wait() == 0, "a client has failed"
            outcomes.update(json.load(process.stdout))
    return outcomes, samples


@pytest.mark.timeout(SECONDS + 300)
def test_soak(tmp_path):
    replace_file(mapped := tmp_path / "mapped.npy")
    flags = ["--memory-limit=2GiB", "--metrics-listen=127.0.0.1:0", "--map", mapped]
    with (
        StandInServer(*flags) as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
    ):
        for device in DEVICES:
            gd.put(TABLE, name=device, device=device)
            gd.put(np.zeros((2, *TABLE.shape), np.int32), f"ledger on {device}", device=device)
        memory, descriptors = memory_used(gd), server.descriptors()

        outcomes, samples = torment(server, mapped)

        gd.drop("contested")
        eventually(lambda: all(device.health == "ready" for device in gd.devices()), 120)
        eventually(lambda: memory_used(gd) == memory)
        eventually(lambda: server.descriptors() <= descriptors)
    print(dict(outcomes))
    assert outcomes["valid"] > outcomes["invalid"] > 0
    assert outcomes["crowded"] > 0
    assert outcomes["writing"] > 0

    if SECONDS >= 300:  # A shorter run is all warm-up.
        fifth = len(samples) // 5
        for name, series in zip(("MiB", "descriptors"), zip(*samples, strict=True), strict=True):
            medians = [statistics.median(series[n * fifth : (n + 1) * fifth]) for n in range(5)]
            print(f"{name} in each fifth of the run: {medians}")
            assert medians[-1] <= 1.1 * medians[1]
