"""The protocol through stock stubs with default channel settings, bad input included."""

import json
import queue
import random
import subprocess

import grpc
import numpy as np
import pytest

from support import stock
from support.arrays import arange, assert_same
from support.servers import eventually, memory_used
from support.stock import inline, pb, request

X = arange(2, 3)
TRIL = request([inline(X)], {"tril": {}})
Code = grpc.StatusCode


def floats(shape, size):
    return {"tensor": {"dtype": "DATA_TYPE_FLOAT32", "shape": shape, "data": bytes(size)}}


def stream(stub, *messages):
    return stub.RunStream(pb.RunStreamRequest(**message) for message in messages)


def assert_next_is_tril(responses):
    outcome, (result,), data = stock.read_answer(responses)
    assert outcome.code == 0
    assert_same(stock.to_array(result, data), np.tril(X))


def test_unary_ops(stub):
    ids = np.array([2, 0], np.int32)
    key = [{"slice": {"step": -1}}, {"new_axis": {}}, {"array": 1}]
    for step, expected in [
        ({"index": {"key": key}}, X[::-1, None, ids]),
        ({"index_select": {"dim": 1, "index": 1}}, X[:, ids]),
        ({"tril": {"diagonal": 1}}, np.tril(X, 1)),
        ({"triu": {}}, np.triu(X)),
    ]:
        (result,) = stub.Run(request([inline(X), inline(ids)], step)).results
        assert_same(stock.to_array(result, result.data), expected)


def test_a_stream_carries_more_than_a_message_can(stub):
    x, ids = arange(5, 2**18), np.arange(5)[::-1]
    inputs = [{"streamed": stock.type_of(x)}, {"streamed": stock.type_of(ids)}]
    first = {"request": request(inputs, {"index_select": {"index": 1}}), "more": True}
    payload, step = x.tobytes() + ids.tobytes(), 999_983
    chunks = [
        {"chunk": payload[at : at + step], "more": True} for at in range(0, len(payload), step)
    ]
    responses = stream(stub, first, *chunks, {}, {"request": TRIL})
    outcome, (result,), data = stock.read_answer(responses)
    assert outcome.code == 0
    assert_same(stock.to_array(result, data), x[ids])
    assert_next_is_tril(responses)


def test_several_outputs_share_chunks(stub):
    x = arange(700_001, dtype=np.uint8)
    z = arange(70_001, dtype=np.complex128)
    program = request([inline(x), inline(z)], outputs=[{"value": n} for n in (0, 1, 0)])
    _, types, data = stock.read_answer(stream(stub, {"request": program}))
    assert len(types) == 3
    assert data == x.tobytes() + z.tobytes() + x.tobytes()


BAD_REQUESTS = [
    (request([floats([2**32, 2**32], 0)]), Code.INVALID_ARGUMENT, "overflows"),
    (request([floats([0, 2**40, 2**40], 0)]), Code.INVALID_ARGUMENT, "overflows"),
    (request([floats([-2, -3], 24)]), Code.INVALID_ARGUMENT, "negative extent"),
    (request([floats([2, 3], 20)]), Code.INVALID_ARGUMENT, "input 0: the data has 20 bytes"),
    (request([floats([2, 3], 28)]), Code.INVALID_ARGUMENT, "float32 (2, 3) takes 24"),
    (request([floats([2**40], 0)]), Code.INVALID_ARGUMENT, "the data has 0 bytes"),
    (request([floats([1] * 65, 4)]), Code.RESOURCE_EXHAUSTED, "65 dims"),
    (
        request([{"streamed": {"dtype": 12, "shape": [2**50]}}]),
        Code.RESOURCE_EXHAUSTED,
        "memory limit",
    ),
    (request([{"streamed": stock.type_of(X)}]), Code.INVALID_ARGUMENT, "chunks have 0 bytes"),
    (request([{"tensor": {}}]), Code.INVALID_ARGUMENT, "dtype is 0"),
    (request([{"tensor": {"dtype": 99}}]), Code.INVALID_ARGUMENT, "dtype is 99"),
    (request([{}]), Code.INVALID_ARGUMENT, "input 0: it is empty"),
    (request([{"resident": {}}]), Code.INVALID_ARGUMENT, "needs a name or an id"),
    (request([{"resident": {"name": "a\nb"}}]), Code.NOT_FOUND, r'named "a\nb"'),
    (request([{"resident": {"name": "a" + "é" * 9999}}]), Code.NOT_FOUND, 'é..."'),
    (request([{"resident": {"id": "guess"}}]), Code.NOT_FOUND, "unnamed tensor is gone"),
    (request([inline(X)], {}), Code.INVALID_ARGUMENT, "the step needs"),
    (request([inline(X)], {"tril": {}, "data": 1}), Code.INVALID_ARGUMENT, "reads value 1"),
    (
        request([inline(X)], {"index_select": {"index": 2**32 - 1}}),
        Code.INVALID_ARGUMENT,
        "reads value",
    ),
    *(
        (request([inline(X)], {"embedding_bag": fields}), Code.INVALID_ARGUMENT, message)
        for fields, message in [
            ({"indices": 7}, "reads value 7"),
            ({"offsets": 8}, "reads value 8"),
            ({"per_sample_weights": 9}, "reads value 9"),
            ({"mode": 4}, "mode is 4, but must be sum (1), mean (2) or max (3)"),
        ]
    ),
    (request([inline(X)], {"index": {"key": [{}]}}), Code.INVALID_ARGUMENT, "key[0] is empty"),
    (request([inline(X)], {"index": {"key": [{"integer": 2}]}}), Code.OUT_OF_RANGE, "key[0] is 2"),
    (request([inline(X)], {"tril": {}, "convention": 7}), Code.INVALID_ARGUMENT, "convention is 7"),
    (request([inline(X)], {"tril": {}, "device": "cuda:99"}), Code.NOT_FOUND, '"cuda:99"'),
    (
        request([inline(X)], *[{"tril": {}}] * 4097),
        Code.RESOURCE_EXHAUSTED,
        "step 4096: there are 4097",
    ),
    (
        request([inline(X)], outputs=[{"value": 1}]),
        Code.INVALID_ARGUMENT,
        "output 0: it is value 1",
    ),
    (request([inline(X)], outputs=[{"store": {}}]), Code.INVALID_ARGUMENT, "a name, or a lease"),
    (request([inline(X)], outputs=[{"store": {}}], lease="x"), Code.FAILED_PRECONDITION, "lease"),
    (request([inline(X)], outputs=[{"store": {"name": "n"}}] * 2), Code.INVALID_ARGUMENT, "too"),
    (
        request([inline(X)], outputs=[{"store": {"name": "n" * 1025}}]),
        Code.RESOURCE_EXHAUSTED,
        "1024",
    ),
    (
        request(
            [inline(X)],
            {"tril": {}},
            {"index": {"key": [{"integer": 9}]}},
            {"data": 9},
            outputs=[{"store": {"name": "n"}}],
        ),
        Code.OUT_OF_RANGE,
        "step 1: index: key[0] is 9",
    ),
]


@pytest.mark.parametrize(("bad", "code", "message"), BAD_REQUESTS, ids=[b[2] for b in BAD_REQUESTS])
def test_a_bad_request_changes_nothing_and_the_stream_goes_on(gd, stub, bad, code, message):
    before = [t.name for t in gd.tensors()], memory_used(gd)
    with pytest.raises(grpc.RpcError) as raised:
        stub.Run(bad)
    responses = stream(stub, {"request": bad}, {"request": TRIL})
    outcome, _, _ = stock.read_answer(responses)
    assert (raised.value.code(), raised.value.details()) == (code, outcome.message)
    assert outcome.code == code.value[0]
    assert message in outcome.message
    assert_next_is_tril(responses)
    eventually(lambda: ([t.name for t in gd.tensors()], memory_used(gd)) == before)


STREAMED = request([{"streamed": stock.type_of(X)}])


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        ([{"request": STREAMED, "chunk": bytes(20)}], "have 20 bytes"),
        ([{"request": STREAMED, "chunk": bytes(28)}], "more than the 24 bytes"),
        (
            [{"request": STREAMED, "chunk": bytes(28), "more": True}, {"more": True}, {}],
            "more than",
        ),
        ([{"request": STREAMED, "more": True}, {"request": TRIL}], "a new request came"),
        ([{"chunk": b"stray"}], "must set `request`"),
    ],
)
def test_bad_framing_costs_one_request(stub, messages, text):
    responses = stream(stub, *messages, {"request": TRIL})
    outcome, _, _ = stock.read_answer(responses)
    assert outcome.code == Code.INVALID_ARGUMENT.value[0]
    assert text in outcome.message
    assert_next_is_tril(responses)


def test_a_large_unary_result_points_to_the_stream(stub):
    rows = request(
        [inline(arange(1, 4096)), inline(np.zeros(16385, np.int8))], {"index_select": {"index": 1}}
    )
    with pytest.raises(grpc.RpcError, match="use RunStream"):
        stub.Run(rows)


def test_damaged_messages_never_stop_the_server(server, stub):
    key = [{"array": 1}, {"slice": {"start": 1, "step": 2}}, {"flag": True}]
    steps = [
        {"index": {"key": key}},
        {"data": 2, "tril": {}},
        {"data": 3, "index_select": {"index": 1}},
    ]
    valid = request([inline(arange(2, 3, 2)), inline(np.array([1, 0], np.int8))], *steps)
    rng, codes = random.Random(0), set()
    with grpc.insecure_channel(server.address) as channel:
        run = channel.unary_unary("/gatherd.v1.TensorService/Run")
        for _ in range(3000):
            message = bytearray(valid.SerializeToString())
            for _ in range(rng.randint(1, 3)):
                message[rng.randrange(len(message))] = rng.choice(
                    [0, 1, 2, 3, 255, rng.randrange(256)]
                )
            codes.add(run.future(bytes(message)).code())
    assert {Code.OK, Code.INVALID_ARGUMENT, Code.OUT_OF_RANGE} <= codes
    assert not codes & {Code.UNAVAILABLE, Code.INTERNAL, Code.UNKNOWN}
    assert stub.Run(valid).results


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_an_aborted_put_leaves_the_old_tensor(gd, stub, ending):
    old = gd.put(X, name="aborted")
    before = memory_used(gd)
    put = request(
        [{"streamed": stock.type_of(arange(2**20))}], outputs=[{"store": {"name": "aborted"}}]
    )
    messages = queue.Queue()
    messages.put(pb.RunStreamRequest(request=put, chunk=bytes(2**21), more=True))
    call = stub.RunStream(iter(messages.get, None))
    eventually(lambda: memory_used(gd) >= before + 2**22)
    if ending == "cancel":
        call.cancel()
    messages.put(None)
    eventually(lambda: memory_used(gd) == before)
    assert_same(old[...], X)
    assert gd.tensor("aborted").generation == old.generation
    gd.drop(old)


def test_a_lease_owns_its_unnamed_tensors(stub):
    lease = stub.OpenLease(pb.OpenLeaseRequest())
    (stored,) = stub.Run(
        request([inline(X)], outputs=[{"store": {}}], lease=next(lease).lease)
    ).stored
    ask = pb.GetTensorRequest(ref=stored.ref)
    assert stub.GetTensor(ask).tensor == stored
    lease.cancel()
    eventually(lambda: stub.GetTensor.future(ask).code() == Code.NOT_FOUND)


def test_thousands_of_tiny_deadlines_leak_nothing(gd, stub):
    handle = gd.put(arange(1024, 1024), name="hasty")
    before = memory_used(gd)
    program = request(
        [{"resident": {"name": "hasty"}}], {"index": {"key": [{"slice": {"step": 2}}]}}
    )
    rng, codes = random.Random(0), set()
    for _ in range(1500):
        codes.add(stub.Run.future(program, timeout=rng.uniform(0, 0.002)).code())
        call = stub.RunStream(
            iter([pb.RunStreamRequest(request=program)]), timeout=rng.uniform(0, 0.002)
        )
        codes.add(call.code())
    assert Code.DEADLINE_EXCEEDED in codes
    eventually(lambda: memory_used(gd) == before)
    assert_same(handle[1], arange(1024) + 1024)
    gd.drop(handle)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"index": {"key": [{"integer": 1}]}}, X[1]),
        ({"indexSelect": {"dim": 1, "index": 1}}, X[:, [2]]),
        ({"tril": {}}, np.tril(X)),
    ],
)
def test_grpcurl_works_through_reflection(server, step, expected):
    from google.protobuf import json_format

    def grpcurl(*args):
        return subprocess.check_output(["grpcurl", "-plaintext", *args], text=True)

    assert "gatherd.v1.TensorService" in grpcurl(server.address, "list")
    body = json_format.MessageToDict(request([inline(X), inline(np.array([2]))], {}))
    body["steps"] = [step]
    answer = grpcurl("-d", json.dumps(body), server.address, "gatherd.v1.TensorService/Run")
    (result,) = json_format.Parse(answer, pb.RunResponse()).results
    assert_same(stock.to_array(result, result.data), expected)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (request([inline(X)], outputs=[{"store": {}}], lease="x"), "LEASE_ENDED"),
        (request([inline(X)], arena="x"), "SHARED_MEMORY_GONE"),
        (request([{"resident": {"name": "none"}}]), "NO_SUCH_TENSOR"),
        (request([inline(X)], {"tril": {}, "device": "none"}), "NO_SUCH_DEVICE"),
        (request([inline(X)], {"gather": {"dim": 9}}), "INVALID_KEY"),
        (request([floats([1] * 65, 4)]), "PAST_LIMIT"),
        (request([{"streamed": {"dtype": 12, "shape": [2**50]}}]), "OUT_OF_MEMORY"),
    ],
)
def test_an_error_carries_its_reason(stub, bad, reason):
    outcome, _, _ = stock.read_answer(stream(stub, {"request": bad}))
    assert pb.Reason.Name(outcome.reason) == f"REASON_{reason}"
    with pytest.raises(grpc.RpcError) as raised:
        stub.Run(bad)
    assert dict(raised.value.trailing_metadata())["gatherd-reason"] == f"REASON_{reason}"


def test_python_has_the_reason_too(gd):
    with pytest.raises(KeyError) as unary:
        gd.tensor("none")
    with pytest.raises(KeyError) as streamed:
        gd.tril(X, device="none")
    assert (unary.value.reason, streamed.value.reason) == ("no_such_tensor", "no_such_device")
