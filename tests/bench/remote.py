"""Times remote calls from Python beside real peers, and exits with 1 if a target is missed."""

import argparse
import contextlib
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import ROWS, SERVICES, expected_rows
from timing import Targets, print_header, print_row

# A turn of so many calls would measure a faster contender only just after it wakes.
TURN_SECONDS = 0.4

# The op, its size, and the fewest calls to time in a turn.
WORKLOADS = {
    "16 rows": ("lookup", 16, 300),
    "4096 rows": ("lookup", 4096, 60),
    "2^18 rows": ("lookup", 2**18, 3),
    "tril 64x64": ("tril", 64, 300),
    "tril 4096x4096": ("tril", 4096, 3),
}
# Enough to go well past the shared memory that one client may hold.
KEPT = {"4096 rows, all kept": ("lookup", 4096, 400), "2^18 rows, all kept": ("lookup", 2**18, 12)}


def time_turn(client, op, size, count, keep):
    """Returns each call's time in ms. Every call has fresh indices; the last is checked."""
    rng = np.random.default_rng()
    call = getattr(client, op)
    square = rng.random((size, size), np.float32) if op == "tril" else None
    times, kept = [], []
    if keep:
        # A virtual machine gives free pages back to its host, and those then take several times as
        # long to touch. This starts every contender with pages that have not gone back.
        np.ones(2 << 30, np.uint8)
    end = time.perf_counter() + (0 if keep else TURN_SECONDS)
    while len(times) < 2 + count or time.perf_counter() < end:
        argument = square if op == "tril" else rng.integers(ROWS, size=size)
        start = time.perf_counter()
        result = call(argument)
        kept = [*kept, result] if keep else [result]
        times.append(1e3 * (time.perf_counter() - start))
    expected = np.tril(square) if op == "tril" else expected_rows(argument)
    assert np.array_equal(result.view(np.int32), expected.view(np.int32))
    return times[2:]


def be_client(service, rendezvous, pipe):
    client = service(rendezvous)
    while True:
        pipe.send(time_turn(client, *pipe.recv()))


def lead_group(function, *arguments):
    os.setpgrp()
    function(*arguments)


@contextlib.contextmanager
def contender(service):
    """Yields a function that times a turn. A process can join only one torch RPC group."""
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        rendezvous = f"{folder}/address"
        processes = [
            spawn.Process(target=lead_group, args=(service.serve, rendezvous), daemon=True),
            spawn.Process(
                target=lead_group, args=(be_client, service, rendezvous, theirs), daemon=True
            ),
        ]
        for process in processes:
            process.start()
        theirs.close()

        def tell(number):
            for process in processes:
                with contextlib.suppress(ProcessLookupError):  # It leads no group yet.
                    os.killpg(process.pid, number)

        def turn(*workload, keep=False):
            tell(signal.SIGCONT)
            ours.send((*workload, keep))
            times = ours.recv()
            # An idle TensorPipe keeps two cores spinning, which would slow every other contender.
            tell(signal.SIGSTOP)
            return times

        try:
            turn("lookup", 1, 1)
            yield turn
        finally:
            tell(signal.SIGKILL)


def measure(rounds):
    """Maps each workload to each service's median time in ms, or its mean if all is kept."""
    table = {}
    with contextlib.ExitStack() as stack:
        turns = {
            name: stack.enter_context(contender(service)) for name, service in SERVICES.items()
        }
        for name, workload in WORKLOADS.items():
            samples = {service: [] for service in turns}
            for _ in range(rounds):
                for service, turn in turns.items():
                    samples[service] += turn(*workload)
            table[name] = {service: statistics.median(times) for service, times in samples.items()}
    for name, workload in KEPT.items():
        table[name] = {}
        for service_name, service in SERVICES.items():
            # In new processes, so that no pool is warm.
            with contender(service) as turn:
                table[name][service_name] = statistics.mean(turn(*workload, keep=True))
    return table


def gain(times, ours, tcp_only):
    peers = [name for name in times if "gatherd" not in name and ("TCP" in name or not tcp_only)]
    return min(times[name] for name in peers) / times[ours]


def draw_chart(table, path):
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(1, len(WORKLOADS), figsize=(13, 2.8), sharey=True, layout="tight")
    colours = ["#c2410c" if "gatherd" in name else "#94a3b8" for name in SERVICES]
    for axis, name in zip(axes, WORKLOADS, strict=True):
        axis.bar_label(axis.barh(list(SERVICES), table[name].values(), color=colours), fmt=" %.3g")
        axis.set(title=f"{name}, ms", xticks=[], xmargin=0.3)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=Path("build/remote.png"))
    args = parser.parse_args()

    table = measure(args.rounds)
    print_header("ms", *table)
    for service in SERVICES:
        print_row(service, *(times[service] for times in table.values()))
    draw_chart(table, args.chart)

    targets = Targets()
    for ours, tcp_only, mean, each in [
        ("gatherd, shared memory", False, 6, 3),
        ("gatherd, TCP", True, 3, 1.5),
    ]:
        gains = {name: gain(table[name], ours, tcp_only) for name in WORKLOADS}
        targets.at_least(f"{ours}: geometric mean", statistics.geometric_mean(gains.values()), mean)
        for name, figure in gains.items():
            targets.at_least(f"{ours}: {name}", figure, each)
    for name in KEPT:
        targets.at_least(
            f"same host: {name}", gain(table[name], "gatherd, shared memory", False), 1.5
        )
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
