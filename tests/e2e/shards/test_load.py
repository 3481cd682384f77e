"""Replicas are killed and tables refreshed under load. Each element says which version it is of.

There are a few kills, or GATHERD_KILLS as `./dev shards` sets it.
"""

import collections
import contextlib
import functools
import itertools
import os
import random
import threading

import numpy as np
import pytest

import gatherd
from support.arrays import arange
from support.proxy import Proxy
from support.servers import eventually
from support.shards import Cluster, replace_file
from support.traffic import repeating

KILLS = int(os.environ.get("GATHERD_KILLS", "3"))
STAMP = 1 << 20
TABLE = arange(2000, 256)  # All below STAMP.


def save(folder, version):
    for name in "ab":
        replace_file(folder / f"{name}.npy", TABLE + version * STAMP)
    return folder


def read_stamps(gd, a, b, rng):
    """Makes one call, and returns what is left of its results without the elements of TABLE."""
    ids = rng.integers(len(TABLE), size=rng.choice([16, 1000, 17_000], p=[0.8, 0.19, 0.01]))
    match rng.integers(3):
        case 0:
            return a[ids] - TABLE[ids]
        case 1:
            return np.array(gd.run(a.lazy[ids, :9], b.lazy[ids, :9])) - TABLE[ids, :9]
        case 2:
            bags = ids.reshape(-1, 4)
            return b.embedding_bag(bags, mode="max") - TABLE[bags.max(1)]


class Load(contextlib.ExitStack):
    """Keeps two threads of each client calling, and counts how their calls end."""

    def __init__(self, *clients):
        super().__init__()
        self.outcomes, self._lock = collections.Counter(), threading.Lock()
        self._seeds = itertools.count()
        for gd in clients:
            self.enter_context(gd)
            self.enter_context(repeating(functools.partial(self._call, gd, *gd.tensors())))

    def await_calls(self, count=40):
        goal = self._total() + count
        eventually(lambda: self._total() >= goal, 120)

    def _total(self):
        with self._lock:
            return self.outcomes.total()

    def _call(self, gd, a, b):
        try:
            stamps = read_stamps(gd, a, b, np.random.default_rng(next(self._seeds)))
            version = stamps.flat[0] / STAMP
            outcome = (
                f"version {version:g}" if (stamps == stamps.flat[0]).all() else "wrong or mixed"
            )
        except gatherd.Error as error:
            outcome = error.reason if error.reason == "shards_disagree" else repr(error)
        with self._lock:
            self.outcomes[outcome] += 1


@pytest.mark.timeout(300 + 10 * KILLS)
def test_killing_replicas_fails_no_call(tmp_path):
    rng = random.Random(0)
    with Cluster(save(tmp_path, 1), "--replica", replicas=2) as cluster:
        cluster.await_peers()
        everyone = [server.address for server in cluster]
        with Load(gatherd.connect(everyone), gatherd.connect(everyone)) as load:
            for kill in range(KILLS):
                victim = kill % 3, rng.randrange(2)
                load.await_calls()
                cluster.kill(*victim)
                load.await_calls()
                cluster.start(*victim)
            load.await_calls()
    print(f"{KILLS} kills: {dict(load.outcomes)}")
    assert load.outcomes.keys() == {"version 1"}


class Service(Proxy):
    """As in Kubernetes, a switch moves only the connections that are made after it."""

    def switch_to(self, address):
        host, port = address.split(":")
        self._target = host, int(port)


def test_a_refresh_by_a_second_set_fails_no_call(tmp_path_factory):
    old, new = (save(tmp_path_factory.mktemp("version"), version) for version in (1, 2))
    with (
        Cluster(old) as first,
        Cluster(new, how="--map") as second,
        Service(first.address) as service,
        Load(*(gatherd.connect(service.address, shared_memory=on) for on in (True, False))) as load,
    ):
        load.await_calls()
        service.switch_to(second.address)
        # The server that the clients use is the last to hear of it.
        for server in reversed(list(first)):
            server.process.terminate()
        for server in first:
            server.process.wait(60)
        load.await_calls()
    print(f"a refresh: {dict(load.outcomes)}")
    assert load.outcomes.keys() == {"version 1", "version 2"}


def test_a_refresh_in_place_may_fail_a_call_but_mixes_none(tmp_path):
    with (
        Cluster(save(tmp_path, 1)) as cluster,
        Load(gatherd.connect(cluster.address)) as load,
    ):
        load.await_calls()
        for version in (2, 3):
            save(tmp_path, version)
            for server in random.Random(version).sample(list(cluster), 3):
                server.reload()
                load.await_calls()
    assert load.outcomes.keys() == {"version 1", "version 2", "version 3", "shards_disagree"}
