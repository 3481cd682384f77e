"""Servers on a data folder, and what they hold."""

import contextlib

import gatherd
from support.arrays import assert_same
from support.servers import Server


@contextlib.contextmanager
def serving(folder, *flags):
    """Yields a client, and then stops the server cleanly."""
    with Server("--data-dir", folder, *flags) as server, gatherd.connect(server.address) as gd:
        yield gd


@contextlib.contextmanager
def crashing(folder, *flags):
    """Yields a client, and then kills the server."""
    with Server("--data-dir", folder, *flags) as server:
        with gatherd.connect(server.address) as gd:
            yield gd
        server.kill()


def contents(gd):
    return {tensor.name: gd.run(tensor) for tensor in gd.tensors()}


def recovered(folder, *flags):
    with crashing(folder, *flags) as gd:
        return contents(gd)


def assert_same_tensors(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(actual[name], array)


def journals(folder):
    """The oldest first."""
    return sorted(folder.glob("journal.[0-9]*"), key=lambda path: int(path.suffix[1:]))


def file_of(folder, name):
    (path,) = folder.glob(f"{name}.*.safetensors")
    return path
