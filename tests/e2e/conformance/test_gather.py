"""gather, which is np.take_along_axis or torch.gather."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatherd
from support import keys
from support.arrays import arange, assert_same

X = arange(3, 4)


@settings(keys.SEEDED, max_examples=1000)
@given(st.data(), st.lists(st.sampled_from([0, 1, 1, 2, 3, 5]), min_size=1, max_size=4))
def test_it_is_take_along_axis_also_inside_a_chain(gd, device, data, shape):
    x = arange(*shape, dtype=data.draw(st.sampled_from(["uint8", "float32", "complex128"])))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    extents = [data.draw(st.sampled_from([n, n, n, 1, 3])) for n in shape]
    dtype = data.draw(st.sampled_from(["int8", "int32", "int64"]))
    index = keys.array_of(data.draw, keys.positions(data.draw, shape[dim]), extents, dtype)
    steps = [slice(None), slice(None, None, -1), np.arange(shape[0])[::-1]]
    steps += [np.arange(shape[0]) % 2 == 0, np.arange(shape[0]) == 0]
    before = data.draw(st.sampled_from(steps))
    after = data.draw(st.sampled_from([..., (..., slice(1, None, 2)), None]))
    lazy = gd.lazy(x)[before].gather(dim, index, device=device)[after]
    try:
        expected = np.take_along_axis(x[before], index, dim)[after]
    except IndexError:
        with pytest.raises(IndexError):
            gd.run(lazy)
        return
    assert_same(gd.run(lazy), expected.copy())


def test_it_fuses_and_reads_no_table_but_its_index(gd, device):
    x, index = arange(300, 200), np.random.default_rng(0).integers(0, 100, (300, 50), np.int32)
    table, ids = gd.put(x, device=device), gd.put(index, device=device)
    chain = table.lazy[:, ::2].gather(1, ids).tril()
    [group] = gd.explain(chain).groups
    [only] = group.passes
    assert (group.steps, only.allocated, only.index_bytes) == ([0, 1, 2], False, index.nbytes)
    assert_same(gd.run(chain), np.tril(np.take_along_axis(x[:, ::2], index, 1)))


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_result_of_several_pieces(gd, device, dim):
    x = arange(130, 129, 131)
    index = np.random.default_rng(dim).integers(-129, 129, x.shape)
    assert_same(gd.gather(x, dim, index, device=device), np.take_along_axis(x, index, dim))


@pytest.mark.parametrize(
    ("dim", "index", "error", "message"),
    [
        (1, [[0], [4], [0]], gatherd.OutOfRangeError, r"index\[1, 0\] is 4, but dim 1 has size 4"),
        (2, [[0]], gatherd.InvalidKeyError, r"dim is 2, but must lie in \[-2, 1\]"),
        (0, [0], gatherd.InvalidKeyError, "ranks must be equal"),
        (0, [[0, 0]], gatherd.InvalidKeyError, "broadcast in dim 1"),
        (0, [[True]], gatherd.InvalidKeyError, "must hold integers"),
    ],
)
def test_an_error_names_its_cause(gd, device, dim, index, error, message):
    with pytest.raises(error, match=f"gather: .*{message}"):
        gd.gather(X, dim, index, device=device)


@pytest.mark.parametrize("op", ["gather", "index_select"])
def test_a_resident_index_that_fitted_one_axis_is_checked_against_a_shorter(gd, device, op):
    ids = gd.put(np.array([0, 9, 4]), device=device)
    long, short = (getattr(gd.put(arange(n), device=device), op) for n in (10, 9))
    for _ in range(2):
        assert_same(long(0, ids), arange(10)[[0, 9, 4]])
        with pytest.raises(gatherd.OutOfRangeError, match=r"index\[1\] is 9"):
            short(0, ids)


@pytest.mark.parametrize("last", [2**15 - 1, 2**15, -(2**15), -(2**15) - 1])
def test_sent_indices_keep_their_values_at_any_width(gd, last):
    x, rows, columns = arange(2**16 + 7, 3), np.arange(300_001) % 1000, np.arange(300_001) % 3
    rows[-1] = last
    assert_same(gd.put(x)[rows, columns], x[rows, columns])


@pytest.mark.parametrize("one_row", [np.arange(4) == 1, [1], slice(1, 2), (1, None)])
def test_a_single_row_broadcasts_however_it_was_picked(gd, device, one_row):
    x, index = arange(4, 3), np.arange(400).reshape(200, 2) % 3
    lazy = gd.lazy(x).index(one_row, device=device).gather(1, index)
    assert_same(gd.run(lazy), np.take_along_axis(x[one_row], index, 1))
