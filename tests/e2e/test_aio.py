"""The client for asyncio."""

import asyncio
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.servers import Server

X = arange(5, 4)


@pytest.mark.parametrize("kind", ["Client", "RemoteTensor"])
def test_it_has_the_verbs_of_the_blocking_client(kind):
    def verbs(module):
        functions = inspect.getmembers(getattr(module, kind), inspect.isfunction)
        return {
            name: list(inspect.signature(function).parameters)
            for name, function in functions
            if not name.startswith("_")
        }

    assert verbs(gatherd.aio) == verbs(gatherd)


def test_each_verb():
    async def main():
        async with gatherd.aio.connect() as gd:
            table = await gd.put(X, name="t")
            assert_same(await table[[3, 1]], X[[3, 1]])
            assert_same(await table.index_select(1, [2]), X[:, [2]])
            assert_same(await table.tril(1), np.tril(X, 1))
            out = np.empty_like(X)
            assert await (await gd.tensor("t")).triu(out=out) is out
            assert_same(out, np.triu(X))
            assert_same(await gd.gather(X, 1, [[3]]), X[:, [3]].copy())
            with gd.fuse("s"):
                lower = gd.lazy(X).tril()
            row, stored = await gd.run(lower[1], lower.store())
            assert_same(row, await stored[1])
            assert (await gd.explain(lower)).groups[0].scope == "s"
            assert (await gd.devices())[0].name == "cpu"
            assert_same(await pickle.loads(pickle.dumps(stored))[1], row)
            with pytest.raises(TypeError, match="await"):
                np.asarray(table)
            await gd.drop(*await gd.tensors())
            with pytest.raises(KeyError):
                await table[0]
        with pytest.raises(gatherd.ClosedError):
            await gd.devices()

    asyncio.run(main())


def test_hundreds_of_awaits_take_no_further_thread_or_socket():
    async def main(server):
        gd = await gatherd.aio.connect(server.address)
        table = await gd.put(np.arange(500))
        threads, sockets = set(threading.enumerate()), server.descriptors()
        assert await asyncio.gather(*(table[n] for n in range(500))) == list(range(500))
        assert set(threading.enumerate()) <= threads  # Those of earlier tests may end meanwhile.
        assert server.descriptors() == sockets
        await gd.close()

    with Server() as server:
        asyncio.run(main(server))


def test_calls_end_on_cancellation_or_timeout_whether_under_way_or_waiting():
    async def main(server):
        async with gatherd.aio.connect(server.address) as gd:
            out = np.zeros_like(X)
            with server.stalled():
                tasks = [asyncio.create_task(gd.tril(X, out=out)) for _ in range(300)]
                await asyncio.sleep(0)
                with pytest.raises(gatherd.DeadlineExceededError):
                    await gd.devices(timeout=0.1)
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                assert all(task.cancelled() for task in tasks)
                with pytest.raises(gatherd.DeadlineExceededError):
                    await gd.devices(timeout=0.1)
            assert_same(await gd.tril(X), np.tril(X))
            assert not out.any()

    with Server() as server:
        asyncio.run(main(server))


def test_long_conversions_happen_off_the_loops_thread(server):
    class Noting:
        def __array__(self, *_, **__):
            threads.append(threading.get_ident())
            return np.array([[1, 0]])

    async def main():
        async with gatherd.aio.connect(server.address) as gd:
            assert_same(await (await gd.put(X))[Noting()], X[np.array([[1, 0]])])
            assert_same(await gd.run(Noting()), await (await gd.put(Noting()))[:])

    threads = []
    asyncio.run(main())
    assert len(threads) == 3
    assert threading.get_ident() not in threads


def test_one_client_serves_loop_after_loop_and_keeps_none(server):
    gd, loops = gatherd.aio.connect(server.address), weakref.WeakSet()

    async def main():
        loops.add(asyncio.get_running_loop())
        assert_same(await gd.tril(X), np.tril(X))

    for _ in range(3):
        asyncio.run(main())
    gc.collect()
    assert not loops
    asyncio.run(gd.close())


def test_a_busy_executor_delays_neither_a_timeout_nor_a_cancellation(server):
    async def main():
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        gd = gatherd.aio.connect(server.address)
        task = asyncio.create_task(gd.devices())
        with pytest.raises(gatherd.DeadlineExceededError):
            await gd.devices(timeout=0.05)
        task.cancel()
        await asyncio.wait([task])
        release.set()

    asyncio.run(main())
