"""Times whole calls beside PyTorch in process, and exits with 1 if a target is missed."""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass

import torch
from cases import CASES

import gatherd
from support.servers import Server

GPU = "cuda:0"
ROW = 128  # Of float32: 512 bytes.


@dataclass(frozen=True)
class Rig:
    device: str  # The caller's.
    shrink: int
    rounds: int

    def wait(self):
        if self.device != "cpu":
            torch.cuda.synchronize()

    def medians_us(self, calls, repeats):
        """They take turns, in batches, and each is waited for."""
        times = {name: [] for name in calls}
        for turn in range(self.rounds + 1):
            for name, call in calls.items():
                for _ in range(max(repeats // self.shrink, 1)):
                    start = time.perf_counter()
                    call()
                    if turn > 0:  # The first warms up.
                        times[name].append(1e6 * (time.perf_counter() - start))
        return {name: statistics.median(each) for name, each in times.items()}

    def finished(self, call):
        return lambda: (call(), self.wait())


def check(actual, expected):
    as_bytes = [tensor.contiguous().view(torch.uint8) for tensor in (actual, expected)]
    if actual.device != expected.device or not torch.equal(*as_bytes):
        sys.exit("a result differs from PyTorch's")


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def lookups(rig, gd):
    """Prints the table of row lookups, and returns whether their targets are met."""
    table = torch.rand(2**21 // rig.shrink, ROW)
    local, remote = table.to(rig.device), gd.put(table, device=GPU)
    on_cpu, met = gd.put(table), []
    print_row("Call", "gatherd", "Against", "Its time", "Ratio", "Target")
    print_row("---", "--:", "---", "--:", "--:", "---")

    def judge(call, ours, peer, theirs, most=None):
        target = "" if most is None else f"at most {most:.2f}"
        print_row(call, f"{ours:.1f}", peer, f"{theirs:.1f}", f"{ours / theirs:.2f}", target)
        met.append(most is None or ours / theirs <= most)

    for count, repeats in ((2**18 // rig.shrink, 10), (4096, 50), (16, 300)):
        ids = torch.randint(len(table), (count,))
        ids_there, rows = ids.to(rig.device), table[ids]
        rows_there = rows.to(rig.device)
        pinned = torch.empty(rows.shape, pin_memory=rig.device != "cpu")
        calls = {
            "to host": lambda ids=ids: remote.index_select(0, ids),
            "to GPU": lambda ids=ids_there: remote.index_select(0, ids, to=rig.device),
            "on CPU": lambda ids=ids: on_cpu.index_select(0, ids),
            "select": rig.finished(lambda ids=ids_there: local.index_select(0, ids)),
            "select, cpu": lambda ids=ids_there: local.index_select(0, ids).cpu(),
            "copy": lambda to=pinned, rows=rows_there: to.copy_(rows),
        }
        check(calls["to host"](), rows)
        check(calls["to GPU"](), rows_there)
        us = rig.medians_us(calls, repeats)
        many, few = repeats == 10, count == 16
        to_gpu, to_host = f"{count} rows to the GPU, indices there", f"{count} rows to the host"
        judge(
            to_gpu, us["to GPU"], "`index_select`, synchronised", us["select"], 3 if many else None
        )
        most = 0.5 if many else 2 if few else None
        judge(to_host, us["to host"], "`index_select(...).cpu()`", us["select, cpu"], most)
        judge(to_host, us["to host"], "a bare pinned copy", us["copy"], 1.25 if many else None)
        judge(to_host, us["to host"], "gatherd with the table on the CPU", us["on CPU"])
    return all(met)


def launches(rig, gd):
    """The kernels' cases as the server launches them, with data and indices resident."""
    print_row("Case", "Source", "gatherd, to the GPU", "PyTorch, synchronised", "Ratio")
    print_row("---", "---", "--:", "--:", "--:")
    for case in CASES:
        shape = (max(case.shape[0] // rig.shrink, 1), *case.shape[1:])
        x = case.data(case.dtype, shape, rig.device)
        operands = [x, *(index.to(rig.device) for index in case.indices(shape))]
        data, *indices = (gd.put(operand, device=GPU) for operand in operands)
        lazy = (case.lazy_op or case.op)(data.lazy, *indices)
        calls = {
            "ours": lambda lazy=lazy: gd.run(lazy, to=rig.device),
            "theirs": rig.finished(lambda case=case, operands=operands: case.op(*operands)),
        }
        check(calls["ours"](), case.op(*operands))
        ours, theirs = rig.medians_us(calls, 5).values()
        source = f"{str(case.dtype).removeprefix('torch.')} {shape}"
        print_row(case.name, source, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="judge results, but not speed")
    args = parser.parse_args()
    rig = Rig("cpu", shrink=256, rounds=1) if args.rehearse else Rig(GPU, shrink=1, rounds=5)
    where = "a stand-in (REHEARSAL)" if args.rehearse else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {where}. Times are in microseconds.\n")
    torch.manual_seed(0)
    with Server(devices=()) as server, gatherd.connect(server.address) as gd:
        met = lookups(rig, gd)
        print()
        launches(rig, gd)
    return 0 if met or args.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
