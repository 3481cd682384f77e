"""What each kind of call asks of a worker and of the vendor's runtime, once it is warm."""

from pathlib import Path

import numpy as np
import pytest

import gatherd
from support import gpu
from support.arrays import arange, assert_same
from support.servers import eventually
from support.standins import Fault

pytestmark = pytest.mark.flags("--metrics-listen=127.0.0.1:0")

MIB = 1 << 20
TABLE = arange(4096, 128)
FEW = np.arange(16) * 7
MANY = np.arange(65_536) % 4096  # 32 MiB of rows.


def cost_of(server, device, call):
    """The counters that one call moves."""

    def read():
        commands = server.metrics()[f'gatherd_worker_commands_total{{device="{device}"}}']
        return {"commands": int(commands), **server.counters(device)}

    for _ in range(4):
        call()
    before = read()
    call()
    moved = {name: count - before[name] for name, count in read().items()}
    return {name: count for name, count in moved.items() if count}


@pytest.fixture
def near(server):
    """A client with shared memory."""
    with gatherd.connect(server.address) as client:
        yield client


@pytest.mark.parametrize("kind", ["rows", "mask", "sent data"])
def test_a_small_pass_is_one_command_and_one_synchronise(server, gd, device, kind):
    table, mask = gd.put(TABLE, device=device), np.arange(4096) % 512 == 0
    call = {
        "rows": lambda: assert_same(table[FEW], TABLE[FEW]),
        "mask": lambda: assert_same(table[mask], TABLE[mask]),
        "sent data": lambda: assert_same(gd.tril(TABLE[:9], device=device), np.tril(TABLE[:9])),
    }[kind]
    cost = cost_of(server, device, call)
    assert (cost["commands"], cost["synchronises"]) == (1, 1)
    assert "allocations" not in cost
    if device == "cuda:0":  # Its kernels read and write the host's memory themselves.
        assert cost == {"commands": 1, "synchronises": 1, "launches": 1 + (kind == "mask")}


def test_a_large_result_goes_straight_into_the_shared_block(server, near):
    table = near.put(TABLE, device="cuda:0")
    assert cost_of(server, "cuda:0", lambda: assert_same(table[MANY], TABLE[MANY])) == {
        "commands": 1,
        "launches": 4,
        "synchronises": 3,  # For the indices, and then for each of two streams.
        "bytes_to_device": MANY.size * 4,
        "bytes_to_host": 32 * MIB,
    }


def test_chunks_are_computed_four_at_a_time_into_pinned_memory(server, gd):
    table = gd.put(TABLE, device="cuda:0")
    ids = gd.put(MANY, device="cuda:0")
    pins = server.counters("cuda:0")["pins"]
    cost = cost_of(server, "cuda:0", lambda: assert_same(table[ids], TABLE[MANY]))
    assert cost == {"commands": 8, "launches": 8, "synchronises": 8, "bytes_to_host": 32 * MIB}
    assert 1 <= server.counters("cuda:0")["pins"] - pins <= 3


def test_an_intermediate_never_crosses_the_bus(server, gd, device):
    shared = gd.put(TABLE, device=device).lazy.tril()
    cost = cost_of(server, device, lambda: gd.run(shared[:200], shared[200:400]))
    assert (cost["commands"], cost["bytes_to_host"]) == (3, 400 * 512)
    assert cost.get("bytes_to_device", 0) <= 16  # Ascend takes each slice by an index.


def test_a_result_for_the_callers_gpu_never_crosses_the_bus(server, near):
    table = near.put(TABLE, device="cuda:0")
    assert cost_of(server, "cuda:0", lambda: table.index_select(0, MANY, to="cuda:0")) == {
        "commands": 1,
        "launches": 1,
        "synchronises": 1,
        "bytes_to_device": MANY.size * 4,
    }


@pytest.mark.parametrize("op", ["index_select", "index"])
def test_indices_on_the_callers_gpu_are_checked_there(server, near, op):
    table, ids = near.put(TABLE, device="cuda:0"), gpu.upload(near, MANY)
    arguments = (ids,) if op == "index" else (0, ids)
    assert cost_of(server, "cuda:0", lambda: getattr(table, op)(*arguments, to="cuda:0")) == {
        "commands": 2,
        "launches": 3,
        "synchronises": 2,
        "allocations": 1,  # From the pool, for the copy that is checked.
    }


def test_results_for_the_callers_gpu_take_one_round_trip(server, near):
    table = near.put(TABLE, device="cuda:0")
    for _ in range(400):
        table.index(np.arange(4096), to="cuda:0")
    requests = 'gatherd_requests_total{device="cuda:0",op="index",status="OK"}'
    assert server.metrics()[requests] < 440  # A busy core may miss a fence now and then.


def test_a_dropped_tables_memory_goes_back_to_the_driver(server, gd, device):
    ids = np.zeros(600, np.int64)
    gd.put(gd.lazy(np.zeros((1, MIB), np.uint8)).index(ids, device=device), "large")
    assert server.counters(device)["bytes_reserved"] >= 600 * MIB
    gd.drop("large")
    eventually(lambda: server.counters(device)["bytes_reserved"] <= 256 * MIB)


def test_a_worker_lets_go_of_a_block_when_its_client_has(server, gd):
    def mapped():
        maps = Path(f"/proc/{server.worker_pid('cuda:0')}/maps").read_text()
        return maps.count("memfd:gatherd"), maps.count("stand-in GPU")

    gd.put(TABLE, "t", device="cuda:0")
    before = mapped()
    with gatherd.connect(server.address) as client:
        client.tensor("t")[MANY], client.tensor("t").index(MANY, to="cuda:0")
        assert mapped() == (before[0] + 1, 1)
    eventually(lambda: mapped() == before)


def test_memory_that_cannot_be_pinned_serves_too_and_is_logged(server, near):
    table = near.put(TABLE, device="cuda:0")
    server.arm("cuda:0", Fault.RECOVERABLE, first=1)  # After choosing the device.
    assert_same(table[MANY], TABLE[MANY])
    eventually(lambda: server.logged("a device's copies to the host are slow"))
