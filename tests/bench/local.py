"""Small lookups on the server's host, beside Valkey and PyTorch; exits with 1 on a miss."""

import argparse
import asyncio
import collections
import contextlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from lookup_services import SIZE, Gatherd, Valkey
from many import caller_processes, check, rate_of_tasks
from peers import ROWS, make_table
from timing import Targets, print_header, print_row

import gatherd
from support.servers import Server

LOADER_ROWS = (16, 1024)


def time_per_call(lookup, convert, calls):
    """In µs, on ids that no call has seen."""
    ids = np.random.default_rng().integers(ROWS, size=(calls, SIZE))
    converted = [convert(each) for each in ids]
    start = time.perf_counter()
    for each in converted:
        rows = lookup(each)
    seconds = time.perf_counter() - start
    check(ids[-1], np.asarray(rows))
    return 1e6 * seconds / calls


class Batches:
    """A dataset whose items are each a lookup. Only a row of it goes on to the main process."""

    def __init__(self, table, rows):
        self.table, self.rows = table, rows

    def __len__(self):
        return 10**6

    def __getitem__(self, number):
        ids = np.random.default_rng(number).integers(ROWS, size=self.rows)
        return self.table[ids][-1, 0].item()


def loader_rate(table, rows, start_method, seconds):
    """Lookups a second, once two workers are under way."""
    from torch.utils.data import DataLoader

    loader = DataLoader(
        Batches(table, rows), 64, num_workers=2, multiprocessing_context=start_method
    )
    batches = iter(loader)
    for _ in range(8):
        next(batches)
    start, count = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        count += len(next(batches))
    return count / elapsed


def idle_share(seconds):
    """The percentage of a core that a server takes beside 100 clients that once used it."""

    def cpu_seconds():
        tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    with Server() as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(gatherd.connect(server.address)) for _ in range(100)]
        tables = [gd.put(np.zeros((64, 128))) for gd in clients]
        assert all(table[:].size for table in tables)
        time.sleep(1)
        before = cpu_seconds()
        time.sleep(seconds)
        return 100 * (cpu_seconds() - before) / seconds


def measure(ours, valkey, rate_of_processes, seconds):
    """Yields one round's figures, each after its row and its column."""
    import torch

    table = torch.from_numpy(make_table())
    for _ in range(3):
        for name, lookup, convert, calls in (
            ("gatherd", ours.connect(), np.asarray, 20_000),
            ("Valkey", valkey.connect(), np.asarray, 2_000),
            ("PyTorch", lambda ids: torch.index_select(table, 0, ids), torch.from_numpy, 20_000),
        ):
            yield "One Python caller, µs", name, time_per_call(lookup, convert, calls)
    for name, service in ("gatherd", ours), ("Valkey", valkey):
        yield "32 Python processes", name, rate_of_processes(name, 32, seconds)
        yield "asyncio, 64 tasks", name, asyncio.run(rate_of_tasks(service, seconds))
    yield "64 in flight", "gatherd", ours.load(seconds, "--concurrency=64")[0]
    yield "64 in flight", "Valkey", valkey.load(seconds, "-c", "64")
    with gatherd.connect(ours.address, shared_memory=False) as gd:
        for rows in LOADER_ROWS:
            for method in ("fork", "spawn"):
                rate = loader_rate(gd.tensor("table"), rows, method, 2 * seconds)
                yield f"A DataLoader over TCP, {rows} rows, {method}", "gatherd", rate


def judge(figures, idle):
    targets = Targets()
    one = figures["One Python caller, µs"]
    targets.at_least("one Python caller, over Valkey", one["Valkey"] / one["gatherd"], 10)
    targets.at_most("its time over PyTorch's in process", one["gatherd"] / one["PyTorch"], 2.5)
    for row in ("32 Python processes", "64 in flight"):
        targets.at_least(f"{row}, over Valkey", figures[row]["gatherd"] / figures[row]["Valkey"], 4)
    targets.at_most("% of a core beside 100 idle clients", idle, 1)
    for rows in LOADER_ROWS:
        forked, spawned = (
            figures[f"A DataLoader over TCP, {rows} rows, {method}"]["gatherd"]
            for method in ("fork", "spawn")
        )
        targets.at_least(f"forked workers over spawned ones, {rows} rows", forked / spawned, 0.8)
    return targets.report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args()

    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    with (
        Gatherd.serve(shared_memory=True) as ours,
        Valkey.serve() as valkey,
        caller_processes({"gatherd": ours, "Valkey": valkey}, 32) as rate_of_processes,
    ):
        for _ in range(args.rounds):
            for row, name, figure in measure(ours, valkey, rate_of_processes, args.seconds):
                samples[row][name].append(figure)

    figures = {
        row: {name: statistics.median(each) for name, each in cells.items()}
        for row, cells in samples.items()
    }
    names = ("gatherd", "Valkey", "PyTorch")
    print_header("Requests/s, unless stated", *names)
    for row, cells in figures.items():
        digits = 1 if "µs" in row else 0
        print_row(row, *(f"{cells[name]:,.{digits}f}" if name in cells else "-" for name in names))
    return judge(figures, idle_share(5))


if __name__ == "__main__":
    sys.exit(main())
