"""gatherctl save, and outputs that are written as they arrive."""

import contextlib
import itertools
import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import gatherd
from support.gatherctl import Gatherctl
from support.proxy import Proxy
from support.servers import BUILD, Server, eventually

TENSORS = {
    "a": np.arange(3, dtype=np.int8),
    "[b,c]": np.arange(6.0).reshape(2, 3),
    "empty": np.zeros((0, 4), np.float32),
    "表": np.array(7, np.int16),
}
BIG_BYTES = 256 << 20


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def gd(server):
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client


@pytest.fixture
def ctl(server, tmp_path):
    return Gatherctl(server.address, tmp_path)


@pytest.fixture
def big(gd):
    return gd.put(np.arange(BIG_BYTES // 4, dtype=np.int32), name="big")


def put_all(gd, tensors):
    return [gd.put(array, name=name) for name, array in tensors.items()]


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def header_of(path):
    with path.open("rb") as file:
        return json.loads(file.read(int.from_bytes(file.read(8), "little")))


def test_a_server_loads_what_another_saved(ctl, gd):
    tensors = TENSORS | {"brain": np.array([1.5, -2], ml_dtypes.bfloat16)}
    put_all(gd, tensors)
    assert ctl.run("save", "all.safetensors").stdout == "wrote all.safetensors: 5 tensors, 57 B\n"
    path = ctl.folder / "all.safetensors"
    with Server("--load", path) as second, gatherd.connect(second.address) as other:
        assert_same({name: other.tensor(name)[...] for name in tensors}, tensors)
    for name, entry in header_of(path).items():
        assert entry["data_offsets"][0] % tensors[name].itemsize == 0


@pytest.mark.parametrize("names", [["a", "[b,c]", "a"], ["empty"]])
def test_chosen_tensors_are_saved(ctl, gd, names):
    put_all(gd, TENSORS)
    saved = ctl.json("save", "some.safetensors", *names)
    expected = {name: TENSORS[name] for name in names}
    assert_same(safetensors.numpy.load_file(ctl.folder / saved["file"]), expected)
    assert {each["name"]: each["bytes"] for each in saved["tensors"]} == {
        name: array.nbytes for name, array in expected.items()
    }


def test_tensors_are_saved_into_a_pipe(ctl, gd):
    put_all(gd, TENSORS)
    piped = subprocess.check_output(ctl.command("save", "/dev/stdout"))
    assert_same(safetensors.numpy.load(piped), TENSORS)


@pytest.mark.parametrize(
    ("arguments", "marked"),
    [
        (["save", "out.safetensors", "w"], True),
        (["get", "w", "-o", "out.safetensors"], True),
        (["save", "out.safetensors"], False),
    ],
)
def test_a_file_of_torch_tensors_says_so(ctl, gd, arguments, marked):
    put_all(gd, TENSORS)
    safetensors.numpy.save_file({"w": np.ones(2)}, ctl.folder / "w.safetensors", {"format": "pt"})
    ctl.run("put", "w", "w.safetensors")
    ctl.run(*arguments)
    metadata = header_of(ctl.folder / "out.safetensors").get("__metadata__")
    assert metadata == ({"format": "pt"} if marked else None)


def test_a_save_that_fails_leaves_the_old_file(ctl, gd):
    path = ctl.folder / "old.safetensors"
    path.write_text("old")
    assert "no named tensors" in ctl.run("save", path, code=3).stderr
    put_all(gd, TENSORS | {"waves": np.zeros(2, np.complex128)})
    refused = ctl.run("save", path, code=2)
    assert '"waves": a .safetensors file cannot hold complex128' in refused.stderr
    assert "absent" in ctl.run("save", path, "a", "absent", code=3).stderr
    assert "save FILE NAME" in ctl.run("save", "a", "empty", code=2).stderr
    assert "missing/" in ctl.run("save", "missing/a.safetensors", code=3).stderr
    assert list(ctl.folder.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_save_shows_one_state_while_writes_go_on(ctl, gd):
    tables = put_all(gd, {name: np.zeros((1 << 16, 64), np.int32) for name in "ab"})
    stamped, done = np.s_[::1000], threading.Event()

    def stamp():
        for generation in itertools.takewhile(lambda _: not done.is_set(), itertools.count(1)):
            gd.run(*(table.lazy.assign(stamped, generation) for table in tables))

    generations = set()

    def save():
        ctl.run("save", "ab.safetensors")
        saved = safetensors.numpy.load_file(ctl.folder / "ab.safetensors")
        expected = np.zeros_like(saved["a"])
        expected[stamped] = saved["a"][0, 0]
        assert_same(saved, {"a": expected, "b": expected})
        generations.add(expected[0, 0])
        return len(generations) == 5 or writer.done()

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(stamp)
        try:
            eventually(save, seconds=120)
        finally:
            done.set()
        writer.result()


def peak_memory(process):
    """Follows it to its end. getrusage would count this process's own memory too."""
    peak = 0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                peak = int(line.split()[1]) << 10
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.005)
    assert process.returncode == 0
    return peak


@pytest.mark.parametrize(
    "arguments",
    [
        ["save", "out.safetensors"],
        ["get", "big", "-o", "out.safetensors"],
        ["get", "big", "-o", "out.npy"],
        ["index", "big", "::-1", "-o", "out.npy"],
    ],
    ids=" ".join,
)
@pytest.mark.skipif(BUILD.name == "asan", reason="the sanitizer holds on to freed memory")
def test_an_output_is_never_whole_in_memory(ctl, big, arguments):
    with ctl.start(*arguments) as process:
        assert 0 < peak_memory(process) < BIG_BYTES / 3
    output = ctl.folder / arguments[-1]
    assert output.stat().st_size > BIG_BYTES
    output.unlink()


def test_a_broken_transfer_starts_again_with_the_tensor_as_it_is_then(server, gd, big, tmp_path):
    with Proxy(server.address) as proxy:
        ctl = Gatherctl(proxy.address, tmp_path)
        with ctl.start("save", "out.safetensors", "--no-shared-memory") as process:
            io = Path(f"/proc/{process.pid}/io")
            eventually(lambda: int(io.read_text().split()[3]) > 1 << 20)  # The bytes written.
            process.send_signal(signal.SIGSTOP)
            gd.put(TENSORS["a"], name="big")
            proxy.reset()
            process.send_signal(signal.SIGCONT)
            assert process.wait() == 0
    assert_same(safetensors.numpy.load_file(tmp_path / "out.safetensors"), {"big": TENSORS["a"]})


def test_a_broken_transfer_into_a_pipe_fails(server, big, tmp_path):
    with Proxy(server.address) as proxy:
        arguments = "get", "big", "-o", "/dev/stdout", "--no-shared-memory"
        with Gatherctl(proxy.address, tmp_path).start(
            *arguments, stderr=subprocess.PIPE
        ) as process:
            first = process.stdout.read(1 << 20)
            proxy.reset()
            piped = first + process.stdout.read()
            assert b"cannot start again" in process.stderr.read()
            assert process.wait() == 1
    assert piped.count(b"\x93NUMPY") == 1
    assert len(piped) < BIG_BYTES
