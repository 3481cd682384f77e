"""Times the server after idleness, beside a bulk transfer, and at scale; exits 1 on a miss."""

import multiprocessing
import re
import sys
import time
from pathlib import Path

import numpy as np
from peers import ROWS, expected_rows, make_table
from timing import Targets, take_turns

import gatherd
from support.servers import Server

rng = np.random.default_rng()


def time_16_rows(table):
    ids = rng.integers(ROWS, size=16)
    start = time.perf_counter()
    rows = table[ids]
    ms = 1e3 * (time.perf_counter() - start)
    assert rows.tobytes() == expected_rows(ids).tobytes()
    return ms


def after_idleness(table):
    times = []
    for pause in (1, 1.5, 2, 2.5, 3):
        time.sleep(pause)
        times.append(time_16_rows(table))
    return max(times)


def transfer_in_bulk(address, shared_memory, started):
    table = gatherd.connect(address, shared_memory=shared_memory).tensor("table")
    for _ in range(10_000):
        table[rng.integers(ROWS, size=2**18)]
        started.set()


def beside_bulk(address, table, shared_memory):
    spawn = multiprocessing.get_context("spawn")
    started = spawn.Event()
    bulk = spawn.Process(
        target=transfer_in_bulk, args=(address, shared_memory, started), daemon=True
    )
    bulk.start()
    started.wait()
    times = []
    for _ in range(2000):
        time.sleep(0.001)  # Back to back, most calls would fall into the quiet moments.
        times.append(time_16_rows(table))
    assert bulk.is_alive()
    bulk.kill()
    return np.percentile(times, 99)


def growth_while_streaming(server, table):
    """The server's peak resident memory over its level at rest, in MiB."""
    process = Path(f"/proc/{server.process.pid}")

    def mebibytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", (process / "status").read_text())[1]) / 1024

    at_rest = mebibytes("VmRSS")
    (process / "clear_refs").write_text("5")  # Resets the peak.
    ids = rng.integers(ROWS, size=2**23)
    rows = table[ids]
    assert rows.nbytes == 4 << 30
    assert rows[::4099].tobytes() == expected_rows(ids[::4099]).tobytes()
    return mebibytes("VmHWM") - at_rest


def cost_of_ten_times(table):
    calls = {size: (lambda ids, size=size: table[ids[:size]]) for size in (2**17, 10 * 2**17)}
    small, large = take_turns(calls, lambda: [rng.integers(ROWS, size=10 * 2**17)], 3).values()
    return large / small


def main():
    targets = Targets()
    with Server() as server:
        tcp = gatherd.connect(server.address, shared_memory=False).put(make_table(), name="table")
        targets.at_most(
            "MiB over rest, streaming 4 GiB over TCP", growth_while_streaming(server, tcp), 256
        )
        shared = gatherd.connect(server.address).tensor("table")
        for name, table in [("shared memory", shared), ("TCP", tcp)]:
            targets.at_most(f"{name}: 16 rows after idleness, worst ms", after_idleness(table), 2)
            p99 = beside_bulk(server.address, table, table is shared)
            targets.at_most(f"{name}: 16 rows beside a bulk transfer, p99 ms", p99, 5)
            targets.at_most(f"{name}: time for 10 times the indices", cost_of_ten_times(table), 12)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
