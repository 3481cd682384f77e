"""Times fusion, batching and planning, and exits with 1 if a target is missed."""

import sys

import numpy as np
import torch
from gatherd_in_process import Chain
from timing import Targets, print_header, print_row, take_turns

import gatherd


def show(title, times):
    print_header(title, "ms")
    for name, ms in times.items():
        print_row(name, ms)
    return times


def fusion(gd, rng, targets):
    x = rng.random((8192, 8192), np.float32)
    chain, tensor, handle = Chain.put(x), torch.from_numpy(x), gd.put(x)

    def steps(data, i, j, between=lambda value: value):
        return between(between(data.index_select(0, i)).index_select(1, j)).tril()

    def unfused_call(i, j):
        scopes = iter("ab")

        def boundary(lazy):
            # A reader outside its scope makes this step's result a tensor.
            with gd.fuse(next(scopes)):
                return lazy[...]

        return gd.run(steps(handle.lazy, i, j, boundary))

    calls = {
        "PyTorch": lambda i, j: steps(tensor, torch.from_numpy(i), torch.from_numpy(j)),
        "kernels, unfused": lambda i, j: steps(chain, i, j, Chain.settle).compute(),
        "kernels, fused": lambda i, j: steps(chain, i, j).compute(),
        "round trip, unfused": unfused_call,
        "round trip, fused": lambda i, j: gd.run(steps(handle.lazy, i, j)),
    }
    i, j = rng.integers(8192, size=(2, 2048))
    expected = np.tril(x[i][:, j]).tobytes()
    assert all(np.from_dlpack(call(i, j)).tobytes() == expected for call in calls.values())

    ms = show(
        "Rows, columns, tril: (8192, 8192), 2048 ids",
        take_turns(calls, lambda: rng.integers(8192, size=(2, 2048)), 7),
    )
    targets.at_least(
        "fused against unfused kernels", ms["kernels, unfused"] / ms["kernels, fused"], 2
    )
    targets.at_least("fused kernel against PyTorch", ms["PyTorch"] / ms["kernels, fused"], 8)


def batching(gd, rng, targets):
    tables = rng.random((26, 100_000, 16), np.float32)
    handles = [gd.put(table) for table in tables]
    calls = {
        "26 calls": lambda ids: [h[i] for h, i in zip(handles, ids, strict=True)],
        "one program": lambda ids: gd.run(*[h.lazy[i] for h, i in zip(handles, ids, strict=True)]),
    }
    ids = rng.integers(100_000, size=(26, 16))
    expected = tables[np.arange(26)[:, None], ids]
    assert all(np.array_equal(call(ids), expected) for call in calls.values())

    ms = take_turns(calls, lambda: [list(rng.integers(100_000, size=(26, 16)))], 7, timed=100)
    show("16 rows from each of 26 (100000, 16) tables", ms)
    targets.at_most("one program as a share of 26 calls", ms["one program"] / ms["26 calls"], 0.25)


def planning(gd, rng, targets):
    handle = gd.put(rng.random((8, 8), np.float32))

    def program(count):
        lazy = handle.lazy
        for _ in range(count // 5):
            lazy = lazy.index_select(0, rng.permutation(8))[:, ::-1].tril(7)[None][0]
        return lambda: gd.run(lazy)

    ms = take_turns({f"{n} steps": program(n) for n in (400, 4000)}, tuple, 7, timed=10)
    show("A chain on an (8, 8) tensor, round trip", ms)
    targets.at_most("time for 10 times the steps", ms["4000 steps"] / ms["400 steps"], 12)


def main():
    targets = Targets()
    with gatherd.connect() as gd:
        for suite in (fusion, batching, planning):
            suite(gd, np.random.default_rng(), targets)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
