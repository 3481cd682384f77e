"""A power loss, or a failure, at each file-system call of one short history."""

import contextlib
import errno
import itertools
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange
from support.data_folder import contents, recovered
from support.disk import Disk
from support.power_loss import Op, everything, nothing, read_tree, tree_after, write_tree
from support.servers import StartError

A, B = arange(30, 100), arange(5, 3, dtype=np.int16)


def write(gd):
    gd.tensor("a")[[0, 29]] = -1


def add(gd):
    gd.tensor("a").index_add_(0, [1, 15], A[:2])


def write_two_and_store(gd):
    a, b = gd.tensor("a").lazy, gd.tensor("b").lazy
    gd.run(a.assign(0, -2), b.assign(4, -3), a[29].store("c"))


def put_both(gd):
    gd.run(gd.lazy(A).store("a"), gd.lazy(B).store("b"))


def drop(gd):
    gd.drop("b")


def replace(gd):
    gd.put(B, "c")


def expected_states():
    """Before the first of History's changes, and after each."""
    yield {}
    yield (model := {"a": A.copy(), "b": B.copy()})  # put_both
    model["a"][[0, 29]] = -1  # write
    yield model
    model["a"][[1, 15]] += A[:2]  # add
    yield model
    model["a"][0], model["b"][4], model["c"] = -2, -3, model["a"][29].copy()  # write_two_and_store
    yield model
    del model["b"]  # drop
    yield model
    model["c"] = B  # replace
    yield model
    model["a"][[1, 15]] += A[:2]  # add
    yield model


def frozen(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}


STATES = [frozen(model) for model in expected_states()]


class History:
    """Sends the changes, each again if it is refused, and notes the count of calls around each."""

    def __init__(self, disk):
        self._disk = disk
        self._begun, self.acknowledged, self.refused = [], [], []
        with self._serve() as (server, gd):
            self._change(gd, put_both, write)
            disk.fail(disk.count(), errno.ENOSPC)  # The quick way to a checkpoint beside changes.
            self._change(gd, add, write_two_and_store, drop)
            disk.lose_power(server)
        with self._serve() as (server, gd):
            self._change(gd, replace, add)
            gd.close()
            if (code := server.stop()) != 0:
                self._note_refusal()
                assert code == 1
        self.calls = disk.calls()

    def allowed_after(self, count):
        least = sum(at <= count for at in self.acknowledged)
        most = sum(at < count for at in self._begun)
        return range(least, most + 1)

    @contextlib.contextmanager
    def _serve(self):
        server = None
        while not server:
            try:
                server = self._disk.serve()
            except StartError as error:
                self._note_refusal()
                if error.code != 1:
                    raise
        with server, gatherd.connect(server.address) as gd:
            self._check(gd)
            yield server, gd

    def _change(self, gd, *changes):
        for change in changes:
            self._begun.append(self._disk.count())
            while len(self.acknowledged) < len(self._begun):
                try:
                    change(gd)
                    self.acknowledged.append(self._disk.count())
                except gatherd.Error as error:
                    self._note_refusal()
                    assert (error.reason == "disk_full") == ("No space" in str(error))  # noqa: PT017
                self._check(gd)

    def _note_refusal(self):
        self.refused.append(self._disk.count())
        faults = [call for call in self._disk.calls() if call.error in (errno.EIO, errno.ENOSPC)]
        assert len(self.refused) <= len(faults), "it was refused, although the disk works"

    def _check(self, gd):
        assert frozen(contents(gd)) == STATES[len(self.acknowledged)]


def state_of(tree):
    """The number of the state that a server finds on such a disk."""
    with tempfile.TemporaryDirectory() as home:
        write_tree(Path(home, "mount"), tree)
        found = frozen(recovered(Path(home, "mount", "data")))
    assert found in STATES, "the tensors were never like this"
    return STATES.index(found)


def check_power_losses(history, calls, keep):
    previous = None
    for count in range(len(calls) + 1):
        if (tree := tree_after(calls[:count], keep)) != previous:
            previous, state = tree, state_of(tree)
        assert state in history.allowed_after(count), f"after {count} calls"


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    return Disk(tmp_path_factory.mktemp("disk"))


@pytest.fixture(scope="module")
def history(disk):
    return History(disk)


def test_the_stand_in_has_seen_every_change(disk, history):
    assert tree_after(history.calls, everything) == read_tree(disk.mount)
    assert {call.op for call in history.calls} == set(Op)
    assert (disk.folder / "journal.3").exists(), "there were not two checkpoints"


@pytest.mark.parametrize("kept", ["nothing", "everything", "half"])
def test_a_power_loss_after_each_call(history, kept):
    rng = random.Random(1)
    keep = {"nothing": nothing, "everything": everything, "half": lambda: rng.random() < 0.5}[kept]
    check_power_losses(history, history.calls, keep)


@pytest.mark.parametrize("pattern", ["journal.1", "*.safetensors", "data"])
def test_a_missing_flush_would_be_caught(history, pattern):
    calls = [
        call._replace(op=Op.READ) if call.op == Op.FLUSH and call.path.match(pattern) else call
        for call in history.calls
    ]
    with pytest.raises(AssertionError, match=r"after \d+ calls|is damaged|journal is missing"):
        check_power_losses(history, calls, nothing)


def test_a_failure_of_each_call(history, tmp_path):
    def check(call, error):
        disk = Disk(tmp_path / str(call))
        disk.fail(call, error)
        failed = History(disk)
        # Soon after the failure too, before a checkpoint can mend what it did.
        answers = [at for at in failed.acknowledged if at > call]
        for count in {*answers[:1], len(failed.calls)}:
            state = state_of(tree_after(failed.calls[:count]))
            assert state in failed.allowed_after(count), f"call {call} failed; after {count} calls"

    errors = itertools.cycle([errno.EIO, errno.ENOSPC])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, range(len(history.calls)), errors))
