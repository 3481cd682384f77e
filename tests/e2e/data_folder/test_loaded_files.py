"""A data folder beside --load."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import gatherd
from support.arrays import arange
from support.data_folder import assert_same_tensors, contents, crashing, recovered
from support.servers import Server

X = arange(40, 50)
STORED_WINS = "a stored tensor wins over the file's, until it is dropped"


@pytest.fixture
def file(tmp_path):
    save_file({"x": X, "y": X}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_stored_tensor_wins_until_it_is_dropped(tmp_path, file):
    folder = tmp_path / "data"
    with crashing(folder, "--load", file) as gd:
        gd.put(-X[0], "x")
    with (
        Server("--data-dir", folder, "--load", file) as server,
        gatherd.connect(server.address) as gd,
    ):
        assert_same_tensors(contents(gd), {"x": -X[0], "y": X})
        assert [line["tensor"] for line in server.logged(STORED_WINS)] == ["x"]

        save_file({"x": 2 * X, "y": 2 * X}, file)
        server.reload()
        assert_same_tensors(contents(gd), {"x": -X[0], "y": 2 * X})
        assert [line["tensor"] for line in server.logged(STORED_WINS)] == ["x", "x"]

        gd.drop("x")
        server.reload()
        assert_same_tensors(contents(gd), {"x": 2 * X, "y": 2 * X})
    assert recovered(folder) == {}


def test_a_write_to_a_loaded_tensor_survives_and_leaves_its_file_alone(tmp_path, file):
    folder, written = tmp_path / "data", X.copy()
    with crashing(folder, "--load", file) as gd:
        gd.tensor("x")[7] = written[7] = np.float32(-1)
    assert_same_tensors(recovered(folder, "--load", file), {"x": written, "y": X})
    assert_same_tensors(recovered(folder), {"x": written})
    assert_same_tensors(load_file(file), {"x": X, "y": X})
