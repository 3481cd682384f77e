"""The server's sockets: their addresses, whose connections it serves, and how many."""

import contextlib
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gatherd
from support.certificates import Authority
from support.servers import SERVER, Server, eventually, refusal

NOBODY = 65534


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


IPV6 = pytest.param("[::1]", marks=pytest.mark.skipif(not has_ipv6(), reason="needs IPv6"))
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")


def names_at(address, **options):
    with gatherd.connect(address, **options) as gd:
        return [tensor.name for tensor in gd.tensors()]


def host_and_port(address):
    host, port = address.rsplit(":", 1)
    return host, int(port)


@pytest.fixture
def folder():
    """Has a short path, as a socket needs."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


@pytest.mark.parametrize("name", ["s#2", "s?a=b", "s,t", "s%20t", "%73", "s t", "s:1", "s;é&+[]"])
def test_a_socket_path_means_that_very_path(folder, name):
    address = f"unix:{folder}/{name}"
    with Server(listen=f"unix:{folder}/s") as plain:
        with Server(listen=address):
            gd = gatherd.connect(address)
            gd.put([1], name="t")
            assert {path.name for path in folder.iterdir()} == {"s", name}
            assert (names_at(f"unix://{folder}/{name}"), names_at(plain.address)) == (["t"], [])
            assert "in use" in refusal("--listen", address)
        with Server(listen=address), gd:
            assert gd.tensors() == []


def test_a_socket_path_may_be_relative_but_not_too_long(folder, monkeypatch):
    monkeypatch.chdir(folder)
    longest = "s" * 107
    with Server(listen=f"unix:{longest}") as server:
        assert names_at(server.address) == []
        assert "108 bytes" in refusal("--listen", f"{server.address}s")
        with pytest.raises(gatherd.InvalidArgumentError, match="108 bytes"):
            gatherd.connect(f"{server.address}s")


def test_only_an_abandoned_socket_is_replaced(folder):
    path = folder / "s"
    path.write_text("precious")
    assert "in use" in refusal("--listen", f"unix:{path}")
    assert path.read_text() == "precious"
    path.unlink()

    with socket.socket(socket.AF_UNIX) as busy, socket.socket(socket.AF_UNIX) as queued:
        busy.bind(str(path))
        busy.listen(0)
        queued.connect(str(path))  # Now it takes no more.
        assert "in use" in refusal("--listen", f"unix:{path}")
    with Server(listen=f"unix:{path}") as first:
        path.unlink()
        second = Server(listen=first.address)
    with second:
        assert names_at(second.address) == []


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
@pytest.mark.parametrize("host", ["127.0.0.1", IPV6])
def test_either_wildcard_serves_both_families(wildcard, host):
    with Server("--insecure", listen=f"{wildcard}:0") as server:
        assert names_at(server.address.replace(wildcard, host)) == []


def test_an_old_grpc_is_named_only_beyond_loopback():
    def warns(listen):
        with Server("--insecure", listen=listen) as server:
            server.reload()  # The log is written in order.
            return "on an old gRPC" in server.errors()

    libraries = subprocess.run(["ldd", SERVER], capture_output=True, text=True).stdout
    release = re.search(r"libgrpc\+\+\.so\.1\.(\d+)", libraries)
    assert warns("0.0.0.0:0") == (release is not None and int(release[1]) < 83)
    assert not warns("127.0.0.1:0")


def as_user(user, code, address):
    """Runs `code` with `address` and `connect` at hand, and returns what it printed or raised."""
    script = f"""if True:
        import functools, grpc, os, gatherd
        address = {address!r}
        connect = functools.partial(gatherd.connect, address)
        os.setuid({user})
        try:
            {code}
        except (gatherd.Error, grpc.RpcError) as error:
            print(repr(error))"""
    return subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60)


@as_root
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", IPV6])
def test_by_default_another_user_gets_only_the_probes(host):
    def call(method):
        code = f"grpc.insecure_channel(address).unary_unary({method!r})(b''); print('served')"
        return as_user(4242, code, server.address)

    with Server(listen=f"{host}:0") as server, gatherd.connect(server.address) as gd:
        gd.put([1], name="t")
        refused = as_user(4242, "connect().drop('t')", server.address)
        assert re.match("PermissionDeniedError.*--insecure", refused)
        assert "PERMISSION_DENIED" in call("/gatherd.v1.TensorService/ListTensors")
        assert "PERMISSION_DENIED" in call("/inference.GRPCInferenceService/RepositoryIndex")
        assert "served" in call("/grpc.health.v1.Health/Check")
        assert "served" in call("/inference.GRPCInferenceService/ServerReady")
        assert names_at(server.address) == ["t"]
        eventually(lambda: server.logged("refused another user's call"))


@as_root
def test_a_token_or_insecure_lets_other_users_in_but_tls_alone_does_not(folder):
    def tensors(*flags, options="", **server_options):
        with Server(*flags, **server_options) as server:
            return as_user(4242, f"print(connect({options}).tensors())", server.address)

    assert tensors("--insecure") == "[]\n"
    assert tensors(env=os.environ | {"GATHERD_TOKEN": "t"}, options="token='t'") == "[]\n"
    authority = Authority(folder, "authority")
    cert, key = authority.issue("both")
    folder.chmod(0o755)
    Path(key).chmod(0o644)
    flags = ["--tls-cert", cert, "--tls-key", key]
    tls = f"tls=gatherd.Tls(ca_file={authority.cert!r}, cert_file={cert!r}, key_file={key!r})"
    assert "PermissionDeniedError" in tensors(*flags, options=tls)
    assert tensors(*flags, "--tls-client-ca", authority.cert, options=tls) == "[]\n"


@as_root
@pytest.mark.parametrize("user", [4242, NOBODY])
def test_a_server_serves_its_own_user_and_root(folder, user):
    # The capability lets it load the build, wherever that lies.
    may_read = "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search"
    launcher = folder / "launcher"
    launcher.write_text(f'#!/bin/sh\nexec setpriv --reuid={user} {may_read} "{SERVER}" "$@"\n')
    launcher.chmod(0o755)
    with Server(program=launcher, env=os.environ | {"LSAN_OPTIONS": "detect_leaks=0"}) as server:
        assert as_user(user, "print(connect().tensors())", server.address) == "[]\n"
        assert names_at(server.address) == []
        assert f"uid {user}" in as_user(4243, "connect()", server.address)


def test_health_watchers_cannot_use_up_the_streams():
    with Server("--max-streams=4") as server, grpc.insecure_channel(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel)
        watches = [health.Watch(health_pb2.HealthCheckRequest()) for _ in range(4)]
        assert all(next(watch).status for watch in watches)
        assert names_at(server.address) == []


def test_a_crowd_leaves_descriptors_for_the_servers_own_needs(tmp_path):
    np.save(tmp_path / "t.npy", [1])
    with Server("--load", tmp_path) as server, gatherd.connect(server.address) as gd:
        table = gd.tensor("t")
        server.limit_descriptors(100)
        with contextlib.ExitStack() as crowd:
            for _ in range(100):
                crowd.enter_context(socket.create_connection(host_and_port(server.address)))
            with pytest.raises(gatherd.UnavailableError, match="out of descriptors"):
                gatherd.connect(server.address, timeout=0.5)
            assert "its limit is 100" in server.logged("refusing connections")[0]["error"]
            # Each of these would like a shared block, which has a descriptor.
            kept = [table[np.zeros(10_000, int)] for _ in range(30)]
            np.save(tmp_path / "t.npy", [2])
            server.reload()
            assert (table[0], kept[-1].sum()) == (2, 10_000)
        assert names_at(server.address, timeout=30) == ["t"]


def test_accepting_goes_on_after_there_was_no_descriptor_at_all():
    with Server() as server:
        server.limit_descriptors(8)
        with socket.create_connection(host_and_port(server.address)):
            eventually(lambda: server.logged("cannot accept connections for now"))
        assert "Too many open files" in server.errors()
        server.limit_descriptors(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        assert names_at(server.address, timeout=30) == []
