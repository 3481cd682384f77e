import grpc
import pytest

import gatherd
from support import stock
from support.servers import Server


def pytest_addoption(parser):
    parser.addoption(
        "--device", help="run the conformance tests on this real device, such as cuda:0"
    )


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def gd(server):
    # Without shared memory, whose idle blocks would count as memory in use.
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield stock.pb_grpc.TensorServiceStub(channel)
