"""What a server with a data folder has after SIGKILL, and what a clean stop leaves there."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import gatherd
from support.arrays import arange, assert_same
from support.data_folder import assert_same_tensors, crashing, file_of, journals, recovered, serving
from support.proxy import Proxy
from support.servers import Server, eventually
from support.standins import StandInServer

X = arange(40, 50)


def test_puts_writes_and_drops_survive_a_kill(tmp_path):
    folder, expected = tmp_path / "made" / "here", {"kept": X.copy(), "replaced": -X[:3]}
    with crashing(folder) as gd:
        kept, _, dropped = (gd.put(X, name) for name in ("kept", "replaced", "dropped"))
        unnamed = gd.put(X)
        kept[[3, 39]] = expected["kept"][[3, 39]] = 7
        gd.run(*(each.lazy.assign(np.s_[:, 5], -1) for each in (kept, dropped, unnamed)))
        expected["kept"][:, 5] = -1
        gd.tensor("replaced")[0] = 1
        gd.put(-X[:3], "replaced")
        gd.drop("dropped")
    with crashing(folder) as gd:
        gd.tensor("kept").index_add_(0, [0, 0], X[:2])
        expected["kept"][0] += X[0] + X[1]
    assert_same_tensors(recovered(folder), expected)
    assert len(list(folder.glob("*.safetensors"))) == 2


def every_dtype():
    rng = np.random.default_rng(1)
    for name in gatherd._core.DTYPES:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        bits = rng.integers(2 if name == "bool" else 256, size=(9, 67 * dtype.itemsize))
        yield name, bits.astype(np.uint8).view(dtype)


ODD_NAMES = ["a/b", "a_b", "../up", "/", ".", "__metadata__", "journal.1", 'é "表" \\', "é" * 500]
SAMPLES = {
    "dtypes": dict(every_dtype()),
    "shapes": {str(shape): 1 + arange(*shape) for shape in [(), (0,), (3, 0, 2), (2,) + (1,) * 30]},
    "names": {name: X + number for number, name in enumerate(ODD_NAMES)},
}


@pytest.mark.parametrize("run", [crashing, serving])
@pytest.mark.parametrize("kind", SAMPLES)
def test_any_tensor_survives(tmp_path, kind, run):
    expected = {}
    with run(tmp_path / "data") as gd:
        for name, array in SAMPLES[kind].items():
            gd.put(array, name)
            gd.put(np.zeros_like(array), name[1:] + "+")[...] = array
            expected[name] = expected[name[1:] + "+"] = array
    assert_same_tensors(recovered(tmp_path / "data"), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_other_tools_read_the_files_after_a_clean_stop(tmp_path):
    expected = X.copy()
    with crashing(tmp_path) as gd:
        gd.put(X, "x")[0] = expected[0] = -1
    with serving(tmp_path) as gd:
        gd.tensor("x")[-1] = expected[-1] = -2
    assert_same_tensors(load_file(file_of(tmp_path, "x")), {"x": expected})
    assert len(journals(tmp_path)) == 1


def test_a_tensor_returns_to_its_device_or_else_to_the_cpu(tmp_path):
    with StandInServer("--data-dir", tmp_path) as server, gatherd.connect(server.address) as gd:
        gd.put(0 * X, "x", device="cuda:0")[:] = X
    with serving(tmp_path) as gd:
        assert gd.tensor("x").device == "cpu"
        assert_same(gd.tensor("x")[:], X)
    with StandInServer("--data-dir", tmp_path) as server, gatherd.connect(server.address) as gd:
        assert gd.tensor("x").device == "cuda:0"
        assert_same(gd.tensor("x")[:], X)


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_a_write_whose_answer_was_lost_is_applied_once_across_a_restart(tmp_path, end):
    with (
        ThreadPoolExecutor(1) as pool,
        Server("--data-dir", tmp_path) as first,
        Proxy(first.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=False, timeout=60) as gd,
    ):
        count = gd.put([0], "count")
        count.index_add_(0, [0], [1])
        proxy.losing_answers_after = b"count"
        adding = pool.submit(count.index_add_, 0, [0], [10])
        with gatherd.connect(first.address) as direct:
            eventually(lambda: direct.tensor("count")[0] == 11)
        proxy.refusing = True
        proxy.reset()
        end(first)
        with Server("--data-dir", tmp_path, listen=first.address):
            assert not adding.done()
            proxy.losing_answers_after, proxy.losing_answers, proxy.refusing = None, False, False
            adding.result()
            count.index_add_(0, [0], [100])
            assert count[0] == 111
            gd.close()


def test_a_folder_of_format_version_1_opens(tmp_path):
    """Its journal has a put, a drop and writes that its files lack."""
    folder = shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "data")
    table = arange(30, 10)
    table[0], table[29] = -1, -2
    table[13] += 0.5
    expected = {"table": table, "graph/ids": np.array([7, 1, 2], np.int16), "flag": np.array(True)}
    assert_same_tensors(recovered(folder), expected)
