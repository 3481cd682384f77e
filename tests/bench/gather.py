"""Times gather's round trip beside PyTorch and NumPy, and exits with 1 if a target is missed."""

import argparse
import statistics
import sys

import numpy as np
import torch
from timing import Targets, print_header, print_row, take_turns

import gatherd

# The data's dtype and shape, the dim, and the index's length along it.
WORKLOADS = [
    ("float32", (4096, 4096), 1, 4096),
    ("float32", (4096, 4096), 0, 1024),
    ("float32", (2048, 50_000), 1, 1200),
    ("float16", (32, 512, 1024), 2, 512),
    ("float32", (64, 2048, 128), 1, 512),
    ("int64", (1 << 18, 16), 1, 8),
    ("float64", (1 << 24,), 0, 1 << 21),
    ("uint8", (8192, 2048), 1, 2048),
]


def generated(rng):
    """A workload that nothing was tuned on, with a result of 8 to 64 MiB."""
    dtype = np.dtype(rng.choice(["uint8", "float16", "float32", "int64"]))
    count = min(2 ** rng.uniform(23.1, 26) / dtype.itemsize, 1.1 * 2**24)
    shape = [int(count**share) + 1 for share in rng.dirichlet([3] * rng.integers(2, 5))]
    dim = int(rng.integers(len(shape)))
    length = shape[dim]
    shape[dim] = int(length * rng.uniform(0.5, 4)) + 1
    return dtype.name, tuple(shape), dim, length


def measure(gd, rng, rounds, dtype, shape, dim, length):
    """Returns the result's MiB, and each contender's median time in ms."""
    x = rng.integers(0, 200, shape, np.uint8).astype(dtype)
    index = rng.integers(0, shape[dim], (*shape[:dim], length, *shape[dim + 1 :]))
    table, resident = gd.put(x), gd.put(index)
    calls = {
        "numpy": lambda: np.take_along_axis(x, index, dim),
        "torch": lambda: torch.from_numpy(x).gather(dim, torch.from_numpy(index)),
        "sent": lambda: table.gather(dim, index),
        "resident": lambda: table.gather(dim, resident),
    }
    expected = calls["numpy"]()
    for name, call in calls.items():
        if not np.array_equal(call(), expected):
            sys.exit(f"{name} is wrong on {dtype} {shape}")
    return expected.nbytes / 2**20, take_turns(calls, tuple, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, help="time eight generated workloads instead")
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    workloads = WORKLOADS if args.seed is None else [generated(rng) for _ in range(8)]
    print_header("Gather, ms", "MiB", "NumPy", "PyTorch", "Indices sent", "Indices resident")
    rows = []
    with gatherd.connect() as gd:
        for dtype, shape, dim, length in workloads:
            mib, ms = measure(gd, rng, args.rounds, dtype, shape, dim, length)
            rows.append(ms)
            print_row(f"{dtype} {shape}, {length} on dim {dim}", mib, *ms.values())

    targets = Targets()
    for ours, target in ("sent", 1.3), ("resident", 2):
        gain = statistics.geometric_mean(min(ms["numpy"], ms["torch"]) / ms[ours] for ms in rows)
        targets.at_least(f"indices {ours}, against the faster peer, geometric mean", gain, target)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
