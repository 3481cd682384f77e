"""One client, spread over several servers."""

import contextlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server, eventually


class Fleet(contextlib.ExitStack):
    """Three replicas. Each holds its own number in the tensor "who"."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.servers = [self.start(number, "127.0.0.1:0") for number in range(3)]
        self.addresses = [server.address for server in self.servers]

    def start(self, number, address):
        file = self.folder / str(number) / "who.npy"
        file.parent.mkdir(exist_ok=True)
        np.save(file, [number])
        server = Server("--replica", "--load", file, listen=address)
        self.callback(server.log.close)
        self.callback(server.process.wait)
        self.callback(server.process.kill)
        return server

    def restart(self, number):
        self.servers[number].process.terminate()
        assert self.servers[number].process.wait(60) == 0
        self.servers[number] = self.start(number, self.addresses[number])


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as running:
        yield running


def await_answers(who, numbers):
    eventually(lambda: {int(who[0]) for _ in range(12)} == numbers)


@contextlib.contextmanager
def under_load(who):
    """Fails if any call does."""
    done = threading.Event()

    def call(_):
        while not done.wait(0.001):
            who[0]

    with ThreadPoolExecutor(4) as pool:
        callers = pool.map(call, range(4))
        try:
            yield
        finally:
            done.set()
        list(callers)


def test_each_replica_gets_a_third_of_the_calls(fleet):
    addresses = [fleet.addresses[0].replace("127.0.0.1", "localhost"), *fleet.addresses[1:]]
    with gatherd.connect(addresses) as gd, ThreadPoolExecutor(8) as pool:
        who = gd.tensor("who")
        await_answers(who, {0, 1, 2})
        counts = Counter(pool.map(lambda _: int(who[0]), range(900)))
        assert all(250 < counts[number] < 350 for number in range(3)), counts
        assert gd.transport == "grpc"
        assert_same(gd.tril(arange(1500, 1500)), np.tril(arange(1500, 1500)))
        with gatherd.connect(fleet.addresses[1]) as one:
            assert one.index(who, 0) == 1


def test_killing_a_replica_fails_no_call(fleet):
    with gatherd.connect(", ".join(fleet.addresses)) as gd:
        who = gd.tensor("who")
        with under_load(who):
            await_answers(who, {0, 1, 2})
            fleet.servers[0].process.kill()
            await_answers(who, {1, 2})
        with gatherd.connect(fleet.addresses) as latecomer:
            await_answers(latecomer.tensor("who"), {1, 2})


def test_restarting_all_in_turn_fails_no_call(fleet):
    with gatherd.connect(fleet.addresses) as gd:
        who = gd.tensor("who")
        with under_load(who):
            for number in range(3):
                fleet.restart(number)
            await_answers(who, {0, 1, 2})


def test_a_change_is_refused_before_it_is_sent(server, gd):
    kept = gd.put([1], name="kept")
    for address in ([server.address] * 2, f"dns:///{server.address}"):
        with gatherd.connect(address) as spread:
            for change in (
                lambda: spread.put([2], name="kept"),
                lambda: spread.put([2]),
                lambda: spread.run([1], spread.lazy([2]).store("kept")),
                lambda: spread.drop("kept"),
            ):
                with pytest.raises(gatherd.FailedPreconditionError, match=r"--load.*SIGHUP"):
                    change()
    assert kept[0] == 1
    gd.drop(kept)


def test_a_plain_name_is_spread_only_if_its_server_is_a_replica(server, tmp_path):
    with gatherd.connect(server.address.replace("127.0.0.1", "localhost")) as gd:
        assert "replicas" not in repr(gd)
    with Server("--replica") as replica, gatherd.connect(replica.address) as gd:
        assert "replicas" in repr(gd)
    # A sidecar keeps its shared memory, and refuses for itself.
    with (
        Server("--replica", listen=f"unix:{tmp_path}/s") as sidecar,
        gatherd.connect(sidecar.address) as gd,
    ):
        for name in ("t", None):
            with pytest.raises(gatherd.FailedPreconditionError, match="replica"):
                gd.put([1], name=name)
        assert gd.transport == "shared_memory"


@pytest.mark.parametrize(
    "address", [[], "127.0.0.1:1,", "127.0.0.1:1,127.0.0.1", ["127.0.0.1:1", "unix:/s"]]
)
def test_a_bad_list_is_refused(address):
    with pytest.raises(ValueError, match="list of replicas"):
        gatherd.connect(address)
