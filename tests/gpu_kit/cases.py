"""The GPU benchmark's cases. Each source has about 256 MiB, several times any L2 cache."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    indices: Callable  # (shape) -> index tensors
    op: Callable  # (x, *indices) for PyTorch and for gatherd, which share method names
    other_spellings: tuple[Callable, ...] = ()  # PyTorch is timed at its fastest.
    expects_gain: bool = True


def select(name, dtype, shape, dim, share=1.0, expects_gain=True):
    return Case(
        name,
        dtype,
        shape,
        lambda shape: [torch.randint(shape[dim], (int(shape[dim] * share),))],
        lambda x, ids: x.index_select(dim, ids),
        (lambda x, ids: x[(slice(None),) * dim + (ids,)],),
        expects_gain,
    )


def index(name, dtype, shape, indices):
    return Case(name, dtype, shape, indices, lambda x, *key: x[key])


def tril(name, dtype, shape):
    return Case(name, dtype, shape, lambda _: [], lambda x: x.tril())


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
    select("wide aligned rows", torch.float32, (2**16, 1024), 0, expects_gain=False),
    select("single elements", torch.float32, (2**26,), 0, share=0.25, expects_gain=False),
]
