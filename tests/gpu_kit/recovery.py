"""An illegal address fails its own request only, and service is soon back."""

import argparse
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import gatherd
from support import stock
from support.servers import BIN, Server, state_of

DEVICE = "cuda:0"
MARKED_SIZE = 7001  # As in faulting_worker.cc.
TARGET_SECONDS = 2.0
TABLE = np.arange(2**28, dtype=np.int32).reshape(-1, 256)  # 1 GiB.


def stand_by(address, started, done):
    """Checks lookups until `done`, and counts them. Unlike our client, a stub never retries."""
    rng = np.random.default_rng(0)
    count = 0
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub = stock.pb_grpc.TensorServiceStub(channel)
        while not done.is_set():
            ids = rng.integers(len(TABLE), size=64)
            inputs = [{"resident": {"name": "table"}}, stock.inline(ids)]
            request = stock.request(inputs, {"index_select": {"index": 1}})
            responses = stub.RunStream(iter([stock.pb.RunStreamRequest(request=request)]))
            outcome, _, data = stock.read_answer(responses)
            assert outcome.code == 0, outcome.message
            assert data == TABLE[ids].tobytes()
            count += 1
            started.set()
    return count


def fault_and_recover(table):
    """Returns the seconds from sending the marked request to its error, and to the next result."""
    start = time.monotonic()
    with pytest.raises(gatherd.DeviceError, match="CUDA error 700") as raised:
        table[:MARKED_SIZE, 0]
    failed = time.monotonic()
    last_row = table[-1]
    served = time.monotonic()
    assert np.array_equal(last_row, TABLE[-1])
    print(f"The marked request got DeviceError: {raised.value}")
    return failed - start, served - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="judge results, but not speed")
    args = parser.parse_args()
    started, done = threading.Event(), threading.Event()
    with (
        Server(devices=[f"--worker={BIN / 'faulting-worker'}"]) as server,
        gatherd.connect(server.address, timeout=120) as gd,
        ThreadPoolExecutor() as pool,
    ):
        table = gd.put(TABLE, name="table", device=DEVICE)
        bystander = pool.submit(stand_by, server.address, started, done)
        try:
            assert started.wait(60), bystander.result(0)
            to_error, to_service = fault_and_recover(table)
        finally:
            done.set()
        print(f"A bystander made {bystander.result()} lookups, and none failed.")
        assert np.array_equal(table[:], TABLE)
        # The request is rerun alone before it gets the blame, so it costs two workers.
        assert state_of(gd, DEVICE).restarts == 2

    where = "a stand-in (REHEARSAL)" if args.rehearse else "the GPU"
    print(f"With 1 GiB resident on {where}, the request failed after {to_error:.2f} s.")
    print(f"Service was back {to_service:.2f} s after the first fault (target {TARGET_SECONDS} s).")
    return 0 if to_service <= TARGET_SECONDS or args.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())
