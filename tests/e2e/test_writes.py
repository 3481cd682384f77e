"""Writes through each interface, beside slow readers, lost answers and restarts."""

import asyncio
import contextlib
import pickle
import resource
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.proxy import Proxy
from support.servers import Server, eventually, memory_used
from support.standins import StandInServer

MIB = 1 << 20


def test_numbers_and_lists_take_the_tensors_dtype(gd):
    table = gd.put(np.zeros((2, 3), np.int8))
    table[0] = [1, 2.9, True]
    table[1, 0] = np.float64(-4.5)
    table[1, 1:] += 7
    table.index_add_(1, [2], [[1], [2]], alpha=np.int64(-2))
    assert table[:].tolist() == [[1, 2, -1], [-4, 7, 3]]
    for values in (300, np.int64(300), [1, [2]], float("nan")):
        with pytest.raises(gatherd.InvalidArgumentError, match="cannot convert the values to int8"):
            table[0] = values
    with pytest.raises(gatherd.InvalidArgumentError, match="alpha is a float"):
        table.index_add_(0, [0], [[1, 1, 1]], alpha=0.5)


def test_what_cannot_be_written_to_says_so(gd):
    table = gd.put(arange(2, 3), "target")
    for target in (table.lazy[0], gd.lazy(arange(2, 3))):
        with pytest.raises(gatherd.InvalidTypeError, match="only a tensor on the server"):
            target.assign(0, 1)
    with pytest.raises(gatherd.InvalidTypeError, match="no kernels to explain"):
        gd.explain(table.lazy.assign(0, 1))
    with pytest.raises(gatherd.InvalidArgumentError, match="also stores another tensor"):
        gd.run(table.lazy.assign(0, 1), table.lazy[0].store("target"))
    huge = np.zeros((1 << 20, 1), np.int8)
    with pytest.raises(gatherd.ResourceExhaustedError, match="bytes to write"):
        table[huge, huge.T] = 1
    with pytest.raises(gatherd.ResourceExhaustedError, match="to repeated positions"):
        gd.run(*[table.lazy.assign((huge[:4000], huge[:4000].T), 1)] * 8)
    gd.drop(table)
    with pytest.raises(gatherd.NotFoundError):
        table[0] = 1


@pytest.mark.parametrize("shared_memory", [True, False])
def test_values_in_any_layout_and_of_the_dtype_of_indices(server, shared_memory):
    x = np.zeros((5000, 4), np.int64)
    ids, values = np.arange(5000)[::-1], arange(4, 5000, dtype=">i8").T
    with gatherd.connect(server.address, shared_memory=shared_memory) as gd:
        table = gd.put(x)
        table[ids] = x[ids] = values
        shared = gd.lazy(np.arange(5000))
        gd.run(table.lazy.assign((shared, 0), shared))
        x[:, 0] = np.arange(5000)
        assert_same(table[:], x)


def test_asyncio_awaits_writes(server):
    async def main():
        async with gatherd.aio.connect(server.address) as gd:
            table = await gd.put(np.zeros(4))
            await table.assign(slice(2), 5)
            await asyncio.gather(*(table.index_add_(0, [n % 4], [1]) for n in range(400)))
            with pytest.raises(gatherd.InvalidTypeError, match=r"await tensor\.assign"):
                table[0] = 1
            return await table[:]

    assert asyncio.run(main()).tolist() == [105, 105, 100, 100]


def addition(name, **fields):
    inputs = [{"resident": {"name": name}}, stock.inline(np.array([0])), stock.inline(np.ones(1))]
    write = {"where": {"index_select": {"index": 1}}, "values": 2, "add": {}}
    return stock.pb.RunRequest(inputs=inputs, writes=[write], **fields)


def test_stock_stubs_write_once_for_each_id(gd, stub):
    table = gd.put(np.zeros(1), "counter")
    for number in (1, 1, 2, 1):
        stub.Run(addition("counter", write_id={"writer": "w", "number": number}))
    stub.Run(addition("counter"))
    stub.Run(addition("counter", explain=True))
    assert table[0] == 3
    for fields, reason in (
        ({"write_id": {"writer": "w", "number": 2}, "outputs": [{"value": 0}]}, "ALREADY_APPLIED"),
        ({"write_id": {"writer": "w", "number": 3, "history": 2}}, "RESTARTED"),
    ):
        with pytest.raises(grpc.RpcError) as raised:
            stub.Run(addition("counter", **fields))
        assert dict(raised.value.trailing_metadata())["gatherd-reason"] == f"REASON_{reason}"
    assert table[0] == 3
    gd.drop(table)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        ({"where": {"tril": {}}, "values": 2}, "must be an index"),
        ({"where": {"data": 1, "index": {}}, "values": 1}, "on a resident input"),
        ({"where": {"index": {}}, "values": 3}, "reads value 3"),
        ({"where": {"data": 9, "index": {}}}, "reads value 9"),
        ({}, "the step needs"),
    ],
)
def test_a_malformed_write_is_refused(gd, stub, write, message):
    gd.put(np.zeros((1, 1)), "counter")
    with pytest.raises(grpc.RpcError, match=message):
        stub.Run(stock.pb.RunRequest(inputs=addition("counter").inputs, writes=[write]))
    gd.drop("counter")


@contextlib.contextmanager
def slow_reader(server, *names, steps=()):
    """Has begun to read the tensor, and goes on only when it is called."""
    options = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(server.address, options) as channel:
        inputs = [{"resident": {"name": name}} for name in names]
        request = stock.pb.RunStreamRequest(request=stock.request(inputs, *steps))
        responses = stock.pb_grpc.TensorServiceStub(channel).RunStream(iter([request]))
        first = next(responses)

        def finish():
            outcome, _, rest = stock.read_answer(responses)
            return outcome, first.chunk + rest

        yield finish


@pytest.mark.parametrize("device", ["cpu", "cuda:0", "npu:0"])
def test_slow_readers_keep_their_generations_at_the_cost_of_the_rows(device):
    x = arange(1 << 16, 128)
    with (
        StandInServer() as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        contextlib.ExitStack() as readers,
    ):
        table, wanted = gd.put(x, "table", device=device), []
        baseline = memory_used(gd)
        for generation in range(3):
            wanted.append((readers.enter_context(slow_reader(server, "table")), x.tobytes()))
            reading = memory_used(gd)
            for turn in range(20):
                table[-generation - 1 :: -50] = x[-generation - 1 :: -50] = -turn
                table[-100:] = x[-100:] = generation
            # Twenty times the rows would be 14 MiB, and each reader has chunks in hand.
            assert memory_used(gd) - reading < 10 * MIB
        if device != "cpu":
            server.kill_worker(gd, device)
        for finish, expected in (wanted[1], wanted[0], wanted[2]):
            outcome, data = finish()
            assert (outcome.code, data == expected) == (0, True)
            table[-7] = x[-7] = 77
        assert_same(table[:], x)
        eventually(lambda: memory_used(gd) == baseline)


@pytest.mark.parametrize("device", ["cpu", "cuda:0", "npu:0"])
def test_a_slow_reader_pools_the_rows_of_its_own_generation(device):
    x = arange(64, 1024) % 251
    ids = np.random.default_rng(0).integers(len(x), size=(8192, 3))
    bags = {"embedding_bag": {"indices": 1, "mode": "MODE_SUM"}}
    with StandInServer() as server, gatherd.connect(server.address) as gd:
        table, _ = gd.put(x, "table", device=device), gd.put(ids, "ids")
        with slow_reader(server, "table", "ids", steps=[bags]) as finish:
            table[::2] = -1
            outcome, data = finish()
        assert (outcome.code, data == x[ids].sum(1).tobytes()) == (0, True)
        x[::2] = -1
        assert_same(table.embedding_bag(ids[:9], mode="sum"), x[ids[:9]].sum(1))


def test_the_oldest_reader_gives_way_when_before_images_run_out():
    x = arange(1 << 16, 128)  # 32 MiB.
    with (
        Server("--memory-limit=80MiB") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
    ):
        table = gd.put(x, "table")
        with slow_reader(server, "table") as oldest:
            table[: 1 << 15] = x[: 1 << 15] = 1
            with slow_reader(server, "table") as newer:
                expected = x.tobytes()
                table[1 << 15 :] = 2
                assert oldest()[0].reason == stock.pb.REASON_GENERATION_LOST
                assert newer()[1] == expected


def test_our_client_retries_a_read_that_has_lost_its_generation():
    with (
        Server("--memory-limit=80MiB") as server,
        Proxy(server.address) as proxy,
        gatherd.connect(server.address, shared_memory=False) as writer,
        gatherd.connect(proxy.address, shared_memory=False) as reader,
        ThreadPoolExecutor() as pool,
    ):
        table = writer.put(np.zeros((56 << 10, 256), np.float32), "table")
        far, baseline = reader.tensor("table"), memory_used(writer)
        with proxy.holding_answers():
            read = pool.submit(far.index, ...)
            eventually(lambda: memory_used(writer) > baseline)
            table[:] = 1
        assert (read.result() == 1).all()
        assert "could not be kept" in server.errors()


def lose_the_answer(proxy, call, applied, meanwhile=lambda: None):
    """Returns the future of a call whose connection breaks once it has been applied."""
    with ThreadPoolExecutor() as pool:
        proxy.losing_answers_after = b"marked"
        future = pool.submit(call)
        eventually(applied)
        proxy.refusing = True
        meanwhile()
        proxy.reset()
        proxy.losing_answers_after, proxy.losing_answers, proxy.refusing = None, False, False
    return future


def test_a_write_whose_answer_was_lost_is_applied_once(server, gd):
    near = gd.put(np.zeros(1), "marked")
    with (
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=False, timeout=30) as client,
    ):
        far = client.tensor("marked")
        add = far.lazy.index_add_(0, [0], [1])
        assert (
            lose_the_answer(proxy, lambda: client.run(add), lambda: near[0] == 1).result() is None
        )
        mixed = lose_the_answer(proxy, lambda: client.run(add, far), lambda: near[0] == 2)
        assert mixed.exception().reason == "already_applied"
        assert far[0] == 2
    gd.drop(near)


def test_a_retry_succeeds_although_its_first_attempt_has_made_it_invalid(server, gd):
    ring, position = gd.put(np.zeros(1), "marked"), gd.put(np.array([0]))
    with (
        Proxy(server.address) as proxy,
        gatherd.connect(proxy.address, shared_memory=False, timeout=30) as client,
    ):
        writes = client.tensor("marked").lazy.assign(position, 7), position.lazy.assign(0, 1)
        lost = lose_the_answer(proxy, lambda: client.run(*writes), lambda: ring[0] == 7)
        assert lost.result() == (None, None)
    gd.drop(ring)


def test_a_write_that_fails_takes_no_other_with_it(tmp_path):
    with (
        Server("--memory-limit=80MiB", f"--data-dir={tmp_path}") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        ThreadPoolExecutor() as pool,
    ):
        large, counter = gd.put(np.zeros(48 * MIB, np.uint8)), gd.put(np.zeros(1), "counter")
        twin = gd.put(large)
        adders = [
            pool.submit(lambda: [counter.index_add_(0, [0], [1]) for _ in range(100)])
            for _ in range(3)
        ]
        while not all(adder.done() for adder in adders):
            with pytest.raises(gatherd.ResourceExhaustedError, match="shares its bytes"):
                twin[0] = 1
        assert counter[0] == 300


def test_a_limit_on_file_sizes_counts_as_a_full_disk(tmp_path):
    with Server(f"--data-dir={tmp_path}") as server, gatherd.connect(server.address) as gd:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
        with pytest.raises(gatherd.ResourceExhaustedError) as raised:
            gd.put(np.zeros(MIB), "large")
        assert (raised.value.reason, gd.put([1], "small")[0]) == ("disk_full", 1)


@pytest.fixture
def restartable(tmp_path):
    """A server that loads "marked" and "other", and a function that restarts it."""
    for name in ("marked", "other"):
        np.save(tmp_path / f"{name}.npy", np.zeros((2, 2)))
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(Server(f"--load={tmp_path}")).address

        def restart():
            stack.close()
            stack.enter_context(Server(f"--load={tmp_path}", listen=address))

        yield address, restart


def test_a_write_is_not_retried_across_a_restart(restartable):
    address, restart = restartable
    with (
        Proxy(address) as proxy,
        gatherd.connect(address) as gd,
        gatherd.connect(proxy.address, shared_memory=False, timeout=30) as client,
    ):
        far = client.tensor("marked")
        lost = lose_the_answer(
            proxy, lambda: far.assign(0, 1), lambda: gd.tensor("marked")[0, 0] == 1, restart
        )
        assert lost.exception().reason == "restarted"
        assert gd.tensor("marked")[0, 0] == 0


@pytest.mark.parametrize("shared_memory", [True, False])
def test_handles_that_saw_writes_never_go_on_with_the_old_rows(restartable, shared_memory):
    address, restart = restartable
    ids = np.array([0])
    with gatherd.connect(address, shared_memory=shared_memory, timeout=30) as gd:
        writer, reader, other = gd.tensor("marked"), gd.tensor("marked"), gd.tensor("other")
        assert reader[ids][0, 0] == 0
        writer[0] = 1
        assert reader[ids][0, 0] == 1
        late, copy = gd.tensor("marked"), pickle.loads(pickle.dumps(writer))
        restart()
        for handle in (writer, reader, late, copy):
            for use in (lambda h: h[ids], lambda h: h.tril(), lambda h: h.assign(1, 1)):
                with pytest.raises(gatherd.FailedPreconditionError, match="were lost") as raised:
                    use(handle)
                assert raised.value.reason == "writes_lost"
        other[0] = 2
        assert (other[0, 0], gd.tensor("marked")[0, 0]) == (2, 0)


def test_replicas_and_read_only_tokens_refuse_writes(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(2))
    (tmp_path / "read").write_text("reader")
    (tmp_path / "write").write_text("writer")
    tokens = f"--read-token-file={tmp_path / 'read'}", f"--token-file={tmp_path / 'write'}"
    for flags, reason in ((tokens, "read_only_token"), (["--replica"], "replica")):
        with (
            Server(f"--load={tmp_path}", *flags) as server,
            gatherd.connect(server.address, token="reader") as gd,
        ):
            with pytest.raises(gatherd.Error) as raised:
                gd.tensor("x")[0] = 1
            assert (raised.value.reason, gd.tensor("x")[0]) == (reason, 0)
