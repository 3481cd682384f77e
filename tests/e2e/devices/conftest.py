import pytest

import gatherd
from support.standins import StandInServer


@pytest.fixture(params=["cuda:0", "npu:0"])
def device(request):
    return request.param


@pytest.fixture
def server(request):
    marker = request.node.get_closest_marker("flags")
    with StandInServer(*(marker.args if marker else ())) as running:
        yield running


@pytest.fixture
def gd(server):
    # Without shared memory, whose idle blocks would count as memory in use.
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client
