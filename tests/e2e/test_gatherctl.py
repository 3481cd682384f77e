"""gatherctl's commands, but for load."""

import json
import os
import signal
import socket
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import gatherd
from support.arrays import FLOAT8_DTYPES
from support.certificates import Authority
from support.gatherctl import Gatherctl
from support.servers import Server

X = np.arange(2 * 3 * 4 * 12, dtype=np.int32).reshape(12, 2, 3, 4)
IDS = np.array([11, 0, -3], np.int16)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server() as running:
        folder = tmp_path_factory.mktemp("resident")
        for name, array in {"x": X, "ids": IDS}.items():
            np.save(folder / "a.npy", array)
            Gatherctl(running.address, folder).run("put", name, "a.npy")
        yield running


@pytest.fixture
def ctl(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "ids.npy", IDS)
    return Gatherctl(server.address, tmp_path)


def assert_computes(ctl, arguments, expected):
    ctl.run(*arguments, "-o", "out.npy")
    np.testing.assert_array_equal(np.load(ctl.folder / "out.npy"), expected, strict=True)


@pytest.mark.parametrize("name", ["table", "health", "[[11]]", "表"])
def test_a_tensor_is_put_listed_read_and_dropped(ctl, name):
    stored = ctl.json("put", name, "x.npy", "--device", "cpu")
    described = {"name": name, "dtype": "int32", "shape": [12, 2, 3, 4], "bytes": X.nbytes}
    assert stored.items() >= {**described, "device": "cpu"}.items()
    assert stored in ctl.json("ls")
    assert f"\n{name} " in ctl.run("ls").stdout
    assert_computes(ctl, ["get", name], X)
    assert ctl.json("drop", name) == {"dropped": name}
    assert name in ctl.run("get", name, code=3).stderr


def test_devices_and_health(ctl):
    [cpu] = ctl.json("devices")
    assert (cpu["name"], cpu["health"]) == ("cpu", "ready")
    assert 0 < cpu["memory_used"] < cpu["memory_limit"]
    assert ctl.run("devices").stdout.splitlines()[1].split()[:2] == ["cpu", "ready"]
    assert ctl.run("health").stdout == "SERVING\n"
    assert ctl.json("health", "--device", "cpu") == {"serving": True}
    ctl.run("health", "--device", "cuda:7", code=3)


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        ("-1", -1),
        ("-3:", np.s_[-3:]),
        ("-1, ::-1", np.s_[-1, ::-1]),
        ("[0,1]", np.s_[0, 1]),
        ("[[0,1]]", [0, 1]),
        ("[[11]]", [11]),
        ("[[]]", []),
        ("[0,1],", [0, 1]),
        ("[0,1], [1,0,]", ([0, 1], [1, 0])),
        ("[[[0],[5]], [True,False]]", ([[0], [5]], [True, False])),
        ("[:, [[True,False,True],[False,False,True]]]", np.s_[:, [0, 0, 1], [0, 2, 2]]),
        ("[[True, 2]]", [1, 2]),
        (" [ 1 , ::2, ..., None, [0,2] ] ", np.s_[1, ::2, ..., None, [0, 2]]),
        ("None:5:None, Ellipsis, 1:", np.s_[:5, ..., 1:]),
        ("0,1,2,3", np.s_[0, 1, 2, 3]),
        ("True, 2", (True, 2)),
        ("()", ()),
        ("(0, 1)", (0, 1)),
        ("[((0, 1))]", (0, 1)),
        ("(..., None, 1)", (..., None, 1)),
        ("(0, 1),", [0, 1]),
        ("([0, 1])", [0, 1]),
        ("((0, 1), (1,))", ([0, 1], [1])),
        ("(3), [(0), 1]", (3, [0, 1])),
        ("[ids.npy, 1]", (IDS, 1)),
        ("'./ids.npy'", IDS),
        ("ids, :, ::2", np.s_[IDS, :, ::2]),
    ],
)
def test_a_key_means_what_it_does_in_numpy(ctl, typed, key):
    assert_computes(ctl, ["index", "x", typed], X[key])


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("", "at the end"),
        ("[]", "at the end"),
        ("1.5", 'at "1.5"'),
        ("1 2", 'expected a comma at "2"'),
        ("1:2:3:4", 'at ":4"'),
        ("[1, [0", 'a comma or "]" at the end'),
        ("(0, 1]", 'a comma or ")" at "]"'),
        ("[[[0], [1, 2]]]", "shapes (1,) and (2,)"),
        ("9" * 20, "a 64-bit integer"),
        ("'ids", "a pair of quotes"),
        ("12", "size 12"),
    ],
)
def test_a_bad_key_is_explained(ctl, typed, complaint):
    assert complaint in ctl.run("index", "x", typed, code=2).stderr


@pytest.mark.parametrize("typed", ["[" * 100_000, "(" * 50_000 + ")" * 50_000], ids=["[", "("])
def test_lists_nest_only_so_deep(ctl, typed):
    assert "the limit is 64" in ctl.run("index", "x", typed, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["index", "x.npy", "1", "--device", "cpu"], X[1]),
        (["index-select", "x", "-1", "-1,0"], X[..., [-1, 0]]),
        (["index-select", "x", "2", "[2, 2]"], X[:, :, [2, 2]]),
        (["index-select", "x", "2", "(2, 0)"], X[:, :, [2, 0]]),
        (["index-select", "x.npy", "0", "ids"], X[IDS]),
        (["index-select", "x", "0", "ids.npy"], X[IDS]),
        (["tril", "x"], np.tril(X)),
        (["tril", "x.npy", "-k", "-1"], np.tril(X, -1)),
        (["triu", "--diagonal", "2", "x"], np.triu(X, 2)),
    ],
)
def test_ops(ctl, arguments, expected):
    assert_computes(ctl, arguments, expected)


EMB = np.arange(8, dtype=np.float16).reshape(4, 2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("3,0,1 0,2,2", [[3, 4], [0, 0], [2, 3]]),
        ("[[3,0],[1,2]] --mode max", [[6, 7], [4, 5]]),
        ("--mode=sum 3,0,1 0", [[8, 11]]),
        ("3 0 --mode sum --per-sample-weights -.5", [[-3, -3.5]]),
        ("[[3,1]] --mode sum --per-sample-weights [[2,0.5]]", [[13, 15.5]]),
        ("bags.txt 0,2 --mode sum --per-sample-weights w.npy", [[6, 9], [6, 9]]),
        ("bags.txt [0,2] --include-last-offset --padding-idx -4", [[6, 7]]),
        ("[] 0", [[0, 0]]),
    ],
)
def test_embedding_bag(ctl, arguments, expected):
    np.save(ctl.folder / "emb.npy", EMB)
    np.save(ctl.folder / "w.npy", np.array([1, 2, 3], np.float16))
    (ctl.folder / "bags.txt").write_text("3\n0\n1\n")
    command = ["embedding-bag", "emb.npy", *arguments.split()]
    assert_computes(ctl, command, np.array(expected, np.float16))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("3,0", "must be 1 with offsets, or 2 without them"),
        ("3,0 0,1.5", 'offsets "0,1.5": expected a 64-bit integer'),
        ("3,0 ids", "offsets[0] is 11, but must be 0"),
        ("3,0 0 --mode min", "--mode: min is not sum, mean or max"),
        ("3,0 0 --per-sample-weights 1,2", "mode is mean, but must be sum"),
        ("3,0 0 --mode sum --per-sample-weights 1,1e9", "1e9 does not fit float16"),
    ],
)
def test_bad_bags_are_explained(ctl, arguments, complaint):
    np.save(ctl.folder / "emb.npy", EMB)
    assert complaint in ctl.run("embedding-bag", "emb.npy", *arguments.split(), code=2).stderr


@pytest.mark.parametrize("shape", [(), (0, 3), (100,), (2, 3, 40), (2000,), (7, 2, 9, 8)])
def test_values_are_laid_out_as_numpy_does(ctl, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape) - 5
    np.save(ctl.folder / "a.npy", array)
    assert ctl.run("index", "a.npy", "...").stdout == f"int64 {shape}\n{array}\n"
    assert ctl.json("index", "a.npy", "...")["values"] == array.tolist()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *FLOAT8_DTYPES])
def test_every_narrow_float_is_printed_exactly(ctl, dtype):
    width = np.dtype(dtype).itemsize
    array = np.arange(256**width, dtype=f"u{width}").view(dtype)
    with gatherd.connect(ctl.address) as gd:
        gd.put(array, name="floats")
    printed = np.array([float(value) for value in ctl.json("get", "floats")["values"]], np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(printed, array.astype(np.float32))


@pytest.mark.parametrize(
    ("array", "text", "values"),
    [
        (np.array([True, False]), "[ True False]", [True, False]),
        (np.array([2**64 - 1], np.uint64), f"[{2**64 - 1}]", [2**64 - 1]),
        (np.array([0.1, 2, -np.inf], np.float32), "[ 0.1  2.0 -inf]", [0.1, 2, "-inf"]),
        (np.array([1 / 3]), "[0.33333333]", [1 / 3]),
        (np.array([1 - 2j]), "[1.0-2.0j]", [[1, -2]]),
    ],
)
def test_other_dtypes_are_printed(ctl, array, text, values):
    np.save(ctl.folder / "a.npy", array)
    assert ctl.run("index", "a.npy", ":").stdout.splitlines()[1] == text
    assert ctl.json("index", "a.npy", ":")["values"] == values


def test_names_stay_text(ctl):
    name = 'a\x1b[2J\n\x9b\u202e"b'
    outputs = [ctl.run("put", name, "ids").stdout, ctl.run("ls").stdout]
    assert all(r'a\x1b[2J\x0a\xc2\x9b\xe2\x80\xae"b' in output for output in outputs)
    outputs.append(ctl.run("ls", "--json").stdout)
    assert name in [tensor["name"] for tensor in json.loads(outputs[-1])]
    outputs += [ctl.run("drop", name).stdout, ctl.run("drop", name, code=3).stderr]
    assert all(output.replace("\n", "").isprintable() for output in outputs)


def test_a_safetensors_file_of_one_tensor_is_read(ctl):
    sent = np.array([1.5, -2], ml_dtypes.bfloat16)
    with gatherd.connect(ctl.address) as gd:
        gd.put(sent, name="brain")
        ctl.run("get", "brain", "-o", "one.safetensors")
        ctl.run("drop", "brain")
    result = ctl.json("index", "one.safetensors", "::-1")
    assert (result["dtype"], result["values"]) == ("bfloat16", [-2, 1.5])


@pytest.mark.parametrize("count", [0, 2])
def test_any_other_safetensors_file_is_refused(ctl, count):
    entries = {n: {"dtype": "U8", "shape": [], "data_offsets": [n, n + 1]} for n in range(count)}
    header = json.dumps(entries).encode()
    contents = len(header).to_bytes(8, "little") + header + bytes(count)
    (ctl.folder / "a.safetensors").write_bytes(contents)
    refused = ctl.run("put", "a", "a.safetensors", code=2)
    assert f"a.safetensors: it holds {count} tensors" in refused.stderr


def test_an_error_names_its_request(ctl):
    failed = ctl.run("--json", "index-select", "x", "0", "99", code=2)
    error = json.loads(failed.stderr)["error"]
    assert (error["code"], failed.stdout) == ("OUT_OF_RANGE", "")
    assert "99" in error["message"]
    assert error["request_id"]
    assert "(NOT_FOUND, request " in ctl.run("tril", "x", "--device", "npu:3", code=3).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        ([], 2, "index-select"),
        (["frobnicate"], 2, "frobnicate"),
        (["tril"], 2, "DATA"),
        (["ls", "--timeout", "nan"], 2, "--timeout"),
        (["put", "", "x.npy"], 2, "NAME is empty"),
        (["put", "x.npy", "x"], 2, "put NAME DATA"),
        (["put", "a\udcff", "x.npy"], 2, r"a name must be UTF-8, but has \xff at byte 1"),
        (["get", "\udcff"], 2, "a name must be UTF-8"),
        (["drop", "\udcff"], 2, "a name must be UTF-8"),
        (["tril", "x", "--device", "\udcff"], 2, "a device must be UTF-8"),
        (["health", "--device", "\udcff"], 2, "a device must be UTF-8"),
        (["ls", "--token-file", "/dev/zero"], 2, "larger than 4 MiB"),
        (["tril", "missing.npy"], 3, "missing.npy"),
        (["get", "x", "-o", "missing/out.npy"], 3, "missing/out.npy"),
        (["ls", "--token-file", "missing"], 3, "--token-file missing"),
    ],
)
def test_misuse_is_explained(ctl, arguments, code, complaint):
    assert complaint in ctl.run(*arguments, code=code).stderr


def test_a_token_comes_from_a_file_or_the_environment(tmp_path):
    token = "0123456789abcdef" * 2
    (tmp_path / "token").write_text(f"{token}\r\nthe-next-one\r\n", encoding="utf-8-sig")
    with Server("--token-file", tmp_path / "token") as guarded:
        ctl = Gatherctl(guarded.address, tmp_path)
        ctl.run("health")
        assert "UNAUTHENTICATED" in ctl.run("ls", code=5).stderr
        ctl.run("ls", "--token-file", "token")
        ctl.run("ls", env={**os.environ, "GATHERD_TOKEN": token})


def test_tls_with_a_client_certificate(tmp_path):
    authority = Authority(tmp_path, "authority")

    def identity(name):
        cert, key = authority.issue(name)
        return "--tls-cert", cert, "--tls-key", key

    with Server(*identity("server"), "--tls-client-ca", authority.cert) as guarded:
        ctl = Gatherctl(guarded.address, tmp_path)
        flags = ["--tls-ca", authority.cert, *identity("client")]
        ctl.run(*flags, "health")
        ctl.run("ls", *flags, "--tls-server-name", "localhost")
        ctl.run("health", *flags, "--tls-server-name", "another", "--timeout", 0.5, code=4)
        assert "may serve TLS" in ctl.run("ls", code=4).stderr
    assert "TLS" not in ctl.run("ls", code=4).stderr  # Now the connection is refused.


def test_a_server_that_does_not_answer(ctl, server, tmp_path):
    with server.stalled():
        assert "DEADLINE_EXCEEDED" in ctl.run("ls", "--timeout", "0.1", code=4).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        Gatherctl(f"127.0.0.1:{deaf.getsockname()[1]}", tmp_path).run(
            "health", "--timeout", 0.5, code=4
        )


def test_a_failure_leaves_the_output_as_it_was(ctl, server):
    (ctl.folder / "out.npy").write_text("old")
    before = sorted(ctl.folder.iterdir())
    ctl.run("index", "x", "99", "-o", "out.npy", code=2)
    cut_short = subprocess.run(
        ["prlimit", "--fsize=500", "--core=0", *ctl.command("get", "x", "-o", "out.npy")],
        cwd=ctl.folder,
    )
    assert cut_short.returncode != 0
    with server.stalled(), ctl.start("get", "x", "-o", "out.npy") as process:
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert (ctl.folder / "out.npy").read_text() == "old"
    assert sorted(ctl.folder.iterdir()) == before


def test_output_may_be_a_pipe(ctl):
    piped = subprocess.check_output(ctl.command("get", "x", "-o", "/dev/stdout"))
    assert piped.startswith(b"\x93NUMPY")
    assert piped.endswith(X.tobytes())


@pytest.mark.parametrize(
    "text",
    [
        "11\n0\n-3\n",
        "11 0 -3",
        "[11, 0, -3]\n",
        '\ufeff"user id"\r\n"11"\r\n\r\n"0"\r\n"-3"',
        "# by savetxt\n" + "".join(f"{value:.18e}\n" for value in IDS),
        "id\n11.0\n0.0\n-3.0\n",
    ],
)
def test_a_list_of_ids_in_a_text_file(ctl, text):
    for name in "ids.txt", "2027 ids.CSV":
        (ctl.folder / name).write_bytes(text.encode())
        assert_computes(ctl, ["index-select", "x", 0, name], X[IDS])
    assert_computes(ctl, ["index", "x", "./ids.txt, 1"], X[IDS, 1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1\n2.5\n", 'line 2: "2.5" is not'),
        (b"1\n1.000\n", 'line 2: "1.000" is not'),
        (b"1.23457E+11\n", "line 1"),
        (b"nan\n1\n", "line 1"),
        (b'id\n1.0\n""\n3.0\n', 'line 3: "" is not'),
        (b"id\n1\n#N/A\n3\n", 'line 3: "#N/A" is not'),
        (b"1,,3", 'line 1: "" is not'),
        (b"a,b\n1,\n,2\n", "line 2: the ids must be one to a line"),
        (b"alice bob\n", "no ids"),
        (b"99999999999999999999\n", "64-bit"),
        (b"row,id\n0,7\n", "line 2: the ids must be one to a line"),
        (b"0,7\n1,8\n", "line 2: the ids must be one to a line"),
        ("1\n2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_list_of_ids_is_refused(ctl, content, cause):
    (ctl.folder / "ids.txt").write_bytes(content)
    assert cause in ctl.run("index-select", "x", 0, "ids.txt", code=2).stderr


def test_a_name_that_could_be_a_file(ctl):
    assert "No such file" in ctl.run("index-select", "x", 0, "ids.txt", code=3).stderr
    (ctl.folder / "ids.dat").write_text("1")
    assert ".txt or .csv" in ctl.run("index-select", "x", 0, "ids.dat", code=3).stderr
    (ctl.folder / "kept.txt").write_text("1")
    ctl.run("put", "kept.txt", "ids.npy")
    assert_computes(ctl, ["index-select", "x", 0, "kept.txt"], X[IDS])
    ctl.run("drop", "kept.txt")


def test_a_put_keeps_that_a_tensor_came_from_torch(ctl, server):
    save_file({"w": X}, ctl.folder / "w.safetensors", {"format": "pt"})
    with gatherd.connect(server.address) as gd:
        for name, data in ("from file", "w.safetensors"), ("from name", "from file"):
            ctl.run("put", name, data)
            with pytest.raises(gatherd.InvalidKeyError, match="disagree"):
                gd.tensor(name)[0, :, [1]]
        gd.drop("from file")
        gd.drop("from name")


def test_gather(ctl):
    index = np.array([[[[3, 0]]]])
    np.save(ctl.folder / "index.npy", index)
    for operand in "index.npy", "[[[[3, 0]]]]":
        assert_computes(ctl, ["gather", "x", -1, operand], np.take_along_axis(X, index, -1))
