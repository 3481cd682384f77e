"""A seeded generator of workloads that no kernel was tuned on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DTYPES = ["uint8", "float16", "float32", "float64", "complex128"]


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, ...]
    dtype: str
    indices: Callable  # () -> fresh index arrays
    ours: Callable  # Each of these three: (x, *indices) -> a new, dense result
    numpy: Callable
    torch: Callable


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def random_shape(rng, elements, least_rank):
    """Shares the elements out unevenly, which gives tall, wide and tiny matrices too."""
    shares = rng.dirichlet([1] * rng.integers(least_rank, 7))
    shape = [round(elements**share) for share in shares]
    longest = int(np.argmax(shape))
    shape[longest] = max(1, round(shape[longest] * elements / math.prod(shape)))
    return tuple(shape)


def random_ids(rng, pattern, extent, count):
    if pattern == "Zipf":
        return (rng.zipf(1.2, count) % extent * 1_000_003) % extent
    if pattern == "repeated":
        return rng.integers(extent, size=count // 8 + 1).repeat(8)[:count]
    ids = rng.integers(extent, size=count)
    return np.sort(ids) if pattern == "sorted" else ids


def draw_ids(rng, extent):
    pattern = rng.choice(["random", "sorted", "repeated", "Zipf"])
    return pattern, min(math.ceil(extent * log_uniform(rng, 1 / 16, 1)), 2**23)


def select(rng, shape):
    dim = int(rng.integers(len(shape)))
    pattern, count = draw_ids(rng, shape[dim])

    def op(x, ids):
        return x.index_select(dim, ids)

    def indices():
        return [random_ids(rng, pattern, shape[dim], count)]

    return f"dim {dim}, {count} {pattern} ids", indices, op, lambda x, ids: x.take(ids, dim), op


def several_arrays(rng, shape):
    first = int(rng.integers(len(shape) - 1))
    extents = shape[first : rng.integers(first + 2, len(shape) + 1)]
    pattern, count = draw_ids(rng, math.prod(extents))

    def op(x, *ids):
        return x[(slice(None),) * first + ids]

    def indices():
        return [random_ids(rng, pattern, extent, count) for extent in extents]

    return f"{len(extents)} arrays of {count} {pattern} ids from dim {first}", indices, op, op, op


def mask(rng, shape):
    first = int(rng.integers(len(shape))) if rng.random() < 0.4 else 0
    extents = shape[first : rng.integers(first + 1, len(shape) + 1)]
    density = rng.choice([0.004, 0.1, 0.5, 0.95])

    def op(x, cells):
        return x[(slice(None),) * first + (cells,)]

    def indices():
        return [rng.integers(256, size=extents, dtype=np.uint8) < round(256 * density)]

    return f"a {len(extents)}-D mask from dim {first}, {density:.1%} true", indices, op, op, op


def slices(rng, shape):
    steps = rng.choice([1, 1, 1, 2, 3, -1, -2], len(shape)).tolist()
    starts = [int(rng.integers(extent // 4 + 1)) for extent in shape]
    forward = tuple(slice(a, None, abs(step)) for a, step in zip(starts, steps, strict=True))
    flipped = [axis for axis, step in enumerate(steps) if step < 0]
    key = list(forward)
    for axis in flipped:
        last = range(shape[axis])[forward[axis]][-1]
        key[axis] = slice(last, starts[axis] - 1 if starts[axis] else None, steps[axis])
    key = tuple(key)

    def with_torch(x):  # It has no negative steps.
        return x[forward].flip(flipped) if flipped else x[forward].clone()

    return f"slices with steps {steps}", list, lambda x: x[key], lambda x: x[key].copy(), with_torch


def triangle(rng, shape):
    name = rng.choice(["tril", "triu"])
    diagonal = int(rng.integers(-(shape[-2] // 2), shape[-1] // 2 + 1))

    def op(x):
        return getattr(x, name)(diagonal)

    return f"{name}({diagonal})", list, op, lambda x: getattr(np, name)(x, diagonal), op


KINDS = [(select, 1), (select, 1), (several_arrays, 2), (mask, 1), (slices, 1), (triangle, 2)]


def case(seed, number):
    """Its data has from 1 KiB to 512 MiB."""
    rng = np.random.default_rng([seed, number])
    kind, least_rank = KINDS[number % len(KINDS)]
    dtype = str(rng.choice(DTYPES))
    # The targets concern the large ones, so most are.
    size = log_uniform(rng, *((2**10, 2**20) if rng.random() < 0.15 else (2**20, 2**29)))
    shape = random_shape(rng, size / np.dtype(dtype).itemsize, least_rank)
    name, *functions = kind(rng, shape)
    return Case(f"{dtype} {shape}: {name}", shape, dtype, *functions)


def data(case):
    """Bytes that are not all alike, in pages that have been touched."""
    size = math.prod(case.shape) * np.dtype(case.dtype).itemsize
    words = np.arange(size // 8 + 1)
    words *= 0x2545F4914F6CDD1D
    return words.view(np.uint8)[:size].view(case.dtype).reshape(case.shape)
