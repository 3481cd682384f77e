"""These tests run on the CPU, the stand-ins and three shards, or the device that --device names."""

import contextlib
import functools

import hypothesis
import pytest
from e2e.conformance.sharding import through_shards

import gatherd
from support.servers import Server, eventually, state_of
from support.standins import StandInServer


def pytest_generate_tests(metafunc):
    shards = [] if metafunc.definition.get_closest_marker("unsharded") else ["shards"]
    real = metafunc.config.getoption("--device")
    targets = [real] if real else ["cpu", "cuda:0", "npu:0", *shards]
    metafunc.parametrize("target", targets, scope="module")


@pytest.fixture(scope="module")
def device(target):
    return "cpu" if target == "shards" else target


@contextlib.contextmanager
def on_one_server(device, real):
    with (
        Server(devices=()) if real else StandInServer() as server,
        gatherd.connect(server.address) as watcher,
    ):
        baseline = state_of(watcher, device).memory_used
        yield functools.partial(gatherd.connect, server.address)
        eventually(lambda: state_of(watcher, device).memory_used == baseline)
        # A fault would have been retried, and so not have failed its test.
        state = state_of(watcher, device)
        assert (state.restarts, state.last_fault) == (0, "")
        assert device == "cpu" or state.bytes_downloaded > 0


@pytest.fixture(scope="module")
def connect(pytestconfig, tmp_path_factory, target):
    with (
        through_shards(tmp_path_factory.mktemp("shards"))
        if target == "shards"
        else on_one_server(target, real=pytestconfig.getoption("--device"))
    ) as connector:
        yield connector


@pytest.fixture(scope="module")
def gd(connect):
    with connect() as client:
        yield client


@pytest.fixture(autouse=True)
def _fewer_examples_on_shards(request, monkeypatch, target):
    """Each new array costs three servers a reload."""
    if target == "shards" and hypothesis.is_hypothesis_test(request.function):
        name = "_hypothesis_internal_use_settings"  # No public call changes a test's settings.
        usual = getattr(request.function, name)
        fewer = hypothesis.settings(usual, max_examples=usual.max_examples // 10)
        monkeypatch.setattr(request.function, name, fewer)
