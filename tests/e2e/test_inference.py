"""The Open Inference Protocol, through Triton's own client and load tool."""

import csv
import json
import os
import queue
import re
import subprocess

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient import utils

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.servers import Server, eventually, memory_used

Refused = utils.InferenceServerException

X = arange(4, 5)
IDS = np.array([3, 0, -1])
BAGS = {"indices": np.array([3, 0, 1]), "offsets": np.array([0, 2], np.int32)}
WIDE = arange(8, 1 << 14)
TOKEN = {"authorization": "Bearer reader"}

# The op, its inputs beside the data, its parameters and its result.
CALLS = [
    ("index", {"index0": IDS}, {}, X[IDS]),
    ("index", {"index0": X > 6}, {}, X[X > 6]),
    ("index", {"index1": IDS.astype(np.int8)}, {}, X[:, IDS]),
    ("index", {"index1": IDS, "index0": IDS[:, None]}, {}, X[IDS[:, None], IDS]),
    ("index", {"index0": np.array(1), "index1": np.array(2)}, {}, X[1, 2]),
    ("index_select", {"index": IDS}, {}, X[IDS]),
    ("index_select", {"index": IDS}, {"dim": -1, "convention": "numpy"}, X[:, IDS]),
    ("index_select", {"index": IDS[:0]}, {}, X[:0]),
    ("gather", {"index": IDS[None]}, {"dim": 1}, X[:, IDS]),
    ("tril", {}, {"device": "cpu"}, np.tril(X)),
    ("tril", {}, {"diagonal": -1}, np.tril(X, -1)),
    ("triu", {}, {"diagonal": 2}, np.triu(X, 2)),
    ("embedding_bag", BAGS, {}, [(X[3] + X[0]) / 2, X[1]]),
    ("embedding_bag", BAGS, {"padding_idx": 0, "include_last_offset": True}, X[3:]),
    ("embedding_bag", {"indices": np.array([[0, 2], [3, 1]])}, {"mode": "max"}, X[2:]),
    (
        "embedding_bag",
        BAGS | {"per_sample_weights": np.array([2, -1, 0.5], np.float32)},
        {"mode": "sum", "include_last_offset": False},
        [2 * X[3] - X[0], X[1] / 2],
    ),
]


@pytest.fixture(scope="module")
def server():
    env = os.environ | {"GATHERD_TOKEN": "writer", "GATHERD_READ_TOKEN": "reader"}
    with Server("--max-message-size=4MiB", "--max-rank=4", "--max-inputs=8", env=env) as running:
        with gatherd.connect(running.address, token="writer") as gd:
            gd.put(X, name="a.b:c")
            gd.put(IDS, name="ids")
            gd.put(WIDE, name="wide")
            gd.put(X.astype(np.complex64), name="complex")
        yield running


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, utils.np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def output_of(result):
    return result.as_numpy("output").copy()


def sent(name="data", datatype="FP32", shape=(1, 1), **fields):
    return {"name": name, "datatype": datatype, "shape": shape, **fields}


def infer_message(server, **fields):
    """Sends what tritonclient's own classes would not."""
    with grpc.insecure_channel(server.address) as channel:
        stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        message = triton.service_pb2.ModelInferRequest(**{"model_name": "tril", **fields})
        return triton.InferResult(stub.ModelInfer(message, metadata=TOKEN.items()))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("mode", ["unary", "async", "stream"])
def test_every_op(client, mode, resident):
    answers = queue.Queue()

    def collect(result, error):
        answers.put(error or result)

    if mode == "stream":
        client.start_stream(collect, headers=TOKEN)
    for n, (op, arrays, parameters, _) in enumerate(CALLS):
        call = {
            "model_name": f"a.b:c.{op}" if resident else op,
            "inputs": inputs(**arrays) if resident else inputs(**arrays, data=X),
            "parameters": parameters,
            "request_id": str(n),
        }
        if mode == "unary":
            answers.put(client.infer(**call, headers=TOKEN, priority=1, timeout=9, sequence_id=1))
        elif mode == "async":
            outputs = [triton.InferRequestedOutput("output")]
            client.async_infer(**call, callback=collect, headers=TOKEN, outputs=outputs)
        else:
            client.async_stream_infer(**call, enable_empty_final_response=True)
    results = [answers.get(timeout=60) for _ in CALLS]
    client.stop_stream()
    if mode == "stream":
        for result in results:
            assert result.get_response().parameters["triton_final_response"].bool_param
    by_id = {result.get_response().id: output_of(result) for result in results}
    for n, (*_, expected) in enumerate(CALLS):
        assert_same(by_id[str(n)], expected)


@pytest.mark.parametrize(
    ("dtype", "field"),
    [
        (np.bool_, "bool"),
        *((dtype, "int") for dtype in (np.int8, np.int16, np.int32)),
        *((dtype, "uint") for dtype in (np.uint8, np.uint16, np.uint32)),
        (np.int64, "int64"),
        (np.uint64, "uint64"),
        (np.float32, "fp32"),
        (np.float64, "fp64"),
        (np.float16, None),
        (ml_dtypes.bfloat16, None),
    ],
)
def test_every_datatype_raw_and_typed(server, client, dtype, field):
    x = (arange(3, 3, dtype=np.int64) - 4).astype(dtype)
    datatype = utils.np_to_triton_dtype(x.dtype)
    model = f"tril:{datatype}"
    assert client.get_model_metadata(model, headers=TOKEN).inputs[0].datatype == datatype
    config = client.get_model_config(model, headers=TOKEN, as_json=True)["config"]
    assert config["input"][0]["data_type"] == f"TYPE_{datatype}"
    assert_same(output_of(client.infer(model, inputs(data=x), headers=TOKEN)), np.tril(x))
    if field:
        contents = {f"{field}_contents": x.ravel().tolist()}
        typed = sent(datatype=datatype, shape=x.shape, contents=contents)
        assert_same(output_of(infer_message(server, inputs=[typed])), np.tril(x))


def test_descriptions(client):
    assert client.get_server_metadata(headers=TOKEN).name == "gatherd"
    metadata = client.get_model_metadata("wide.index_select", "1", headers=TOKEN)
    assert [(t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)] == [
        ("index", "INT64", [-1]),
        ("output", "FP32", [-1, WIDE.shape[1]]),
    ]
    names = [model.name for model in client.get_model_repository_index(headers=TOKEN).models]
    ops = ["index", "index_select", "gather", "tril", "triu", "embedding_bag"]
    models = {"": ops, "a.b:c.": ops, "ids.": ops[:3], "wide.": ops}
    assert names == [prefix + op for prefix in models for op in models[prefix]]
    assert all(client.is_model_ready(name, headers=TOKEN) for name in names)
    for name, message in [
        ("sort", "no model"),
        ("gone.tril", "no tensor"),
        ("complex.tril", "complex64"),
        ("ids.tril", "needs a rank of at least 2"),
        ("ids.embedding_bag", "needs a matrix of floats, but the data is int64 of rank 1"),
        ("embedding_bag:INT32", "needs a matrix of floats"),
    ]:
        assert not client.is_model_ready(name, headers=TOKEN)
        with pytest.raises(Refused, match=message):
            client.get_model_metadata(name, headers=TOKEN)


def test_embedding_bag_describes_its_inputs(client):
    def described(model):
        metadata = client.get_model_metadata(model, headers=TOKEN)
        return [(t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)]

    lists = [("indices", "INT64", [-1]), ("offsets", "INT64", [-1])]
    assert described("a.b:c.embedding_bag") == [
        *lists,
        ("per_sample_weights", "FP32", [-1]),
        ("output", "FP32", [-1, 5]),
    ]
    assert described("embedding_bag:BF16") == [
        ("data", "BF16", [-1, -1]),
        *lists,
        ("per_sample_weights", "BF16", [-1]),
        ("output", "BF16", [-1, -1]),
    ]
    config = client.get_model_config("embedding_bag", headers=TOKEN).config
    assert [t.name for t in config.input if t.optional] == ["offsets", "per_sample_weights"]


ONE = sent(contents={"fp32_contents": [1]})
SHARED = {"shared_memory_region": {"string_param": "region"}}


def index(name, *values):
    return sent(name, "INT64", [len(values)], contents={"int64_contents": values})


def select(*values):
    return {"model_name": "wide.index_select", "inputs": [index("index", *values)]}


def pool(*offsets, **parameters):
    bags = [index("indices", 0, 1), index("offsets", *offsets)]
    return {"model_name": "wide.embedding_bag", "inputs": bags, "parameters": parameters}


REFUSALS = {
    "NOT_FOUND": [
        ({"model_name": "sort"}, 'no model "sort"'),
        ({"model_name": "tril:BYTES"}, "no model"),
        ({"model_name": "gone.tril"}, 'no tensor named "gone"'),
        ({"model_version": "2"}, 'no version "2"'),
        ({"inputs": [ONE], "parameters": {"device": {"string_param": "cuda:7"}}}, "cuda:7"),
    ],
    "INVALID_ARGUMENT": [
        ({}, 'input "data" is missing'),
        ({"model_name": "wide.index"}, "the key is missing"),
        ({"inputs": [ONE, ONE]}, "sent twice"),
        ({"model_name": "wide.tril", "inputs": [ONE]}, 'no input "data"'),
        ({"model_name": "wide.index", "inputs": [index("index0"), index("index00")]}, "index00"),
        ({"model_name": "tril:INT8", "inputs": [ONE]}, "is FP32, but the model takes INT8"),
        ({"model_name": "complex.tril"}, "complex64"),
        ({"inputs": [sent(datatype="BYTES")]}, 'datatype is "BYTES"'),
        ({"inputs": [sent(shape=[-1, 1])]}, 'input "data": .*-1'),
        ({"inputs": [sent()], "raw_input_contents": [b"123"]}, r'input "data": .*\b3\b'),
        ({"inputs": [sent()], "raw_input_contents": [b"1234"] * 2}, "2 raw_input_contents"),
        ({"inputs": [ONE], "raw_input_contents": [b"1234"]}, "it has contents"),
        ({"inputs": [sent(shape=[1 << 20] * 2)]}, "it has 0 values"),
        ({"inputs": [ONE | {"datatype": "FP64"}]}, "belong in fp64_contents"),
        ({"inputs": [ONE | {"datatype": "FP16"}]}, "belong in raw_input_contents"),
        ({"inputs": [sent(datatype="INT8", contents={"int_contents": [128]})]}, "128.*int8"),
        ({"inputs": [ONE], "outputs": [{"name": "y"}]}, 'output "y"'),
        ({"inputs": [ONE], "outputs": [{"name": "output"}] * 2}, "more than once"),
        ({"inputs": [ONE], "parameters": {"dim": {"int64_param": 1}}}, '"dim": .*not take'),
        ({"inputs": [ONE], "parameters": {"diagonal": {"string_param": "1"}}}, "int64"),
        ({"inputs": [ONE], "parameters": {"device": {"int64_param": 0}}}, "a string"),
        ({"inputs": [ONE], "parameters": {"convention": {"string_param": "jax"}}}, "torch"),
        ({"model_name": "wide.embedding_bag"}, 'input "indices" is missing'),
        (pool(0, 3), r"offsets\[1\] is 3"),
        (pool(0, mode={"int64_param": 1}), '"mode": it must be "sum", "mean" or "max"'),
        (pool(0, include_last_offset={"int64_param": 1}), "must be a bool"),
        (pool(0, padding_idx={"string_param": "0"}), '"padding_idx": it must be an int64'),
        (pool(0, max_norm={"double_param": 1}), "only mode, include_last_offset, padding_idx, dev"),
        (select(0) | {"parameters": {"mode": {"string_param": "sum"}}}, "only dim, device and"),
    ],
    "OUT_OF_RANGE": [
        (select(0, 8), r"index\[1\] is 8"),
        (select(-1) | {"parameters": {"convention": {"string_param": "torch"}}}, "is -1"),
    ],
    "UNIMPLEMENTED": [
        ({"inputs": [sent(parameters=SHARED)]}, "shared_memory_region"),
        ({"inputs": [ONE], "outputs": [{"name": "output", "parameters": SHARED}]}, "shared_mem"),
    ],
    "RESOURCE_EXHAUSTED": [
        (select(*[0] * 65), "--max-message-size"),
        ({"raw_input_contents": [bytes(5 << 20)]}, "larger than max"),
        ({"inputs": [ONE | {"shape": [1] * 5}]}, "--max-rank"),
        ({"inputs": [ONE] * 9}, "--max-inputs"),
        ({"model_name": "wide.index", "inputs": [index("index2147483647")]}, "--max-key-items"),
    ],
}


@pytest.mark.parametrize(
    ("code", "fields", "message"),
    [
        pytest.param(code, fields, message, id=message)
        for code, cases in REFUSALS.items()
        for fields, message in cases
    ],
)
def test_refusals(server, code, fields, message):
    with pytest.raises(grpc.RpcError) as raised:
        infer_message(server, **fields)
    assert raised.value.code().name == code
    assert re.search(message, raised.value.details())


def test_a_stream_goes_on_after_an_error(server, client):
    answers = queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result), headers=TOKEN)
    for ids in (np.array([8]), IDS):
        client.async_stream_infer("wide.index_select", inputs(index=ids))
    error, result = answers.get(timeout=60), answers.get(timeout=60)
    client.stop_stream()
    assert_same(output_of(result), WIDE[IDS])
    request_id = re.fullmatch(r"OUT_OF_RANGE: .* is 8.* \(request (\w+)\)", error.message())[1]
    eventually(lambda: request_id in server.errors())


def test_an_error_on_a_stream_is_marked_as_the_last_answer_too(server):
    with grpc.insecure_channel(server.address) as channel:
        stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)
        requests = iter([triton.service_pb2.ModelInferRequest(model_name="none")])
        [answer] = stub.ModelStreamInfer(requests, metadata=TOKEN.items())
    assert answer.error_message
    assert answer.infer_response.parameters["triton_final_response"].bool_param


def test_only_the_probes_need_no_token(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    for call in (
        client.get_server_metadata,
        client.get_model_repository_index,
        lambda: client.is_model_ready("wide.tril"),
        lambda: client.get_model_metadata("wide.tril"),
        lambda: client.get_model_config("wide.tril"),
        lambda: client.infer("wide.tril", [], headers={"authorization": "Bearer wrong"}),
    ):
        with pytest.raises(Refused, match="UNAUTHENTICATED"):
            call()
    errors = queue.Queue()
    client.start_stream(lambda result, error: errors.put(error))

    assert errors.get(timeout=60).status() == "StatusCode.UNAUTHENTICATED"
    client.stop_stream()


def test_a_draining_server_is_live_but_not_ready():
    with (
        Server("--drain-timeout=60") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        grpc.insecure_channel(server.address) as channel,
        triton.InferenceServerClient(server.address) as client,
    ):
        # A request that lacks its input keeps the drain going.
        messages, tril = queue.Queue(), stock.request([{"streamed": stock.type_of(X)}])
        messages.put(stock.pb.RunStreamRequest(request=tril, more=True))
        held = stock.pb_grpc.TensorServiceStub(channel).RunStream(iter(messages.get, None))
        eventually(lambda: memory_used(gd) > 0)
        server.process.terminate()
        eventually(lambda: not client.is_server_ready())
        assert client.is_server_live()
        with pytest.raises(Refused, match="UNAVAILABLE"):
            client.infer("tril", inputs(data=X))
        held.cancel()
        messages.put(None)
        assert server.process.wait(30) == 0


@pytest.mark.extras
@pytest.mark.parametrize(
    "flags",
    [
        "-m a.b:c.index_select --input-data ids.json --request-parameter dim:1:int",
        "-m tril:FP16 --shape data:16,16 --async --streaming",
    ],
)
def test_perf_analyzer_completes_a_concurrency_sweep(server, flags, tmp_path):
    # 4 is in range only along dim 1.
    data = {"data": [{"index": {"content": [4, 0], "shape": [2]}}]}
    (tmp_path / "ids.json").write_text(json.dumps(data))
    command = ["perf_analyzer", "-i", "grpc", "-u", server.address, *flags.split()]
    command += [
        "-H",
        "authorization:Bearer reader",
        "--concurrency-range",
        "1:2",
        "-f",
        "sweep.csv",
    ]
    # On a busy machine a timed window may be empty, and timings may never settle.
    command += ["--measurement-mode", "count_windows", "--stability-percentage", "100000"]
    failures = len(server.logged("request failed"))
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    rows = list(csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines()))
    assert sorted(row["Concurrency"] for row in rows) == ["1", "2"]
    assert all(float(row["Inferences/Second"]) > 0 for row in rows)
    assert len(server.logged("request failed")) == failures
