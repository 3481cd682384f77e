"""Times the op workloads beside PyTorch and NumPy, and exits with 1 if a target is missed."""

import argparse
import statistics
import sys
import time

import numpy as np
import torch
from gatherd_in_process import Chain
from workloads import WORKLOADS

import gatherd

TARGET_MEAN = 3.0  # Planning plus kernel against the faster of PyTorch and NumPy.
TARGET_EACH = 0.95  # The same against PyTorch with out=.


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

    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after their work.
            for turn, indices in enumerate([workload.indices(rng) for _ in range(5)]):
                start = time.perf_counter()
                call(*indices)
                if turn >= 2:  # The first calls wake the threads and warm the caches.
                    times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print(
        f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads, NumPy {np.__version__}"
    )
    times = ["NumPy", "PyTorch", "PyTorch `out=`", "Plan + kernel", "Round trip"]
    print_row(["Workload", *times, "vs best", "vs `out=`"])
    print_row(["---"] + ["--:"] * 7)
    rng = np.random.default_rng()
    gains, out_gains = [], []
    with gatherd.connect() as gd:
        for workload in (w for w in WORKLOADS if args.only in w.name):
            ms = measure(workload, gd, rng, args.rounds)
            gains.append(min(ms["numpy"], ms["torch"]) / ms["kernel"])
            out_gains.append(ms["torch_out"] / ms["kernel"])
            ratios = [f"{gains[-1]:.1f}x", f"{out_gains[-1]:.1f}x"]
            print_row([workload.name, *(f"{time:.1f}" for time in ms.values()), *ratios])
    mean, worst = statistics.geometric_mean(gains), min(out_gains)
    print(f"\nGeometric mean against the best: {mean:.2f}x (target {TARGET_MEAN}x)")
    print(f"Worst against out=: {worst:.2f}x (target {TARGET_EACH}x)")
    return 0 if mean >= TARGET_MEAN and worst >= TARGET_EACH else 1


if __name__ == "__main__":
    sys.exit(main())
