"""--load, with files that NumPy and safetensors wrote."""

import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server, refusal
from support.standins import StandInServer
from support.traffic import repeating

X = arange(3, 4, 5)


def everything(gd):
    return {tensor.name: gd.run(tensor) for tensor in gd.tensors()}


def test_files_as_people_have_them(tmp_path):
    arrays = {
        "fortran": np.asfortranarray(X),
        "big-endian": X.astype(">i2"),
        "both": np.asfortranarray((X + 2j).astype(">c16")),
        "scalar": np.array(True),
        "empty": np.zeros((0, 3), np.float16),
        "tablé, v1.2": X,
    }
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    for version in (2, 3):
        arrays[f"v{version}"] = X
        with (tmp_path / f"v{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, X, (version, 0))
    weights = {"layer.0/weight": X.astype(ml_dtypes.bfloat16), "odd": np.arange(3, dtype=np.int8)}
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    (tmp_path / "README.md").write_text("not a tensor")
    (tmp_path / "._fortran.npy").write_text("what macOS leaves behind")

    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        for file in tmp_path.iterdir():
            file.write_bytes(b"")
        loaded = everything(gd)
    assert loaded.keys() == arrays.keys() | weights.keys()
    for name, array in (arrays | weights).items():
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        assert_same(loaded[name], np.array(array, native, order="C"))


def test_loading_onto_a_device(tmp_path):
    np.save(tmp_path / "x.npy", X)
    flags = ["--load", tmp_path / "x.npy", "--load-device", "npu:1"]
    with StandInServer(*flags) as server, gatherd.connect(server.address) as gd:
        assert gd.tensor("x").device == "npu:1"
        assert_same(gd.tensor("x")[[2, 0]], X[[2, 0]])
    assert "npu:1" in refusal("--listen=127.0.0.1:0", *flags)


def test_a_bad_file_stops_start_up(tmp_path):
    def message(*paths, flags=()):
        return refusal("--listen=127.0.0.1:0", *flags, *(f"--load={tmp_path / p}" for p in paths))

    assert "has no .npy or .safetensors file" in message("")
    np.save(tmp_path / "x.npy", np.zeros(2**20))
    save_file({"x": X}, tmp_path / "same.safetensors")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    np.savez(tmp_path / "zip.npz", X)
    np.save(tmp_path / "\udcff.npy", X)
    for name, cause in [("cut.npy", "truncated"), ("zip.npz", "zip"), ("gone.npy", "No such")]:
        assert cause in message(name).split(name)[-1]
    assert "must be UTF-8" in message("\udcff.npy")
    assert "same.safetensors has a tensor of that name too" in message("x.npy", "same.safetensors")
    assert "--memory-limit" in message("x.npy", flags=["--memory-limit=1MiB"])


def test_sighup_replaces_all_at_once_or_nothing(tmp_path):
    def write(value, *names):
        save_file({name: np.full(100_000, value) for name in names}, tmp_path / "t.safetensors")

    write(0, "a", "b", "removed", "replaced")
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        a, b = gd.tensor("a"), gd.tensor("b")
        gd.put(X, name="replaced")

        def read_both():
            assert_same(*gd.run(a.lazy[::1000], b.lazy[::1000]))

        with repeating(read_both):
            for value in range(1, 6):
                write(value, "a", "b")
                server.reload()
                assert a[-1] == value
            write(6, "a", "b")
            (tmp_path / "z.npy").write_bytes(b"\x93NUMPY")
            server.reload()
        assert a[-1] == 5
        assert "z.npy" in server.logged("keeping the old tensors")[0]["error"]
        assert_same(gd.tensor("replaced")[:], X)
        with pytest.raises(KeyError):
            gd.tensor("removed")


def test_a_reload_that_would_leave_requests_no_memory_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(31 * 2**20, np.uint8))
    with (
        Server("--load", tmp_path, "--memory-limit=64MiB") as server,
        gatherd.connect(server.address) as gd,
    ):
        server.reload()
        assert not server.logged("keeping the old tensors")  # The same content needs no room.
        np.save(tmp_path / "x.npy", np.zeros(31 * 2**20, np.uint8))
        with repeating(lambda: gd.tensor("x")[[1, 2, 3]]):
            server.reload()
        assert "--memory-limit" in server.logged("keeping the old tensors")[0]["error"]


def test_sighup_replaces_only_what_a_changed_file_holds(tmp_path):
    names = ["dropped", "put", "same"]
    for name in names:
        np.save(tmp_path / f"{name}.npy", np.asfortranarray(X))
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        gd.drop("dropped")
        gd.put(X + 1, name="put")
        generations = [tensor.generation for tensor in gd.tensors()]
        for name in names:  # New files, with the old content.
            np.save(tmp_path / ".new.npy", np.asfortranarray(X))
            (tmp_path / ".new.npy").rename(tmp_path / f"{name}.npy")
        server.reload()
        assert [tensor.generation for tensor in gd.tensors()] == generations
        assert not server.logged("a changed file replaced a client's put")

        changed = X.copy(order="F")
        changed[-1, -1, -1] = -1
        for name in names:  # The old files, sizes and times, with new content.
            before = (tmp_path / f"{name}.npy").stat()
            np.save(tmp_path / f"{name}.npy", changed)
            os.utime(tmp_path / f"{name}.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
        server.reload()
        for name in names:
            assert_same(gd.tensor(name)[:], changed.copy(order="C"))
        [line] = server.logged("a changed file replaced a client's put")
        assert line["tensor"] == "put"


def test_a_new_file_may_not_take_a_name_from_an_unchanged_one(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        save_file({"x": X + 1}, tmp_path / "a.safetensors")
        (tmp_path / "a.safetensors").chmod(0o644)
        server.reload()
        assert "of that name too" in server.logged("keeping the old tensors")[0]["error"]
        (tmp_path / "x.npy").unlink()
        server.reload()
        assert_same(gd.tensor("x")[:], X + 1)


def test_a_reload_refuses_a_file_whose_writer_has_paused_half_way(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int32, (100_000,))
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        server.reload()
        assert not server.logged("keeping the old tensors")
        mapped[:50_000] = 1
        server.reload()
        assert "open for writing" in server.logged("keeping the old tensors")[0]["error"]
        assert not gd.tensor("x")[:].any()
        mapped[50_000:] = 1
        del mapped
        server.reload()
        assert gd.tensor("x")[:].all()
