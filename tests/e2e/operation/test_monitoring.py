"""Metrics, logs, the environment and the drain."""

import fcntl
import os
import queue
import re
import subprocess

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gatherd
from support import stock
from support.arrays import arange
from support.servers import SERVER, Server, eventually, memory_used, refusal
from support.standins import StandInServer
from support.stock import inline, pb, pb_grpc, request

X = arange(3, 3)
HOSTILE = 'x"}\n{"level":"error"\x1b[2J{}%v\u2028'


def test_metrics():
    with (
        StandInServer("--metrics-listen=127.0.0.1:0", "--memory-limit=1GiB") as server,
        gatherd.connect(server.address) as gd,
    ):
        x = gd.put(X, name="x", device="cuda:0")
        x.tril(), x.tril(), gd.triu(X)
        for bad in (lambda: x[[9]], lambda: gd.triu(X, device=HOSTILE), lambda: gd.tensor(HOSTILE)):
            with pytest.raises(gatherd.Error):
                bad()
        gd.explain(gd.lazy(X).tril(device="npu:1"))  # Starts its worker.
        server.kill_worker(gd, "npu:1")
        metrics = server.metrics()

    expected = {
        'requests_total{device="cuda:0",op="tril",status="OK"}': 2,
        'requests_total{device="cuda:0",op="index",status="OUT_OF_RANGE"}': 1,
        'requests_total{device="cpu",op="triu",status="NOT_FOUND"}': 1,
        'request_duration_seconds_count{device="cuda:0",op="tril"}': 2,
        'received_bytes_total{device="cuda:0",op="put"}': X.nbytes,
        'returned_bytes_total{device="cuda:0",op="tril"}': 2 * X.nbytes,
        'memory_limit_bytes{device="cpu"}': 2**30,
        'worker_restarts_total{device="npu:1"}': 1,
        'device_ready{device="cuda:0"}': 1,
        "resident_tensors": 1,
        "resident_bytes": X.nbytes,
    }
    assert {name: metrics.get(f"gatherd_{name}") for name in expected} == expected
    assert not any("level" in name for name in metrics)


def test_an_error_carries_the_id_of_its_line_in_the_log(server, gd, stub):
    def line_of(request_id):
        def find():
            return [x for x in server.logged("request failed") if x["request_id"] == request_id]

        eventually(find)
        return find()[0]

    for bad, op in [(lambda: gd.tensor(HOSTILE), "tensor"), (lambda: gd.index(X, [5]), "index")]:
        with pytest.raises(gatherd.Error) as failure:
            bad()
        line = line_of(failure.value.request_id)
        assert (line["op"], line["error"], line["level"]) == (op, str(failure.value), "info")
    assert "\x1b" not in server.errors()

    failed = stub.Run.future(request([inline(X[0])], {"tril": {}}))
    request_id = dict(failed.trailing_metadata())["gatherd-request-id"]
    assert line_of(request_id)["status"] == "INVALID_ARGUMENT"


def test_a_log_that_nobody_reads_stalls_nothing():
    command = [SERVER, "--cpu-only", "--listen=127.0.0.1:0", f"--owner={os.getpid()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        with gatherd.connect(process.stdout.readline().split()[-1].decode(), timeout=30) as gd:
            for _ in range(2000):
                with pytest.raises(IndexError):
                    gd.index(X, 9)
        process.terminate()
        assert process.wait(30) == 0


def test_a_log_that_nobody_reads_hides_no_failure(tmp_path):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as full:
        full.write(bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
        command = [SERVER, "--cpu-only", "--listen=127.0.0.1:0", f"--load={tmp_path}/none.npy"]
        assert subprocess.run(command, stderr=full, timeout=30).returncode == 1


def test_what_protobuf_has_to_say_is_json_too(server):
    message = pb.GetTensorRequest(ref={"name": "?"}).SerializeToString().replace(b"?", b"\xff")
    with grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary("/gatherd.v1.TensorService/GetTensor").future(message)
        assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
    eventually(lambda: any("UTF-8" in line["text"] for line in server.logged("a library reports")))
    assert "[libprotobuf" not in server.errors()


def test_flags_come_from_the_environment_unless_given(tmp_path):
    sockets = [f"unix:{tmp_path}/a", f"unix:{tmp_path}/b"]
    env = os.environ | {"GATHERD_MEMORY_LIMIT": "64MiB", "GATHERD_LISTEN": ",".join(sockets)}
    with Server(listen=None, env=env) as server, gatherd.connect(sockets[1]) as gd:
        assert server.addresses == sockets
        assert gd.devices()[0].memory_limit == 64 * 2**20
    with Server("--memory-limit=1.5GiB", env=env) as server, gatherd.connect(server.address) as gd:
        assert gd.devices()[0].memory_limit == 1.5 * 2**30
    assert "GATHERD_MAX_STEPS" in refusal(env=env | {"GATHERD_MAX_STEPS": "many"})
    public = {"GATHERD_LISTEN": "0.0.0.0:0", "GATHERD_INSECURE": "false"}
    assert "--insecure" in refusal(env=public)


@pytest.mark.parametrize("size", ["1MiB", "4MB", "2GiB", "-8MiB", "8iB", "MiB", "nan", "1e99"])
def test_a_bad_size_is_told_its_range(size):
    complaint = f'--max-message-size: "{size}" is not a size from 4MiB to 2047MiB'
    assert complaint in refusal(f"--max-message-size={size}")


def test_the_manual_lists_every_flag():
    flags = set(
        re.findall(r"^ +(--[a-z-]+)", subprocess.check_output([SERVER, "-h"], text=True), re.M)
    )
    manual = (stock.ROOT / "docs" / "configuration.md").read_text()
    assert len(flags) > 20
    assert {flag for flag in flags if f"`{flag}" not in manual} <= {"--version"}


@pytest.mark.parametrize("finishes", [True, False])
def test_sigterm_lets_requests_in_hand_finish_for_a_while(finishes):
    with (
        Server(f"--drain-timeout={60 if finishes else 1}") as server,
        gatherd.connect(server.address, shared_memory=False) as gd,
        grpc.insecure_channel(server.address) as channel,
    ):
        stub, messages = pb_grpc.TensorServiceStub(channel), queue.Queue()
        tril = request([{"streamed": stock.type_of(X)}], {"tril": {}})
        messages.put(pb.RunStreamRequest(request=tril, more=True))
        answers = stub.RunStream(iter(messages.get, None))
        eventually(lambda: memory_used(gd) > 0)
        server.process.terminate()
        if finishes:
            health, ask = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
            eventually(
                lambda: health.Check(ask).status == health_pb2.HealthCheckResponse.NOT_SERVING
            )
            assert stub.Run.future(request([inline(X)])).code() == grpc.StatusCode.UNAVAILABLE
            messages.put(pb.RunStreamRequest(chunk=X.tobytes()))
            assert stock.read_answer(answers)[2] == np.tril(X).tobytes()
        assert server.process.wait(30) == 0
        assert (
            bool(server.logged("cancelling the requests that outlasted --drain-timeout"))
            != finishes
        )
        messages.put(None)
