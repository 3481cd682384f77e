"""Inputs as people have them, `out=`, and the options of a connection."""

import collections
import contextlib
import os
import pty
import subprocess
import sys
import tracemalloc
from array import array as typed_array

import ml_dtypes
import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server

X = arange(4, 5)


class DLPackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_an_object_with_only_dlpack_is_data_or_an_index(gd):
    ids = DLPackOnly(np.array([3, 0]))
    assert_same(gd.index(DLPackOnly(X.T), ids), X.T[[3, 0]])
    assert_same(gd.index_select(X, 1, ids), X[:, [3, 0]])
    with pytest.raises(gatherd.InvalidTypeError, match="through DLPack"):
        gd.tril(DLPackOnly(X.astype(ml_dtypes.bfloat16)))


class Foreign:
    """Like an array of JAX or xarray, which has __index__ whatever its dtype."""

    def __init__(self, value):
        self._array = np.asarray(value)
        self.ndim = self._array.ndim

    def __array__(self, dtype=None, copy=None):
        return self._array

    def __index__(self):
        return self._array.__index__()


@pytest.mark.parametrize(
    "item",
    [
        collections.deque(),
        collections.deque([1, 1]),
        typed_array("d"),
        range(0),
        [[], []],
        *map(Foreign, [True, False, 2, [2], np.empty(0, object), np.empty((0, 2), bool)]),
    ],
)
def test_what_numpy_takes_as_a_key_works(gd, item):
    for key in item, (slice(None), item):
        assert_same(gd.index(X, key), X[key].copy())


def test_empty_columns_of_pandas_and_arrow_select_nothing(gd):
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    for key in pandas.Series([]), pandas.Index([]), arrow.array([]), arrow.chunked_array([[]]):
        assert_same(gd.index(X, key), X[key])
        assert_same(gd.index_select(X, 0, key), X[key])


@pytest.mark.parametrize("key", [np.empty(0), Foreign(1.0), collections.deque([1.0]), "a", {}])
def test_what_numpy_refuses_as_a_key_is_refused(gd, key):
    with pytest.raises(IndexError):
        X[key]
    with pytest.raises(gatherd.InvalidKeyError):
        gd.index(X, key)


@pytest.fixture(scope="module")
def table_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "table"
    np.arange(1 << 24, dtype=np.int32).tofile(path)  # 64 MiB.
    yield path
    path.unlink()


@pytest.mark.parametrize(
    ("dtype", "order", "key"),
    [("<i4", "C", ...), ("<u2", "F", ...), (">c8", "C", ...), (">i4", "C", np.s_[::-1, ::-1])],
)
def test_a_mapped_table_is_sent_without_a_whole_copy(gd, table_file, dtype, order, key):
    flat = np.memmap(table_file, dtype, "r")
    table = flat.reshape(-1, 8, order=order)[key]
    ids = np.arange(0, len(table), 1001)
    tracemalloc.start()  # NumPy reports its arrays to it.
    try:
        odd, rows = gd.run(np.ones(3, np.uint8), gd.lazy(table)[ids])
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert odd.tolist() == [1, 1, 1]
    assert rows.tobytes() == table[ids].astype(rows.dtype).tobytes()


def test_out_may_be_strided_or_the_input_itself(gd):
    out = np.zeros((5, 4), ">f4").T
    assert gd.tril(X, out=out) is out
    assert (out == np.tril(X)).all()
    x = X.copy()
    gd.index(x, np.s_[::-1], out=x)
    assert_same(x, X[::-1])
    gd.put(X).index_select(0, [2], out=x[:1])
    assert_same(x[0], X[2])


def test_out_is_checked_and_a_failure_leaves_it_unchanged(gd):
    for out, key, error, message in [
        (np.zeros((4, 5), np.float32), 0, ValueError, r"shape \(4, 5\), but the result has \(5,\)"),
        (np.zeros(5), 0, TypeError, "dtype float64, but the result has float32"),
        (np.zeros(5, np.float32), 9, IndexError, "9"),
        (np.broadcast_to(np.float32(0), 5), 0, ValueError, "read-only"),
        ([0] * 5, 0, TypeError, "type list"),
    ]:
        with pytest.raises(error, match=message) as caught:
            gd.index(X, key, out=out)
        assert isinstance(caught.value, gatherd.Error)
        assert not np.any(out)


@pytest.mark.extras
def test_out_may_be_a_torch_tensor(gd):
    torch = pytest.importorskip("torch")
    for x in (X, torch.from_numpy(X)):
        out = torch.zeros(5, 4).T
        assert gd.triu(x, out=out) is out
        assert_same(out.contiguous().numpy(), np.triu(X))
    with pytest.raises(gatherd.InvalidArgumentError, match="cannot write to out"):
        gd.triu(X, out=torch.zeros(4, 5, requires_grad=True))


def test_a_calls_timeout_takes_the_place_of_the_clients():
    with Server() as server, gatherd.connect(server.address, timeout=600) as gd:
        table = gd.put(X)
        with server.stalled():
            for call in (table.tril, gd.tensors, lambda timeout: gd.put(X, timeout=timeout)):
                with pytest.raises(TimeoutError):
                    call(timeout=0.02)
        with pytest.raises(ValueError, match="timeout is -1"):
            table.tril(timeout=-1)
        assert_same(table.tril(), np.tril(X))


def test_a_long_transfer_draws_a_bar_only_on_a_terminal():
    code = """if True:
        import os, signal, sys, threading, gatherd
        pid = int(sys.argv[2])
        gd = gatherd.connect(sys.argv[1], shared_memory=False)
        os.kill(pid, signal.SIGSTOP)
        threading.Timer(1, os.kill, (pid, signal.SIGCONT)).start()
        gd.index(bytearray(32 << 20), 0)"""
    screen, terminal = pty.openpty()
    with Server() as server:
        command = [sys.executable, "-c", code, server.address, str(server.process.pid)]
        assert subprocess.run(command, capture_output=True, check=True).stderr == b""
        subprocess.run(command, stderr=terminal, check=True)
    os.close(terminal)
    drawn = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # noqa: PTH123
        while more := file.read(4096):
            drawn += more
    assert b" of 32 MiB" in drawn
    assert drawn.endswith(b"\r\033[K")


def test_the_repr_says_where_and_how():
    with gatherd.connect() as gd:
        assert repr(gd) == f"Client({gd.address!r}, private, transport='shared_memory')"
    assert repr(gd) == f"Client({gd.address!r}, private, closed)"


@pytest.mark.parametrize("token", ["secret\nmore", "secreté", "secret\udc80", "secret" * 999])
def test_a_token_that_is_not_header_text_is_refused_unquoted(server, token):
    with pytest.raises(gatherd.InvalidArgumentError, match="printable ASCII") as caught:
        gatherd.connect(server.address, token=token)
    assert "secret" not in str(caught.value)


def test_what_is_wrong_with_tls_is_named(server, tmp_path):
    for tls, error, message in [
        (gatherd.Tls(ca_file=tmp_path / "none"), ValueError, "none.*No such file"),
        (gatherd.Tls(ca_file=__file__), ValueError, "holds no certificate"),
        (gatherd.Tls(cert_file=__file__), ValueError, "given together"),
        (True, ConnectionError, "TLS"),
    ]:
        with pytest.raises(error, match=message):
            gatherd.connect(server.address, tls=tls)


def test_a_private_server_ignores_the_settings_of_other_servers(monkeypatch, tmp_path):
    monkeypatch.setenv("GATHERD_LOAD", str(tmp_path / "none.npy"))
    monkeypatch.setenv("GATHERD_TOKEN", "meant-for-another-server")
    with gatherd.connect() as gd:
        assert gd.tensors() == []
