"""The twelve op workloads, each written as its libraries' users would write it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    indices: Callable  # (rng) -> fresh index arrays
    op: Callable  # (x, *indices) for PyTorch and for gatherd, which share method names
    numpy: Callable  # (x, *indices)
    torch_out: Callable  # (out, x, *indices), into a tensor that is reused
    dtype: str = "float32"


def select(name, shape, dim, count):
    return Workload(
        name,
        shape,
        lambda rng: (rng.integers(shape[dim], size=count),),
        lambda x, ids: x.index_select(dim, ids),
        lambda x, ids: np.take(x, ids, dim),
        lambda out, x, ids: torch.index_select(x, dim, ids, out=out),
    )


def index(name, shape, indices, torch_out=None):
    def op(x, *key):
        return x[key]

    def index_out(out, x, *key):
        return torch.ops.aten.index.Tensor_out(x, key, out=out)

    return Workload(name, shape, indices, op, op, torch_out or index_out)


def tril(name, shape, dtype="float32"):
    return Workload(
        name,
        shape,
        lambda rng: (),
        lambda x: x.tril(),
        np.tril,
        lambda out, x: torch.tril(x, out=out),
        dtype,
    )


def chain(name, size, count):
    rows = torch.empty(count, size)

    def torch_out(out, x, i, j):
        torch.index_select(x, 0, i, out=rows)
        return torch.index_select(rows, 1, j, out=out).tril_()

    return Workload(
        name,
        (size, size),
        lambda rng: tuple(rng.integers(size, size=(2, count))),
        lambda x, i, j: x.index_select(0, i).index_select(1, j).tril(),
        lambda x, i, j: np.tril(x.take(i, 0).take(j, 1)),
        torch_out,
    )


WORKLOADS = [
    select("rows: (2^20, 128), 2^18 ids", (2**20, 128), 0, 2**18),
    select("narrow rows: (2^23, 8), 2^20 ids", (2**23, 8), 0, 2**20),
    select("1-D: 2^25, 2^22 ids", (2**25,), 0, 2**22),
    select("columns: (4096, 4096), 1024 ids", (4096, 4096), 1, 1024),
    select("middle axis: (32, 4096, 128), 1024 ids", (32, 4096, 128), 1, 1024),
    index(
        "x[i, j]: (4096, 4096), 2^21 pairs",
        (4096, 4096),
        lambda rng: tuple(rng.integers(4096, size=(2, 2**21))),
    ),
    index(
        "x[mask]: 2^24, half true", (2**24,), lambda rng: (rng.integers(2, size=2**24, dtype=bool),)
    ),
    index(
        "x[ids]: (2^20, 128), ids (64, 512)",
        (2**20, 128),
        lambda rng: (rng.integers(2**20, size=(64, 512)),),
        # Much faster than index's own out= form.
        lambda out, x, ids: torch.index_select(x, 0, ids.view(-1), out=out.view(-1, 128)),
    ),
    tril("tril: (4096, 4096)", (4096, 4096)),
    tril("tril: (4096, 4096) bool", (4096, 4096), "bool"),
    tril("tril: (65536, 16, 16)", (65536, 16, 16)),
    chain("rows, columns, tril: (8192, 8192), 2048 ids", 8192, 2048),
]
