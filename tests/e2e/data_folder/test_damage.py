"""A torn append is dropped. Any other damage stops the server, which says what it is."""

import os

import pytest

import gatherd
from support.arrays import arange
from support.data_folder import assert_same_tensors, crashing, file_of, journals, recovered, serving
from support.disk import Disk
from support.power_loss import everything, read_tree, tree_after, write_tree
from support.servers import Server, StartError

X = arange(40, 50)
WRITTEN = X.copy()
WRITTEN[:3] = -1
HEADER, VERSION, MARK = 4096, 16, 32  # A journal header's size, and where these two are in it.


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """A killed server's folder, before and after its last write."""
    folder = tmp_path_factory.mktemp("data")
    with crashing(folder) as gd:
        x = gd.put(X, "x")
        x[:3] = -1
        before = read_tree(folder)
        x[:3] = -2
    return before, read_tree(folder)


@pytest.fixture
def folder(states, tmp_path):
    write_tree(tmp_path / "data", states[1])
    return tmp_path / "data"


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def assert_refused(folder, *causes):
    """The files stay as they are, for whoever mends it."""
    before = read_tree(folder)
    with pytest.raises(StartError) as caught, Server("--data-dir", folder):
        pass
    assert caught.value.code == 1
    for cause in str(folder), *causes:
        assert cause in str(caught.value)
    assert before.items() <= read_tree(folder).items()


@pytest.mark.parametrize(
    "tear",
    [
        lambda record: record[:1],
        lambda record: record[:30],
        lambda record: record[:-1],
        lambda record: bytes(len(record)),
        lambda record: record[:200] + bytes(100) + record[300:],
    ],
)
def test_a_torn_last_record_is_dropped(states, folder, tear):
    (journal,) = journals(folder)
    before, after = (state[journal.name] for state in states)
    journal.write_bytes(before + tear(after[len(before) :]))
    with crashing(folder) as gd:
        gd.put(gd.tensor("x")[:], "later")
    assert_same_tensors(recovered(folder), {"x": WRITTEN, "later": WRITTEN})


@pytest.mark.parametrize("at", [0, MARK, HEADER - 1, HEADER, HEADER + 60, -2000, -1])
def test_a_flipped_bit_in_the_journal(folder, at):
    flip(journals(folder)[0], at)
    assert_refused(folder, "journal.1 is damaged")


@pytest.mark.parametrize("cut", ["all", "the records", "the last record", "a byte"])
def test_a_truncated_journal(states, folder, cut):
    (journal,) = journals(folder)
    before, after = (len(state[journal.name]) for state in states)
    sizes = {"all": 0, "the records": HEADER, "the last record": before, "a byte": after - 1}
    os.truncate(journal, sizes[cut])
    assert_refused(folder, "journal.1 is damaged", "truncated")


def test_a_missing_journal(folder):
    journals(folder)[0].unlink()
    assert_refused(folder, "journal is missing")


@pytest.mark.parametrize(
    ("missing", "cause"),
    [("journal.1", "a journal is missing"), ("journal.2", "journal.2, is missing")],
)
def test_one_of_a_checkpoints_two_journals_is_missing(tmp_path, missing, cause):
    disk = Disk(tmp_path / "disk")
    with disk.serve() as server, gatherd.connect(server.address) as gd:
        gd.put(X, "x")[:3] = -1
        start = disk.count()
    calls = disk.calls()
    cut = next(n for n in range(start, len(calls)) if calls[n].path.suffix == ".safetensors")
    write_tree(tmp_path / "data", tree_after(calls[:cut], everything)["data"])
    (tmp_path / "data" / missing).unlink()
    assert_refused(tmp_path / "data", cause)


@pytest.mark.parametrize("at", [0, 20, -2000, -1])
def test_a_flipped_bit_in_a_tensors_file(folder, at):
    flip(file := file_of(folder, "x"), at)
    assert_refused(folder, f"{file.name} is damaged", "checksum")


@pytest.mark.parametrize("change", [-X.nbytes - 1, -1, 1])
def test_a_tensors_file_of_another_size(folder, change):
    file = file_of(folder, "x")
    os.truncate(file, size := file.stat().st_size + change)
    assert_refused(folder, f"{file.name} is damaged", f"has {size} bytes")


def test_a_missing_tensors_file(folder):
    (file := file_of(folder, "x")).unlink()
    assert_refused(folder, file.name, "No such file")


def test_a_newer_format(folder):
    with journals(folder)[0].open("r+b") as journal:
        journal.seek(VERSION)
        journal.write(b"\2")
    assert_refused(folder, "format version 2", "newer gatherd")


def test_a_second_server(folder):
    with serving(folder) as gd:
        assert_refused(folder, "another server")
        gd.tensor("x")[:3] = -1
    assert_same_tensors(recovered(folder), {"x": WRITTEN})


def test_other_peoples_files_are_left_alone(folder):
    others = {"notes.txt": b"mine", "model.safetensors": b"mine", "lost+found": {}}
    for name, tree in others.items():
        write_tree(folder / name, tree)
    assert recovered(folder).keys() == {"x"}
    assert others.items() <= read_tree(folder).items()
