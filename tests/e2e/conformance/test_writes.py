"""What a write means, against NumPy and a plain model, on every device."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatherd
from support import keys
from support.arrays import FLOAT8_DTYPES, arange, assert_same
from support.servers import state_of

pytestmark = pytest.mark.unsharded

ADDABLE = [
    *keys.INDEX_DTYPES,
    *("bool", "float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"),
]


@settings(keys.SEEDED, max_examples=800)
@given(st.data(), keys.shapes, st.sampled_from(["uint8", "int16", "float32", "complex128"]))
def test_assign_follows_numpy(gd, device, data, shape, dtype):
    x, key = arange(*shape, dtype=dtype), data.draw(keys.keys(shape))
    table = gd.put(x, device=device)
    try:
        places = keys.numpy_index(arange(*shape, dtype=np.int64), key)
    except (IndexError, ValueError):
        with pytest.raises((gatherd.OutOfRangeError, gatherd.InvalidArgumentError)):
            table[key] = 1
    else:
        own = [data.draw(st.sampled_from([size, size, 1])) for size in places.shape]
        values = 100 - arange(*own[data.draw(st.integers(0, len(own))) :], dtype=dtype)
        table[key] = values
        # NumPy leaves open which of repeated positions wins.
        for place, value in zip(
            places.flat, np.broadcast_to(values, places.shape).flat, strict=True
        ):
            x.flat[place] = value
    assert_same(table[...], x)


@pytest.mark.parametrize("dtype", ADDABLE)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_index_add_adds_in_order_and_rounds_each_time(gd, device, dtype, dim):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 99, (5, 7, 37)).astype(dtype)
    index = rng.integers(-5, 5, 23)
    source = rng.uniform(0, 99, x.take(index, dim).shape).astype(dtype)
    table = gd.put(x, device=device)
    table.index_add_(dim, index, source, alpha=3)
    wide = np.float32 if x.itemsize == 2 and x.dtype.kind not in "iu" else dtype
    rows = np.moveaxis(x, dim, 0)
    for position, row in zip(index, np.moveaxis(source, dim, 0), strict=True):
        rows[position] = rows[position].astype(wide) + np.array(3).astype(wide) * row.astype(wide)
    assert_same(table[:], x)


def test_large_writes_with_repeats_are_as_small_ones(gd, device):
    rng = np.random.default_rng(1)
    x = rng.random((9000, 67), np.float32)  # Rows that straddle sectors.
    table = gd.put(x, device=device)
    ids, rows = rng.integers(len(x), size=20_000), rng.random((20_000, 67), np.float32)
    table[ids] = rows
    table.index_add_(0, ids, rows, alpha=0.5)
    table[::2, 3:] = rows[0, 3:]
    for position, row in zip(ids, rows, strict=True):
        x[position] = row
    np.add.at(x, ids, 0.5 * rows)
    x[::2, 3:] = rows[0, 3:]
    assert_same(table[:], x)


def test_a_device_is_sent_only_the_rows_that_changed(gd, device):
    x = arange(4096, 128)
    table = gd.put(x, device=device)
    before = state_of(gd, device).bytes_uploaded
    table[[7, 4000]] = x[[7, 4000]] = -1
    assert_same(table[:], x)
    assert state_of(gd, device).bytes_uploaded - before == (0 if device == "cpu" else 2 * 512)


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda t: t.assign([0, 9], 1), IndexError, r"write 1: assign: key\[0\]\[1\] is 9"),
        (lambda t: t.index_add_(0, [0, 9], arange(2, 3)), IndexError, "index_add: index"),
        (
            lambda t: t.assign(0, np.zeros(3)),
            ValueError,
            "dtype float64, but the tensor has float32",
        ),
        (lambda t: t.assign(0, arange(2)), ValueError, r"\(2,\), which does not broadcast"),
        (lambda t: t.assign(0, arange(2, 3)), ValueError, "does not broadcast"),
        (lambda t: t.index_add_(0, [0, 1], arange(3)), ValueError, r"index selects \(2, 3\)"),
    ],
)
def test_a_bad_write_leaves_all_as_it_was(gd, device, write, error, message):
    x = arange(4, 3)
    table = gd.put(x, device=device)
    with pytest.raises(error, match=message):
        gd.run(table.lazy.assign(1, 5), write(table.lazy), table.lazy[0].store("never"))
    assert_same(table[:], x)
    assert "never" not in [each.name for each in gd.tensors()]


def test_a_request_reads_the_tensors_as_they_were_before_it(gd, device):
    x = np.array([2, 0, 3, 1])
    table = gd.put(x, device=device)
    t = table.lazy
    first, old, kept, second = gd.run(
        t.assign(t, t[::-1]), t[:], t.store(), t.index_add_(0, [0], [10])
    )
    assert (first, second) == (None, None)
    assert_same(old, x)
    assert_same(kept[:], x)
    assert table[:].tolist() == [13, 2, 1, 0]


def test_tensors_that_share_their_bytes_part_at_a_write(gd, device):
    x = arange(50, 8)
    first = gd.put(x)
    second, third = gd.put(first.lazy[:], device=device), gd.put(first, device=device)
    for value, table in enumerate([second, first, third]):
        assert_same(table[:], x)
        table[3] = -value
    assert [table[3, 0] for table in (second, first, third)] == [0, -1, -2]


def test_a_table_that_moved_to_its_device_takes_writes(gd, device):
    x = arange(300, 70)
    gd.put(x, "moved")
    table = gd.put(gd.tensor("moved"), "moved", device=device)
    table[299, 69] = x[299, 69] = -1
    assert_same(table[:], x)
    gd.drop(table)


def test_a_resident_index_is_checked_again_after_a_write(gd, device):
    table, ids = gd.put(arange(4, 3), device=device), gd.put(np.array([0, 1, 2]), device=device)
    table[ids]
    ids[1] = 3
    assert_same(table[ids], arange(4, 3)[[0, 3, 2]])
    ids[1] = 2**40
    with pytest.raises(gatherd.OutOfRangeError):
        table[ids]


@pytest.mark.parametrize("seed", range(2))
def test_every_read_is_a_committed_generation_and_none_goes_back(gd, device, seed):
    """Each writer's commits are known in advance, and counted in a tensor of their own."""
    rows, writers, commits = 3000, 2, 120
    rng = np.random.default_rng(seed)
    ids = rng.integers(rows, size=(writers, commits, 40))
    # What each writer has added to each row after so many of its commits.
    added = np.zeros((writers, commits + 1, rows), np.int32)
    for writer, commit in np.ndindex(writers, commits):
        added[writer, commit + 1] = added[writer, commit] + np.bincount(
            ids[writer, commit], minlength=rows
        )
    table = gd.put(np.zeros((rows, 500), np.int32), device=device)
    counts = gd.put(np.zeros(writers, np.int64), device=device)
    acknowledged, done = np.zeros(writers, np.int64), threading.Event()

    def write(writer):
        ones = np.ones((40, 500), np.int32)
        for commit in range(commits):
            gd.run(
                table.lazy.index_add_(0, ids[writer, commit], ones),
                counts.lazy.assign(writer, commit + 1),
            )
            acknowledged[writer] = commit + 1

    def read(reader):
        rng, seen = np.random.default_rng([seed, reader]), np.zeros(writers, np.int64)
        with gatherd.connect(gd.address, shared_memory=reader == 0) as own:
            for turn in itertools.count():
                last = done.is_set()
                key = [slice(None), rng.integers(rows, size=64), rng.random(rows) < 0.3][turn % 3]
                seen, part = np.maximum(seen, acknowledged), table.lazy[key]
                now, upper, column = own.run(counts, part.triu(-2000), part[:, 7])
                assert (now >= seen).all()
                seen, expected = now, added[np.arange(writers), now].sum(0, dtype=np.int32)[key]
                assert_same(column, expected)
                assert_same(upper, np.triu(np.broadcast_to(expected[:, None], upper.shape), -2000))
                if last:
                    break
        return seen

    with ThreadPoolExecutor(writers + 3) as pool:
        readers = pool.map(read, range(3))
        try:
            list(pool.map(write, range(writers)))
        finally:
            done.set()
        assert [each.tolist() for each in readers] == [[commits] * writers] * 3


@pytest.mark.parametrize("dtype", FLOAT8_DTYPES)
def test_float8_is_assigned_but_never_added(gd, device, dtype):
    table = gd.put(np.ones(3, dtype), device=device)
    table[1:] = [4, 0.5]
    with pytest.raises(gatherd.InvalidArgumentError, match=f"{dtype.__name__}, which has no add"):
        table.index_add_(0, [0], np.ones(1, dtype))
    assert_same(table[:], np.array([1, 4, 0.5], dtype))
