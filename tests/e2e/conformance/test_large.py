"""Sizes past 32 bits. Each test needs up to about 13 GiB of memory in all."""

import numpy as np
import pytest

pytestmark = [pytest.mark.large, pytest.mark.unsharded]


def row_values(rows):
    return (np.arange(rows) % 251).astype(np.uint8)


def numbered_rows(rows, columns):
    return np.repeat(row_values(rows)[:, None], columns, 1)


def assert_rows_are(matrix, values):
    np.testing.assert_array_equal(matrix.min(1), values)
    np.testing.assert_array_equal(matrix.max(1), values)


def test_more_than_2_to_the_32_elements_stream_through_each_op(gd, device):
    size = 2**16 + 1
    x, values = numbered_rows(size, size), row_values(size)
    ids = np.arange(size)[::-1]
    assert_rows_are(gd.index(x, (ids, slice(1, None)), device=device), values[ids])
    assert_rows_are(gd.index_select(x, 0, ids, device=device), values[ids])

    lower = gd.tril(x, device=device)
    np.testing.assert_array_equal(lower.diagonal(), values)
    assert not lower.diagonal(1).any()
    np.testing.assert_array_equal(lower.sum(1, np.uint32), values * np.arange(1, size + 1))


def test_source_offsets_past_32_bits(gd, device):
    handle = gd.put(numbered_rows(32769, 65536), device=device)
    assert_rows_are(handle.index_select(0, [32767, 32768]), [137, 138])
    assert handle[[32767, 32768], [65535, 65535]].tolist() == [137, 138]


def test_output_offsets_past_32_bits_from_a_small_source(gd, device):
    ids = np.zeros(32769, np.int64)
    ids[-1] = 1
    assert_rows_are(gd.index_select(numbered_rows(2, 65536), 0, ids, device=device), ids)


def test_element_numbers_past_31_bits(gd, device):
    lower = gd.tril(np.ones((46341, 46341), np.uint8), device=device)
    np.testing.assert_array_equal(lower.sum(1, np.uint32), np.arange(1, 46342))


def test_very_long_rows(gd, device):
    assert_rows_are(gd.index(numbered_rows(2, 2**28), [1, 0], device=device), [1, 0])


def test_a_mask_past_32_bits(gd, device):
    mask = np.zeros(2**32 + 9, bool)
    mask[[5, 2**31, 2**32 + 8]] = True
    handle = gd.put(mask, device=device)
    assert handle[handle].tolist() == [True] * 3
