"""Kinds of fault that other tensor libraries have shipped, each beside its nearest valid case.

Those that need gigabytes are in test_large.py, and those of the wire in ../test_protocol.py.
"""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("shape", "dim", "ids"), [((0, 0), 0, [0]), ((1, 0), -1, [0]), ((1, 2048, 0), -1, [0] * 64)]
)
def test_empty_selected_axis(gd, device, shape, dim, ids):
    with pytest.raises(gatherd.OutOfRangeError, match="has size 0"):
        gd.index_select(arange(*shape), dim, ids, device=device)
    assert_same(gd.index_select(arange(*shape), dim, [], device=device), arange(*shape))


def test_validation_comes_before_the_empty_shortcut(gd, device):
    with pytest.raises(gatherd.OutOfRangeError):
        gd.index_select(arange(3, 0), 0, [7], device=device)
    assert_same(gd.index_select(arange(3, 0), 0, [2], device=device), arange(1, 0))


@pytest.mark.parametrize("bad", [4, -5])
def test_the_same_error_everywhere(gd, device, bad):
    with pytest.raises(gatherd.OutOfRangeError) as raised:
        gd.index_select(arange(4, 2), 0, [1, bad], device=device)
    assert str(raised.value) == f"index_select: index[1] is {bad}, but dim 0 has size 4"
    assert_same(gd.index_select(arange(4, 2), 0, [3, -4], device=device), floats([[6, 7], [0, 1]]))


def test_sent_and_resident_indices_in_one_key(gd, device):
    q, ids = arange(2, 5, 7), np.array([6, 0, 3, 3, 1])
    remote_q, remote_ids = gd.put(q, device=device), gd.put(ids, device=device)
    with pytest.raises(IndexError):
        remote_q[:, np.arange(5) + 1, remote_ids]
    assert_same(remote_q[:, np.arange(5), remote_ids], q[:, np.arange(5), ids])
    assert_same(remote_ids[...], ids)


def test_no_state_is_carried_between_calls(gd, device):
    shapes = [(2, 3, 4), (2, 3, 4), (5, 6), (0, 5), (2, 3, 4)]
    calls = [(shape, 0) for shape in shapes] + [((1, 200, 200), 200), ((1, 200, 200), -200)]

    def check(call):
        x = arange(*call[0])
        assert_same(gd.tril(x, call[1], device=device), np.tril(x, call[1]))

    for call in calls:
        check(call)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, calls * 30))


def test_mask_extent_is_checked_beside_an_array(gd, device):
    with pytest.raises(IndexError, match="dim 1 has size 5, not 3"):
        gd.index(arange(2, 5), ([0, 1], [True, False, True]), device=device)
    mask = [True, False, True, False, False]
    assert_same(gd.index(arange(2, 5), ([0, 1], mask), device=device), floats([0, 7]))


def test_many_key_items(gd, device):
    assert_same(gd.index(arange(2), (True,) * 33, device=device), arange(1, 2))
    with pytest.raises(
        gatherd.ResourceExhaustedError, match="1000 key items, but the limit is 256"
    ):
        gd.index(arange(2), (True,) * 1000, device=device)


def test_narrow_index_dtypes(gd, device):
    x = arange(300)
    assert_same(gd.index(x, np.array([128, 255], np.uint8), device=device), floats([128, 255]))
    assert_same(gd.index(x, np.array([-1, -128], np.int8), device=device), floats([299, 172]))


def test_wrapping_leaves_the_callers_index_alone(gd, device):
    i = np.array([-1])
    i.flags.writeable = False
    resident = gd.put(i, device=device)
    for index in (i, resident):
        assert_same(gd.index(arange(2, 5), (index, index), device=device), floats([9]))
    assert i.tolist() == resident[...].tolist() == [-1]


def test_huge_step(gd, device):
    assert_same(
        gd.index(arange(3, 4), np.s_[[2, 0], 1 :: 2**63 - 1], device=device), floats([[9], [1]])
    )


@pytest.mark.parametrize("far", [2**63 - 1, 2**63, 10**30])
def test_extreme_diagonals(gd, device, far):
    x = arange(3, 4)
    for op, sign in ((gd.tril, 1), (gd.triu, -1)):
        assert_same(op(x, sign * far, device=device), x)
        assert_same(op(x, -sign * far, device=device), np.zeros_like(x))


def test_masking_does_not_multiply(gd, device):
    nan, inf = np.nan, np.inf
    result = gd.tril(floats([[nan, nan, -inf], [-0.0, inf, -0.0]]), device=device)
    assert_same(result, floats([[nan, 0.0, 0.0], [-0.0, inf, 0.0]]))


def test_zero_size(gd, device):
    assert_same(gd.tril(arange(2, 0, 3), device=device), arange(2, 0, 3))


def test_many_small_matrices(gd, device):
    x = np.ones((65536, 2, 2), np.float32)
    assert_same(gd.tril(x, device=device), np.tril(x))


def test_misaligned_pitch(gd, device):
    result = gd.index(arange(4, 5), np.s_[[1, 3], 0:4], device=device)
    assert_same(result, floats([[5, 6, 7, 8], [15, 16, 17, 18]]))


def test_memory_that_is_not_in_c_order(gd, device):
    assert_same(gd.index(arange(2, 3).T, [0], device=device), floats([[0, 3]]))
    assert_same(gd.index(arange(2, 3)[::-1, ::-1], [0], device=device), floats([[5, 4, 3]]))
    assert_same(gd.index(np.broadcast_to(arange(2), (3, 2)), [2], device=device), floats([[0, 1]]))


def test_big_endian(gd, device):
    result = gd.index(np.array([1.5, 2.5], ">f4"), np.array([1], ">i8"), device=device)
    assert_same(result, floats([2.5]))


def test_bfloat16_keeps_its_bits(gd, device):
    x = np.array([0x3C24, 0x7FC1, 0x8000, 0x0001], np.uint16).view(ml_dtypes.bfloat16)
    assert_same(gd.index(x, np.s_[::-1], device=device), x[::-1])


def test_an_empty_result_keeps_its_dtype(gd, device):
    assert_same(
        gd.index(arange(3, 2, dtype=np.int16), [], device=device), arange(0, 2, dtype=np.int16)
    )


def test_zero_d_stays_zero_d(gd, device):
    assert_same(gd.index(arange(), ..., device=device), arange())


def test_a_result_past_the_default_message_limit(gd, device):
    x = arange(5, 2**18)
    assert_same(gd.index(x, np.s_[::-1], device=device), x[::-1])
