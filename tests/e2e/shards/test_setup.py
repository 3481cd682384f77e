"""The shards' flags, certificates and token."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gatherd
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.servers import Server, refusal
from support.shards import Cluster, reserved_address

X = arange(9, 4)
SPREAD = "--shard-above=0B"


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def read(address, **options):
    with gatherd.connect(address, **options) as gd:
        return gd.tensor("x")[:]


def test_bad_flags_are_refused_by_name(path, tmp_path):
    (tmp_path / "tokens").write_text("secret\n")
    (tmp_path / "empty").touch()
    with reserved_address() as own:
        load, address = f"--load={path}", f"--shard-address={own}"
        good = [load, "--shard=0", address]
        for flags, cause in [
            ([load, "--shard=0"], "--shard-address"),
            ([load, address], "--shard"),
            ([load, "--shard=1", address], "--shard"),
            ([load, "--shard=-1", address], "--shard"),
            (["--shard=0", address], "--load"),
            ([load, "--shard=0", "--shard-address=127.0.0.1"], "port"),
            ([*good, f"--shard-address={own},"], own),
            ([*good, "--shard-above=much"], "--shard-above"),
            ([*good, "--data-dir", tmp_path / "data"], "--data-dir"),
            ([*good, "--load-device=cuda:0"], "--load-device"),
            ([*good, "--token-file", tmp_path / "tokens"], "--shard-token-file"),
            ([*good, "--shard-token-file", tmp_path / "missing"], "missing"),
            ([*good, "--shard-token-file", tmp_path / "empty"], "empty"),
            ([*good, "--shard-tls-name=localhost"], "--tls-cert"),
        ]:
            assert cause in refusal("--listen", own, *flags), flags


def test_variables_name_shards_and_their_replicas(path):
    with Cluster(path, SPREAD, shards=2, replicas=2) as cluster:
        replicas = " ".join(",".join(each) for each in cluster.addresses)
        env = {"GATHERD_SHARD": "0", "GATHERD_SHARD_ABOVE": "0B", "GATHERD_SHARD_ADDRESS": replicas}
        cluster.kill(1, 0)
        with Server("--load", path, env=os.environ | env) as server:
            assert_same(read(server.address), X)


def test_shards_show_their_own_token_which_only_reads(path, tmp_path):
    (clients := tmp_path / "clients").write_text("writer\n")
    (shards := tmp_path / "shards").write_text("old\n")
    flags = ["--token-file", clients, "--shard-token-file", shards]
    with Cluster(path, SPREAD, *flags, shards=2) as cluster:
        first, second = cluster
        assert_same(read(first.address, token="writer"), X)
        with (
            gatherd.connect(first.address, token="old") as gd,
            pytest.raises(gatherd.PermissionDeniedError, match="read-only"),
        ):
            gd.put(X)

        # A rotation in three steps fails no call, whichever server is first.
        for lines in ("old\nnew\n", "new\nold\n", "new\n"):
            shards.write_text(lines)
            for server in cluster:
                server.reload()
                assert_same(read(first.address, token="writer"), X)
                assert_same(read(second.address, token="writer"), X)

        # Shard 1 knows the client's token, so that is not what it is shown.
        shards.write_text("other\n")
        second.reload()
        with pytest.raises(gatherd.Error, match=r"shard 1 \(.*token"):
            read(first.address, token="writer")


def test_tls_and_mutual_tls(path, tmp_path):
    ours, other = Authority(tmp_path, "ours"), Authority(tmp_path, "other")
    cert, key = ours.issue("server")
    tls = gatherd.Tls(ca_file=ours.cert, cert_file=cert, key_file=key)
    serving = [SPREAD, "--tls-cert", cert, "--tls-key", key]
    trusting = [*serving, "--shard-tls-ca", ours.cert]
    mutual = ["--tls-client-ca", ours.cert]
    with Cluster(path, *trusting, shards=2) as cluster:
        assert_same(read(cluster.address, tls=tls), X)
        cluster.restart(1, flags=["--load", path, *trusting, *mutual])

        def read_through(flags):
            addresses = [f"--shard-address={address}" for [address] in cluster.addresses]
            with Server("--load", path, "--shard=0", *addresses, *flags) as server:
                return read(server.address, tls=tls)

        assert_same(read_through([*trusting, *mutual, "--shard-tls-name=localhost"]), X)
        refused = [
            trusting,  # It shows no certificate.
            [*serving, *mutual, "--shard-tls-ca", other.cert],
            [*trusting, *mutual, "--shard-tls-name=another.example"],
        ]
        with ThreadPoolExecutor() as pool:  # Each takes as long as a shard has to answer.
            for call in [pool.submit(read_through, flags) for flags in refused]:
                with pytest.raises(gatherd.UnavailableError, match=r"shard 1 .* does not answer"):
                    call.result()
