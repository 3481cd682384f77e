"""The GPU benchmark's cases. Each source has 256 MiB or so at least, several times any L2 cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import torch


class Target(StrEnum):
    GAIN = "gain"  # PyTorch is well short of memory speed.
    PARITY = "parity"  # PyTorch is at memory speed.
    NONE = "none"  # Checked and timed, but the time is not judged.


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


def random_tensor(dtype, shape, device):
    end = 2 if dtype == torch.bool else 256
    size = math.prod(shape) * dtype.itemsize
    return torch.randint(end, (size,), dtype=torch.uint8, device=device).view(dtype).view(shape)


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
]
