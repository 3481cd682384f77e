"""Times the op workloads beside PyTorch and NumPy, and exits with 1 if a target is missed."""

import argparse
import statistics
import sys

import numpy as np
import torch
from gatherd_in_process import Chain
from timing import Targets, print_header, print_row, take_turns
from workloads import WORKLOADS

import gatherd


def contenders(workload, x, remote):
    """Maps each name to a function from index arrays to a result."""
    tensor = torch.from_numpy(x)
    chain = Chain.put(x)
    outs = []

    def with_torch(*indices):
        return workload.op(tensor, *map(torch.from_numpy, indices))

    def with_torch_out(*indices):
        if not outs:
            outs.append(with_torch(*indices))
        # A mask's result changes size, which PyTorch accepts only of an emptied tensor.
        out = outs[0].resize_(0) if indices and indices[0].dtype == bool else outs[0]
        return workload.torch_out(out, tensor, *map(torch.from_numpy, indices))

    return {
        "numpy": lambda *indices: workload.numpy(x, *indices),
        "torch": with_torch,
        "torch_out": with_torch_out,
        "kernel": lambda *indices: workload.op(chain, *indices).compute(),
        "round_trip": lambda *indices: remote(lambda lazy: workload.op(lazy, *indices)),
    }


def measure(workload, gd, rng, rounds):
    """Returns each contender's median time in ms. They take turns, with fresh indices."""
    x = rng.random(workload.shape, np.float32)
    x = x < 0.5 if workload.dtype == "bool" else x
    handle = gd.put(x)
    calls = contenders(workload, x, lambda build: gd.run(build(handle.lazy)))

    indices = workload.indices(rng)
    expected = workload.numpy(x, *indices).tobytes()
    for name, call in calls.items():
        if np.from_dlpack(call(*indices)).tobytes() != expected:
            sys.exit(f"{name} is wrong on {workload.name}")

    return take_turns(calls, lambda: workload.indices(rng), rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print(
        f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads, NumPy {np.__version__}"
    )
    print_header(
        "Workload, ms", "NumPy", "PyTorch", "PyTorch `out=`", "Plan + kernel", "Round trip"
    )
    rng = np.random.default_rng()
    rows = []
    with gatherd.connect() as gd:
        for workload in (w for w in WORKLOADS if args.only in w.name):
            rows.append(measure(workload, gd, rng, args.rounds))
            print_row(workload.name, *rows[-1].values())

    def mean_gain(ours):
        return statistics.geometric_mean(min(ms["numpy"], ms["torch"]) / ms[ours] for ms in rows)

    targets = Targets()
    targets.at_least(
        "plan + kernel against the faster peer, geometric mean", mean_gain("kernel"), 3
    )
    worst = min(ms["torch_out"] / ms["kernel"] for ms in rows)
    targets.at_least("plan + kernel against PyTorch `out=`, worst", worst, 0.95)
    targets.at_least(
        "round trip against the faster peer, geometric mean", mean_gain("round_trip"), 2.5
    )
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
