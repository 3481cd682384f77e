"""gatherctl shards, and how a shard's faults reach gatherctl and Python."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import gatherd
from support.gatherctl import Gatherctl
from support.shards import Cluster

TRICKY = "a\x1b[2J\n\u202eb"
TRICKY_AS_TEXT = r"a\x1b[2J\x0a\xe2\x80\xaeb"


@pytest.fixture
def cluster(tmp_path):
    tensors = {"emb": np.ones((10, 16)), TRICKY: np.ones((3, 64)), "small": np.ones(3)}
    save_file(tensors, path := tmp_path / "model.safetensors")
    with Cluster(path, "--shard-above", "1KiB") as running:
        running.await_peers()
        yield running


def test_it_shows_which_shard_holds_what(cluster, tmp_path):
    addresses = [address for (address,) in cluster.addresses]
    ctl = Gatherctl(addresses[1], tmp_path)
    ctl.run("index-select", "emb", 0, "3,8,9")
    assert ctl.json("shards") == [
        {
            "shard": shard,
            "address": addresses[shard],
            "own": shard == 1,
            "error": "",
            "rows": [
                {"tensor": TRICKY, "begin": shard, "end": shard + 1},
                {"tensor": "emb", "begin": begin, "end": end},
            ],
            "calls": calls,
            "bytes": calls * 256,
        }
        for shard, (begin, end, calls) in enumerate([(0, 3, 0), (3, 6, 0), (6, 10, 1)])
    ]
    assert [" ".join(line.split()) for line in ctl.run("shards").stdout.splitlines()] == [
        "SHARD ADDRESS CALLS FETCHED STATE",
        f"0 {addresses[0]} 0 0 B answers",
        f"1 {addresses[1]} 0 0 B this server",
        f"2 {addresses[2]} 1 256 B answers",
        "",
        "SHARD TENSOR ROWS",
        f"0 {TRICKY_AS_TEXT} 0:1",
        "0 emb 0:3",
        f"1 {TRICKY_AS_TEXT} 1:2",
        "1 emb 3:6",
        f"2 {TRICKY_AS_TEXT} 2:3",
        "2 emb 6:10",
    ]


def test_faults_are_named(cluster, tmp_path):
    flags = ["--load", tmp_path / "model.safetensors", "--shard-above", "1KiB"]
    cluster.restart(1, flags=[*flags, "--shard-version", "other"])
    cluster.await_peers()
    cluster.kill(2)
    disagrees, dead = (f"shard {n} ({cluster.addresses[n][0]})" for n in (1, 2))
    ctl = Gatherctl(cluster.address, tmp_path)

    done = ctl.run("shards", code=1)
    assert "cannot read from shards 1, 2" in done.stderr
    lines = done.stdout.splitlines()
    assert "version" in lines[2]
    assert "does not answer" in lines[3]
    assert not lines[4]
    assert "".join(lines).isprintable()
    done = ctl.run("shards", "--json", code=1)
    assert [bool(shard["error"]) for shard in json.loads(done.stdout)] == [False, True, True]
    assert json.loads(done.stderr)["error"]["code"] == "FAILED_PRECONDITION"

    with gatherd.connect(cluster.address) as gd:
        for row, name, code, kind, reason in [
            (3, disagrees, 1, gatherd.FailedPreconditionError, "shards_disagree"),
            (9, dead, 4, gatherd.UnavailableError, "shard_unavailable"),
        ]:
            assert name in ctl.run("index", "emb", row, code=code).stderr
            with pytest.raises(kind) as raised:
                gd.tensor("emb")[row]
            assert name in str(raised.value)
            assert raised.value.reason == reason


def test_a_server_without_shards_says_so(server, tmp_path):
    ctl = Gatherctl(server.address, tmp_path)
    assert "has no shards" in ctl.run("shards").stdout
    assert ctl.json("shards") == []
