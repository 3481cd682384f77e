"""One process of the soak: several clients that check every answer, until it is told to stop.

usage: clients.py ADDRESS CLIENTS SEED. Prints a count of outcomes as JSON when its input ends.
"""

import asyncio
import collections
import json
import os
import sys
import threading
import traceback

import numpy as np

import gatherd
from support.arrays import assert_same
from support.standins import DEVICES

TABLE = np.arange(4096 * 64, dtype=np.float32).reshape(4096, 64)


def valid(gd, rng, device):
    table = gd.tensor(device)
    ids = rng.integers(-len(TABLE), len(TABLE), int(2 ** rng.uniform(0, 13)))
    match rng.integers(8):
        case 0:
            assert_same(gd.tril(TABLE[ids], 3, device=device), np.tril(TABLE[ids], 3))
        case 1:
            assert_same(gd.put(TABLE[ids], device=device)[::-1], TABLE[ids[::-1]])
        case 2:
            mask = rng.random(TABLE.shape) < 0.01
            rows, cells = gd.run(table.lazy[ids][:, ::2].triu(), table.lazy[mask])
            assert_same(rows, np.triu(TABLE[ids][:, ::2]))
            assert_same(cells, TABLE[mask])
        case 3:
            # All clients fight over this name, and any generation is uniform.
            gd.put(np.full(20_000, ids[0]), name="contested", device=device)
            assert np.ptp(gd.tensor("contested")[::7]) == 0
        case 4:
            bags = ids.reshape(-1, 2 - len(ids) % 2) % len(TABLE)
            pooled = gd.run([table.lazy.embedding_bag(bags, mode=mode) for mode in ("sum", "max")])
            assert_same(np.array(pooled), [TABLE[bags].sum(1), TABLE[bags].max(1)])
        case 5:
            assert_same(gd.tensor("mapped").index(ids, device=device), TABLE[ids])
        case _:
            assert_same(table[ids], TABLE[ids])


def writing(gd, rng, device):
    """Moves amounts between the halves of a ledger, which in every generation cancel out."""
    ledger = gd.tensor(f"ledger on {device}")
    ids = rng.integers(len(TABLE), size=int(2 ** rng.uniform(0, 9)))
    rows = ledger.lazy
    amounts = rng.integers(-9, 9, (2, len(ids), 64), np.int32)
    amounts[1] = -amounts[0]
    gd.run(rows.index_add_(1, ids, amounts), rows.assign((slice(None), ids[0]), 0))
    assert not ledger[:, :: rng.integers(1, 9)].sum(0).any()


def invalid(gd, rng, device):
    expected, call = [
        (gatherd.OutOfRangeError, lambda: gd.tensor(device)[[0, len(TABLE)]]),
        (gatherd.InvalidArgumentError, lambda: gd.tril(TABLE.ravel(), device=device)),
        (gatherd.InvalidKeyError, lambda: gd.put(gd.lazy(TABLE)[0, 0, 0], name=device)),
        (gatherd.NotFoundError, lambda: gd.tril(TABLE, device="cuda:9")),
    ][rng.integers(4)]
    try:
        call()
    except expected:
        return
    raise AssertionError(f"there was no {expected.__name__}")


def hurried(gd, rng, device):
    ids = rng.integers(len(TABLE), size=4096)
    assert_same(gd.index(TABLE, ids, device=device, timeout=rng.uniform(0, 0.02)), TABLE[ids])


def crowded(gd, rng, device):
    """Many calls on shared streams, of which some are cancelled."""

    async def call(table, ids):
        source = await client.put(table, device=device) if len(ids) == 1 else table
        assert_same(await source[ids], TABLE[ids])

    async def main():
        table = await client.tensor(device)
        sizes = rng.choice([1, 16, 3000], 40, p=[0.03, 0.92, 0.05])
        calls = [asyncio.create_task(call(table, rng.integers(4096, size=n))) for n in sizes]
        await asyncio.sleep(rng.uniform(0, 0.01))
        for each in rng.choice(calls, 5):
            each.cancel()
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    client = gatherd.aio.Client(gd)
    asyncio.run(main())


def forked(gd, rng, device):
    """A child, which takes the local channel or starts a relay."""
    if (child := os.fork()) == 0:
        failed = True
        try:
            valid(gd, rng, "cpu")
            failed = False
        finally:
            if failed:
                traceback.print_exc()
            os._exit(failed)
    assert os.waitpid(child, 0)[1] == 0


def be_a_client(address, seed, stop, outcomes):
    rng = np.random.default_rng(seed)
    with gatherd.connect(address, shared_memory=seed[-1] % 2 == 0) as gd:
        while not stop.is_set():
            kind = rng.choice(
                [valid, writing, invalid, hurried, crowded, forked],
                p=[0.71, 0.1, 0.1, 0.03, 0.05, 0.01],
            )
            device = str(rng.choice(DEVICES, p=[0.7, 0.1, 0.1, 0.1]))
            try:
                kind(gd, rng, device)
                outcomes[kind.__name__] += 1
            except gatherd.DeadlineExceededError:
                assert kind is hurried
                outcomes["timed out"] += 1
            except gatherd.UnavailableError as error:
                # Only a device whose workers keep being killed may be unavailable.
                if "cuda:" not in str(error) and "npu:" not in str(error):
                    raise
                outcomes["device in back-off"] += 1


def die_loudly(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main(address, clients, seed):
    threading.excepthook = die_loudly
    stop = threading.Event()
    outcomes = [collections.Counter() for _ in range(int(clients))]
    threads = [
        threading.Thread(target=be_a_client, args=(address, [int(seed), n], stop, own))
        for n, own in enumerate(outcomes)
    ]
    for thread in threads:
        thread.start()
    sys.stdin.read()
    stop.set()
    for thread in threads:
        thread.join()
    print(json.dumps(sum(outcomes, collections.Counter())))


if __name__ == "__main__":
    main(*sys.argv[1:])
