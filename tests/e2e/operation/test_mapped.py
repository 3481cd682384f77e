"""--map: tensors that are served from their files."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import SERVER, Server, eventually, memory_used
from support.standins import StandInServer
from support.traffic import repeating

MIB = 1 << 20
X = arange(20_000, 66) % 251
IDS = np.random.default_rng(0).integers(len(X), size=(3000, 5))
REFUSED = gatherd.FailedPreconditionError


def save_misaligned(path, **tensors):
    """As safetensors did before it padded its headers."""
    header, data = {}, b""
    for name, array in tensors.items():
        dtype = {"f": "F", "i": "I"}[array.dtype.kind] + str(8 * array.itemsize)
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header)
    text += " " * ((3 - len(text)) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text.encode() + data)


def replace(path, array):
    np.save(path.with_name(".new.npy"), array)
    path.with_name(".new.npy").rename(path)


def drop_cached_pages(path):
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.mark.parametrize("device", [None, "cuda:0", "npu:0"])
def test_every_read_gives_the_same_cold_and_warm(tmp_path, device):
    save_misaligned(path := tmp_path / "all.safetensors", x=X, ids=IDS, weights=X[:3000, :5].copy())
    drop_cached_pages(path)
    mask = X % 7 == 0
    with StandInServer("--map", path) as server, gatherd.connect(server.address) as gd:
        x, ids, weights = (gd.tensor(name).lazy for name in ("x", "ids", "weights"))
        local = gd.put(X, device=device).lazy
        cases = [
            (x.index(IDS[0], device=device), X[IDS[0]]),
            (x.index(ids, device=device)[:, ::2].tril(device=device), np.tril(X[IDS][:, ::2])),
            (x.index_select(1, [65, 0], device=device), X[:, [65, 0]]),
            (x.gather(0, IDS[:, :1], device=device), X[IDS[:, 0]]),
            (x.index(mask, device=device), X[mask]),
            (x.triu(-9000, device=device), np.triu(X, -9000)),
            (x.embedding_bag(ids, mode="max", device=device), X[IDS].max(1)),
            (x[:, ::-2].embedding_bag(IDS, mode="sum", device=device), X[IDS].sum(1)[:, ::-2]),
            (local.embedding_bag(ids, None, "sum", weights), (X[IDS] * X[:3000, :5, None]).sum(1)),
            (local[ids], X[IDS]),
            (x, X),
        ]
        for _ in range(2):
            for lazy, expected in cases:
                assert_same(gd.run(lazy), expected)
        kept = gd.put(x.index(IDS[0], device=device))
        assert kept.device == (device or "cpu")
        assert_same(kept[:], X[IDS[0]])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_another_users_file_is_read_only_where_it_is_needed(tmp_path):
    """mincore would call all of its pages cached, and a plain fault reads dozens around it."""
    np.save(path := tmp_path / "x.npy", big := np.tile(X, (8, 1)))
    drop_cached_pages(path)
    may_read = "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    launcher = tmp_path / "as-another-user"
    launcher.write_text(f'#!/bin/sh\nexec setpriv --reuid=65532 {may_read} "{SERVER}" "$@"\n')
    launcher.chmod(0o755)
    env = os.environ | {"LSAN_OPTIONS": "detect_leaks=0"}
    with (
        Server("--map", path, program=launcher, env=env) as server,
        gatherd.connect(server.address) as gd,
    ):
        assert_same(gd.tensor("x")[::1500], big[::1500])
    cached = subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output=RES", path])
    assert int(cached) < path.stat().st_size / 20


def test_many_cold_tables_in_one_run_beside_one_in_memory(tmp_path):
    for n in range(6):
        np.save(tmp_path / f"{n}.npy", np.tile(X + n, 2))
        drop_cached_pages(tmp_path / f"{n}.npy")
    with Server("--map", tmp_path) as server, gatherd.connect(server.address) as gd:
        tables = [*gd.tensors(), gd.put(np.tile(X + 6, 2))]
        for n, rows in enumerate(gd.run([table.lazy[::-1] for table in tables])):
            assert_same(rows, np.tile(X[::-1] + n, 2))


def test_a_long_bag_of_cold_rows_takes_no_memory_for_each(path):
    ids = np.tile(np.array([1, len(X) - 1], np.int32), 4_000_000)
    with Server("--map", path) as server, gatherd.connect(server.address) as gd:
        table, resident = gd.tensor("x"), gd.put(ids)
        before = server.memory("VmHWM")
        pooled = gd.run(table.lazy[:, :8].embedding_bag(resident, [0], "max"))
        assert_same(pooled, X[[1, -1], :8].max(0, keepdims=True))
        assert server.memory("VmHWM") - before < 32 * MIB


def test_a_huge_table_costs_neither_budget_nor_endless_page_tables(tmp_path):
    shape = (200_000_000_000 // 512, 128)
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.float32, shape)
    huge[-1] = 7
    del huge
    with (
        Server("--map", tmp_path, "--memory-limit", "64MiB") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
    ):
        table, before = gd.tensor("huge"), server.memory("VmPTE")
        for last in range(1, 5):  # Each row needs a page table of its own: 59 MiB in all.
            rows = table[-1 - 25_000 * (last - 1) :: -104_001]
            assert rows.sum() == (7 * 128 if last == 1 else 0)
        assert server.memory("VmPTE") - before < 12 * MIB
        assert table[-1].all()
        assert memory_used(gd) < 8 * MIB


def test_writes_are_refused_with_the_remedy_but_a_copy_takes_them(path):
    with Server("--map", path) as server, gatherd.connect(server.address) as gd:
        table, copy = gd.tensor("x"), gd.put(gd.tensor("x").lazy[:])
        with pytest.raises(REFUSED, match=r"x\.npy, so it is read-only; serve it with --load"):
            table[np.array([0])] = X[:1]
        with pytest.raises(REFUSED, match="read-only"):
            gd.run(copy.lazy.assign(1, 0), table.lazy.index_add_(0, [0], X[:1]))
        copy[0] = table.lazy[9]
        assert_same(np.load(path), X)
        os.truncate(path, 0)
        assert_same(copy[:2], X[[9, 1]])


def test_a_renamed_file_is_picked_up_in_one_step(tmp_path):
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for path in paths:
        replace(path, np.zeros_like(X))
    with Server("--map", tmp_path) as server, gatherd.connect(server.address) as gd:
        a, b = gd.tensors()

        def sees_one_version():
            assert np.ptp(gd.run(a.lazy[IDS], b.lazy[IDS])) == 0

        with repeating(sees_one_version):
            for version in range(1, 6):
                for path in paths:
                    replace(path, np.full_like(X, version))
                assert a[0, 0] == version - 1
                server.reload()
                assert b[0, 0] == version
        maps = Path(f"/proc/{server.process.pid}/maps")
        eventually(lambda: ".npy (deleted)" not in maps.read_text())


def rewrite_in_place(path):
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"1234")


def write_through_a_mapping(path):
    np.load(path, mmap_mode="r+")[-1] = 0


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 5000), "was truncated"),
        (lambda path: np.save(path, X + 1), "was changed in place"),
        (rewrite_in_place, "was changed in place"),
        (write_through_a_mapping, "was changed in place"),
    ],
)
def test_a_damaged_file_fails_only_its_own_requests(path, damage, message, warm):
    np.save(path.with_name("other.npy"), X)
    os.utime(path, (0, 0))  # Some file systems' clocks are coarse.
    with Server("--map", path.parent) as server, gatherd.connect(server.address) as gd:
        table, other = gd.tensor("x"), gd.tensor("other")
        if warm:
            assert_same(table[:], X)
        damage(path)
        for read in (
            lambda: table[IDS[0]],
            lambda: table.embedding_bag(IDS),
            lambda: gd.put(table),
        ):
            with pytest.raises(REFUSED, match=f"{path} {message}"):
                read()
        assert_same(other[IDS], X[IDS])
        replace(path, X + 2)
        server.reload()
        assert_same(table[IDS], X[IDS] + 2)


def test_truncation_in_mid_read_never_gives_zeros(path):
    with Server("--map", path) as server, gatherd.connect(server.address) as gd:
        table = gd.tensor("x")

        def is_right_or_refused():
            try:
                assert_same(table[::-1], X[::-1])
            except REFUSED as error:
                assert str(path) in str(error)  # noqa: PT017

        with repeating(is_right_or_refused, threads=4):
            for _ in range(20):
                assert_same(table[:], X)
                os.truncate(path, 0)
                replace(path, X)
                server.reload()
