"""embedding_bag and training, beside PyTorch in process; exits with 1 if a target is missed."""

import argparse
import statistics
import sys
from dataclasses import dataclass

import gatherd_in_process
import numpy as np
import torch
from timing import Targets, print_header, print_row, take_turns
from torch.nn import functional

import gatherd
from support.servers import Server


@dataclass(frozen=True)
class Workload:
    tables: int
    rows: int
    columns: int
    dtype: torch.dtype
    bags: int
    length: int
    mode: str = "sum"
    weighted: bool = False
    uneven: bool = False
    zipf: bool = False

    def __str__(self):
        traits = [name for name in ("weighted", "uneven", "zipf") if getattr(self, name)]
        dtype = str(self.dtype).removeprefix("torch.")
        table = f"{self.tables} x ({self.rows}, {self.columns}) {dtype}"
        return ", ".join([table, f"{self.bags} bags of {self.length}", self.mode, *traits])

    def make_tables(self):
        # Filling each element at random would take longer than all the timing.
        block = torch.rand(1009, self.columns).to(self.dtype)
        return [block[torch.randint(1009, (self.rows,))] for _ in range(self.tables)]

    def lookup(self, rng):
        """Fresh indices, offsets and weights for one table."""
        lengths = np.full(self.bags, self.length)
        if self.uneven:
            lengths = rng.geometric(1 / (self.length + 1), self.bags) - 1
        count = lengths.sum()
        ranks = rng.zipf(1.1, count) if self.zipf else rng.integers(self.rows, size=count)
        ids = ranks % self.rows * 1_000_003 % self.rows  # Popular rows lie apart.
        weights = torch.rand(count).to(self.dtype) if self.weighted else None
        return torch.from_numpy(ids), torch.from_numpy(np.cumsum(lengths) - lengths), weights


LARGE = [
    Workload(1, 1 << 21, 128, torch.float32, 2048, 40),
    Workload(1, 1 << 22, 64, torch.float16, 2048, 40),
    Workload(26, 200_000, 64, torch.float32, 128, 20),
    Workload(26, 200_000, 64, torch.float32, 512, 40),
]
ONE_BAG = Workload(26, 200_000, 64, torch.float32, 1, 20)


def generated(rng, n):
    """One that nothing was tuned on. Twelve in a row have every dtype in every mode."""
    dtype = [torch.float32, torch.float16, torch.bfloat16, torch.float64][n % 4]
    mode = ["sum", "mean", "max"][n % 3]
    columns = round(2 ** rng.uniform(3, 9))
    row_bytes = max(columns * dtype.itemsize, 64)
    tables, length = int(rng.choice([1, 1, 4, 16])), int(rng.integers(10, 60))
    rows = int(2 ** rng.uniform(28, 30) / row_bytes / tables)
    bags = int(2 ** rng.uniform(24, 26.5) / row_bytes / tables / length)
    weighted, uneven, zipf = map(bool, rng.integers(2, size=3))
    return Workload(
        tables, rows, columns, dtype, bags, length, mode, weighted and mode == "sum", uneven, zipf
    )


def in_process(tables, mode):
    return lambda lookups: [
        functional.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights)
        for table, (ids, offsets, weights) in zip(tables, lookups, strict=True)
    ]


def on_server(gd, tables, mode):
    return lambda lookups: gd.run(
        [
            table.lazy.embedding_bag(ids, offsets, mode, weights)
            for table, (ids, offsets, weights) in zip(tables, lookups, strict=True)
        ]
    )


def fetched(gd, tables, workload):
    """What a caller had to do without the op."""

    def fetch_and_pool(lookups):
        rows = gd.run([t.lazy[ids] for t, (ids, _, _) in zip(tables, lookups, strict=True)])
        return [each.view(workload.bags, workload.length, -1).sum(1) for each in rows]

    return fetch_and_pool


def only_reading(local):
    """The floor: no arithmetic, no checks and no result. NumPy asks for huge pages."""
    tables = [table.view(torch.float32).numpy().copy() for table in local]
    return lambda lookups: [
        gatherd_in_process.read_rows(table, ids.numpy())
        for table, (ids, _, _) in zip(tables, lookups, strict=True)
    ]


def compare(workload, peer, ours, local, rng, rounds, timed):
    """Prints a row, and returns the peer's time over ours."""

    def arguments():
        return ([workload.lookup(rng) for _ in range(workload.tables)],)

    sample = arguments()
    slack = 64 * torch.finfo(workload.dtype).eps  # PyTorch rounds halves more often.
    torch.testing.assert_close(ours(*sample), peer(*sample), rtol=slack, atol=slack)
    floor = {"floor": only_reading(local)} if workload in [*LARGE, ONE_BAG] else {}
    ms = take_turns({"peer": peer, "ours": ours, **floor}, arguments, rounds, timed)
    print_row(
        str(workload),
        ms["peer"],
        ms["ours"],
        ms["peer"] / ms["ours"],
        *[ms[each] for each in floor],
    )
    return ms["peer"] / ms["ours"]


def on_one_host(gd, workload, rng, rounds, timed=10):
    local = workload.make_tables()
    ours = on_server(gd, [gd.put(table) for table in local], workload.mode)
    return compare(workload, in_process(local, workload.mode), ours, local, rng, rounds, timed)


def over_tcp(gd, workload, rng, rounds):
    local = workload.make_tables()
    tables = [gd.put(table) for table in local]
    ours = on_server(gd, tables, workload.mode)
    return compare(workload, fetched(gd, tables, workload), ours, local, rng, rounds, timed=5)


def training(gd, rounds, rows=1 << 20, columns=128, batch=16_384):
    from gatherd.torch import SGD, RemoteEmbedding

    def step_of(module, optimizer):
        def step(ids):
            module(ids).backward(gradient)
            optimizer.step()
            optimizer.zero_grad()

        return step

    gradient = torch.rand(batch, columns)
    local = torch.nn.Embedding.from_pretrained(torch.ones(rows, columns), False, sparse=True)
    remote = RemoteEmbedding.from_embedding(gd, local, freeze=False)
    steps = {
        "peer": step_of(local, torch.optim.SGD(local.parameters(), lr=0.1)),
        "ours": step_of(remote, SGD([remote], lr=0.1)),
    }
    ms = take_turns(steps, lambda: [torch.randint(rows, (batch,))], rounds, timed=10)
    print_row(f"({rows}, {columns}) float32, {batch} ids", *ms.values(), ms["peer"] / ms["ours"])
    return ms["peer"] / ms["ours"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cases", type=int, default=12, help="generated workloads")
    parser.add_argument("--seed", type=int, default=int(np.random.default_rng().integers(10_000)))
    args = parser.parse_args()
    rng, targets = np.random.default_rng(args.seed), Targets()

    with Server() as server, gatherd.connect(server.address) as gd:
        untuned = [generated(rng, n) for n in range(args.cases)]
        for name, workloads in ("large", LARGE), (f"generated (seed {args.seed})", untuned):
            floor = ["Only reading"] if workloads is LARGE else []
            print_header(f"On one host, {name}, ms", "PyTorch", "gatherd", "Gain", *floor)
            gains = [on_one_host(gd, workload, rng, args.rounds) for workload in workloads]
            targets.at_least(f"{name}, geometric mean", statistics.geometric_mean(gains), 1.1)
            targets.at_least(f"{name}, the worst", min(gains), 0.8)

        print_header("On one host, small, ms", "PyTorch", "gatherd", "Gain", "Only reading")
        targets.at_least("one bag each", on_one_host(gd, ONE_BAG, rng, args.rounds, 200), 1.5)

        print_header(
            "Over TCP, ms", "Fetching and pooling", "embedding_bag", "Gain", "Only reading"
        )
        with gatherd.connect(server.address, shared_memory=False) as far:
            targets.at_least("over TCP", over_tcp(far, LARGE[-1], rng, args.rounds), 10)

        print_header("A training step, ms", "PyTorch", "gatherd", "Gain")
        targets.at_least("training", training(gd, args.rounds), 1)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
