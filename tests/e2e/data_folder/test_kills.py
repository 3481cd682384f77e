"""SIGKILL under concurrent writes, against a plain model. GATHERD_KILLS says how often."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from support.data_folder import assert_same_tensors, contents, journals
from support.servers import Server, eventually

KILLS = int(os.environ.get("GATHERD_KILLS", "8"))
WRITERS = 4
ROWS, COLUMNS = 8192, 100  # Rows of different writers share sectors.


class Run:
    """A writer's n-th request. Those of different writers commute, so counts give the state."""

    def __init__(self, writer, number):
        rng = np.random.default_rng([writer, number])
        size = 2 ** rng.integers(11)
        self.writer = writer
        self.own = WRITERS * rng.permutation(ROWS // WRITERS)[:size] + writer
        self.shared = rng.integers(ROWS, size=size)
        self.values = rng.integers(-1000, 1000, (size, COLUMNS), np.int32)
        self.stores = rng.random() < 0.1

    def send(self, gd, tensors):
        gd.run(
            tensors["rows"].lazy.assign(self.own, self.values),
            tensors["sums"].lazy.index_add_(0, self.shared, self.values),
            tensors["counts"].lazy.index_add_(0, [self.writer], [1]),
            *[gd.lazy(self.values).store(f"last/{self.writer}")] * self.stores,
        )

    def apply(self, model):
        model["rows"][self.own] = self.values
        np.add.at(model["sums"], self.shared, self.values)
        model["counts"][self.writer] += 1
        if self.stores:
            model[f"last/{self.writer}"] = self.values


def write_until_killed(server, folder, counts, rng):
    """Returns the counts that were acknowledged, and those that a reader last saw."""
    acknowledged, seen = counts.copy(), counts.copy()

    def write(writer):
        while True:
            Run(writer, acknowledged[writer]).send(clients[writer % 2], tensors[writer % 2])
            acknowledged[writer] += 1

    def is_time():
        for writing in writers:
            assert not writing.done(), writing.exception()
        seen[:] = tensors[0]["counts"][:]
        return journals(folder)[-1] != journal if in_checkpoint else seen.sum() >= enough

    journal, in_checkpoint = journals(folder)[-1], rng.random() < 1 / 3
    enough = counts.sum() + rng.randrange(150)
    with ThreadPoolExecutor(WRITERS) as pool, contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(gatherd.connect(server.address, shared_memory=shared))
            for shared in (True, False)
        ]
        tensors = [{tensor.name: tensor for tensor in gd.tensors()} for gd in clients]
        writers = [pool.submit(write, writer) for writer in range(WRITERS)]
        eventually(is_time, seconds=120)
        time.sleep(rng.uniform(0, 0.004))
        server.kill()
    for writing in writers:
        assert isinstance(writing.exception(), gatherd.UnavailableError | gatherd.ClosedError)
    return acknowledged, seen


@pytest.mark.timeout(300 + 10 * KILLS)
def test_no_acknowledged_write_is_lost_and_none_is_partial(tmp_path):
    rng, folder = random.Random(1), tmp_path / "data"
    model = {name: np.zeros((ROWS, COLUMNS), np.int32) for name in ("rows", "sums")}
    model["counts"] = acknowledged = seen = np.zeros(WRITERS, np.int64)
    in_checkpoints = unanswered = 0
    for kills in range(KILLS + 1):
        with Server("--data-dir", folder) as server:
            with gatherd.connect(server.address) as gd:
                if kills == 0:
                    gd.run(*(gd.lazy(array).store(name) for name, array in model.items()))
                found = contents(gd)
            for writer, count in enumerate(found["counts"]):
                assert max(acknowledged[writer], seen[writer]) <= count <= acknowledged[writer] + 1
                for number in range(model["counts"][writer], count):
                    Run(writer, number).apply(model)
            assert_same_tensors(found, model)
            unanswered += (found["counts"] - acknowledged).sum()
            if kills < KILLS:
                acknowledged, seen = write_until_killed(server, folder, model["counts"], rng)
                in_checkpoints += len(journals(folder)) > 1
    print(
        f"{KILLS} kills, {in_checkpoints} of them in a checkpoint;",
        f"{model['counts'].sum()} runs, {unanswered} of them committed but not answered",
    )
