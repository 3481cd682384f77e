"""The GPU benchmark's cases. Each source has 256 MiB or so at least, several times any L2 cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch.nn.functional import embedding_bag


class Target(StrEnum):
    GAIN = "gain"  # PyTorch is well short of memory speed.
    PARITY = "parity"  # PyTorch is at memory speed.
    NONE = "none"  # Checked and timed, but the time is not judged.


def random_tensor(dtype, shape, device):
    end = 2 if dtype == torch.bool else 256
    size = math.prod(shape) * dtype.itemsize
    return torch.randint(end, (size,), dtype=torch.uint8, device=device).view(dtype).view(shape)


def zeros_and_ones(dtype, shape, device):
    """Their sums are exact, so PyTorch gives the same bits in whatever order it adds."""
    return torch.randint(2, shape, dtype=dtype, device=device)


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    indices: Callable  # (shape) -> index tensors
    op: Callable  # (x, *indices) for PyTorch and for gatherd, which share method names
    other_spellings: tuple[Callable, ...] = ()  # PyTorch is timed at its fastest.
    target: Target = Target.GAIN
    lazy_op: Callable | None = None  # If gatherd's client spells it otherwise.
    data: Callable = random_tensor


def select(name, dtype, shape, dim, share=1.0, target=Target.GAIN, index_dtype=torch.int64):
    return Case(
        name,
        dtype,
        shape,
        lambda shape: [torch.randint(shape[dim], (int(shape[dim] * share),), dtype=index_dtype)],
        lambda x, ids: x.index_select(dim, ids),
        (lambda x, ids: x[(slice(None),) * dim + (ids,)],),
        target,
    )


def index(name, dtype, shape, indices):
    return Case(name, dtype, shape, indices, lambda x, *key: x[key])


def tril(name, dtype, shape):
    return Case(name, dtype, shape, lambda _: [], lambda x: x.tril())


def lookup(name, rows, index_dtype):
    """Takes 2^18 rows of 512 bytes."""
    return select(name, torch.float32, (rows, 128), 0, 2**18 / rows, Target.NONE, index_dtype)


def contiguous_slice(name, start):
    def op(x):
        return x.narrow_copy(0, start, len(x) - start)

    return Case(name, torch.uint8, (2**28,), lambda _: [], op, (), Target.NONE, lambda x: x[start:])


def bags(name, dtype, shape, mode, weighted=False, uneven=False):
    """Takes a quarter as many rows as the table has, in bags of 40 on average."""

    def indices(shape):
        count = shape[0] // 4
        ids, offsets = torch.randint(shape[0], (count,)), torch.arange(0, count, 40)
        if uneven:
            offsets[1:] = torch.randint(count, (len(offsets) - 1,)).sort().values
        return [ids, offsets, *([zeros_and_ones(dtype, (count,), "cpu")] if weighted else [])]

    def op(x, ids, offsets, weights=None):
        if isinstance(x, torch.Tensor):
            return embedding_bag(ids, x, offsets, mode=mode, per_sample_weights=weights)
        return x.embedding_bag(ids, offsets, mode, weights)

    return Case(name, dtype, shape, indices, op, target=Target.NONE, data=zeros_and_ones)


CASES = [
    select("middle axis", torch.bfloat16, (256, 4096, 128), 1),
    select("odd rows", torch.bfloat16, (2**17, 1001), 0),
    select("odd rows", torch.uint8, (2_700_000, 100), 0),
    index(
        "x[b, t]",
        torch.bfloat16,
        (64, 512, 4096),
        lambda shape: [torch.randint(size, (shape[0] * shape[1],)) for size in shape[:2]],
    ),
    index(
        "x[i[:, None], j]",
        torch.float32,
        (8192, 8192),
        lambda shape: [
            torch.randint(shape[0], (shape[0], 1)),
            torch.randint(shape[1], (shape[1],)),
        ],
    ),
    tril("tril", torch.bool, (16384, 16384)),
    tril("tril", torch.bfloat16, (16, 32, 512, 512)),
    select("last axis", torch.bfloat16, (32768, 4096), 1),
    select("wide aligned rows", torch.float32, (2**16, 1024), 0, target=Target.PARITY),
    select("single elements", torch.float32, (2**26,), 0, share=0.25, target=Target.PARITY),
    lookup("lookup, int64 indices", 2**21, torch.int64),
    lookup("lookup, int32 indices", 2**21, torch.int32),
    lookup("lookup in 5 GiB", 5 * 2**21, torch.int64),
    contiguous_slice("slice", 16),
    contiguous_slice("unaligned slice", 3),
    bags("bags, sum", torch.float32, (2**21, 128), "sum"),
    bags("bags, weighted sum", torch.float16, (2**21, 128), "sum", weighted=True),
    bags("uneven bags, mean", torch.bfloat16, (2**19, 512), "mean", uneven=True),
    bags("bags, max", torch.float64, (2**20, 64), "max"),
    bags("bags of narrow rows", torch.float32, (2**23, 8), "sum"),
    bags("bags of odd rows", torch.float32, (2**21, 50), "sum"),
]
