"""Times generated workloads beside PyTorch and NumPy, and exits with 1 if a target is missed."""

import argparse
import secrets
import statistics
import sys

import generator
import torch
from timing import Targets, print_header, print_row, take_turns

import gatherd

COLUMNS = ("MiB", "NumPy", "PyTorch", "Round trip", "Empty call", "Ratio")


def measure(case, gd):
    """Returns the MiB of the result and the indices, and each contender's time in ms."""
    x = generator.data(case)
    handle, tensor = gd.put(x), torch.from_numpy(x)
    indices = case.indices()
    expected = case.numpy(x, *indices)
    if case.ours(handle, *indices).tobytes() != expected.tobytes():
        sys.exit(f"gatherd is wrong on {case.name}")
    mib = sum(array.nbytes for array in [expected, *indices]) / 2**20
    del expected
    calls = {
        "numpy": lambda *indices: case.numpy(x, *indices),
        "torch": lambda *indices: case.torch(tensor, *map(torch.from_numpy, indices)),
        "ours": lambda *indices: case.ours(handle, *indices),
        "floor": lambda *indices: handle[:0],  # A call that moves nothing.
    }
    return mib, take_turns(calls, case.indices, rounds=1, timed=9 if mib < 16 else 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    parser.add_argument("--cases", type=int, default=120)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    args = parser.parse_args()

    print_header(f"Case of seed {args.seed}", *COLUMNS)
    large = []
    with gatherd.connect() as gd:
        for number in args.only or range(args.cases):
            case = generator.case(args.seed, number)
            mib, ms = measure(case, gd)
            ratio = min(ms["numpy"], ms["torch"]) / ms["ours"]
            row = (f"{number}. {case.name}", mib, *ms.values(), ratio)
            print_row(*row)
            if mib > 1:
                large.append(row)

    print_header("The worst above 1 MiB", *COLUMNS)
    for row in sorted(large, key=lambda row: row[-1])[:10]:
        print_row(*row)
    print_header("MiB", "Cases", "Geometric mean")
    targets = Targets()
    for low, high, target in [(1, 8, 1.3), (8, 32, 2.2), (32, 1024, 4)]:
        if band := [row[-1] for row in large if low < row[1] <= high]:
            mean = statistics.geometric_mean(band)
            print_row(f"{low} to {high}", str(len(band)), mean)
            targets.at_least(f"{low} to {high} MiB, geometric mean", mean, target)
    targets.at_least(f"{len(large)} cases above 1 MiB, worst", min(row[-1] for row in large), 0.6)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
