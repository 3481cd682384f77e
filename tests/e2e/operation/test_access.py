"""Who may connect, and what they may do."""

import os
import queue
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import gatherd
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.servers import Server, refusal
from support.stock import inline, pb, pb_grpc, request
from support.traffic import repeating

X = arange(3, 3)


def works(address, **options):
    with gatherd.connect(address, **options) as gd:
        assert_same(gd.tril(X), np.tril(X))


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


def tls_flags(authority):
    cert, key = authority.issue("server")
    return "--tls-cert", cert, "--tls-key", key


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "0:0"])
def test_beyond_loopback_needs_both_tls_and_authentication(authority, address):
    assert "--insecure" in refusal("--listen", address)
    assert "--insecure" in refusal("--listen", address, *tls_flags(authority))
    assert "--insecure" in refusal("--listen", address, env={"GATHERD_TOKEN": "secret"})


def test_beyond_loopback_works_when_guarded_or_asked_for(authority):
    with Server("--insecure", listen="0.0.0.0:0") as server:
        works(server.address.replace("0.0.0.0", "127.0.0.1"))
    env = os.environ | {"GATHERD_TOKEN": "secret"}
    with Server(*tls_flags(authority), listen="0.0.0.0:0", env=env) as server:
        address = server.address.replace("0.0.0.0", "127.0.0.1")
        works(address, token="secret", tls=gatherd.Tls(ca_file=authority.cert))
        with pytest.raises(ConnectionError):
            works(address, token="secret")


@pytest.mark.parametrize("address", ["50051", "unix-abstract:x", "unix:", "127.0.0.1:65536"])
def test_an_address_of_another_form_is_refused(address):
    assert "HOST:PORT" in refusal("--listen", address)
    assert "HOST:PORT" in refusal("--listen=127.0.0.1:0", "--metrics-listen", address)


def test_tokens(tmp_path):
    (tmp_path / "tokens").write_bytes(b"\xef\xbb\xbfwriter-1\r\n\r\n  writer-2  \r\n")
    env = os.environ | {"GATHERD_READ_TOKEN": "reader-1"}
    with Server("--token-file", tmp_path / "tokens", "--log-level=debug", env=env) as server:
        works(server.address, token="writer-1")
        for token, message in [(None, "needs a token"), ("writer-", "not valid")]:
            with pytest.raises(PermissionError, match=message):
                works(server.address, token=token)

        writer = gatherd.connect(server.address, token="writer-2")
        with writer, gatherd.connect(server.address, token="reader-1") as reader:
            writer.put(X, name="x")
            x = reader.tensor("x")
            for change in (
                lambda: reader.put(X + 1, name="x"),
                lambda: reader.put(X),
                lambda: reader.run(x.lazy.tril(), x.lazy.triu().store("x")),
                lambda: reader.drop("x"),
            ):
                with pytest.raises(PermissionError, match="read-only"):
                    change()
            assert_same(x[:], X)
        assert server.logged("request served")
        assert "writer-" not in server.errors()
        assert "reader-" not in server.errors()


def test_every_method_but_health_needs_the_token():
    env = os.environ | {"GATHERD_TOKEN": "secret"}
    with Server(env=env) as server, grpc.insecure_channel(server.address) as channel:
        for method in pb.DESCRIPTOR.services_by_name["TensorService"].methods:
            call = channel.stream_stream(f"/gatherd.v1.TensorService/{method.name}")
            with pytest.raises(grpc.RpcError) as failure:
                next(call(iter([b""])))
            assert failure.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.name
        header = [("authorization", "bearer secret")]
        assert pb_grpc.TensorServiceStub(channel).Run(request([inline(X)]), metadata=header).results
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING


def test_callers_without_the_token_cannot_use_up_the_streams():
    env = os.environ | {"GATHERD_TOKEN": "secret"}
    with (
        Server("--max-streams=4", env=env) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel)
        watches = [health.Watch(health_pb2.HealthCheckRequest()) for _ in range(4)]
        assert all(next(watch).status for watch in watches)
        works(server.address, token="secret")
        messages = queue.Queue()
        silent = pb_grpc.TensorServiceStub(channel).RunStream(iter(messages.get, None))
        assert silent.code() == grpc.StatusCode.UNAUTHENTICATED
        messages.put(None)


def test_sighup_rotates_tokens_and_revokes_them_on_open_streams(tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("old")
    with (
        Server("--token-file", tokens) as server,
        gatherd.connect(server.address, token="old") as gd,
    ):
        with repeating(lambda: gd.tril(X)):
            for text in ("old\nnew\n", ""):
                tokens.write_text(text)
                server.reload()
                works(server.address, token="new")
        assert "it has no token" in server.logged("keeping the old tokens")[0]["error"]
        tokens.write_text("new")
        server.reload()
        with pytest.raises(PermissionError):
            gd.tril(X)


def test_client_certificates(tmp_path, authority):
    def tls(cert=None, key=None):
        return gatherd.Tls(ca_file=authority.cert, cert_file=cert, key_file=key)

    socket = f"unix:{tmp_path}/socket"
    flags = [*tls_flags(authority), "--tls-client-ca", authority.cert, "--listen", socket]
    with Server(*flags) as server:
        works(server.address, tls=tls(*authority.issue("client")))
        works(socket)
        for wrong in (tls(), tls(*Authority(tmp_path, "other").issue("stranger"))):
            with pytest.raises(ConnectionError):
                works(server.address, tls=wrong)


def test_the_local_channel_forgets_a_client_whose_authority_is_replaced(tmp_path, authority):
    trusted = shutil.copy(authority.cert, tmp_path / "trusted")
    cert, key = authority.issue("client")
    tls = gatherd.Tls(ca_file=authority.cert, cert_file=cert, key_file=key)
    with (
        Server(*tls_flags(authority), "--tls-client-ca", trusted) as server,
        gatherd.connect(server.address, tls=tls) as gd,
    ):
        assert (gd.tensors(), gd.transport) == ([], "shared_memory")
        shutil.copy(Authority(tmp_path, "other").cert, trusted)
        server.reload()
        # The connection that it has stays, as any does, but it gets no new one.
        assert (gd.tensors(), gd.transport) == ([], "grpc")


def test_sighup_replaces_the_certificate_unless_it_is_bad(tmp_path, authority):
    flags = tls_flags(authority)
    successor = Authority(tmp_path, "successor")
    cert, key = successor.issue("next")
    old, new = gatherd.Tls(ca_file=authority.cert), gatherd.Tls(ca_file=successor.cert)
    with Server(*flags) as server, gatherd.connect(server.address, tls=old) as gd:
        shutil.copy(cert, flags[1])
        with repeating(lambda: gd.tril(X), threads=1):
            server.reload()
            assert "is not the key" in server.logged("keeping the old certificates")[0]["error"]
            works(server.address, tls=old)
            shutil.copy(key, flags[3])
            server.reload()
            works(server.address, tls=new)


EXPIRED, NOT_YET = (-2, -1), (1, 2)


@pytest.mark.parametrize(
    ("days", "cause"), [(EXPIRED, "expired on"), (NOT_YET, "is not valid before")]
)
def test_a_certificate_that_is_out_of_date_is_never_taken(authority, days, cause):
    cert, key = authority.issue("stale", days)
    message = f'the certificate "/CN=stale" {cause} 2'
    assert f"{cert}: {message}" in refusal(
        "--listen=127.0.0.1:0", "--tls-cert", cert, "--tls-key", key
    )
    flags = tls_flags(authority)
    with Server(*flags) as server:
        shutil.copy(cert, flags[1])
        shutil.copy(key, flags[3])
        server.reload()
        assert message in server.logged("keeping the old certificates")[0]["error"]
        works(server.address, tls=gatherd.Tls(ca_file=authority.cert))


def test_a_whole_chain_must_be_in_date_but_one_client_authority_is_enough(tmp_path, authority):
    old = Path(Authority(tmp_path, "old", EXPIRED).cert)
    flags = ["--listen=127.0.0.1:0", *tls_flags(authority)]
    assert '"/CN=old" expired' in refusal(*flags, "--tls-client-ca", old)
    (tmp_path / "both").write_text(old.read_text() + Path(authority.cert).read_text())
    with Server(*flags, "--tls-client-ca", tmp_path / "both") as server:
        cert, key = authority.issue("client")
        works(server.address, tls=gatherd.Tls(ca_file=authority.cert, cert_file=cert, key_file=key))
    with Path(flags[2]).open("a") as chain:
        chain.write(old.read_text())
    assert '"/CN=old" expired' in refusal(*flags)


def test_a_client_says_whose_certificate_has_expired(tmp_path, authority):
    def fails(address, whose, **files):
        with pytest.raises(gatherd.UnavailableError, match=f"expired on .* UTC \\({whose}"):
            works(address, tls=gatherd.Tls(**files))

    # gatherd would not start with this one, but its own may expire while it runs.
    cert, key = (Path(path).read_bytes() for path in authority.issue("stale", EXPIRED))
    stale = grpc.server(ThreadPoolExecutor(1))
    port = stale.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)]))
    stale.start()
    fails(f"127.0.0.1:{port}", "the server's", ca_file=authority.cert)
    stale.stop(None)

    old = Authority(tmp_path, "old", EXPIRED)
    with Server(*tls_flags(old)) as server:
        fails(server.address, "in the CA file", ca_file=old.cert)
    with Server(*tls_flags(authority), "--tls-client-ca", authority.cert) as server:
        cert, key = authority.issue("client", EXPIRED)
        fails(server.address, "this client's", ca_file=authority.cert, cert_file=cert, key_file=key)


def test_bad_credentials_stop_start_up(tmp_path, authority):
    _, cert, _, key = tls_flags(authority)
    listen = ["--listen", "127.0.0.1:0"]
    assert "need each other" in refusal(*listen, "--tls-cert", cert)
    assert f"{key}: it has no PEM cert" in refusal(*listen, "--tls-cert", key, "--tls-key", key)
    assert "No such file" in refusal(*listen, "--token-file", tmp_path / "missing")
    message = refusal(*listen, env={"GATHERD_TOKEN": "two words"})
    assert "GATHERD_TOKEN" in message
    assert "words" not in message


def test_a_unix_socket_is_its_owners_unless_a_group_is_named(tmp_path):
    path = tmp_path / "socket"
    with Server(listen=f"unix:{path}"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    group = 4242 if os.getuid() == 0 else os.getgid()
    with Server("--socket-group", str(group), listen=f"unix://{path}"):
        assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) == (0o660, group)
    assert "no group" in refusal("--listen", f"unix:{path}", "--socket-group", "no such one")


def test_compressed_messages_are_refused(stub):
    with pytest.raises(grpc.RpcError) as failure:
        stub.Run(request([inline(np.zeros(10_000))]), compression=grpc.Compression.Gzip)
    assert failure.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_a_replica_refuses_changes_from_any_client():
    with Server("--replica") as server, grpc.insecure_channel(server.address) as channel:
        stub = pb_grpc.TensorServiceStub(channel)
        assert stub.DescribeServer(pb.DescribeServerRequest()).replica
        with pytest.raises(grpc.RpcError, match="--load"):
            stub.Run(request([inline(X)], outputs=[{"store": {"name": "x"}}]))
        with pytest.raises(grpc.RpcError, match="--load"):
            stub.DropTensor(pb.DropTensorRequest(ref={"name": "x"}))
