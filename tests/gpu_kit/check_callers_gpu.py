"""PyTorch's tensors on the caller's GPU, and what the server leaves of that GPU to others.

These need a real one. tests/e2e/devices/test_callers_gpu.py has the rest, on a stand-in.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gatherd
from gatherd.torch import RemoteEmbedding
from support.servers import Server, eventually, state_of

GPU = "cuda:0"
MIB = 1 << 20
TABLE = torch.arange(50_000 * 128, dtype=torch.int32).view(-1, 128)
IDS = torch.arange(100_000) * 7 % len(TABLE)


@pytest.fixture(scope="module")
def server():
    with Server(devices=()) as running:
        yield running


@pytest.fixture
def gd(server):
    with gatherd.connect(server.address, timeout=60) as client:
        yield client


@pytest.fixture
def table(gd):
    return gd.put(TABLE, device=GPU)


def assert_there(actual, expected):
    assert (actual.device, actual.dtype) == (torch.device(GPU), expected.dtype)
    assert torch.equal(actual.cpu(), expected.cpu())


def keep_busy(seconds=0.05):
    torch.cuda._sleep(int(seconds * 1.5e9))


def free_memory():
    return torch.cuda.mem_get_info()[0]


# First, since the others' server goes on freeing memory after they have ended.
def test_the_server_takes_memory_only_while_it_needs_it():
    torch.zeros(1, device=GPU)
    torch.cuda.empty_cache()
    start = free_memory()
    with Server(devices=()) as server, gatherd.connect(server.address) as gd:
        gd.put(TABLE)
        assert server.workers() == {}
        small = gd.put(torch.zeros(1, MIB, dtype=torch.uint8), device=GPU)
        running = free_memory()
        large = gd.put(small.lazy[torch.zeros(2048, dtype=torch.int64)])
        assert free_memory() < running - 2000 * MIB
        gd.drop(large)
        eventually(lambda: free_memory() > running - 300 * MIB)
        print(f"A worker and its spare take {(start - running) // MIB} MiB.")
        rows = small.index(torch.zeros(2048, dtype=torch.int64), to=GPU)
        del rows
        small.index(0, to=GPU)
        eventually(lambda: free_memory() > running - 300 * MIB)


def test_the_uuid_is_pytorchs(gd):
    assert state_of(gd, GPU).uuid == f"GPU-{torch.cuda.get_device_properties(0).uuid}"


def test_writes_take_cuda_tensors(table):
    ids, rows = IDS[:5000].cuda(), -TABLE[:5000].cuda()
    table[ids] = rows
    table.index_add_(0, ids, rows)
    assert_there(table.index(ids, to=GPU), 2 * rows)


def test_results_and_inputs_stay_off_the_host(gd, table):
    before = state_of(gd, GPU)
    ids, data = IDS.cuda(), TABLE.cuda()
    assert gd.explain(table.lazy[ids], to=GPU).gpu_route == "within the GPU"
    assert_there(table.index_select(0, ids, to=GPU), TABLE[IDS])
    assert_there(table.index(ids.int()[::3], to="cuda"), TABLE[IDS[::3]])
    assert_there(table.index(slice(0), to=GPU), TABLE[:0])
    assert_there(table.index((1, 2), to=GPU), TABLE[1, 2])
    assert_there(gd.tril(data.t(), device=GPU), TABLE.t().tril())
    out = torch.empty(128, len(IDS), dtype=TABLE.dtype, device=GPU).t()
    assert table.index(ids, out=out) is out
    assert_there(out, TABLE[IDS])
    after = state_of(gd, GPU)
    assert after.bytes_uploaded == before.bytes_uploaded
    assert after.bytes_downloaded == before.bytes_downloaded


@pytest.mark.parametrize("name", gatherd._core.DTYPES)
def test_every_dtype_arrives_as_a_tensor_and_through_dlpack(gd, name):
    bits = torch.arange(240, dtype=torch.uint8, device=GPU) % (2 if name == "bool" else 255)
    x = bits.view(getattr(torch, name))
    result = gd.index(x, slice(None), device=GPU)
    assert result.dtype == x.dtype
    assert_there(result.view(torch.uint8), bits)
    stored = gd.put(x, "x", device=GPU)
    array = gd.tensor(stored.name, library="numpy").index(..., to=GPU)
    assert_there(torch.from_dlpack(array).view(torch.uint8), bits)


def test_masks_and_bad_indices(table):
    mask = TABLE[:, 0] % 3 == 0
    assert_there(table.index(mask.cuda(), to=GPU), TABLE[mask])
    assert_there(table.index(-1 - IDS.cuda(), to=GPU), TABLE[-1 - IDS])
    with pytest.raises(IndexError, match=r"index\[100000\] is 50000"):
        table.index_select(0, torch.cat([IDS, torch.tensor([len(TABLE)])]).cuda(), to=GPU)


def test_elsewhere_the_same_call_goes_through_the_host(server, gd):
    with gatherd.connect(server.address, shared_memory=False) as remote:
        for table in (gd.put(TABLE), remote.put(TABLE, device=GPU)):
            assert_there(table.index(IDS.cuda(), to=GPU), TABLE[IDS])
        array = remote.index(TABLE.numpy(), IDS.numpy(), to=GPU)
        assert_there(torch.from_dlpack(array), TABLE[IDS])


def test_an_input_waits_for_the_callers_stream(server, gd):
    table = gd.put(TABLE, "t", device=GPU)

    def late_ids():
        ids, wanted = torch.zeros_like(IDS, device=GPU), IDS.cuda()
        torch.cuda.synchronize()
        keep_busy()
        return ids.copy_(wanted)

    async def with_asyncio():
        async with gatherd.aio.connect(server.address) as client:
            remote = await client.tensor("t", library="torch")
            await remote.index(IDS.cuda(), to=GPU)
            return await remote.index(late_ids(), to=GPU)

    table.index(IDS.cuda(), to=GPU)  # Later calls need not allocate, which would wait too.
    with torch.cuda.stream(torch.cuda.Stream()):
        results = table.index(late_ids(), to=GPU), asyncio.run(with_asyncio())
    for result in results:
        assert_there(result, TABLE[IDS])


def test_memory_is_reused_only_after_the_callers_kernels(table):
    copies = [torch.empty(1000, 128, dtype=TABLE.dtype, device=GPU) for _ in range(12)]
    with torch.cuda.stream(torch.cuda.Stream()):
        for n, copy in enumerate(copies):
            rows = table.index(IDS[n:][:1000], to=GPU)
            keep_busy(0.02)
            copy.copy_(rows)
            del rows
    torch.cuda.synchronize()
    for n, copy in enumerate(copies):
        assert_there(copy, TABLE[IDS[n:][:1000]])


def test_an_embedding_feeds_a_model_there(gd):
    local = torch.nn.Embedding(1000, 64).cuda()
    remote = RemoteEmbedding.from_embedding(gd, local, device=GPU)
    ids = torch.randint(1000, (8, 32), device=GPU)
    assert_there(remote(ids), local(ids).detach())
    assert torch.equal(remote.cpu()(ids.cpu()), local(ids).cpu())


def test_results_are_right_while_workers_are_killed_and_outlive_the_server():
    def kill():
        for _ in range(4):
            time.sleep(0.2)
            server.kill_worker(gd, GPU)
            table[0]

    with (
        Server(devices=()) as server,
        gatherd.connect(server.address, timeout=60) as gd,
        ThreadPoolExecutor() as pool,
    ):
        table, local, kept = gd.put(TABLE, device=GPU), TABLE.cuda(), {}
        killing, count = pool.submit(kill), 0
        while not killing.done():
            ids = torch.randint(len(TABLE), (20_000,), device=GPU)
            rows = table.index(ids, to=GPU)
            assert torch.equal(rows, local[ids])
            assert torch.equal(table[ids.cpu()].cuda(), rows)
            kept[state_of(gd, GPU).restarts], count = (ids, rows), count + 1
        killing.result()
    assert count > len(kept) >= 4
    for ids, rows in kept.values():
        assert_there(rows, local[ids])


def test_a_source_over_4_gib(gd):
    x = torch.arange(5 << 28, dtype=torch.int32, device=GPU).view(-1, 256)
    table = gd.put(x, device=GPU)
    ids = torch.randint(len(x) - 100_000, len(x), (50_000,), device=GPU)
    assert_there(table[ids], x[ids])
    assert_there(table[ids, 3::2], x[ids, 3::2])
