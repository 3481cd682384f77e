"""Shards on hosts of their own, with partitions, delay and DNS. As root:

tests/deploy/isolated build/venv/bin/python -m pytest tests/e2e/shards/check_network.py
"""

import contextlib
import statistics
import time

import numpy as np
import pytest

import gatherd
from support.delay import Delay
from support.gatherctl import Gatherctl
from support.network import HERE, PORT, Network
from support.servers import eventually
from support.traffic import repeating

TABLE = np.arange(4800 * 128, dtype=np.int32).reshape(-1, 128)
ALL_OVER = np.arange(0, len(TABLE), len(TABLE) // 16)
PROMPT_SECONDS = 6  # To notice the partition, to give up on the shard, and some slack.


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as made:
        yield made


@pytest.fixture
def serve(tmp_path):
    """Starts a server on a host, until the test ends."""
    np.save(path := tmp_path / "table.npy", TABLE)

    def start(host, shard, addresses):
        peers = [f"--shard-address={address}" for address in addresses]
        return stack.enter_context(host.serve("--load", path, f"--shard={shard}", *peers))

    with contextlib.ExitStack() as stack:
        yield start


@contextlib.contextmanager
def lookups_at(address):
    """Yields a function that looks rows up and checks them."""

    def look_up(ids=ALL_OVER):
        np.testing.assert_array_equal(table[ids], TABLE[ids], strict=True)

    with gatherd.connect(address, timeout=30, shared_memory=False) as gd:
        table = gd.tensor("table")
        yield look_up


def seconds_of(call):
    start = time.monotonic()
    call()
    return time.monotonic() - start


def assert_fails_promptly(look_up, shard, address):
    start = time.monotonic()
    with pytest.raises(gatherd.UnavailableError) as raised:
        look_up()
    assert time.monotonic() - start < PROMPT_SECONDS
    assert f"shard {shard} ({address}) does not answer" in str(raised.value)
    assert raised.value.reason == "shard_unavailable"


def succeeds(look_up):
    with contextlib.suppress(gatherd.UnavailableError):
        look_up()
        return True
    return False


def test_a_partitioned_replica_costs_no_call(network, serve):
    router, *replicas = (network.add_host() for _ in range(3))
    addresses = [router.address, ",".join(host.address for host in replicas)]
    for shard, host in zip([0, 1, 1], [router, *replicas], strict=True):
        serve(host, shard, addresses)

    with lookups_at(router.address) as look_up:

        def look_up_promptly():
            assert seconds_of(look_up) < PROMPT_SECONDS

        # From the second round on, all depends on a replica that has come back.
        for host in [*replicas, replicas[0]]:
            with repeating(look_up_promptly, threads=4):
                time.sleep(2)
                with host.partitioned():
                    time.sleep(PROMPT_SECONDS)
                    # By now no call waits for it.
                    assert max(seconds_of(look_up) for _ in range(100)) < 1


@pytest.mark.parametrize("idle_seconds", [0, PROMPT_SECONDS])
def test_a_partitioned_shard_fails_only_its_own_calls(network, serve, tmp_path, idle_seconds):
    hosts = [network.add_host() for _ in range(3)]
    for shard, host in enumerate(hosts):
        serve(host, shard, [each.address for each in hosts])
    ctl = Gatherctl(hosts[0].address, tmp_path)

    with lookups_at(hosts[0].address) as look_up:

        def look_up_elsewhere():
            assert seconds_of(lambda: look_up([0, -1])) < 1

        look_up()
        with repeating(look_up_elsewhere, threads=1), hosts[1].partitioned():
            time.sleep(idle_seconds)
            for _ in range(3):
                assert_fails_promptly(look_up, 1, hosts[1].address)
            assert [bool(each["error"]) for each in ctl.json("shards", code=1)] == [0, 1, 0]
            ctl.run("health")
        assert seconds_of(lambda: eventually(lambda: succeeds(look_up))) < PROMPT_SECONDS
        ctl.run("shards")


@pytest.mark.parametrize("shards", [2, 3, 8])
def test_a_lookup_takes_two_round_trips(network, serve, shards):
    one_way = 0.025  # So long that all else is lost in it.
    hosts = [network.add_host() for _ in range(shards)]
    with Delay([host.address for host in hosts], one_way, host=HERE) as delay:
        addresses = list(delay.far.values())
        for shard, host in enumerate(hosts):
            serve(host, shard, addresses)
        with lookups_at(addresses[0]) as look_up:

            def round_trips(ids):
                times = [seconds_of(lambda: look_up(ids)) for _ in range(15)]
                return int(statistics.median(times) / (2 * one_way))

            assert round_trips(ALL_OVER) == 2
            assert round_trips([0, 1]) == 1  # The server's own rows.


def test_replicas_follow_their_name(network, serve):
    router, old, new, last = (network.add_host() for _ in range(4))
    addresses = [router.address, f"dns:///shard-1.test:{PORT}"]

    def publish(*hosts):
        network.names["shard-1.test"] = hosts

    serve(router, 0, addresses)
    with lookups_at(router.address) as look_up:
        assert_fails_promptly(look_up, 1, addresses[1])
        servers = {old: serve(old, 1, addresses)}
        publish(old)
        eventually(lambda: succeeds(look_up), PROMPT_SECONDS)

        # A rollout: the new replica joins, and the old one's host vanishes while it is listed.
        servers[new] = serve(new, 1, addresses)
        with repeating(look_up):
            publish(old, new)
            time.sleep(7)  # The name is resolved every 5 s.
            with old.partitioned():
                time.sleep(PROMPT_SECONDS)
                publish(new)
                servers[old].kill()

        # The only replica dies, and its successor has another address.
        servers[new].kill()
        publish()
        assert_fails_promptly(look_up, 1, addresses[1])
        serve(last, 1, addresses)
        publish(last)
        eventually(lambda: succeeds(look_up), PROMPT_SECONDS)
