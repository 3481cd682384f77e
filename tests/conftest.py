import grpc
import pytest

import gatherd
from support import stock
from support.servers import Server


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def gd(server):
    with gatherd.connect(server.address) as client:
        yield client


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield stock.pb_grpc.TensorServiceStub(channel)


@pytest.fixture(scope="session")
def device():
    """Where the conformance tests run their ops."""
    return "cpu"
