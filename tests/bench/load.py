"""Compares the rate of `gatherctl load` with the grpcio peer's, and exits with 1 if it is low."""

import argparse
import contextlib
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from peers import COLUMNS, ROWS, Grpcio, expected_rows
from timing import Targets, print_header, print_row

from support.gatherctl import Gatherctl
from support.servers import Server

SIZE = 16
WARM_UP = 0.3
CONCURRENCIES = (1, 2, 4, 8)
# The client processes, and the threads in each.
PEER_CLIENTS = ((1, 1), (1, 4), (2, 1), (2, 4), (4, 1), (8, 1))


def count_lookups(client, start, end):
    """Counts those that finish between the two times. The last is checked."""
    batches = np.random.default_rng().integers(ROWS, size=(2**14, SIZE))
    count = 0
    while True:
        for ids in batches:
            rows = client.lookup(ids)
            now = time.monotonic()
            if now >= end:
                assert rows.tobytes() == expected_rows(ids).tobytes()
                return count
            count += now >= start


def be_client(rendezvous, pipe):
    client = Grpcio(rendezvous)
    pipe.send("connected")
    while True:
        threads, *times = pipe.recv()
        with ThreadPoolExecutor(threads) as pool:
            counts = [pool.submit(count_lookups, client, *times) for _ in range(threads)]
        pipe.send(sum(count.result() for count in counts))


@contextlib.contextmanager
def peer(folder):
    """Yields a function that measures its requests per second."""
    spawn = multiprocessing.get_context("spawn")
    rendezvous = f"{folder}/address"
    pipes = [spawn.Pipe() for _ in range(max(PEER_CLIENTS)[0])]
    children = [spawn.Process(target=Grpcio.serve, args=(rendezvous,), daemon=True)] + [
        spawn.Process(target=be_client, args=(rendezvous, end), daemon=True) for _, end in pipes
    ]

    def rate(processes, threads, seconds):
        start = time.monotonic() + WARM_UP
        for ours, _ in pipes[:processes]:
            ours.send((threads, start, start + seconds))
        return sum(ours.recv() for ours, _ in pipes[:processes]) / seconds

    for child in children:
        child.start()
    try:
        for ours, theirs in pipes:
            theirs.close()
            ours.recv()
        yield rate
    finally:
        for child in children:
            child.kill()


def our_rates(ctl, seconds):
    """Over TCP, like the peer, and with every result checked."""
    results = ctl.json(
        *("load", "--no-shared-memory", "--shape", f"{ROWS},{COLUMNS}", "--rows", SIZE),
        *("--concurrency", ",".join(map(str, CONCURRENCIES))),
        *("--warm-up", WARM_UP, "--duration", seconds),
    )
    return {f"1 x {s['concurrency']}": s["requests_per_second"] for s in results["stages"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()

    rounds = {"gatherctl load": [], "grpcio": []}
    with tempfile.TemporaryDirectory() as folder, Server() as server, peer(folder) as peer_rate:
        for _ in range(args.rounds):
            rounds["gatherctl load"].append(
                our_rates(Gatherctl(server.address, folder), args.seconds)
            )
            rounds["grpcio"].append(
                {f"{p} x {t}": peer_rate(p, t, args.seconds) for p, t in PEER_CLIENTS}
            )

    best = {}
    for name, samples in rounds.items():
        rates = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
        print_header("Processes x threads", *rates)
        print_row(f"{name}, requests/s", *(f"{rate:,.0f}" for rate in rates.values()))
        best[name] = max(rates.values())

    targets = Targets()
    targets.at_least("16 rows: best rate over grpcio's", best["gatherctl load"] / best["grpcio"], 4)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
