"""Seeded random keys, selects and triangles against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gatherd
from gatherd import _core, _lazy, _libraries
from support import keys
from support.arrays import arange, assert_same

DTYPES = st.sampled_from(["uint8", "int16", "float32", "int64", "complex128"])


def assert_agrees(ours, oracle):
    try:
        expected = oracle()
    except (IndexError, ValueError):
        with pytest.raises((gatherd.OutOfRangeError, gatherd.InvalidArgumentError)):
            ours()
    else:
        assert_same(ours(), expected)


@settings(keys.SEEDED, max_examples=3000)
@given(st.data(), keys.shapes, DTYPES)
def test_index_follows_numpy(gd, device, data, shape, dtype):
    x, key = arange(*shape, dtype=dtype), data.draw(keys.keys(shape))
    assert_agrees(lambda: gd.index(x, key, device=device), lambda: keys.numpy_index(x, key))


class NumpyWithTorchRules(type(_libraries.NUMPY)):
    """Asks for PyTorch's convention where PyTorch is not installed."""

    def convention(self, torch_key):
        return _core.Convention.TORCH


@settings(keys.SEEDED, max_examples=3000)
@given(st.data(), keys.shapes)
def test_index_follows_the_torch_convention(gd, device, data, shape):
    x, key = arange(*shape), data.draw(keys.keys(shape, ["int16", "int32", "int64"]))
    lazy = _lazy.Lazy(gd.lazy(x)._expr, NumpyWithTorchRules())
    assert_agrees(lambda: gd.index(lazy, key, device=device), lambda: keys.torch_rule_index(x, key))


@settings(keys.SEEDED, max_examples=500)
@given(st.data(), keys.shapes.filter(len), DTYPES, st.sampled_from(keys.INDEX_DTYPES))
def test_index_select_follows_numpy(gd, device, data, shape, dtype, index_dtype):
    x = arange(*shape, dtype=dtype)
    dim = data.draw(st.integers(-x.ndim, x.ndim - 1))
    values = keys.positions(data.draw, shape[dim], index_dtype[0] != "u")
    ids = np.array(data.draw(st.lists(values, max_size=6)), index_dtype)
    assert_agrees(
        lambda: gd.index_select(x, dim, ids, device=device),
        lambda: keys.numpy_index(x, (slice(None),) * (dim % x.ndim) + (ids,)),
    )


@settings(keys.SEEDED, max_examples=500)
@given(keys.shapes, st.integers(0, 70), st.integers(0, 70), st.integers(-72, 72), DTYPES)
def test_triangles_follow_numpy(gd, device, batch, rows, columns, diagonal, dtype):
    x = arange(*batch[:2], rows, columns, dtype=dtype)
    assert_same(gd.tril(x, diagonal, device=device), np.tril(x, diagonal))
    assert_same(gd.triu(x, diagonal, device=device), np.triu(x, diagonal))


@settings(keys.SEEDED, max_examples=1000)
@given(st.data(), keys.shapes.filter(lambda shape: 0 not in shape))
def test_a_chain_equals_its_steps(gd, device, data, shape):
    expected = arange(*shape) + 1
    lazy = gd.lazy(expected)
    for step in range(4):
        if expected.ndim >= 2 and data.draw(st.booleans()):
            diagonal = data.draw(st.integers(-2, 2))
            lazy, expected = lazy.tril(diagonal, device=device), np.tril(expected, diagonal)
            continue
        key = data.draw(keys.keys(expected.shape))
        lazy = lazy.index(key, device=device)
        try:
            expected = keys.numpy_index(expected, key)
        except (IndexError, ValueError):
            # The first failure is reported, although the last step keeps nothing.
            with pytest.raises(gatherd.Error, match=f"^step {step}: index: "):
                gd.run(lazy[False])
            return
    assert_same(gd.run(lazy), expected)
