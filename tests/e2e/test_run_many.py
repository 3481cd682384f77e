"""RunMany, through stock stubs."""

import contextlib
import itertools
import queue

import grpc
import numpy as np
import pytest

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used
from support.stock import pb, pb_grpc, request

TABLE = arange(50, 6)


class Stream(contextlib.AbstractContextManager):
    def __init__(self, stub):
        self._batches = queue.Queue()
        self.call = stub.RunMany(iter(self._batches.get, None))
        self.messages = (message for batch in self.call for message in batch.messages)

    def send(self, *messages):
        self._batches.put(pb.RunManyRequest(messages=messages))

    def answers(self, count):
        """Maps ids to results, or to the outcomes of failures."""
        parts, answers = {}, {}
        while len(answers) < count:
            message = next(self.messages)
            parts.setdefault(message.id, []).append(message)
            if message.HasField("outcome"):
                outcome, types, data = stock.read_answer(parts.pop(message.id))
                answers[message.id] = stock.to_array(types[0], data) if types else outcome
        return answers

    def __exit__(self, *_):
        self._batches.put(None)


@pytest.fixture(autouse=True)
def table(gd):
    gd.put(TABLE, name="many")
    yield
    gd.drop("many")


def lookup(number, ids, step):
    inputs = [{"resident": {"name": "many"}}, {"streamed": stock.type_of(ids)}]
    return {"id": number, "request": request(inputs, step), "chunk": ids.tobytes()}


def upload(number, array):
    program = request([{"streamed": stock.type_of(array)}])
    return {"id": number, "request": program, "more": True, "ask_first": True}


def test_requests_of_one_batch_get_what_each_would_alone(stub):
    steps = [
        {"index": {"key": [{"array": 1}]}},
        {"index": {"key": [{"array": 1}]}, "convention": "CONVENTION_TORCH"},
        {"index": {"key": [{"ellipsis": {}}, {"array": 1}]}},
        {"index_select": {"dim": 0, "index": 1}},
        {"index_select": {"dim": 0, "index": 1}, "convention": "CONVENTION_TORCH"},
        {"index_select": {"dim": 1, "index": 1}},
        {"gather": {"dim": 0, "index": 1}},
    ]
    shapes, dtypes = [(), (0,), (1,), (4,), (2, 6), (50,)], [np.int64, np.int32, np.uint8]
    rng = np.random.default_rng(1)

    def draw(options):
        return options[rng.integers(len(options))]

    with Stream(stub) as stream:
        for _ in range(150):
            kinds = [(draw(steps), draw(shapes), draw(dtypes)) for _ in range(2)]
            low, high = draw([(0, 2), (0, 6), (-6, 6), (0, 52)])
            messages = []
            for number in range(1, rng.integers(3, 45)):
                step, shape, dtype = draw(kinds)
                messages.append(lookup(number, rng.integers(low, high, shape).astype(dtype), step))
            stream.send(*messages)
            together = stream.answers(len(messages))
            for message in messages:
                stream.send(message)
                ((number, alone),) = stream.answers(1).items()
                if isinstance(alone, np.ndarray):
                    assert_same(together[number], alone)
                else:
                    assert (together[number].code, together[number].message) == (
                        alone.code,
                        alone.message,
                    )


def test_lookups_that_run_as_one_are_counted_singly():
    with (
        Server("--metrics-listen=127.0.0.1:0") as server,
        grpc.insecure_channel(server.address) as channel,
        gatherd.connect(server.address) as gd,
        Stream(pb_grpc.TensorServiceStub(channel)) as stream,
    ):
        gd.put(TABLE, name="many")
        stream.send(
            *(lookup(n, np.array([n]), {"index_select": {"index": 1}}) for n in range(1, 41))
        )
        for number, rows in stream.answers(40).items():
            assert_same(rows, TABLE[[number]])
        metrics, labels = server.metrics(), 'device="cpu",op="index_select"'
        assert metrics[f'gatherd_requests_total{{{labels},status="OK"}}'] == 40
        assert metrics[f"gatherd_returned_bytes_total{{{labels}}}"] == TABLE[:40].nbytes


def test_uploads_interleave_and_one_is_cancelled_alone(stub, gd):
    before, arrays = memory_used(gd), {n: np.arange(n << 18) for n in (1, 2, 3)}
    with Stream(stub) as stream:
        stream.send(*(upload(n, array) for n, array in arrays.items()))
        assert {next(stream.messages).id for _ in arrays} == set(arrays)
        for half in 0, 1:
            for number, array in arrays.items():
                chunk = np.split(array, 2)[half].tobytes()
                stream.send({"id": number, "chunk": chunk, "more": half == 0})
            stream.send({"id": 2 + 9 * half, "cancel": True})
        answers = stream.answers(3)
    assert answers.pop(2).code == grpc.StatusCode.CANCELLED.value[0]
    for number, result in answers.items():
        assert_same(result, arrays[number])
    eventually(lambda: memory_used(gd) == before)


def test_a_stream_that_ends_is_first_answered(stub):
    with Stream(stub) as stream:
        stream.send(
            upload(1, TABLE), lookup(2, np.zeros(500_000, int), {"index_select": {"index": 1}})
        )
    answers = stream.answers(2)
    assert "set `more`" in answers[1].message
    assert_same(answers[2], TABLE[[0] * 500_000])
    assert stream.call.code() == grpc.StatusCode.OK


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([{"request": {}}], "must set `id`"),
        ([upload(1, TABLE) | {"ask_first": False}], "must set `ask_first`"),
        ([upload(1, TABLE)] * 2, "two requests have the id 1"),
        ([upload(n + 1, TABLE) for n in range(257)], "257 requests under way"),
    ],
)
def test_messages_that_make_no_sense_end_the_stream(stub, gd, messages, words):
    before = memory_used(gd)
    with Stream(stub) as stream:
        stream.send(*messages)
        with pytest.raises(grpc.RpcError, match=words):
            list(stream.messages)
    eventually(lambda: memory_used(gd) == before)


def test_a_drain_lets_an_upload_end_but_no_request_begin():
    with (
        Server() as server,
        grpc.insecure_channel(server.address) as channel,
        Stream(pb_grpc.TensorServiceStub(channel)) as stream,
    ):
        stream.send(upload(1, TABLE))
        next(stream.messages)
        server.process.terminate()
        ping = pb_grpc.TensorServiceStub(channel).Run
        eventually(lambda: ping.future(pb.RunRequest()).code() == grpc.StatusCode.UNAVAILABLE)
        stream.send(upload(2, TABLE))
        assert stream.answers(1)[2].reason == pb.REASON_SHUTTING_DOWN
        stream.send({"id": 1, "chunk": TABLE.tobytes()})
        assert_same(stream.answers(1)[1], TABLE)


def test_a_request_too_large_to_parse_fails_alone():
    with (
        Server("--max-message-size=4MiB") as server,
        grpc.insecure_channel(server.address) as channel,
        Stream(pb_grpc.TensorServiceStub(channel)) as stream,
    ):
        stream.send(upload(1, TABLE))
        next(stream.messages)
        huge = pb.RunRequest.FromString(b"\x0a\x00" * 1_100_000)
        stream.send({"id": 2, "request": huge}, {"id": 1, "chunk": TABLE.tobytes()})
        answers = stream.answers(2)
        assert "16 times --max-message-size" in answers[2].message
        assert_same(answers[1], TABLE)


def test_other_requests_do_not_hide_an_upload_that_has_stalled():
    def keep_asking():
        for number in itertools.count(2):
            stream.send({"id": number, "request": {}})
            stream.answers(1)

    with (
        Server("--stall-timeout=0.5") as server,
        grpc.insecure_channel(server.address) as channel,
        Stream(pb_grpc.TensorServiceStub(channel)) as stream,
    ):
        stream.send(upload(1, TABLE))
        with pytest.raises(grpc.RpcError, match="--stall-timeout"):
            keep_asking()
