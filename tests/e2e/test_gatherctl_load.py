"""gatherctl load, against a real server and through a proxy that watches or lies."""

import json
import os
import pty
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from itertools import product

import grpc
import ml_dtypes
import numpy as np
import pytest

import gatherd
from support.gatherctl import Gatherctl
from support.servers import Server, eventually, memory_used
from support.stock import pb

ALL_OPS = ("--ops", "index-select=2,index,tril,triu=0.5")
TABLE = np.random.default_rng(0).integers(1, 100, (50, 3, 5), np.int16)


class Proxy(grpc.GenericRpcHandler):
    """Relays every call. It notes each read, and lets `tamper` change its answer.

    `tamper_with_write` may change the message of a write on its way to the server.
    """

    def __init__(self, channel):
        self.channel, self.programs, self.streams = channel, [], 0
        self.tamper = lambda response: None
        self.tamper_with_write = lambda message: None

    def service(self, details):
        def relay(requests, _):
            call = self.channel.stream_stream(details.method)
            if not details.method.endswith("/RunMany"):
                yield from call(requests)
                return
            programs = {}
            for data in call(self.note(requests, programs)):
                batch = pb.RunManyResponse.FromString(data)
                for response in batch.messages:
                    if programs[response.id].steps:
                        self.tamper(response)
                yield batch.SerializeToString()

        return grpc.stream_stream_rpc_method_handler(relay)

    def note(self, requests, programs):
        self.streams += 1
        for data in requests:
            batch = pb.RunManyRequest.FromString(data)
            for message in batch.messages:
                if message.HasField("request"):
                    programs[message.id] = message.request
                    if message.request.steps:
                        self.programs.append((message.request, message.chunk))
                    if message.request.writes:
                        self.tamper_with_write(message)
            yield batch.SerializeToString()

    def ids(self):
        """The indices of all lookups in a resident table."""
        return np.frombuffer(b"".join(payload for _, payload in self.programs), np.int64)


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def gd(server):
    with gatherd.connect(server.address, shared_memory=False) as client:
        yield client


@pytest.fixture
def ctl(server, tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    return Gatherctl(server.address, tmp_path)


@pytest.fixture
def proxy(server, tmp_path):
    with grpc.insecure_channel(server.address) as channel:
        handler = Proxy(channel)
        front = grpc.server(ThreadPoolExecutor(16), [handler])
        port = front.add_insecure_port("127.0.0.1:0")
        handler.ctl = Gatherctl(f"127.0.0.1:{port}", tmp_path)
        front.start()
        yield handler
        front.stop(None).wait()


def load(ctl, *flags, seconds=0.2, code=0):
    return ctl.json("load", "--duration", seconds, "--warm-up", 0, *flags, code=code)


def load_through(proxy, *flags, requests=1, code=0):
    """Runs until the proxy has seen enough, however slow the machine is."""
    flags = ["--no-shared-memory", "--concurrency", 1, "--shape", "100,8", *flags]
    with proxy.ctl.start("load", "--json", "--duration", 1e6, "--warm-up", 0, *flags) as process:
        # With one in flight at a time, all before the last have been judged.
        eventually(lambda: len(proxy.programs) > requests, seconds=120)
        process.send_signal(signal.SIGINT)
        results = json.load(process.stdout)
        assert process.wait() == (code or 130), results
    assert results["interrupted"]
    assert not results["passed"]
    return results["stages"][0], " ".join(results["failures"])


@pytest.mark.parametrize(
    "table",
    [
        ("--shape", "300,700"),
        ("--send",),
        ("--tensor", "table.npy", "--no-shared-memory"),
        ("--tensor", "mine", "--indices", "zipf"),
    ],
)
def test_every_kind_of_table_passes(ctl, gd, table):
    gd.put(TABLE, name="mine")
    before = ctl.json("ls")
    results = load(ctl, *table, *ALL_OPS, "--rows", "1,16,400", "--invalid", 0.2, seconds=0.5)
    [stage] = results["stages"]
    assert results["passed"]
    assert stage["correct"] > 0
    assert stage["requests_per_second"] == pytest.approx(
        (stage["correct"] + stage["refused"]) / stage["seconds"]
    )
    latencies = [stage["latency_ms"][name] for name in ("p50", "p90", "p99", "p99.9", "max")]
    assert latencies == sorted(latencies)
    assert latencies[0] > 0
    assert ctl.json("ls") == before


@pytest.mark.parametrize(
    ("dtype", "mode"),
    [
        (np.float16, "sum"),
        (ml_dtypes.bfloat16, "mean"),
        (np.float32, "max"),
        (np.float64, "mean"),
    ],
)
def test_bags_pass_whatever_their_table_holds(ctl, gd, dtype, mode):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((50, 37))
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 6e4, 1e-7]
    table[:, :9] = rng.choice(special, (50, 9))
    gd.put(table.astype(dtype), name="mine")
    flags = ["--ops", "embedding-bag=4,index,tril", "--bag-size", "1,2,40", "--mode", mode]
    [stage] = load(ctl, "--tensor", "mine", *flags, "--invalid", 0.1)["stages"]
    assert stage["correct"] > 0 == stage["wrong"]


def test_a_resident_table_is_scanned_in_parts(ctl, gd):
    gd.put(np.arange(5 << 20, dtype=np.int32).reshape(5, -1), name="mine")
    assert load(ctl, "--tensor", "mine", "--ops", "index,triu", "--rows", 5)["passed"]


def test_its_table_ends_with_it_even_if_it_is_killed(tmp_path):
    with Server() as idle, gatherd.connect(idle.address, shared_memory=False) as gd:
        with Gatherctl(idle.address, tmp_path).start("load", "--duration", 1e6, "--rate", 100):
            eventually(lambda: memory_used(gd) >= 32 << 20)
            assert not gd.tensors()
        eventually(lambda: memory_used(gd) < 1 << 20)


def test_replicas_take_a_loaded_or_a_sent_table(tmp_path):
    np.save(tmp_path / "loaded.npy", TABLE)
    flags = ["--replica", "--load", tmp_path / "loaded.npy"]
    with Server(*flags) as first, Server(*flags) as second:
        ctl = Gatherctl(f"{first.address},{second.address}", tmp_path)
        assert "--send" in ctl.run("load", "--shape", "4,4", code=1).stderr
        assert load(ctl, "--send")["passed"]
        assert load(ctl, "--tensor", "loaded", "--invalid", 0.1)["passed"]


def test_a_sweep_sends_or_counts_every_request_that_is_due(ctl):
    results = load(ctl, "--send", "--concurrency", "1,3", "--rate", "50,10000000", code=1)
    stages, failures = results["stages"], results["failures"]
    assert sum("10,000,000/s: the rate was not carried" in failure for failure in failures) == 2
    assert [(s["concurrency"], s["rate"]) for s in stages] == list(product([1, 3], [50, 1e7]))
    assert [s["correct"] + s["unsent"] for s in stages] == [10, 2_000_000] * 2
    # Half of these were due 0.1 s before the end or earlier, and almost none can have been sent.
    assert stages[1]["latency_ms"]["p50"] > 90


def test_a_rate_fails_only_if_it_is_not_carried(proxy):
    flags = ["--send", "--no-shared-memory", "--concurrency", 1, "--rate", 20]
    assert load(proxy.ctl, *flags, seconds=2)["passed"]
    proxy.tamper = lambda _: time.sleep(0.07)
    [failure] = load(proxy.ctl, *flags, seconds=2, code=1)["failures"]
    assert "of 40 requests were never sent" in failure


def test_latency_counts_from_when_a_request_was_due(proxy):
    proxy.tamper = lambda _: time.sleep(0.5 if len(proxy.programs) == 1 else 0)
    flags = ["--send", "--no-shared-memory", "--concurrency", 1, "--rate", 100]
    results = load(proxy.ctl, *flags, "--max-p99", 400, seconds=0.7, code=1)
    # One answer was slow, but the 49 requests behind it waited too.
    assert results["stages"][0]["latency_ms"]["p90"] > 400
    # A slow machine may also fail to catch up with the rate.
    assert any("but the limit is 400 ms" in failure for failure in results["failures"])


@pytest.mark.parametrize("connections", [1, 5])
def test_requests_share_as_many_streams_as_asked(proxy, connections):
    flags = ("--no-shared-memory", "--shape", "100,8", "--concurrency", 50)
    results = load(proxy.ctl, *flags, "--connections", connections)
    assert results["connections"] == connections
    assert proxy.streams == 1 + connections  # One prepares the table.


def test_the_mix_is_as_asked(proxy):
    stage, _ = load_through(
        proxy, "--ops", "index=3,tril", "--rows", "2,5", "--invalid", 0.2, requests=1000
    )
    ops = Counter(program.steps[-1].WhichOneof("op") for program, _ in proxy.programs)
    shares = {op: count / ops.total() for op, count in ops.items()}
    assert shares == pytest.approx({"index": 0.6, "tril": 0.2, "index_select": 0.2}, abs=0.1)
    assert ops["index_select"] - stage["refused"] in (0, 1)
    assert {len(payload) // 8 for _, payload in proxy.programs} == {0, 2, 5}


def test_bags_are_as_asked(proxy):
    flags = ["--ops", "embedding-bag", "--rows", 50, "--bag-size", "2,7", "--mode", "max"]
    load_through(proxy, *flags, "--report", "r.html")
    program, payload = proxy.programs[0]
    ids, offsets = np.split(np.frombuffer(payload, np.int64), [-50])
    assert program.steps[0].embedding_bag.mode == pb.EmbeddingBag.MODE_MAX
    assert set(np.diff([*offsets, len(ids)])) == {2, 7}
    assert "a bag is the max of 2 or 7 rows" in (proxy.ctl.folder / "r.html").read_text()


@pytest.mark.parametrize(
    ("kind", "exponent"), [("uniform", 1), ("zipf", 0.5), ("zipf", 1), ("zipf", 2)]
)
def test_indices_follow_their_distribution(proxy, kind, exponent):
    flags = ["--indices", kind, "--zipf-exponent", exponent, "--rows", 10_000]
    load_through(proxy, *flags, requests=20)
    weights = np.arange(1.0, 101) ** (-exponent if kind == "zipf" else 0)
    shares = np.bincount(proxy.ids(), minlength=100) / len(proxy.ids())
    np.testing.assert_allclose(shares.cumsum(), weights.cumsum() / weights.sum(), atol=0.01)


def test_recorded_indices_are_replayed_in_order(proxy):
    np.save(proxy.ctl.folder / "ids.npy", np.array([7, -1, 3], np.int8))
    load_through(proxy, "--indices", "ids.npy", "--rows", 2, requests=3)
    assert proxy.ids()[:6].tolist() == [7, 99, 3, 7, 99, 3]


@pytest.mark.parametrize("op", ["index-select", "index", "embedding-bag", "tril", "triu"])
@pytest.mark.parametrize("byte", [8 * 4 - 1, 8 * 4 * 7], ids=["top right", "bottom left"])
def test_one_wrong_bit_fails_the_test(proxy, op, byte):
    def flip(response):
        if response.chunk and len(proxy.programs) == 2:
            chunk = bytearray(response.chunk)
            chunk[byte] ^= 1
            response.chunk = bytes(chunk)

    proxy.tamper = flip
    stage, failures = load_through(proxy, "--ops", op, "--rows", 8, requests=3, code=1)
    assert (stage["wrong"], stage["errors"]) == (1, 0)
    assert f"1 wrong result: {op}: row {byte // 32} of the result" in failures


def test_a_wrong_shape_fails_the_test(proxy):
    proxy.tamper = lambda response: [result.shape.reverse() for result in response.results]
    assert "is float32 (8, 16), not float32 (16, 8)" in load_through(proxy, code=1)[1]


@pytest.mark.parametrize(
    ("invalid", "complaint"), [(0, "oops (INTERNAL"), (1, "a request that deserved")]
)
def test_an_unexpected_error_fails_the_test(proxy, invalid, complaint):
    def fail(response):
        if response.HasField("outcome"):
            response.outcome.CopyFrom(pb.Outcome(code=13, message="oops"))

    proxy.tamper = fail
    stage, failures = load_through(proxy, "--invalid", invalid, code=1)
    assert stage["errors"] > 0 == stage["correct"] + stage["refused"]
    assert complaint in failures


def test_a_changed_table_is_noticed_even_while_warming_up(ctl, gd):
    gd.put(TABLE, name="mine")
    screen, terminal = pty.openpty()
    with ctl.start("load", "--tensor", "mine", "--warm-up", 1e6, stderr=terminal) as process:
        os.close(terminal)

        def wait_for_progress(condition):
            while not condition(os.read(screen, 4096)):
                pass

        wait_for_progress(lambda line: b"warming up" in line)
        gd.put(TABLE[::-1], name="mine")
        wait_for_progress(lambda line: b"failed" in line and b" 0 failed" not in line)
        process.terminate()
        assert b"wrong result" in process.stdout.read()
        assert process.wait() == 1
    os.close(screen)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = Counter(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_keeps_text_as_text(ctl, gd):
    name = "<script>&amp;</script>"
    gd.put(TABLE, name=name)
    flags = ["--concurrency", "1,2", "--rate", "100,200", "--max-p99", 0, "--report", "r.html"]
    load(ctl, "--tensor", name, *flags, code=1)
    page = Page((ctl.folder / "r.html").read_text())
    assert (page.tags["svg"], page.tags["tr"], page.tags["script"]) == (4, 5, 0)
    assert not page.attributes & {"src", "href"}
    assert name in page.text
    assert page.text.count("but the limit is 0 ms") == 4


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--ops", "scatter"], '"scatter"'),
        (["--ops", "tril=0"], "above 0"),
        (["--ops", "tril", "--shape", "9"], "rank of at least 2"),
        (["--ops", "embedding-bag", "--tensor", "table.npy"], "need a matrix of float16"),
        (["--ops", "embedding-bag", "--rows", "1000000"], "--bag-size is 32,000,000, but"),
        (["--bag-size", "4"], "needs embedding-bag in --ops"),
        (["--rows", "0"], "--rows"),
        (["--invalid", "2"], "--invalid"),
        (["--indices", "normal"], "uniform, zipf or"),
        (["--indices", "table.npy", "--shape", "2,2"], "outside the table's 2 rows"),
        (["--tensor", "mine"], "not a resident tensor"),
    ],
)
def test_bad_options_are_explained(ctl, flags, complaint):
    assert complaint in ctl.run("load", "--send", *flags, code=2).stderr


def test_bags_beside_writes_are_refused(ctl):
    done = ctl.run("load", "--ops", "index,embedding-bag", "--write-share", 0.1, code=2)
    assert "not with embedding-bag" in done.stderr


def as_at_first(ids):
    """The bits of those rows of a generated table of 8 columns."""
    return (ids[:, None] * 8 + np.arange(1, 9)).astype(np.uint32)


def tear(rows, ids):
    rows[:, 4:] = as_at_first(ids)[:, 4:]


def go_back(rows, ids):
    rows[:] = as_at_first(ids)


def misplace(rows, ids):
    rows[:] = rows[::-1].copy()


def invent(rows, ids):
    rows += 1


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (tear, "torn"),
        (go_back, "lacks an acknowledged write"),
        (misplace, "was never written to"),
        (invent, "was never written to"),
    ],
)
def test_it_catches_a_wrong_row_among_writes(proxy, spoil, complaint):
    def tamper(response):
        if response.chunk and len(proxy.programs) == 50:
            rows = np.frombuffer(response.chunk, np.uint32).reshape(-1, 8).copy()
            spoil(rows, proxy.ids()[-len(rows) :])
            response.chunk = rows.tobytes()

    proxy.tamper = tamper
    stage, failures = load_through(proxy, "--write-share", 0.5, requests=51, code=1)
    assert (stage["wrong"], stage["errors"]) == (1, 0)
    assert complaint in failures


def test_it_catches_lost_writes_that_no_lookup_met(proxy):
    flags = ["--write-share", 1, "--shape", "100,8", "--no-shared-memory"]
    assert load(proxy.ctl, *flags)["passed"]

    def lose(message):
        message.request.ClearField("writes")
        message.request.ClearField("write_id")

    proxy.tamper_with_write = lose
    [failure] = load(proxy.ctl, *flags, code=1)["failures"]
    assert "after the stage" in failure
    assert "lacks an acknowledged write" in failure
