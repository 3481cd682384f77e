"""Results and inputs on the caller's GPU, which is a stand-in. The GPU kit has PyTorch's side."""

import asyncio
import itertools
import os
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import gatherd
from support import gpu, stock
from support.arrays import arange, assert_same
from support.local import RawArena
from support.servers import eventually, state_of
from support.standins import Fault, StandInServer

GPU = "cuda:0"
TABLE = arange(600, 256)
IDS = np.arange(3000) * 7 % 600


@pytest.fixture
def gd(server):
    with gatherd.connect(server.address) as client:
        yield client


@pytest.fixture
def table(gd):
    return gd.put(TABLE, "t", device=GPU)


def assert_on_gpu(actual, expected):
    assert type(actual) is gatherd.GpuArray
    assert (actual.device, actual.__dlpack_device__()) == (GPU, (2, 0))
    assert_same(gpu.download(actual), np.array(expected))


def blocks_in(pid):
    return Path(f"/proc/{pid}/maps").read_text().count("stand-in GPU")


def test_results_on_the_gpu_are_whole_generations_beside_a_writer(gd):
    table = gd.put(np.zeros_like(TABLE), device=GPU)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(lambda: [table.assign(..., n) for n in range(300)])
        for ids in itertools.cycle([IDS, gd.put(IDS, device=GPU)]):
            last = writer.done()
            rows = gpu.download(table.index(ids, to=GPU))
            assert rows.min() == rows.max()
            if last:
                break
    assert rows[0, 0] == 299


def test_every_op_returns_there_without_the_host(gd, table):
    mask, along = TABLE % 7 == 0, np.zeros((600, 3), np.int64)
    assert_on_gpu(table.index_select(0, IDS, to=GPU), TABLE[IDS])
    assert_on_gpu(table.index(mask, to=GPU), TABLE[mask])
    assert_on_gpu(table.index((3, 4), to="cuda"), TABLE[3, 4])
    assert_on_gpu(table.gather(1, along, to=GPU), np.take_along_axis(TABLE, along, 1))
    assert_on_gpu(table.tril(to=GPU), np.tril(TABLE))
    assert_on_gpu(gd.triu(TABLE, device=GPU, to=GPU), np.triu(TABLE))
    assert_on_gpu(table.index(np.s_[:0], to=GPU), TABLE[:0])
    assert state_of(gd, GPU).bytes_downloaded == 0
    assert gd.explain(table.lazy[IDS], to=GPU).gpu_route == "within the GPU"
    assert gd.explain(table.lazy[IDS]).gpu_route == ""
    assert_same(table.index(IDS, to="cpu"), TABLE[IDS])


@pytest.mark.parametrize("name", gatherd._core.DTYPES)
def test_every_dtype_goes_there_and_back(gd, name):
    x = np.arange(240, dtype=np.uint8).view(
        gatherd._libraries._numpy_dtype(gatherd._core.DTYPES[name])
    )
    there = gpu.upload(gd, x)
    assert_on_gpu(there, x)
    assert_same(gd.index(there, np.s_[::-1], device=GPU), x[::-1].copy())


def test_dlpack_takes_the_arguments_that_libraries_pass(table):
    array = table.index(0, to=GPU)
    assert '"dltensor"' in repr(array.__dlpack__(stream=1))
    recent = array.__dlpack__(stream=7, max_version=(1, 0), dl_device=(2, 0), copy=None)
    assert '"dltensor_versioned"' in repr(recent)


def test_one_run_mixes_devices_and_stores(gd, table):
    on_cpu, on_npu = gd.put(TABLE), gd.put(TABLE, device="npu:0")
    values = (
        table.lazy[1, :3],
        on_cpu.lazy[:0],
        on_cpu.lazy[2],
        on_npu.lazy[3],
        table.lazy[4].store(),
    )
    *results, stored = gd.run(*values, to=GPU)
    for result, expected in zip(
        results, [TABLE[1, :3], TABLE[:0], TABLE[2], TABLE[3]], strict=True
    ):
        assert_on_gpu(result, expected)
    assert_same(stored[...], TABLE[4])


def test_asyncio_does_the_same(server, table):
    async def main():
        async with gatherd.aio.connect(server.address) as client:
            remote = await client.tensor("t")
            return await remote.index(IDS, to=GPU), await client.run(remote.lazy[5], to=GPU)

    rows, row = asyncio.run(main())
    assert_on_gpu(rows, TABLE[IDS])
    assert_on_gpu(row, TABLE[5])


@pytest.mark.parametrize(
    ("way", "because"),
    [
        ("remote", "shares no memory"),
        ("cpu", "computes on the CPU"),
        ("npu:0", "npu:0 is not this process's cuda:0"),
        ("another GPU", "cuda:0 is not this process's cuda:0"),
    ],
)
def test_elsewhere_the_same_call_goes_through_the_host(way, because):
    env = {"GATHERD_STANDIN_FIRST_GPU": "1"} if way == "another GPU" else {}
    with (
        StandInServer(env=env) as server,
        gatherd.connect(server.address, shared_memory=way != "remote") as gd,
    ):
        table = gd.put(TABLE, device=way if way in ("cpu", "npu:0") else GPU)
        ids = gpu.upload(gd, IDS)
        assert_on_gpu(table.index_select(0, ids, to=GPU), TABLE[IDS])
        assert_same(table[ids, IDS % 256], TABLE[IDS, IDS % 256])
        explained = gd.explain(table.lazy[ids], to=GPU)
        assert explained.gpu_route.startswith("through the host")
        assert because in repr(explained)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_indices_there_follow_the_same_rules(gd, table, dtype):
    ids = (IDS % 100).astype(dtype)
    there = gpu.upload(gd, ids)
    assert_same(table[there], TABLE[ids])
    assert_same(table[5:, there], TABLE[5:, ids])
    assert_same(table.index_select(-1, there), TABLE[:, ids])
    assert_same(table[there, there], TABLE[ids, ids])
    assert_same(table[gpu.upload(gd, ids[:1])], TABLE[ids[:1]])
    assert_same(gd.run(table.lazy[there][[4, 2]]), TABLE[ids][[4, 2]])
    assert_same(gd.run(table.lazy[IDS][there]), TABLE[IDS][ids])
    assert_same(gd.put(table.lazy[there])[::-1], TABLE[ids[::-1]])
    assert_same(table.index(there, device="cpu"), TABLE[ids])
    grid = ids.reshape(600, 5)
    assert_same(
        table.gather(1, gpu.upload(gd, grid)), np.take_along_axis(TABLE, grid.astype(int), 1)
    )


def test_a_mask_and_negative_or_bad_indices_there(gd, table):
    mask = TABLE[:, 0] % 3 == 0
    assert_same(table[gpu.upload(gd, mask)], TABLE[mask])
    assert_same(table[gpu.upload(gd, IDS - 600)], TABLE[IDS])
    assert_same(table[gpu.upload(gd, IDS[:0])], TABLE[:0])
    for bad in (600, -601, 2**32):
        ids = IDS.copy()
        ids[2999] = bad
        with pytest.raises(IndexError, match=rf"index\[2999\] is {bad}, but dim 0 has size 600"):
            table.index_select(0, gpu.upload(gd, ids), to=GPU)


def test_data_there_still_counts_as_sent(gd, table):
    data = gpu.upload(gd, TABLE)
    uploaded = state_of(gd, GPU).bytes_uploaded
    assert_on_gpu(gd.tril(data, device=GPU, to=GPU), np.tril(TABLE))
    assert state_of(gd, GPU).bytes_uploaded == uploaded
    assert "is stored" in gd.explain(gd.lazy(data).store(device=GPU)).gpu_route
    stored = gd.put(data, device=GPU)
    _, plain, part = gd.run(table.lazy[0], gd.lazy(data)[:].store(), gd.lazy(data)[1].store())
    assert (stored.device, plain.device, part.device) == (GPU, "cpu", "cpu")
    gd.tril(gpu.upload(gd, -TABLE), device=GPU)  # Takes the same slot.
    assert_same(stored[...], TABLE)
    assert_same(plain[...], TABLE)


def test_a_step_on_the_cpu_needs_no_worker(server, gd, table):
    ids = gpu.upload(gd, IDS)
    with server.stalled_worker(GPU):
        assert_on_gpu(table.index(ids, device="cpu", to=GPU, timeout=20), TABLE[IDS])


def test_a_dropped_result_makes_room_at_the_next_call(gd):
    table, before = gd.put(np.zeros((1, 1 << 20), np.uint8), device=GPU), blocks_in("self")
    table.index(np.zeros(1100, np.int64), to=GPU)
    assert blocks_in("self") == before + 1
    table.index(slice(0), to=GPU)
    assert blocks_in("self") == before


def test_an_input_is_read_after_the_work_on_its_stream(gd, table):
    there = gpu.upload(gd, IDS)
    later = IDS[::-1].copy()
    gpu.in_context("cuMemcpyHtoDAsync", gpu.address_of(there), later.ctypes.data, later.nbytes, 0)
    assert_same(table[there], TABLE[later])


def test_memory_is_reused_only_after_the_callers_work_on_it(table):
    reads = [
        (n, gpu.start_download(table.index(IDS[n:][:2000], to=GPU), stream=7)) for n in range(20)
    ]
    gpu.synchronise(7)
    for n, read in reads:
        assert_same(read, TABLE[IDS[n:][:2000]])


def test_memory_follows_what_the_caller_holds(server, table):
    before = blocks_in("self")
    with gatherd.connect(server.address) as client:
        remote = client.tensor("t")
        small = [remote.index(n % 600, to=GPU) for n in range(1000)]
        assert blocks_in("self") - before == 2  # Of 2 MiB each.
        # More blocks than the server keeps.
        large = [remote.index(np.roll(IDS[:2048], n), to=GPU) for n in range(80)]
        assert_on_gpu(large[0], TABLE[IDS[:2048]])
        del large
        for _ in range(200):
            assert_on_gpu(remote.index(IDS[:2048], to=GPU), TABLE[IDS[:2048]])
        assert blocks_in("self") - before == 82
    assert_on_gpu(small[601], TABLE[1])
    del small
    assert blocks_in("self") == before
    eventually(lambda: blocks_in(server.worker_pid(GPU)) == 0)


def test_results_outlive_the_worker_and_the_server():
    with StandInServer() as server, gatherd.connect(server.address) as gd:
        table = gd.put(TABLE, device=GPU)
        first = table.index(IDS, to=GPU)
        server.kill_worker(gd, GPU)
        second = table.index(gpu.upload(gd, IDS[::-1]), to=GPU)
    assert_on_gpu(first, TABLE[IDS])
    assert_on_gpu(second, TABLE[IDS[::-1]])


@pytest.mark.parametrize("fault", [Fault.RECOVERABLE, Fault.STICKY, Fault.CRASH])
def test_a_fault_at_any_call_of_the_worker_spoils_nothing(server, gd, table, fault):
    ids, routes = gpu.upload(gd, IDS), set()
    baseline = state_of(gd, GPU).memory_used
    call, reached = -1, True
    while reached:
        call += 1
        before = server.calls(GPU)
        server.arm(GPU, fault, call)
        with gatherd.connect(server.address) as client:  # Whose blocks have to be imported.
            try:
                assert_on_gpu(client.tensor("t").index(ids, to=GPU), TABLE[IDS])
            except (gatherd.ResourceExhaustedError, gatherd.DeviceError):
                assert fault is Fault.RECOVERABLE
            reached = server.calls(GPU) - before > call
            server.arm(GPU, Fault.NONE)
            routes.add(client.explain(client.tensor("t").lazy[0], to=GPU).gpu_route[:16])
        assert_same(table[1], TABLE[1])
        eventually(lambda: blocks_in(server.worker_pid(GPU)) == 0)
    assert call > 15
    assert fault is not Fault.RECOVERABLE or routes == {"within the GPU", "through the host"}
    eventually(lambda: state_of(gd, GPU).memory_used == baseline)


def run_python(code, *arguments, **env):
    path = os.pathsep.join([str(Path(gpu.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", code, *arguments]
    subprocess.run(command, env=os.environ | env | {"PYTHONPATH": path}, check=True)


FAULTS_IN_THE_CLIENT = """
import os, sys, pathlib, numpy as np, gatherd
from support import gpu
table, ids = np.arange(600 * 256, dtype=np.float32).reshape(600, 256), np.arange(3000) % 600
there = gpu.upload(first := gatherd.connect(sys.argv[1]), ids)
controls = np.memmap(os.environ["GATHERD_STANDIN_CONTROLS"] + "/cuda:0", np.int64, "r+")
blocks = lambda: pathlib.Path("/proc/self/maps").read_text().count("stand-in GPU")
call, reached, failures, before = -1, True, 0, blocks()
while reached:
    call += 1
    start, results = controls[0], []
    controls[1:4] = 1, 1, call
    with gatherd.connect(sys.argv[1]) as gd:
        for _ in range(3):
            try:
                results = [gd.tensor("t").index(there, to="cuda:0")]
            except gatherd.Error as error:
                assert "CUDA error" in str(error)
                failures += 1
    reached = controls[0] - start > call
    controls[1] = 0
    assert np.array_equal(gpu.download(results.pop()), table[ids])
    assert blocks() == before
assert call > 20 and failures < call // 2
"""


def test_a_fault_at_any_call_of_the_client_spoils_nothing(server, table, tmp_path):
    run_python(FAULTS_IN_THE_CLIENT, server.address, GATHERD_STANDIN_CONTROLS=str(tmp_path))


WITHOUT_A_DRIVER = """
import sys, pathlib, pytest, gatherd
table = gatherd.connect(sys.argv[1]).tensor("t")
table[0]
assert "libcuda" not in pathlib.Path("/proc/self/maps").read_text()
with pytest.raises(gatherd.Error, match="NVIDIA driver|starting CUDA|no cuda:0"):
    table.index(0, to="cuda:0")
"""


def test_the_driver_is_loaded_only_when_asked_for(server, table):
    run_python(WITHOUT_A_DRIVER, server.address, CUDA_VISIBLE_DEVICES="")
    assert_on_gpu(table.index(0, to=GPU), TABLE[0])
    assert "libcuda" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_call_that_timed_out_cannot_write_into_a_later_result(server, gd, table):
    on_cpu = gd.put(-TABLE)
    table.index(IDS, to=GPU), table.index(IDS, to=GPU)
    with server.stalled_worker(GPU):
        with pytest.raises(TimeoutError):
            table.index(IDS, to=GPU, timeout=0.3)
        later = [on_cpu.index(IDS, to=GPU) for _ in range(4)]
    assert_on_gpu(table.index(IDS, to=GPU), TABLE[IDS])
    for result in later:
        assert_on_gpu(result, -TABLE[IDS])


def test_threads_share_a_client(gd, table):
    def look_up(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            ids = rng.integers(600, size=int(2 ** rng.uniform(1, 12)))
            assert_on_gpu(table.index(gpu.upload(gd, ids), to=GPU), TABLE[ids])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(look_up, range(6)))


def test_bad_arguments(table):
    with pytest.raises(ValueError, match="to is 'npu:0', but must be 'cpu' or like 'cuda:0'"):
        table.index(0, to="npu:0")
    with pytest.raises(KeyError, match="this process has no cuda:7"):
        table.index(0, to="cuda:7")
    with pytest.raises(ValueError, match="out already says"):
        table.index(0, to=GPU, out=np.empty(256, np.float32))


def test_a_client_that_lies_about_its_blocks_harms_only_itself(server, gd, table):
    with grpc.insecure_channel(server.address) as channel:
        stub = stock.pb_grpc.TensorServiceStub(channel)
        arena = RawArena(stub)
        for block, name in enumerate(["no GPU", "stand-in GPU 0"], start=1):
            os.ftruncate(fd := os.memfd_create(name), 2 << 20)
            socket.send_fds(arena.socket, [struct.pack("<IqQq", 24, 5, block, 4 << 20)], [fd])
            os.close(fd)

        def outcome(device=GPU, inputs=({"resident": {"name": "t"}},), **use):
            use = {"device": device, "takes_results": True, **use}
            request = stock.request(inputs, arena=arena.id, gpu=use)
            answer = stub.RunStream(iter([stock.pb.RunStreamRequest(request=request)]))
            return stock.read_answer(answer)[0]

        def slot(block=1, offset=0, size=TABLE.nbytes):
            return {"block": block, "offset": offset, "size": size}

        for block in (1, 2):  # Not GPU memory, and shorter than it claims.
            assert outcome(offers=[slot(block)]).reason == stock.pb.REASON_GPU_BLOCK_REFUSED
        for offers in ([], [slot(3)], [slot(size=64)], [slot(size=-1)], [slot(size=4 << 20)]):
            assert outcome(offers=offers).gpu_bytes_needed == TABLE.nbytes
        for offset in (-64, 8, 4 << 20, 2**63 - 64):
            assert "within its block" in outcome(offers=[slot(offset=offset)]).message
        assert "must name a GPU" in outcome("cpu").message
        assert "limit is 64" in outcome(offers=[slot()] * 65).message
        on_gpu = [{"on_gpu": stock.type_of(TABLE)}]
        assert "gpu.inputs is not set" in outcome(inputs=on_gpu).message
    assert state_of(gd, GPU).restarts == 0
    assert_on_gpu(table.index(IDS, to=GPU), TABLE[IDS])
