"""One client with many callers, and many clients with one server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server, eventually
from support.standins import StandInServer

TABLE = arange(1024, 512)


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def test_a_burst_of_threads_takes_few_connections_and_gives_them_back():
    def burst(number):
        gate.wait()
        assert_same(table[number], TABLE[number])
        assert_same(table[::-1], TABLE[::-1])
        assert_same(gd.index(TABLE, number), TABLE[number])
        return server.descriptors("socket")

    gate = threading.Barrier(100)
    with (
        Server("--max-streams=6") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        ThreadPoolExecutor(100) as pool,
    ):
        table = gd.put(TABLE, name="t")
        theirs, ours = server.descriptors("socket"), descriptors()
        assert theirs < max(pool.map(burst, range(100))) <= theirs + 3
        eventually(lambda: server.descriptors("socket") <= theirs)
        eventually(lambda: descriptors() <= ours + 2)  # Its queue keeps a few to wake threads.


@pytest.mark.parametrize("shared_memory", [False, True])
def test_many_large_calls_at_once_fit_a_small_budget(shared_memory):
    async def call(gd, table, number):
        result = await (gd.index(TABLE, slice(None)) if number % 2 else table[:])
        assert_same(result, TABLE)

    async def main(address):
        async with gatherd.aio.connect(address, shared_memory=shared_memory) as gd:
            table = await gd.put(TABLE)
            await asyncio.gather(*(call(gd, table, number) for number in range(300)))

    with Server("--memory-limit=96MiB") as server:
        asyncio.run(main(server.address))


def test_a_program_past_the_message_limit_fails_alone():
    async def main(address):
        async with gatherd.aio.connect(address) as gd:
            calls = [gd.index([7], 0) for _ in range(40)]
            calls.insert(20, gd.tril(TABLE[:2, :2], device="x" * (5 << 20)))
            results = await asyncio.gather(*calls, return_exceptions=True)
            assert isinstance(results.pop(20), gatherd.ResourceExhaustedError)
            assert results == [7] * 40

    with Server("--max-message-size=4MiB") as server:
        asyncio.run(main(server.address))


def test_a_client_that_floods_a_device_holds_up_neither_others_nor_the_cpu():
    async def main():
        async with (
            gatherd.aio.connect(server.address) as greedy,
            gatherd.aio.connect(server.address) as polite,
        ):
            table = await greedy.put(TABLE, name="t", device="cuda:0")
            same = await polite.tensor("t")
            await table[0]
            with server.stalled_worker("cuda:0"):
                flood = [
                    asyncio.create_task(greedy.put(table.lazy[n], name=f"{n}")) for n in range(100)
                ]
                for _ in range(20):
                    assert await greedy.index([7], 0) == 7
                last = asyncio.create_task(polite.put(same.lazy[0], name="last"))
                for _ in range(20):
                    assert await polite.index([7], 0) == 7
            # Generations give the order in which the device finished them.
            generations = [each.generation for each in await asyncio.gather(*flood)]
            assert (await last).generation < np.median(generations)

    with StandInServer() as server:
        asyncio.run(main())


def test_calls_that_queue_for_a_hung_device_leave_their_client_the_others():
    async def main():
        async with gatherd.aio.connect(server.address) as gd:
            tables = {name: await gd.put(TABLE, device=name) for name in ("cpu", "cuda:0", "npu:0")}
            hung = tables.pop("cuda:0")
            with server.stalled_worker("cuda:0"):
                waiting = [asyncio.create_task(hung[n]) for n in range(600)]
                await asyncio.sleep(0)
                for table in tables.values():
                    assert_same(await table.index(1, timeout=30), TABLE[1])
            assert_same(np.stack(await asyncio.gather(*waiting)), TABLE[:600])

    with StandInServer() as server:
        asyncio.run(main())
