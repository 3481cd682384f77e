"""Times the kernels and the round trip beside PyTorch, and exits with 1 if a target is missed."""

import argparse
import math
import statistics
import sys
import time
from functools import partial

import bare_kernels
import torch
from cases import CASES

import gatherd
from support.servers import Server

TARGET_MEAN = 2.0  # Over the cases that expect a gain.
TARGET_EACH = 0.95  # For the others.


def wall_ms(call):
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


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
        return wall_ms(lambda: (enqueue(), self.gpu.wait()))


def random_tensor(dtype, shape):
    end = 2 if dtype == torch.bool else 256
    data = torch.randint(end, (math.prod(shape) * dtype.itemsize,), dtype=torch.uint8)
    return data.view(dtype).view(shape)


def check(name, actual, expected):
    as_bytes = [tensor.contiguous().view(torch.uint8) for tensor in (actual, expected)]
    if not torch.equal(*as_bytes):
        sys.exit(f"{name} differs from PyTorch's result")


def measure(case, shape, rig, gd):
    """Returns the median ms of PyTorch, the kernel and the round trip, which take turns."""
    x, indices = random_tensor(case.dtype, shape), case.indices(shape)
    operands = [tensor.to(rig.device) for tensor in (x, *indices)]
    spellings = [partial(op, *operands) for op in (case.op, *case.other_spellings)]
    gather = case.op(bare_kernels.Resident(rig.gpu, x), *indices)
    round_trip = partial(case.op, gd.put(x, device="cuda:0"), *indices)

    expected = spellings[0]().cpu()
    result = torch.empty(expected.shape, dtype=expected.dtype)
    gather.enqueue()
    gather.read_into(result)
    check(f"{case.name}: the kernel", result, expected)
    check(f"{case.name}: the round trip", round_trip(), expected)

    timers = [partial(rig.kernel_ms, call) for call in (*spellings, gather.enqueue)]
    timers.append(partial(wall_ms, round_trip))
    rounds = [[timer() for timer in timers] for _ in range(rig.rounds)]
    *theirs, kernel, remote = map(statistics.median, zip(*rounds, strict=True))
    return min(theirs), kernel, remote


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def report(rig, gd):
    """Prints the table, and returns whether the targets are met."""
    print(f"PyTorch {torch.__version__} on {rig.name}. Times are in ms.\n")
    print_row("Case", "Source", "PyTorch", "Kernel", "Round trip", "Speed-up", "Gain expected")
    print_row("---", "---", *["--:"] * 4, "---")
    gains = {True: [], False: []}
    for case in CASES:
        shape = (case.shape[0] // rig.shrink, *case.shape[1:])
        theirs, kernel, remote = measure(case, shape, rig, gd)
        gains[case.expects_gain].append(theirs / kernel)
        source = f"{str(case.dtype).removeprefix('torch.')} {shape}"
        figures = f"{theirs:.3f}", f"{kernel:.3f}", f"{remote:.1f}", f"{theirs / kernel:.2f}x"
        print_row(case.name, source, *figures, "yes" if case.expects_gain else "no")
    mean, worst = statistics.geometric_mean(gains[True]), min(gains[False])
    print(f"\nGeometric mean where a gain is expected: {mean:.2f}x (target {TARGET_MEAN}x)")
    print(f"Worst of the rest: {worst:.2f}x (target {TARGET_EACH}x)")
    return mean >= TARGET_MEAN and worst >= TARGET_EACH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="judge results, but not speed")
    args = parser.parse_args()
    torch.manual_seed(0)
    with Server(devices=()) as server, gatherd.connect(server.address) as gd:
        met = report(Rehearsal() if args.rehearse else RealGpu(), gd)
    return 0 if met or args.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
