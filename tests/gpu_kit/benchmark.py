"""Times the kernels beside PyTorch and a plain copy, and exits with 1 if a target is missed."""

import argparse
import statistics
import sys
import time
from functools import partial

import bare_kernels
import torch
from cases import CASES, Target

TARGET_MEAN = 2.0  # Over the cases of Target.GAIN.
TARGET_EACH = 1.0  # For each case of Target.PARITY.


class RealGpu:
    device, shrink, rounds = "cuda:0", 1, 7
    LAUNCHES = 10

    def __init__(self):
        self.gpu = bare_kernels.Gpu()
        self.stream = torch.cuda.ExternalStream(self.gpu.stream)
        self.name = torch.cuda.get_device_name()

    def kernel_ms(self, enqueue):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            enqueue()  # Keeps the GPU busy, so that it never waits for the host below.
            start.record()
            for _ in range(self.LAUNCHES):
                enqueue()
            end.record()
        end.synchronize()
        return start.elapsed_time(end) / self.LAUNCHES


class Rehearsal:
    device, shrink, rounds = "cpu", 16, 1
    name = "a stand-in (REHEARSAL: small data and wall-clock times on the CPU)"

    def __init__(self):
        self.gpu = bare_kernels.Gpu()

    def kernel_ms(self, enqueue):
        start = time.perf_counter()
        enqueue()
        self.gpu.wait()
        return 1e3 * (time.perf_counter() - start)


def check(name, gather, expected):
    actual = torch.empty(expected.shape, dtype=expected.dtype)
    gather.enqueue()
    gather.read_into(actual)
    if not torch.equal(actual.view(torch.uint8), expected.cpu().view(torch.uint8)):
        sys.exit(f"{name} differs from PyTorch's result")


def measure(case, shape, rig):
    """Returns the kernel's name, and the median ms of PyTorch, the kernel and a plain copy."""
    x, indices = case.data(case.dtype, shape, rig.device), case.indices(shape)
    operands = [x, *(tensor.to(rig.device) for tensor in indices)]
    spellings = [partial(op, *operands) for op in (case.op, *case.other_spellings)]
    gather = case.op(bare_kernels.Resident(rig.gpu, x.cpu()), *indices)
    expected = spellings[0]().contiguous()
    check(case.name, gather, expected)

    calls = *spellings, gather.enqueue, partial(torch.empty_like(expected).copy_, expected)
    rounds = [[rig.kernel_ms(call) for call in calls] for _ in range(rig.rounds)]
    *theirs, ours, copy = map(statistics.median, zip(*rounds, strict=True))
    return gather.kernel, min(theirs), ours, copy


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def report(rig):
    """Prints the table, and returns whether the targets are met."""
    print(f"PyTorch {torch.__version__} on {rig.name}. Times are in ms.\n")
    print_row("Case", "Source", "Kernel", "Target", "PyTorch", "gatherd", "Copy", "Speed-up")
    print_row(*["---"] * 4, *["--:"] * 4)
    gains = {target: [] for target in Target}
    for case in CASES:
        shape = (case.shape[0] // rig.shrink, *case.shape[1:])
        kernel, theirs, ours, copy = measure(case, shape, rig)
        gains[case.target].append(theirs / ours)
        source = f"{str(case.dtype).removeprefix('torch.')} {shape}"
        times = (f"{ms:.3f}" for ms in (theirs, ours, copy))
        print_row(case.name, source, kernel, case.target, *times, f"{theirs / ours:.2f}x")
    mean, worst = statistics.geometric_mean(gains[Target.GAIN]), min(gains[Target.PARITY])
    print(f"\nGeometric mean where the target is a gain: {mean:.2f}x (target {TARGET_MEAN}x)")
    print(f"Worst where the target is parity: {worst:.3f}x (target {TARGET_EACH}x)")
    return mean >= TARGET_MEAN and worst >= TARGET_EACH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="judge results, but not speed")
    args = parser.parse_args()
    torch.manual_seed(0)
    met = report(Rehearsal() if args.rehearse else RealGpu())
    return 0 if met or args.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
