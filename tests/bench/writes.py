"""Writes of rows, beside PyTorch and Valkey; exits with 1 on a miss."""

import argparse
import contextlib
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bare_grpc
import numpy as np
import valkey
from lookup_services import BareGrpc, Gatherd, Valkey, _keys
from many import caller_processes
from peers import COLUMNS, ROWS, expected_rows
from timing import Targets, print_header, print_row, take_turns

import gatherd
from support.data_folder import file_of, journals
from support.servers import BUILD, Server, eventually

BATCH = 4096
JOURNAL_WRITES = ROWS // 2 // BATCH  # A journal ends at half the table's size.

rng = np.random.default_rng()


def batch(count, rows=ROWS):
    return rng.integers(rows, size=count), rng.random((count, COLUMNS), np.float32)


@contextlib.contextmanager
def table_over_tcp(rows, *flags):
    with Server(*flags) as server, gatherd.connect(server.address, shared_memory=False) as gd:
        yield server, gd.put(np.ones((rows, COLUMNS), np.float32), "table")


def mset_of(service):
    client = valkey.Valkey("127.0.0.1", service.port)
    return lambda ids, rows: client.mset(dict(zip(_keys(ids), map(bytes, rows), strict=True)))


def milliseconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return 1e3 * (time.perf_counter() - start)


def in_process(rounds):
    import torch

    local = torch.ones(ROWS, COLUMNS)
    with Server() as server, gatherd.connect(server.address) as gd:
        tables = {"gatherd": gd.put(local), "PyTorch": local}
        for name, op in (
            ("write", lambda table: table.__setitem__),
            ("index_add_", lambda table: lambda ids, rows: table.index_add_(0, ids, rows)),
        ):
            calls = {whose: op(table) for whose, table in tables.items()}
            ms = take_turns(calls, lambda: [*map(torch.from_numpy, batch(10_000))], rounds, 20)
            yield (
                f"{name} of 10,000 rows on one host, over PyTorch",
                *ms.values(),
                Targets.at_most,
                2.5,
            )


def over_tcp(rounds):
    with table_over_tcp(ROWS) as (_, table):
        with Valkey.serve() as peer, BareGrpc.serve(answer_bytes=1) as bare:
            calls = {"Valkey": mset_of(peer), "gatherd": table.__setitem__}
            ms = take_turns(calls, lambda: batch(BATCH), rounds, 20)
            yield f"Valkey's MSET of {BATCH} rows, over ours", *ms.values(), Targets.at_least, 8
            send, local = bare_grpc.Caller(bare.address).call, np.ones(table.shape, np.float32)
            calls["bare"] = lambda ids, rows: send(ids.tobytes() + rows.tobytes())
            calls["store"] = local.__setitem__
            ms = take_turns(calls, lambda: batch(16), 10 * rounds, 1000)
            theirs, ours, sending, storing = ms.values()
            print_row("16 rows: bare gRPC, and NumPy in process", sending, storing)
            yield "Valkey's MSET of 16 rows, over ours", theirs, ours, Targets.at_least, 2
            yield (
                "the same over its floor, which is those two",
                theirs,
                sending + storing,
                Targets.at_least,
                2,
            )
        with table_over_tcp(10 * ROWS) as (_, large):
            calls = {
                "large": lambda ids, _, rows: large.assign(ids, rows),
                "small": lambda _, ids, rows: table.assign(ids, rows),
            }
            ms = take_turns(
                calls, lambda: (rng.integers(10 * ROWS, size=BATCH), *batch(BATCH)), rounds, 20
            )
            yield (
                f"{BATCH} rows, a table 10 times as large, over the usual",
                *ms.values(),
                Targets.at_most,
                1.3,
            )


def mean_of(write, rows, is_enough):
    """The writes follow each other closely, so that no checkpoint gets the disk to itself."""
    times, (_, values) = [], batch(BATCH)
    while not is_enough(len(times)):
        times.append(milliseconds(write, rng.integers(rows, size=BATCH), values))
    return statistics.mean(times)


def mean_of_a_journal(table, folder):
    journal = journals(folder)[-1]
    return mean_of(table.assign, len(table), lambda _: journals(folder)[-1] != journal)


def mean_with_checkpoints(table, folder, rounds):
    """From the start of one checkpoint to the start of a later one."""
    mean_of_a_journal(table, folder)
    mean = statistics.mean(mean_of_a_journal(table, folder) for _ in range(rounds))
    eventually(lambda: len(journals(folder)) == 1, seconds=600)
    return mean


def durable_valkey(folder, rounds):
    """As many writes as ours, which from 2 rounds on take it through a rewrite of its file."""
    with contextlib.chdir(folder), Valkey.serve() as peer:
        client = valkey.Valkey("127.0.0.1", peer.port)
        client.config_set("appendfsync", "always", "appendonly", "yes")

        def is_idle():
            facts = client.info("persistence")
            return not (facts["aof_rewrite_in_progress"] or facts["aof_rewrite_scheduled"])

        eventually(is_idle, seconds=600)
        mean = mean_of(mset_of(peer), ROWS, lambda count: count > rounds * JOURNAL_WRITES)
        eventually(is_idle, seconds=600)  # A rewrite's process would outlive the server.
        return mean


def start_up(*flags):
    start = time.perf_counter()
    with Server(*flags) as server:
        with gatherd.connect(server.address) as gd:
            gd.tensor("table")[ROWS - 1]
            ms = 1e3 * (time.perf_counter() - start)
        server.kill()
    return ms


def durable(rounds, home):
    folder = home / "small"
    with table_over_tcp(ROWS, "--data-dir", folder) as (server, table):
        ours = mean_with_checkpoints(table, folder, rounds)
        mean_of(table.assign, ROWS, lambda count: count >= 0.97 * JOURNAL_WRITES)
        server.kill()
    (journal,) = journals(folder)
    assert journal.stat().st_size > 0.9 * table.nbytes / 2
    ways = ("--data-dir", folder), ("--load", file_of(folder, "table"))
    times = [[start_up(*flags) for flags in ways] for _ in range(rounds)]
    yield "start-up after SIGKILL, over --load", *np.median(times, axis=0), Targets.at_most, 2

    theirs = durable_valkey(home, rounds)
    yield f"Valkey's durable MSET of {BATCH} rows, over ours", theirs, ours, Targets.at_least, 2

    with table_over_tcp(10 * ROWS, "--data-dir", home / "large") as (server, table):
        large = mean_with_checkpoints(table, home / "large", rounds)
        server.kill()
    yield (
        f"{BATCH} durable rows, a table 10 times as large, over the usual",
        large,
        ours,
        Targets.at_most,
        1.3,
    )


@contextlib.contextmanager
def writer(address):
    """Writes 1% of the rows a second, in ten batches, with the values that the readers check."""

    def write(table):
        due = time.monotonic()
        while not stop.wait(max(due - time.monotonic(), 0)):
            ids = rng.integers(ROWS, size=ROWS // 1000 + 1)
            table[ids] = expected_rows(ids)
            due += 0.1

    stop = threading.Event()
    with gatherd.connect(address) as gd, ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, gd.tensor("table"))
        try:
            yield
        finally:
            stop.set()
        writing.result()


def beside_a_writer(rounds, seconds):
    with (
        Gatherd.serve(shared_memory=True) as ours,
        caller_processes({"gatherd": ours}, 4) as rate_of_processes,
    ):
        for count in 1, 4:
            beside, alone = [], []
            for _ in range(rounds):
                with writer(ours.address):
                    beside.append(rate_of_processes("gatherd", count, seconds))
                alone.append(rate_of_processes("gatherd", count, seconds))
            name = f"lookups/s beside a writer, over alone, {count} at a time"
            yield name, statistics.median(beside), statistics.median(alone), Targets.at_least, 0.85


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--folder", default=BUILD, help="on the disk to time, with 12 GiB free")
    args = parser.parse_args()

    targets = Targets()
    print_header("ms, unless stated", "The first", "The second")
    with tempfile.TemporaryDirectory(dir=args.folder) as home:
        for part in (
            in_process(args.rounds),
            over_tcp(args.rounds),
            beside_a_writer(args.rounds, args.seconds),
            durable(args.rounds, Path(home).resolve()),
        ):
            for name, first, second, judge, target in part:
                print_row(name, *(f"{x:,.0f}" if x >= 100 else x for x in (first, second)))
                judge(targets, name, first / second, target)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
