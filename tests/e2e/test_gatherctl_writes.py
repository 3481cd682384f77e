"""gatherctl assign and index-add, and load with writes."""

import ml_dtypes
import numpy as np
import pytest

import gatherd
from support.arrays import FLOAT8_DTYPES
from support.gatherctl import Gatherctl
from support.servers import Server

X = np.arange(12, dtype=np.float32).reshape(4, 3)
ROWS = np.array([[10, 20, 30], [40, 50, 60]], np.float32)
E8M0 = ml_dtypes.float8_e8m0fnu
NARROW_FLOATS = [np.float16, ml_dtypes.bfloat16, *(each for each in FLOAT8_DTYPES if each != E8M0)]


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def gd(server):
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client


@pytest.fixture
def ctl(server, gd, tmp_path):
    gd.put(X, name="x")
    gd.put(ROWS, name="rows")
    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "doubles.npy", ROWS.astype(np.float64))
    return Gatherctl(server.address, tmp_path)


def assert_holds(gd, name, expected):
    np.testing.assert_array_equal(gd.tensor(name)[...], expected, strict=True)


@pytest.mark.parametrize(
    ("typed_key", "typed_values", "key", "values"),
    [
        ("1", "7", 1, 7),
        ("-1, ::2", "-2.5", np.s_[-1, ::2], -2.5),
        ("1:", "1,2e3,True", np.s_[1:], [1, 2e3, 1]),
        ("0", "nan", 0, np.nan),
        ("0", "-inf", 0, -np.inf),
        ("0", "-.5", 0, -0.5),
        ("0", "[inf, -inf, .5]", 0, [np.inf, -np.inf, 0.5]),
        ("[[3, 0]]", "[[1], [2]]", [3, 0], [[1], [2]]),
        ("[[3, 0]]", "rows.npy", [3, 0], ROWS),
        ("[True, False, False, True],", "rows", [0, 3], ROWS),
        ("::-1", "x", np.s_[::-1], X),
    ],
)
def test_assign_does_what_numpy_does(ctl, gd, typed_key, typed_values, key, values):
    assert ctl.run("assign", "x", typed_key, typed_values).stdout == "updated x\n"
    expected = X.copy()
    expected[key] = values
    assert_holds(gd, "x", expected)


@pytest.mark.parametrize(
    ("arguments", "key", "added"),
    [
        (["index-add", "x", 0, "2,2", "rows.npy"], [2, 2], ROWS),
        (["index_add", "x", 0, "0,-1", "rows", "--alpha", "-.5"], [0, -1], ROWS / -2),
        (
            ["index-add", "x", 1, 1, "[[1], [2], [3], [4]]", "--alpha", 3],
            np.s_[:, 1],
            [3, 6, 9, 12],
        ),
    ],
)
def test_index_add_does_what_numpy_does(ctl, gd, arguments, key, added):
    assert ctl.json(*arguments) == {"updated": "x"}
    expected = X.copy()
    np.add.at(expected, key, added)
    assert_holds(gd, "x", expected)


def test_an_integer_alpha_is_exact(ctl, gd):
    gd.put(np.zeros(1, np.int64), name="n")
    ctl.run("index-add", "n", 0, 0, "[1]", "--alpha", 2**62 + 1)
    assert_holds(gd, "n", np.array([2**62 + 1]))


def assign_typed(ctl, gd, numbers, dtype):
    gd.put(np.ones(len(numbers), dtype), name="n")
    ctl.run("assign", "n", ":", str(list(numbers)))
    return gd.tensor("n")[:]


@pytest.mark.parametrize("dtype", [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)])
def test_typed_integers_fill_their_range_and_no_more(ctl, gd, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [least, most - 1, most, 2.0]
    assert assign_typed(ctl, gd, numbers, dtype).tolist() == numbers
    for number in least - 1, most + 1, 0.5, "nan":
        refused = ctl.run("assign", "n", 0, f"[{number}]", code=2)
        assert f"{number} does not fit {np.dtype(dtype)}" in refused.stderr


@pytest.mark.parametrize("dtype", [bool, np.float32, np.float64, np.complex64, np.complex128])
def test_typed_numbers_convert_as_in_numpy(ctl, gd, dtype):
    numbers = [True, 0] if dtype is bool else [0.1, -0.0, 1e-45, 2**24 + 1, -np.inf]
    assert assign_typed(ctl, gd, numbers, dtype).tobytes() == np.array(numbers, dtype).tobytes()


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_typed_floats_round_to_even(ctl, gd, dtype):
    width = np.dtype(dtype).itemsize
    largest = np.array(ml_dtypes.finfo(dtype).max, dtype).view(f"u{width}")
    bits = np.arange(largest, dtype=f"u{width}")[:: 1 if width == 1 else 63]
    lower, upper = bits.view(dtype).astype(np.float32), (bits + 1).view(dtype).astype(np.float32)
    ties = lower + (upper - lower) / 2
    numbers = np.concatenate(
        [-lower, upper, ties, np.nextafter(ties, 0), np.nextafter(ties, upper)]
    )
    assert (
        assign_typed(ctl, gd, numbers.tolist(), dtype).tobytes() == numbers.astype(dtype).tobytes()
    )
    assert np.isnan(assign_typed(ctl, gd, [np.nan], dtype))
    too_large = 1.1 * float(largest.view(dtype))
    assert "does not fit" in ctl.run("assign", "n", 0, too_large, code=2).stderr


def test_typed_scales_round_to_a_power_of_two(ctl, gd):
    every = np.arange(256, dtype=np.uint8).view(E8M0)
    ties = 1.5 * every[1:254].astype(np.float32)
    numbers = np.concatenate([every.astype(np.float32), ties, np.nextafter(ties, 0)])
    assert assign_typed(ctl, gd, numbers.tolist(), E8M0).tobytes() == numbers.astype(E8M0).tobytes()
    for number in 0, -1, 2.0**-128, 1.5 * 2.0**127, "inf":
        refused = ctl.run("assign", "n", 0, f"[{number}]", code=2)
        assert f"{number} does not fit float8_e8m0fnu" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["assign", "x", 0], 2, "VALUES"),
        (["assign", "absent", 0, 1], 3, "absent"),
        (["assign", "x", 0, "absent.npy"], 3, "absent.npy"),
        (["assign", "x", "[[0, 4]]", 1], 2, "size 4"),
        (["assign", "x", 0, "1,2"], 2, "(2,)"),
        (["assign", "x", 0, "1+2j"], 2, 'a real number, True, False or a list at "1+2j"'),
        (["assign", "x", "[[0.5]]", 1], 2, "a 64-bit integer"),
        (["assign", "x", ":2", "doubles.npy"], 2, "float64"),
        (["index-add", "x", 0, "0,1", "doubles.npy"], 2, "float64"),
        (["index-add", "x", 0, "0,4", "rows"], 2, "size 4"),
        (["index-add", "x", 0, 0, "rows"], 2, "(2, 3)"),
        (["index-add", "x", 0, "0,1", "rows", "--alpha", "half"], 2, "half is not a number"),
    ],
)
def test_a_bad_write_is_explained_and_changes_nothing(ctl, gd, arguments, code, complaint):
    assert complaint in ctl.run(*arguments, code=code).stderr
    assert_holds(gd, "x", X)


@pytest.mark.parametrize(
    "flags",
    [
        ("--shape", "5000,3,7", "--ops", "index,index-select", "--invalid", 0.1),
        ("--shape", "8,300", "--indices", "zipf", "--concurrency", 16, "--connections", 3),
        ("--shape", "100", "--rows", "1,2", "--no-shared-memory"),
    ],
)
def test_load_with_writes_passes_and_reports_them(ctl, flags):
    before = ctl.json("ls")
    results = ctl.json("load", "--write-share", 0.3, "--duration", 0.5, "--warm-up", 0.1, *flags)
    [stage] = results["stages"]
    assert results["passed"]
    assert 0 < stage["writes"] < stage["correct"]
    assert stage["writes_per_second"] == pytest.approx(stage["writes"] / stage["seconds"])
    assert 0 < stage["write_latency_ms"]["max"] <= stage["latency_ms"]["max"]
    assert ctl.json("ls") == before


def test_load_shows_writes_to_people(ctl):
    flags = ["--write-share", 0.25, "--shape", "9,9", "--duration", 0.1, "--warm-up", 0.1]
    shown = ctl.run("load", *flags).stdout
    assert "25% writes" in shown
    assert "Writes/s" in shown


@pytest.mark.parametrize("flags", [("--tensor", "x"), ("--tensor", "rows.npy"), ("--send",)])
def test_load_writes_only_to_its_own_table(ctl, gd, flags):
    assert "rules out" in ctl.run("load", "--write-share", 0.5, *flags, code=2).stderr
    assert_holds(gd, "x", X)


def test_load_does_not_mix_writes_with_triangles(ctl):
    assert "tril" in ctl.run("load", "--write-share", 0.5, "--ops", "index,tril", code=2).stderr
