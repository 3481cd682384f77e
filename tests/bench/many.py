"""Small lookups from many callers over TCP, beside Valkey; exits with 1 on a miss."""

import argparse
import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import time

import numpy as np
from lookup_services import SIZE, WARM_UP, BareGrpc, Gatherd, Valkey
from peers import ROWS, expected_rows
from timing import Targets, print_header, print_row

IN_FLIGHT = (1, 2, 4, 8, 16, 32, 64, 128, 256)
PROCESSES = (1, 2, 4, 8, 16, 32, 64)
FLOODS = {"16 rows": "--rows=16", "1024 rows": "--rows=1024"}


def batches():
    return itertools.cycle(np.random.default_rng().integers(ROWS, size=(2**13, SIZE)))


def check(ids, rows):
    assert rows.tobytes() == expected_rows(ids).tobytes()


def be_caller(services, pipe):
    """Counts the lookups that finish between two times. The last is checked."""
    lookups, source = {name: service.connect() for name, service in services.items()}, batches()
    pipe.send("connected")
    while True:
        name, start, end = pipe.recv()
        lookup, count = lookups[name], 0
        for ids in source:
            rows = lookup(ids)
            if (now := time.monotonic()) >= end:
                if not isinstance(services[name], BareGrpc):
                    check(ids, rows)
                break
            count += now >= start
        pipe.send(count)


@contextlib.contextmanager
def caller_processes(services, count=PROCESSES[-1]):
    """Yields a function that gives the rate of a number of them."""
    spawn = multiprocessing.get_context("spawn")
    pipes, children = [], []
    for _ in range(count):
        ours, theirs = spawn.Pipe()
        children.append(spawn.Process(target=be_caller, args=(services, theirs), daemon=True))
        children[-1].start()
        theirs.close()
        ours.recv()
        pipes.append(ours)

    def rate(name, processes, seconds):
        start = time.monotonic() + WARM_UP
        for pipe in pipes[:processes]:
            pipe.send((name, start, start + seconds))
        return sum(pipe.recv() for pipe in pipes[:processes]) / seconds

    try:
        yield rate
    finally:
        for child in children:
            child.kill()


async def rate_of_tasks(service, seconds):
    async def be_task():
        count = 0
        for ids in source:
            rows = await lookup(ids)
            if (now := time.monotonic()) >= start + seconds:
                check(ids, rows)
                break
            count += now >= start
        return count

    async with service.connect_asyncio() as lookup:
        source, start = batches(), time.monotonic() + WARM_UP
        return sum(await asyncio.gather(*(be_task() for _ in range(64)))) / seconds


def polite_p99(lookup, seconds):
    """In ms, of a caller that pauses for 1 ms between lookups."""
    times, end = [], time.monotonic() + seconds
    for ids in batches():
        time.sleep(0.001)
        start = time.monotonic()
        rows = lookup(ids)
        times.append(time.monotonic() - start)
        check(ids, rows)
        if start >= end:
            break
    return 1e3 * np.percentile(times, 99)


def p99_beside_flood(service, flooded, flag, seconds):
    lookup = service.connect()
    command = flooded.load_command(3600, flag, "--concurrency=1024")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as flood:
        try:
            time.sleep(2)  # It first reads the table, to check its results.
            p99 = polite_p99(lookup, seconds)
            assert flood.poll() is None
            return p99
        finally:
            flood.kill()


def measure(services, neighbour, rate_of_processes, seconds):
    """Yields one round's figures, each after its row and its column."""
    for name, service in services.items():
        if isinstance(service, BareGrpc):
            continue
        if isinstance(service, Valkey):
            yield "64 in flight", name, service.load(seconds, "-c", "4", "-P", "16")
            yield "64 connections", name, service.load(seconds, "-c", "64")
        else:
            sweep = service.load(seconds, f"--concurrency={','.join(map(str, IN_FLIGHT))}")
            for count, rate in zip(IN_FLIGHT, sweep, strict=True):
                yield f"{count} in flight", name, rate
            (rate,) = service.load(seconds, "--concurrency=64", "--connections=64")
            yield "64 connections", name, rate
            yield "p99 alone, ms", name, polite_p99(service.connect(), seconds)
            for (flood, flag), flooded in itertools.product(FLOODS.items(), (service, neighbour)):
                # The neighbour's flood takes the same cores, and so gives the floor.
                whose = "a" if flooded is service else "another server's"
                p99 = p99_beside_flood(service, flooded, flag, seconds)
                yield f"p99 beside {whose} flood of {flood}, ms", name, p99
        yield "asyncio, 64 tasks", name, asyncio.run(rate_of_tasks(service, seconds))
    for count, name in itertools.product(PROCESSES, services):
        yield f"{count} Python processes", name, rate_of_processes(name, count, seconds)


def worst_from_peak(rates):
    return min(rates[rates.index(max(rates)) :]) / max(rates)


def judge(figures):
    def ours(row):
        return figures[row]["gatherd"]

    targets = Targets()
    for row, peers_row, target in (
        ("64 in flight", "64 connections", 2),
        ("asyncio, 64 tasks", "asyncio, 64 tasks", 3),
        ("32 Python processes", "32 Python processes", 1.2),
    ):
        targets.at_least(
            f"{row}, over Valkey's {peers_row}" if row != peers_row else f"{row}, over Valkey's",
            ours(row) / figures[peers_row]["Valkey"],
            target,
        )
    for what, counts, target in ("in flight", IN_FLIGHT, 0.7), ("Python processes", PROCESSES, 0.5):
        worst = worst_from_peak([ours(f"{count} {what}") for count in counts])
        targets.at_least(
            f"up to {counts[-1]} {what}: the least share of the peak, from it on", worst, target
        )
    for flood in FLOODS:
        more = ours(f"p99 beside a flood of {flood}, ms") - ours("p99 alone, ms")
        targets.at_most(f"ms that a flood of {flood} adds to p99", more, 2)
    return targets.report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--beside", metavar="PROGRAM", help="another build of the server")
    args = parser.parse_args()

    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    with contextlib.ExitStack() as stack:
        services = {"gatherd": stack.enter_context(Gatherd.serve())}
        if args.beside:
            services["Other build"] = stack.enter_context(Gatherd.serve(args.beside))
        services["Valkey"] = stack.enter_context(Valkey.serve())
        services["Bare gRPC"] = stack.enter_context(BareGrpc.serve())
        neighbour = stack.enter_context(Gatherd.serve())
        rate_of_processes = stack.enter_context(caller_processes(services))
        for _ in range(args.rounds):
            for row, name, figure in measure(services, neighbour, rate_of_processes, args.seconds):
                samples[row][name].append(figure)

    figures = {
        row: {name: statistics.median(each) for name, each in cells.items()}
        for row, cells in samples.items()
    }
    print_header("Requests/s, unless stated", *services)
    for row, cells in figures.items():
        texts = {
            name: f"{cell:.2f}" if "ms" in row else f"{cell:,.0f}" for name, cell in cells.items()
        }
        print_row(row, *(texts.get(name, "-") for name in services))
    return judge(figures)


if __name__ == "__main__":
    sys.exit(main())
