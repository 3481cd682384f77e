"""These tests run on every device: the CPU and the stand-ins, or the one that --device names."""

import pytest

import gatherd
from support.servers import Server, eventually, state_of
from support.standins import StandInServer


def pytest_generate_tests(metafunc):
    real = metafunc.config.getoption("--device")
    metafunc.parametrize("device", [real] if real else ["cpu", "cuda:0", "npu:0"], scope="module")


@pytest.fixture(scope="module")
def gd(pytestconfig, device):
    real = pytestconfig.getoption("--device")
    with (
        Server(devices=()) if real else StandInServer() as server,
        gatherd.connect(server.address) as watcher,
    ):
        baseline = state_of(watcher, device).memory_used
        with gatherd.connect(server.address) as client:
            yield client
        eventually(lambda: state_of(watcher, device).memory_used == baseline)
        # A fault would have been retried, and so not have failed its test.
        state = state_of(watcher, device)
        assert (state.restarts, state.last_fault) == (0, "")
        assert device == "cpu" or state.bytes_downloaded > 0
