"""A device fault costs one request and nothing else."""

import contextlib
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import eventually, state_of
from support.standins import CURSES, DEVICES, Fault, StandInServer

TABLE = arange(600, 1024)


def usage(server, gd):
    """What must come back to its baseline."""
    memory = [device.memory_used for device in gd.devices()]
    gd.put([0])  # The client's lease holds a socket from now on.
    return memory, server.descriptors()


@contextlib.contextmanager
def bystanders(server, devices):
    """Checks lookups from one client per entry, which do not retry, while the block runs."""
    done = threading.Event()

    def look_up(seed, device):
        rng = np.random.default_rng(seed)
        with grpc.insecure_channel(
            server.address, [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            stub = stock.pb_grpc.TensorServiceStub(channel)
            for count in itertools.count(1):
                # Now and then a result of several chunks, so that a fault can fall inside.
                ids = rng.integers(len(TABLE), size=700 if count % 16 == 0 else 8)
                inputs = [{"resident": {"name": device}}, stock.inline(ids)]
                request = stock.request(inputs, {"index_select": {"index": 1}})
                responses = stub.RunStream(iter([stock.pb.RunStreamRequest(request=request)]))
                outcome, _, data = stock.read_answer(responses)
                assert outcome.code == 0, outcome.message
                assert data == TABLE[ids].tobytes()
                if done.is_set():
                    return

    with ThreadPoolExecutor(len(devices)) as pool:
        results = pool.map(look_up, itertools.count(), devices)
        try:
            yield
        finally:
            done.set()
        list(results)


@pytest.fixture
def gd(gd):
    for device in DEVICES:
        gd.put(TABLE, name=device, device=device)
    return gd


def await_ready(gd, device):
    eventually(lambda: state_of(gd, device).health == "ready")


def health(server, service):
    with grpc.insecure_channel(server.address) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        return health_pb2_grpc.HealthStub(channel).Check(request).status == 1


def exercise(gd, device):
    """Takes each path through a back end: uploads, each kind of plan, a store, a write, frees."""
    x, ids = TABLE[:9, :7], np.array([8, 0, 3])
    handle = gd.put(x, device=device)
    assert_same(handle[ids], x[ids])
    assert_same(handle[ids, ids // 2], x[ids, ids // 2])
    assert_same(handle[x > 5], x[x > 5])
    assert_same(gd.put(handle.lazy.tril())[:, ::-1], np.tril(x)[:, ::-1])
    assert_same(gd.triu(x, device=device), np.triu(x))
    # Intermediates that only the device has, of which one is made from the other.
    lower = handle.lazy[ids].tril()
    upper = lower.triu()
    expected = np.tril(x[ids])[2], np.triu(np.tril(x[ids]))[1], np.triu(np.tril(x[ids]))[2]
    for result, wanted in zip(gd.run(lower[2], upper[1], upper[2]), expected, strict=True):
        assert_same(result, wanted)
    handle[ids] = -x[ids]
    assert_same(handle[ids], -x[ids])
    # Frees reach the server before a put, and its worker with that put's command.
    del handle, lower, upper
    gd.put(x, name="last", device=device)
    gd.drop("last")


def sweep(server, gd, device, fault, scenario):
    """Runs `scenario` with the fault at its first runtime call, then at its second, and so on."""
    call, reached = -1, True
    while reached:
        call += 1
        before = server.calls(device)
        server.arm(device, fault, call)
        scenario()
        reached = server.calls(device) - before > call
        server.arm(device, Fault.NONE)
        assert_same(gd.tensor(device)[[599, 0]], TABLE[[599, 0]])
    return call


@pytest.mark.parametrize("fault", [Fault.STICKY, Fault.CRASH])
def test_a_lost_worker_at_any_call_fails_nothing(server, gd, device, fault):
    baseline = usage(server, gd)
    calls = sweep(server, gd, device, fault, lambda: exercise(gd, device))
    assert state_of(gd, device).restarts >= calls > 30
    eventually(lambda: usage(server, gd) == baseline)


def test_a_recoverable_error_at_any_call_fails_at_most_its_request(server, gd, device):
    baseline, errors = usage(server, gd), []

    def scenario():
        try:
            exercise(gd, device)
        except (gatherd.ResourceExhaustedError, gatherd.DeviceError) as error:
            errors.append(str(error))

    with bystanders(server, ["cpu", "npu:1"]):
        sweep(server, gd, device, Fault.RECOVERABLE, scenario)
    assert len(errors) > 10
    assert all(device in error for error in errors)
    assert state_of(gd, device).restarts == 0
    eventually(lambda: usage(server, gd) == baseline)


@pytest.mark.parametrize("fault", [Fault.RECOVERABLE, Fault.STICKY])
def test_a_fault_at_any_call_of_a_recovery_loses_no_tensor(server, gd, device, fault):
    baseline = usage(server, gd)

    def scenario():
        server.kill_worker(gd, device)
        await_ready(gd, device)

    assert sweep(server, gd, device, fault, scenario) > 10
    eventually(lambda: usage(server, gd) == baseline)


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize("fault", [Fault.RECOVERABLE, Fault.STICKY])
def test_a_fault_at_any_call_of_a_large_result_spoils_nothing(
    server, gd, device, fault, shared_memory
):
    ids = np.arange(2500) % 600  # 10 MiB.

    def scenario():
        # A new client has new blocks, which the worker has yet to pin.
        with gatherd.connect(server.address, shared_memory=shared_memory) as client:
            try:
                assert_same(client.tensor(device)[ids], TABLE[ids])
            except (gatherd.ResourceExhaustedError, gatherd.DeviceError):
                assert fault is Fault.RECOVERABLE

    assert sweep(server, gd, device, fault, scenario) > 3


def test_faults_under_load_fail_no_bystander(server, gd, device):
    with bystanders(server, [device] * 3):
        for call in range(60):
            server.arm(device, Fault.STICKY, call)
            eventually(lambda call=call: state_of(gd, device).restarts > call)
            exercise(gd, device)


def test_200_kills_under_load_fail_nothing(server, gd, device):
    baseline = usage(server, gd)
    with bystanders(server, [device] * 8):
        for _ in range(200):
            server.kill_worker(gd, device)
            assert_same(gd.tensor(device)[7], TABLE[7])  # Waits for the recovery.
    assert [d.restarts for d in gd.devices()] == [200 * (name == device) for name in DEVICES]
    eventually(lambda: usage(server, gd) == baseline)


@pytest.mark.flags("--device-timeout", "2")
@pytest.mark.parametrize("fault", CURSES, ids=lambda fault: fault.name)
def test_only_the_request_that_faults_fails(server, gd, device, fault):
    rows = np.frombuffer(b"harmless" + CURSES[fault], np.uint8).reshape(2, 8)
    handle, old = gd.put(rows, device=device), gd.put([1], name="kept")
    with bystanders(server, [device, device, "cpu", "npu:1"]):
        with pytest.raises(gatherd.DeviceError, match=f"this request faults {device}"):
            gd.put(handle.lazy[[1]], name="kept")
        assert_same(handle[[0, 1]], rows)
    assert old[...].tolist() == [1]
    assert [d.restarts for d in gd.devices()] == [2 * (name == device) for name in DEVICES]


def test_a_fault_late_in_a_stream_gives_no_result(gd, device):
    x = np.zeros((3, 1 << 20), np.uint8)
    x[0, :8] = list(CURSES[Fault.STICKY])
    with pytest.raises(gatherd.DeviceError):
        gd.index(x, [2, 1, 0], device=device)


def test_a_stored_result_resumes_after_a_fault_with_its_earlier_pieces(server, gd, device):
    ids = np.arange(6000) % 600  # 23 MiB, in six pieces.
    rows = gd.tensor(device).lazy[ids]
    before = server.calls(device)
    gd.put(rows, name="rows")
    server.arm(device, Fault.STICKY, (server.calls(device) - before) * 2 // 3)
    stored = gd.put(rows, name="rows")
    assert state_of(gd, device).restarts == 1
    assert_same(stored[::-1], TABLE[ids[::-1]])


def test_a_long_chain_of_intermediates_resumes_after_a_fault(server, gd, device):
    lazy, expected = gd.tensor(device).lazy[:3, :3], TABLE[:3, :3]
    for n in range(4000):
        with gd.fuse(str(n)):
            lazy, expected = lazy[::-1], expected[::-1]
    before = server.calls(device)
    assert_same(gd.run(lazy), expected.copy())
    server.arm(device, Fault.STICKY, (server.calls(device) - before) * 99 // 100)
    assert_same(gd.run(lazy), expected.copy())
    assert state_of(gd, device).restarts == 1
    assert server.counters(device)["launches"] < 2 * 4000 + 100


def test_a_device_whose_every_kernel_faults_backs_off(gd, device):
    cursed = gd.put(np.frombuffer(CURSES[Fault.STICKY], np.uint8)[None], device=device)
    errors = []
    while len(errors) < 8 and gatherd.UnavailableError not in errors:
        with pytest.raises(gatherd.Error) as raised:
            cursed[[0]]
        errors.append(raised.type)
    assert errors[0] is gatherd.DeviceError
    assert errors[-1] is gatherd.UnavailableError


def test_health_follows_a_device_that_keeps_failing(server, gd, device):
    assert all(health(server, service) for service in ["", *DEVICES])
    server.arm(device, Fault.STICKY, count=10**9)
    with pytest.raises(gatherd.UnavailableError, match=device):
        gd.tensor(device)[0]
    state = state_of(gd, device)
    assert state.health == "unavailable"
    assert state.last_fault
    assert state.restarts < 15
    assert [service for service in ["", *DEVICES] if not health(server, service)] == ["", device]
    assert_same(gd.tensor(device).tril(device="cpu"), np.tril(TABLE))

    with grpc.insecure_channel(server.address) as channel:
        request = health_pb2.HealthCheckRequest(service=device)
        watch = health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        server.arm(device, Fault.NONE)
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    assert health(server, "")
    assert_same(gd.tensor(device)[0], TABLE[0])


@pytest.mark.flags("--device-timeout", "2")
def test_a_request_waits_for_a_hung_worker_only_until_its_deadline(server, gd, device):
    baseline = usage(server, gd)
    server.arm(device, Fault.HANG)
    with gatherd.connect(server.address, timeout=0.5) as hasty, pytest.raises(TimeoutError):
        hasty.tensor(device)[[0]]
    eventually(lambda: state_of(gd, device).restarts == 1)
    assert "hung" in state_of(gd, device).last_fault
    eventually(lambda: usage(server, gd) == baseline)


def test_calls_that_wait_for_a_hung_device_hold_no_thread_and_stop_nothing_else():
    def threads():
        return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))

    x = arange(4096, 256)
    select = {"data": 0, "index": {"key": [{"integer": 1}]}}
    with (
        StandInServer("--threads=2") as server,
        gatherd.connect(server.address, timeout=60) as gd,
        grpc.insecure_channel(server.address) as channel,
    ):
        tables = {name: gd.put(x, name, device=name) for name in ("cpu", "cuda:0", "npu:0")}
        worker = server.worker_pid("cuda:0")
        before = threads()
        os.kill(worker, signal.SIGSTOP)
        run = stock.pb_grpc.TensorServiceStub(channel).Run
        lookup = stock.request([{"resident": {"name": "cuda:0"}}], select)
        calls = [run.future(lookup) for _ in range(400)]
        run(stock.request([], outputs=[]))  # It follows them on the connection.

        ids = np.arange(16_384) % 4096
        assert_same(tables["cpu"][ids], x[ids])
        assert_same(tables["npu:0"][[1]], x[[1]])
        assert gd.put(x, "another").name in [tensor.name for tensor in gd.tensors()]
        assert threads() < before + 30

        for call in calls[200:]:
            call.cancel()
        eventually(lambda: len(server.logged("request failed")) >= 196)  # Four are in its lanes.
        os.kill(worker, signal.SIGCONT)
        assert all(call.result().results[0].data == x[1].tobytes() for call in calls[:200])
