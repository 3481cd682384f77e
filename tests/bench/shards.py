"""One table over shards, beside one server and Valkey Cluster; exits with 1 if a target is missed.

All calls are from Python over TCP, and all processes share this machine's cores. CPU times include
the spinning with which gatherd waits, and bytes are all that crosses the loopback interface.
"""

import argparse
import contextlib
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import bare_grpc
import gatherd_in_process
import numpy as np
from lookup_services import BareGrpc
from timing import Targets, print_header, print_row, take_turns
from valkey_cluster import ValkeyCluster

import gatherd
from support.delay import Delay, connect
from support.servers import BUILD, Server
from support.shards import Cluster

COLUMNS = 128
BATCH = 4096
ONE_WAY_MS = 1.0
MIB = 1 << 20
ONE, THREE = "one server", "3 shards"

rng = np.random.default_rng()


@dataclass
class Contender:
    call: Callable
    processes: list


@dataclass
class Served:
    """A table, and the processes that serve it."""

    table: gatherd.RemoteTensor
    processes: list

    def doing(self, work):
        return Contender(lambda *arguments: work(self.table, *arguments), self.processes)


def look_up(table, ids):
    return table[ids]


def pool(table, bags):
    return table.embedding_bag(bags, mode="sum")


def read_whole(table):
    return table[:]


@contextlib.contextmanager
def table_at(address):
    with gatherd.connect(address, shared_memory=False) as gd:
        yield gd.tensor("table")


@contextlib.contextmanager
def one_and_three(path, how):
    with (
        Server(how, path) as server,
        Cluster(path, how=how) as cluster,
        table_at(server.address) as whole,
        table_at(cluster.address) as spread,
    ):
        yield {
            ONE: Served(whole, [server.process]),
            THREE: Served(spread, [each.process for (each,) in cluster.servers]),
        }


def random_ids(rows, *shape):
    return lambda: [rng.integers(rows, size=shape)]


def cpu_seconds(process):
    return time.clock_gettime(~process.pid << 3 | 2)  # What clock_getcpuclockid gives on Linux.


def loopback_bytes():
    counters = Path("/proc/net/dev").read_text().split(" lo:")[1]
    return int(counters.split()[0])


def spent(contender):
    """So far: the servers' CPU time and the client's in ms, and KiB."""
    servers = sum(map(cpu_seconds, contender.processes))
    return np.array([1e3 * servers, 1e3 * time.process_time(), loopback_bytes() / 1024])


def one_turn(contender, arguments, calls):
    """Returns for one call the median time, and the mean of what `spent` counts."""
    for _ in range(calls // 10):
        contender.call(*arguments())
    turns, times = [arguments() for _ in range(calls)], []
    before = spent(contender)
    for each in turns:
        start = time.perf_counter()
        contender.call(*each)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), *(spent(contender) - before) / calls


def compare(title, contenders, arguments, rounds, calls):
    """Checks that all give the same result, prints a table, and returns each one's time in ms."""
    sample = arguments()
    results = (each.call(*sample) for each in contenders.values())
    expected = next(results)
    assert all(np.array_equal(result, expected) for result in results)

    turns = [
        [one_turn(each, arguments, calls) for each in contenders.values()] for _ in range(rounds)
    ]
    costs = dict(zip(contenders, np.median(turns, axis=0), strict=True))
    print_header(title, "ms", f"Over {ONE}", "Servers' CPU, ms", "Client's CPU, ms", "KiB sent")
    for name, (ms, servers, client, kib) in costs.items():
        print_row(name, ms, ms / costs[ONE][0], servers, client, f"{kib:,.1f}")
    return {name: ms for name, (ms, *_) in costs.items()}


def each_doing(work, servers):
    return {name: served.doing(work) for name, served in servers.items()}


def carrying_ms(rounds, calls=100):
    """Bare gRPC carries a batch to a client, and a third of it from each of two shards.

    No transfer waits for another, so they keep both cores busy.
    """
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as threads:
        transfers = []
        for rows in BATCH, BATCH // 3, BATCH // 3:
            server = stack.enter_context(BareGrpc.serve(rows * COLUMNS * 4))
            transfers.append((bare_grpc.Caller(server.address), bytes(8 * rows)))

        def repeat(caller, ids):
            return [caller.call_and_keep(ids) for _ in range(calls)]

        def one_round():
            start = time.perf_counter()
            list(threads.map(repeat, *zip(*transfers, strict=True)))
            return 1e3 * (time.perf_counter() - start) / calls

        return statistics.median(one_round() for _ in range(rounds))


def measure_loaded(path, table, rounds, targets):
    rows = len(table)
    with one_and_three(path, "--load") as servers:
        lookups = each_doing(look_up, servers)
        with ValkeyCluster(table) as cluster:
            ways = {
                f"Valkey Cluster, {way.__name__}": Contender(way, cluster.processes)
                for way in (cluster.mget_nonatomic, cluster.mget_on_each_node)
            }
            ms = compare(f"{BATCH} rows", lookups | ways, random_ids(rows, BATCH), rounds, 100)
        read = {"read": lambda ids: gatherd_in_process.read_rows(table, ids)}
        floors = {
            "Floor: bare gRPC carries the bytes": carrying_ms(rounds),
            "Floor: reading the rows": take_turns(read, random_ids(rows, BATCH), rounds, 100)[
                "read"
            ],
        }
        for name, part in floors.items():
            print_row(name, part, part / ms[ONE], "", "", "")
        valkey, floor = min(ms[way] for way in ways), sum(floors.values())
        targets.at_least(f"{BATCH} rows, against Valkey Cluster", valkey / ms[THREE], 4)
        targets.at_least("the same for the sum of the floors", valkey / floor, 4)
        targets.at_most(f"{BATCH} rows, over one server's time", ms[THREE] / ms[ONE], 3)

        compare("16 rows", lookups, random_ids(rows, 16), rounds, 2000)
        compare("512 bags of 40", each_doing(pool, servers), random_ids(rows, 512, 40), rounds, 50)
        whole = f"The whole table, {table.nbytes // MIB} MiB"
        compare(whole, each_doing(read_whole, servers), list, rounds, 1)


def measure_mapped(path, rows, rounds):
    with one_and_three(path, "--map") as servers:
        for served in servers.values():
            read_whole(served.table)  # Makes the page tables.
        lookups = each_doing(look_up, servers)
        compare(f"{BATCH} warm rows with --map", lookups, random_ids(rows, BATCH), rounds, 100)


def measure_memory(path, table, targets, shards=8):
    """Every server takes its turn as the router, which costs more than answering does."""
    share = table.nbytes / shards / MIB
    print_header(f"The largest of {shards} shards, MiB", "Now", "Peak", "Peak beyond its rows")
    with Cluster(path, shards=shards) as cluster:
        servers = [server for (server,) in cluster.servers]

        def report(when):
            now, peak = (max(s.memory(each) for s in servers) / MIB for each in ("VmRSS", "VmHWM"))
            print_row(when, now, peak, peak - share)
            return peak - share

        report("at the start")
        for server in servers:
            with table_at(server.address) as spread:
                for ids in rng.integers(len(table), size=(100, BATCH)):
                    found = spread[ids]
                assert np.array_equal(found, table[ids])
        targets.at_most(f"MiB beyond 1/{shards} of the table", report("after lookups"), 100)
        with table_at(cluster.address) as spread:
            read_whole(spread)
        report("after reading the whole table")


@contextlib.contextmanager
def delayed_echo():
    """Yields a function that sends a byte through the relay and back."""

    def echo():
        with listener.accept()[0] as connection:
            while data := connection.recv(1):
                connection.send(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=echo, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        with Delay([address], ONE_WAY_MS / 1e3) as delay, connect(delay.far[address]) as near:
            yield lambda _: near.send(b".") and near.recv(1)


def delayed_ms(path, rows, shards, rounds, echo):
    """Returns the time of an echo, of a lookup, and of one with twice the delay."""
    with (
        Cluster(path, shards=shards) as cluster,
        Delay([address for (address,) in cluster.addresses], 0) as delay,
    ):
        for shard in range(shards):
            cluster.restart(shard, addresses=[[far] for far in delay.far.values()])
        with table_at(delay.far[cluster.address]) as table:

            def delayed_by(ms):
                return lambda ids: delay.set(ms / 1e3) or table[ids]

            calls = {"echo": echo, "1x": delayed_by(ONE_WAY_MS), "2x": delayed_by(2 * ONE_WAY_MS)}
            return take_turns(calls, random_ids(rows, 16), rounds, timed=50).values()


def measure_delay(path, rows, rounds, targets):
    """An echo is one round trip, with the relay's own cost. One shard means no forwarding.

    The time that twice the delay adds counts the round trips alone, without anyone's CPU time.
    """
    title = f"16 rows, {ONE_WAY_MS:g} ms each way"
    print_header(title, "ms", "An echo, ms", "The relay's part, ms", "Over an echo", "Round trips")
    with delayed_echo() as echo:
        for shards in 1, 2, 3, 8:
            echo_ms, ms, doubled = delayed_ms(path, rows, shards, rounds, echo)
            round_trips = (doubled - ms) / (2 * ONE_WAY_MS)
            name, relay_ms = f"{shards} shard{'s' * (shards > 1)}", echo_ms - 2 * ONE_WAY_MS
            print_row(name, ms, echo_ms, relay_ms, ms / echo_ms, round_trips)
            if shards > 1:
                targets.at_most(f"{name}, round trips", round_trips, 2.5)  # It must round to two.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1 << 21, help="of 512 bytes")
    args = parser.parse_args()

    table, targets = rng.random((args.rows, COLUMNS), np.float32), Targets()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        np.save(path := Path(folder) / "table.npy", table)
        measure_loaded(path, table, args.rounds, targets)
        measure_mapped(path, len(table), args.rounds)
        measure_memory(path, table, targets)
        measure_delay(path, len(table), args.rounds, targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
