"""embedding_bag, against references in NumPy and against PyTorch's own samples."""

import asyncio
import itertools
import re

import grpc
import ml_dtypes
import numpy as np
import pytest

import gatherd
from support import keys, stock
from support.arrays import arange, assert_same

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
MODES = ["sum", "mean", "max"]

X = arange(6, 3)
IDS, OFFSETS = np.array([5, 0, 2, 2, 1]), np.array([0, 2, 2])


def bags_of(
    x, indices, offsets=None, per_sample_weights=None, include_last_offset=False, padding_idx=None
):
    """Yields each bag's weighted rows, in the dtype of `x`."""
    ids = np.ravel(indices).astype(np.int64)
    if offsets is None:
        edges = np.arange(len(indices) + 1) * np.shape(indices)[1]
    else:
        edges = [*offsets] if include_last_offset else [*offsets, len(ids)]
    padding = -1 if padding_idx is None else padding_idx % len(x)
    for start, end in itertools.pairwise(edges):
        kept = int(start) + np.flatnonzero(ids[start:end] != padding)
        rows = x[ids[kept]]
        if per_sample_weights is not None:
            rows *= np.ravel(per_sample_weights)[kept, None].astype(x.dtype)
        yield rows


def computed_dtype(x):
    return np.float64 if x.dtype == np.float64 else np.float32


def reference(x, indices, offsets=None, mode="mean", **rest):
    """Does just what docs/semantics.md says, and so has the same bits."""
    wide = x.astype(computed_dtype(x))
    zeros = np.zeros_like(wide, shape=(1, x.shape[1]))

    def reduce(rows):
        if len(rows) == 0:
            return zeros
        if mode == "max":
            return np.take_along_axis(rows, rows.argmax(0)[None], 0)
        total = np.add.accumulate(np.concatenate([zeros, rows]))[-1:]
        return total / wide.dtype.type(len(rows)) if mode == "mean" else total

    with np.errstate(all="ignore"):
        pooled = map(reduce, bags_of(wide, indices, offsets, **rest))
        return np.concatenate([zeros[:0], *pooled]).astype(x.dtype)


def assert_near_float64(actual, x, indices, offsets=None, mode="mean", **rest):
    """Allows for an error in each addition, and for the last rounding."""
    stored, computed = ml_dtypes.finfo(x.dtype), np.finfo(computed_dtype(x))
    bags = bags_of(x.astype(np.float64), indices, offsets, **rest)
    for result, rows in zip(actual.astype(np.float64), bags, strict=True):
        reduce = getattr(np, mode if len(rows) else "sum")
        exact = reduce(rows, 0)
        allowed = len(rows) * float(computed.eps) * reduce(abs(rows), 0)
        allowed += float(stored.eps) / 2 * abs(exact) + float(stored.smallest_subnormal)
        assert (abs(result - exact) <= allowed).all()


def assert_same_but_for_nan_payloads(actual, expected):
    with np.errstate(invalid="ignore"):
        for each in (actual, expected):
            each[np.isnan(each)] = np.nan
    assert_same(actual, expected)


def floats(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape, np.float32).astype(dtype) / np.array(3, dtype)


def uneven_bags(rng, rows, sizes):
    """Indices and offsets."""
    edges = np.cumsum([0, *sizes])
    return rng.integers(0, rows, edges[-1]), edges[:-1]


def random_arguments(rng, x, mode):
    """Any mix of the optional ones, with empty, short and long bags."""
    sizes = rng.choice([0, 0, 1, 2, 3, 8, 33], rng.integers(1, 12))
    if rng.random() < 0.25:
        sizes[rng.integers(len(sizes))] = rng.integers(500, 1100)
    indices, offsets = uneven_bags(rng, len(x), sizes)
    arguments = {"indices": indices, "offsets": offsets, "mode": mode}
    if (form := rng.integers(3)) == 0:
        arguments |= {"indices": rng.integers(0, len(x), (len(sizes), sizes[0])), "offsets": None}
    elif form == 1:
        tail = [len(x), -1][: rng.integers(3)]  # It is not even checked.
        arguments["indices"] = np.array([*indices, *tail], np.int64)
        arguments |= {"offsets": np.append(offsets, len(indices)), "include_last_offset": True}
    if rng.random() < 0.4:
        arguments["padding_idx"] = int(rng.integers(-len(x), len(x)))
    if mode == "sum" and rng.random() < 0.5:
        arguments["per_sample_weights"] = floats(rng, *arguments["indices"].shape, dtype=x.dtype)
    return arguments


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_random_bags_are_exact_and_near_float64(gd, device, dtype, mode):
    rng = np.random.default_rng([DTYPES.index(dtype), MODES.index(mode)])
    for width in (1, 2, 3, 7, 8, 15, 16, 31, 33, 64, 100, 128, 129, 255, 512, 1024, 1031, 2049):
        x = floats(rng, rng.choice([2, 5, 40]), width, dtype=dtype)
        table = gd.put(x, device=device)
        for _ in range(2):
            arguments = random_arguments(rng, x, mode)
            result = table.embedding_bag(**arguments)
            assert_same(result, reference(x, **arguments))
            assert_near_float64(result, x, **arguments)


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values_meet_in_every_order(gd, device, dtype):
    limits = ml_dtypes.finfo(dtype)
    values = [0.0, 1.0, np.inf, float(limits.max), float(limits.smallest_subnormal)]
    values = np.array([np.nan, *values, *(-value for value in values)]).astype(dtype)
    # The columns are the same values in other orders, and more than one vector holds.
    x = values[np.add.outer(np.arange(len(values)), np.arange(37)) % len(values)]
    table = gd.put(x, device=device)
    for size in (1, 2, 3):
        bags = np.array(list(itertools.product(range(len(x)), repeat=size)))
        weighted = {"mode": "sum", "per_sample_weights": values[bags[::-1, ::-1]]}
        for arguments in [*({"mode": mode} for mode in MODES), weighted]:
            assert_same_but_for_nan_payloads(
                table.embedding_bag(bags, **arguments), reference(x, bags, **arguments)
            )


@pytest.mark.parametrize(
    ("dtype", "rows", "mode", "expected"),
    [
        (np.float16, [60000, 60000, -60000], "sum", 60000),
        (np.float16, [60000, 60000], "sum", np.inf),
        (np.float16, [60000] * 3, "mean", 60000),
        (np.float16, [2048, 1, 1], "sum", 2050),
        (np.float16, [2048, 1], "sum", 2048),
        (np.float16, [2050, 1], "sum", 2052),
        (ml_dtypes.bfloat16, [1] * 1000, "sum", 1000),
        (ml_dtypes.bfloat16, [256, 1], "sum", 256),
        (ml_dtypes.bfloat16, [258, 1], "sum", 260),
        (np.float32, [2**24, 1, 1], "sum", 2**24),
        (np.float32, [1, 1, 2**24], "sum", 2**24 + 2),
        (np.float64, [2**24, 1, 1], "sum", 2**24 + 2),
        (np.float32, [-0.0], "sum", 0.0),
        (np.float32, [-0.0, 0.0], "max", -0.0),
        (np.float32, [-np.inf], "max", -np.inf),
        (np.float32, [1, np.nan, 2], "max", np.nan),
    ],
)
def test_known_answers(gd, device, dtype, rows, mode, expected):
    x = np.array(rows, dtype)[:, None].repeat(19, 1)
    result = gd.embedding_bag(x, [range(len(x))], mode=mode, device=device)
    assert_same_but_for_nan_payloads(result, np.full((1, 19), expected, dtype))


def test_padding_is_never_read_and_takes_its_weight_along(gd, device):
    x = np.array([[np.nan], [-2], [-4]], np.float32)
    table, bags = gd.put(x, device=device), [[0, 1, 2], [0, 0, 0]]
    for mode, expected in {"sum": -6, "mean": -3, "max": -2}.items():
        assert table.embedding_bag(bags, mode=mode, padding_idx=-3).tolist() == [[expected], [0]]
    weights = [[np.inf, 10, 100], [np.nan] * 3]
    assert table.embedding_bag(bags, None, "sum", weights, padding_idx=0).tolist() == [[-420], [0]]


@pytest.mark.parametrize("dtype", keys.INDEX_DTYPES)
def test_every_integer_dtype(gd, device, dtype):
    x = floats(np.random.default_rng(0), 300, 5)
    top = min(np.iinfo(dtype).max, 299)
    indices, offsets = np.arange(top, -1, -1).astype(dtype), np.array([0, 1, top], dtype)
    table = gd.put(x, device=device)
    for pair in (indices, offsets), (indices, offsets.astype(int)), (indices.astype(int), offsets):
        for padding_idx in (None, 256):
            assert_same(
                table.embedding_bag(*pair, padding_idx=padding_idx),
                reference(x, *pair, padding_idx=padding_idx),
            )


@pytest.mark.parametrize(
    ("shape", "indices", "offsets", "rest", "bags"),
    [
        ((4, 3), [], [0, 0, 0], {}, 3),
        ((4, 3), np.zeros((5, 0), int), None, {}, 5),
        ((4, 3), [[1, 1]], None, {"padding_idx": 1}, 1),
        ((4, 3), [1, 2], [0, 0], {"include_last_offset": True}, 1),
        ((0, 3), [], [0, 0], {}, 2),
        ((0, 1), [], [0], {}, 1),
        ((0, 0), [], [0], {}, 1),
        ((4, 0), [3, 1], [0, 1], {}, 2),
        ((4, 3), [], [], {}, 0),
        ((4, 3), [1, 2], [], {}, 0),
        ((4, 3), [], [0], {"include_last_offset": True}, 0),
        ((4, 3), np.zeros((0, 2), int), None, {}, 0),
    ],
)
def test_nothing_to_reduce_gives_zeros(gd, device, shape, indices, offsets, rest, bags):
    for dtype, mode in zip(DTYPES, itertools.cycle(MODES), strict=False):
        table = gd.put(np.ones(shape, dtype), device=device)
        pooled = table.lazy.embedding_bag(indices, offsets, mode, **rest)
        zeros = np.zeros((bags, shape[1]), dtype)
        assert_same(gd.run(pooled), zeros)
        assert_same(gd.run(pooled[::-1].tril()), zeros)
        stored = gd.put(pooled)
        stored[:1] = 7
        zeros[:1] = 7
        assert_same(stored[:], zeros)


RANKS = "but its rank must be 1 with offsets, or 2 without them"
REFUSALS = {
    gatherd.InvalidArgumentError: [
        ({"x": X[0]}, "the table has shape (3,), but its rank must be 2"),
        ({"x": X[None]}, "the table has shape (1, 6, 3), but its rank must be 2"),
        *(
            ({"x": X.astype(dtype)}, f"dtype {dtype}, but must be float16, bfloat16, float32 or")
            for dtype in ("uint64", "complex64", "float8_e5m2", "bool")
        ),
        ({"mode": "min"}, "mode is 'min', but must be 'sum', 'mean' or 'max'"),
        ({"padding_idx": 6}, "padding_idx is 6, but the table has 6 rows"),
        ({"padding_idx": -7}, "padding_idx is -7, but the table has 6 rows"),
        ({"x": X[:0], "padding_idx": 0}, "padding_idx is 0, but the table has 0 rows"),
        ({"offsets": None}, f"indices has shape (5,), {RANKS}"),
        ({"indices": IDS[None]}, f"indices has shape (1, 5), {RANKS}"),
        ({"indices": np.array(1)}, f"indices has shape (), {RANKS}"),
        ({"offsets": [[0]]}, "offsets has shape (1, 1), but its rank must be 1"),
        ({"offsets": [], "include_last_offset": True}, "include_last_offset needs at least one"),
        ({"offsets": [1, 2]}, "offsets[0] is 1, but must be 0"),
        ({"offsets": [-1]}, "offsets[0] is -1, but must be 0"),
        ({"offsets": [0, 3, 2]}, "offsets[2] is 2, but must be at least the one before, 3"),
        ({"offsets": [0, -1]}, "offsets[1] is -1, but must be at least the one before, 0"),
        ({"offsets": [0, 6, 2]}, "offsets[1] is 6, but there are only 5 indices"),
        ({"offsets": [0, 6], "include_last_offset": True}, "offsets[1] is 6, but there are only 5"),
        ({"offsets": np.array([0, 2**63], "uint64")}, f"offsets[1] is {2**63}, but there are only"),
        ({"x": X[:, :0], "offsets": [0, 6]}, "offsets[1] is 6"),
        ({"per_sample_weights": [1] * 5}, "mode is mean, but must be sum with per_sample_weights"),
        ({"per_sample_weights": [1] * 5, "mode": "max"}, "mode is max, but must be sum with"),
        (
            {"per_sample_weights": np.ones(5), "mode": "sum"},
            "per_sample_weights has dtype float64, but must have the table's, float32",
        ),
        (
            {"per_sample_weights": [[1] * 5], "mode": "sum"},
            "per_sample_weights has shape (1, 5), but must have that of indices, (5,)",
        ),
    ],
    gatherd.InvalidKeyError: [
        ({"indices": IDS / 1}, "indices has dtype float64, but must hold integers"),
        ({"indices": IDS > 0}, "indices has dtype bool, but must hold integers"),
        ({"offsets": OFFSETS / 1}, "offsets has dtype float64, but must hold integers"),
    ],
    gatherd.OutOfRangeError: [
        ({"indices": [0, 1, 6]}, "[2] is 6, but dim 0 has size 6"),
        ({"indices": [0, -1], "padding_idx": -1}, "[1] is -1"),
        ({"indices": [[0, 1], [6, 0]], "offsets": None}, "[1, 0] is 6"),
        ({"indices": np.array([0, 2**63], "uint64")}, f"[1] is {2**63}"),
        ({"indices": [0, 6, 7], "include_last_offset": True}, "[1] is 6"),
        ({"x": X[:0]}, "[0] is 5, but dim 0 has size 0"),
        ({"x": X[:5, :0]}, "[0] is 5, but dim 0 has size 5"),
    ],
    gatherd.InvalidTypeError: [({"padding_idx": 1.0}, "padding_idx")],
}


@pytest.mark.parametrize(
    ("error", "arguments", "message"),
    [
        pytest.param(error, arguments, message, id=message[:40])
        for error, cases in REFUSALS.items()
        for arguments, message in cases
    ],
)
def test_an_error_names_its_cause(gd, device, error, arguments, message):
    arguments = {"x": X, "indices": IDS, "offsets": OFFSETS} | arguments
    with pytest.raises(error, match=re.escape(message)):
        gd.embedding_bag(**arguments, device=device)


# Each takes a stack of tables, as an array or as an expression.
GATHERS = {
    "one table": lambda x: x[1],
    "one across the others": lambda x: x[:, 7],
    "columns of the stack": lambda x: x[..., 3],
    "slices": lambda x: x[2][5:-5, 3:40],
    "one column": lambda x: x[2][:, 4:5],
    "steps": lambda x: x[0][::-3, 1::2],
    "picked rows": lambda x: x[1][np.arange(40) * 7 % 30],
    "picked columns": lambda x: x[1][:, [69, 0, 0, 5, -2]],
    "rows of several tables": lambda x: x[[0, 2, 1, 2], [29, 0, 3, 3]],
    "masked rows": lambda x: x[0][np.arange(30) % 3 == 1],
    "masked columns": lambda x: x[0][:, np.arange(70) % 5 != 1],
    "a mask over two axes": lambda x: x[arange(3, 30) % 4 == 1],
    "tril": lambda x: triangle("tril", x[1], 2),
    "a band": lambda x: triangle("triu", triangle("tril", x, 9), -3)[2, ::-1],
}


def triangle(name, x, diagonal):
    return (
        getattr(np, name)(x, diagonal) if isinstance(x, np.ndarray) else getattr(x, name)(diagonal)
    )


@pytest.mark.parametrize("gather", GATHERS.values(), ids=GATHERS)
def test_gathers_fuse_into_it(gd, device, gather):
    rng = np.random.default_rng(list(GATHERS.values()).index(gather))
    for dtype, mode in itertools.product(DTYPES, MODES):
        stack = floats(rng, 3, 30, 70, dtype=dtype)
        arguments = random_arguments(rng, gather(stack), mode)
        pooled = gather(gd.put(stack, device=device).lazy).embedding_bag(**arguments)
        [group] = gd.explain(pooled).groups
        [only] = group.passes
        assert (only.op, only.device, only.allocated) == ("embedding_bag", device, False)
        assert_same(gd.run(pooled), reference(gather(stack), **arguments))


def test_indices_are_checked_against_the_fused_table(gd, device):
    with pytest.raises(gatherd.OutOfRangeError, match=r"step 1: embedding_bag: .* is 5, .* size 3"):
        gd.run(gd.put(X, device=device).lazy[::2].embedding_bag(IDS, OFFSETS))


@pytest.mark.unsharded
def test_steps_stores_and_writes_read_its_result(gd, device):
    table, expected = gd.put(X, device=device), reference(X, IDS, OFFSETS)
    pooled = table.lazy.embedding_bag(IDS, OFFSETS)
    with gd.fuse():
        scoped = table.lazy.embedding_bag(IDS, OFFSETS)[::-1]
    for reader in pooled[::-1], scoped:
        first, _ = (each for group in gd.explain(reader).groups for each in group.passes)
        assert (first.op, first.allocated) == ("embedding_bag", True)
        assert_same(gd.run(reader), expected[::-1])
    twice = pooled.embedding_bag([[0, 2], [1, 1]], mode="max")
    assert_same(gd.run(twice), reference(expected, [[0, 2], [1, 1]], mode="max"))
    assert_same(gd.run(pooled.tril(device="cpu")), np.tril(expected))

    returned, stored, _ = gd.run(pooled, pooled.store(), table.lazy.assign([5, 0, 2], pooled))
    assert_same(returned, expected)
    assert_same(stored[:], expected)
    assert stored.device == device
    written = X.copy()
    written[[5, 0, 2]] = expected
    assert_same(gd.run(pooled), reference(written, IDS, OFFSETS))
    with pytest.raises(gatherd.InvalidTypeError, match="not an array or an op's result"):
        pooled.assign(0, 1)


def test_its_arguments_may_be_resident_or_computed(gd, device):
    weights = np.array([0.5, -3, 0.1, 7, 2], np.float32)
    table = gd.put(X, device=device)
    expected = reference(X, IDS, OFFSETS, "sum", per_sample_weights=weights)

    def forms(array):
        backwards = gd.put(array[::-1], device=device)
        return array, gd.put(array), gd.put(array, device=device), backwards.lazy[::-1]

    for indices, offsets, factors in itertools.product(*map(forms, (IDS, OFFSETS, weights))):
        assert_same(table.embedding_bag(indices, offsets, "sum", factors), expected)

    # One value may be the table and the weights, and one result the weights of another.
    bags = X.astype(int) % 6
    once = table.lazy.embedding_bag(bags, None, "sum", table)
    expected = reference(X, bags, None, "sum", per_sample_weights=X)
    assert_same(gd.run(once), expected)
    assert_same(
        table.embedding_bag(bags, None, "sum", once),
        reference(X, bags, None, "sum", per_sample_weights=expected),
    )


@pytest.mark.unsharded
def test_resident_arguments_are_read_and_checked_again_after_a_write(gd, device):
    arrays = [X.copy(), IDS.copy(), OFFSETS.copy(), np.ones(5, np.float32)]
    handles = table, indices, offsets, weights = [gd.put(each, device=device) for each in arrays]
    pooled = table.lazy.embedding_bag(indices, offsets, "sum", weights)
    for array, handle in zip(arrays, handles, strict=True):
        gd.run(pooled)
        array[2] = handle[2] = 4
        assert_same(gd.run(pooled), reference(*arrays[:3], "sum", per_sample_weights=arrays[3]))
    indices[4] = 6
    with pytest.raises(gatherd.OutOfRangeError, match=r"\[4\] is 6"):
        gd.run(pooled)


def test_resident_indices_that_passed_one_check_still_get_a_stricter_one(gd, device):
    table = gd.put(X, device=device)
    negative, tailed = gd.put(np.array([1, -1])), gd.put(np.array([1, 6]))
    assert_same(table[negative], X[[1, -1]])
    assert_same(table.embedding_bag(tailed, [0, 1], include_last_offset=True), X[1:2])
    for indices in negative, tailed:
        with pytest.raises(gatherd.OutOfRangeError):
            table.embedding_bag(indices, [0])
    with pytest.raises(gatherd.OutOfRangeError):
        table[tailed]


@pytest.fixture(params=["shared_memory", "grpc"])
def client(request, connect):
    with connect(shared_memory=request.param == "shared_memory") as connected:
        assert connected.transport == request.param
        yield connected


@pytest.mark.parametrize(
    ("dtype", "width", "sizes", "mode"),
    [
        pytest.param(np.float32, 1031, [0, 1, 2, 3] * 160, "mean", id="chunks cut rows"),
        pytest.param(np.float16, 600_011, [2, 0, 1], "max", id="rows are longer than chunks"),
        pytest.param(np.float64, 3, [1, 150_000, 0, 2], "sum", id="one long bag"),
        pytest.param(np.float32, 2, [70_000, 1], "mean", id="one long mean"),
    ],
)
def test_large_requests_and_results(client, device, dtype, width, sizes, mode):
    rng = np.random.default_rng(width)
    x = floats(rng, 5, width, dtype=dtype)
    indices, offsets = uneven_bags(rng, len(x), sizes)
    rest = {"per_sample_weights": floats(rng, len(indices), dtype=dtype)} if mode == "sum" else {}
    expected = reference(x, indices, offsets, mode, **rest)
    table, out = client.put(x, device=device), np.empty_like(expected)
    assert_same(table.embedding_bag(indices, offsets, mode, **rest), expected)
    assert client.embedding_bag(x, indices, offsets, mode, **rest, device=device, out=out) is out
    assert_same(out, expected)


@pytest.mark.parametrize("bags", [1, 150])
def test_many_tables_in_one_run(client, device, bags):
    rng = np.random.default_rng(bags)
    exprs, expected = {}, {}
    for n in range(26):
        x = floats(rng, 20, [16, 129, 1, 300, 64][n % 5], dtype=DTYPES[n % 4])
        # One has only empty bags, and some lie on another device.
        arguments = *uneven_bags(rng, 20, rng.integers(0, 1 + min(n, 5), bags)), MODES[n % 3]
        table = client.put(x, device="cpu" if n % 7 == 6 else device).lazy
        exprs[f"t{n}"], expected[f"t{n}"] = (
            table.embedding_bag(*arguments),
            reference(x, *arguments),
        )
        if n == 12:
            exprs["plain"], expected["plain"] = table[[3, 1]], x[[3, 1]]
    as_list, as_dict = client.run(list(exprs.values())), client.run(exprs)
    assert (type(as_list), type(as_dict), list(as_dict)) == (list, dict, list(exprs))
    for key, listed in zip(exprs, as_list, strict=True):
        assert_same(listed, expected[key])
        assert_same(as_dict[key], expected[key])
    with pytest.raises(gatherd.OutOfRangeError, match="step 27: embedding_bag"):
        client.run([*exprs.values(), table.embedding_bag([[20]])])


@pytest.mark.unsharded
def test_asyncio(gd, device):
    async def main():
        async with gatherd.aio.connect(gd.address) as client:
            table = await client.put(X, device=device)
            return await asyncio.gather(
                table.embedding_bag(IDS, OFFSETS, "sum"),
                client.embedding_bag(X, IDS, OFFSETS, device=device),
                client.run({"max": table.lazy.embedding_bag(IDS, OFFSETS, "max")}),
            )

    summed, mean, by_key = asyncio.run(main())
    for mode, result in zip(MODES, (summed, mean, by_key["max"]), strict=True):
        assert_same(result, reference(X, IDS, OFFSETS, mode))


@pytest.mark.unsharded
def test_stock_stubs(gd, device):
    weights = np.arange(5, dtype=np.float32)
    # Value 0 and row 0 must not be taken for fields that were left out.
    inputs = [stock.inline(each) for each in (OFFSETS, X, IDS, weights, IDS[None])]
    listed = {"indices": 2, "offsets": 0}
    with grpc.insecure_channel(gd.address) as channel:
        for fields, expected in [
            ({"indices": 4}, reference(X, IDS[None])),
            (listed | {"padding_idx": 0}, reference(X, IDS, OFFSETS, padding_idx=0)),
            (
                listed | {"mode": "MODE_MAX", "include_last_offset": True},
                reference(X, IDS, OFFSETS, "max", include_last_offset=True),
            ),
            (
                listed | {"mode": "MODE_SUM", "per_sample_weights": 3},
                reference(X, IDS, OFFSETS, "sum", per_sample_weights=weights),
            ),
        ]:
            request = stock.request(inputs, {"data": 1, "embedding_bag": fields, "device": device})
            [result] = stock.pb_grpc.TensorServiceStub(channel).Run(request).results
            assert_same(stock.to_array(result, result.data), expected)


@pytest.mark.extras
@pytest.mark.unsharded  # Too slow there, with a reload for each sample.
def test_opinfo_samples(gd, device):
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    (info,) = (op for op in op_db if op.name == "nn.functional.embedding_bag")
    torch.manual_seed(0)
    checked = 0
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        computed = torch.promote_types(dtype, torch.float32)
        tolerance = {"rtol": torch.finfo(dtype).eps, "atol": 256 * torch.finfo(computed).eps}
        for plain in info.sample_inputs("cpu", dtype):
            for sample in (plain, plain.noncontiguous()):
                table, [indices], options = sample.input, sample.args, dict(sample.kwargs)
                # We lack max_norm, with which PyTorch scales rows of the table down in place before
                # it pools them. So it does that here, and those samples check only our pooling.
                if "max_norm" in options:
                    info.op(table, indices, **options)
                # The last two change only gradients.
                for lacked in ("max_norm", "norm_type", "scale_grad_by_freq", "sparse"):
                    options.pop(lacked, None)
                actual = gd.embedding_bag(table, indices, **options, device=device)
                # PyTorch rounds some halves more than once, so ours are held to its float32.
                if (weights := options.get("per_sample_weights")) is not None:
                    options["per_sample_weights"] = weights.to(computed)
                expected = info.op(table.to(computed), indices, **options).to(dtype)
                torch.testing.assert_close(actual, expected, **tolerance)
                checked += 1
    assert checked > 300
