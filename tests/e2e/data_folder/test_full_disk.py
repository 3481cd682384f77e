"""A full disk refuses a change, and the server goes on."""

import contextlib

import pytest
from safetensors.numpy import load_file

import gatherd
from support.arrays import arange, assert_same
from support.data_folder import assert_same_tensors, contents, file_of, recovered
from support.disk import Disk

X = arange(1024, 128)  # More than the room that the journal keeps ahead.


def test_a_full_disk_still_serves_and_takes_a_drop(tmp_path):
    disk, model = Disk(tmp_path), X.copy()
    with disk.serve() as server, gatherd.connect(server.address) as gd:
        x, _ = gd.put(X, "x"), gd.put(X[0], "spare")
        with disk.full():
            for number in range(1000):  # Uses up that room, and the next journal's.
                with contextlib.suppress(gatherd.ResourceExhaustedError):
                    x[0] = number
                    model[0] = number
            for change in lambda: x.assign(0, 0), lambda: x.assign(..., 0), lambda: gd.put(1, "x"):
                with pytest.raises(gatherd.ResourceExhaustedError, match="No space") as caught:
                    change()
                assert caught.value.reason == "disk_full"
            assert_same_tensors(contents(gd), {"x": model, "spare": X[0]})
            assert_same(gd.put(X)[:], X)
            gd.drop("spare")
        assert len(list(disk.folder.glob("*.safetensors"))) == 1
        x[1] = model[1] = -1
        disk.lose_power(server)
    assert_same_tensors(recovered(disk.folder), {"x": model})


def test_a_server_stops_cleanly_and_starts_on_a_full_disk(tmp_path):
    disk = Disk(tmp_path)
    with disk.serve() as server:
        with gatherd.connect(server.address) as gd:
            gd.put(0 * X, "x")[:] = X
        with disk.full():
            assert server.stop() == 0
    assert_same_tensors(load_file(file_of(disk.folder, "x")), {"x": X})
    with disk.full(), disk.serve() as server, gatherd.connect(server.address) as gd:
        assert_same_tensors(contents(gd), {"x": X})
