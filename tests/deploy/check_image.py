"""Runs the images as their own configuration says, with gatherd as PID 1: see `./dev image`."""

import contextlib
import json
import os
import queue
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

import gatherd
from support import stock
from support.arrays import arange, assert_same
from support.certificates import Authority
from support.servers import ROOT, eventually, memory_used, read_if_alive, state_of

IMAGES = ROOT / "build" / "image"
ADDRESS = "127.0.0.1:50051"
X = arange(3, 3)
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for children in lists for child in read_if_alive(children).split()}


class Image:
    """Its containers share one volume, and see `folder` at /mnt."""

    def __init__(self, name, folder):
        self.root = IMAGES / name
        self.config = json.loads((IMAGES / f"{name}.json").read_text())["Docker"]["config"]
        self.env = dict(pair.split("=", 1) for pair in self.config["Env"])
        [path] = self.config["Volumes"]
        volume = folder / "volume"
        subprocess.check_call(["cp", "-a", f"{self.root}{path}", volume])
        folder.chmod(0o755)
        self._mounts = [f"{volume}:{path}", f"{folder}:/mnt"]

    def start(self, command, namespaces, env=(), user=None):
        enter = [ROOT / "tests/deploy/enter", self.root, user or self.config["User"], "/"]
        words = [*namespaces, "--mount", *enter, *self._mounts, "--", *command]
        return subprocess.Popen(words, env=self.env | dict(env), **PIPES)

    def launch(self, command, **options):
        return self.start(command, ["unshare", "--pid", "--kill-child"], **options)

    @contextlib.contextmanager
    def serve(self, *flags, **options):
        """Yields the server's process id. Stops it as Docker would, and expects a clean exit."""
        with self.launch([*self.config["Entrypoint"], *flags], **options) as runtime:
            try:
                assert runtime.stdout.readline().startswith("gatherd listening"), (
                    runtime.stderr.read()
                )
                [pid] = children_of(runtime.pid)
                yield pid
                os.kill(pid, signal.SIGTERM)
                assert runtime.wait(60) == 0, runtime.stderr.read()
            finally:
                runtime.kill()

    def exec(self, pid, *command, **options):
        """Like `docker exec`."""
        join = ["nsenter", f"--target={pid}", "--pid", "unshare"]
        return output_of(self.start(command, join, **options))

    def check_health(self, pid):
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD", "a shell could leave an orphan"
        self.exec(pid, *command)


def output_of(process):
    output, errors = process.communicate()
    assert process.returncode == 0, output + errors
    return output


@pytest.fixture(params=["gatherd", "ascend"])
def any_image(request, tmp_path):
    return Image(request.param, tmp_path)


@pytest.fixture
def image(tmp_path):
    return Image("gatherd", tmp_path)


def test_it_is_under_200_mb(image):
    assert int(subprocess.check_output(["du", "-sb", image.root]).split()[0]) < 200e6


def test_it_has_no_settings_of_the_machine_that_built_it(any_image):
    assert not [name for name in any_image.env if re.search("(?i)proxy|cert|conda", name)]
    assert not [*any_image.root.glob("etc/ssl/certs/*"), *any_image.root.glob("etc/apt/auth*/*")]


@pytest.mark.parametrize("env", [{}, {"GATHERD_TOKEN": "secret"}])
def test_by_default_it_refuses_to_serve_unguarded(any_image, env):
    process = any_image.launch(any_image.config["Entrypoint"], env=env)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (1, "")
    assert "--insecure" in errors


def test_the_manuals_docker_run_line(image):
    manual = (ROOT / "docs" / "deployment.md").read_text().replace("\\\n", "")
    words = shlex.split(re.search("^docker run .*", manual, re.MULTILINE)[0])
    assert words[words.index("--publish") + 1] == f"{ADDRESS}:50051"
    env = {words[words.index("--env") + 1]: "secret"}
    flags = words[words.index("gatherd", words.index("--env")) + 1 :]

    with image.serve(*flags, env=env) as pid:
        status = Path(f"/proc/{pid}/status").read_text()
        assert re.search(r"Uid:\s+65532\s.*NSpid:[\s\d]*\s1\n.*CapPrm:\s+0+\n", status, re.DOTALL)
        image.check_health(pid)
        with pytest.raises(PermissionError):
            gatherd.connect(ADDRESS).tril(X)
        with gatherd.connect(ADDRESS, token="secret") as gd:
            assert_same(gd.tril(X), np.tril(X))
        load = ["load", "--json", "--duration=2", "--ops=index-select,index,tril", "--invalid=0.05"]
        for route in ([], [f"--address={ADDRESS}", "--no-shared-memory"]):
            [stage] = json.loads(image.exec(pid, "gatherctl", *load, *route, env=env))["stages"]
            assert stage["correct"] > 0


def test_the_health_check_needs_no_certificate(any_image, tmp_path):
    Authority(tmp_path, "authority").issue("server")
    (tmp_path / "server.key").chmod(0o644)
    flags = ["--tls-cert=/mnt/server.crt", "--tls-key=/mnt/server.key"]
    with any_image.serve(*flags, "--tls-client-ca=/mnt/authority.crt") as pid:
        any_image.check_health(pid)


def test_a_shell_in_the_container_can_ask_for_a_reload(image, tmp_path):
    np.save(tmp_path / "x.npy", X)
    with image.serve("--insecure", "--load=/mnt") as pid, gatherd.connect(ADDRESS) as gd:
        np.save(tmp_path / "x.npy", X + 1)
        image.exec(pid, "sh", "-c", "kill -HUP 1")
        eventually(lambda: gd.tensor("x")[0, 0] == X[0, 0] + 1)


def test_the_cuda_worker_is_there_and_harmless_without_a_gpu(image):
    with image.serve("--insecure") as pid, gatherd.connect(ADDRESS) as gd:
        with pytest.raises(KeyError, match=r"this server has cpu \(.*driver"):
            gd.tril(X, device="cuda:0")
        assert children_of(pid) == set()


def test_pid_1_reaps_its_workers_and_health_checks_leave_nothing(tmp_path):
    image = Image("ascend", tmp_path)
    with image.serve("--insecure") as pid, gatherd.connect(ADDRESS) as gd:
        handles = [gd.put(X, device=device) for device in ("npu:0", "npu:1")]
        killed = children_of(pid)
        for worker in killed:
            os.kill(worker, signal.SIGKILL)
        eventually(lambda: all(state_of(gd, handle.device).restarts for handle in handles))
        for handle in handles:
            assert_same(handle.tril(), np.tril(X))
        image.check_health(pid)
        # A zombie would still be listed.
        eventually(lambda: len(children_of(pid)) == 2 and not children_of(pid) & killed)


def test_sigterm_ends_it_within_dockers_ten_seconds_despite_a_stuck_request(any_image):
    messages = queue.Queue()
    request = stock.request([{"streamed": stock.type_of(X)}], {"tril": {}})
    messages.put(stock.pb.RunStreamRequest(request=request, more=True))
    with grpc.insecure_channel(ADDRESS) as channel:
        with any_image.serve("--insecure"), gatherd.connect(ADDRESS, shared_memory=False) as gd:
            before = memory_used(gd)
            answers = stock.pb_grpc.TensorServiceStub(channel).RunStream(iter(messages.get, None))
            eventually(lambda: memory_used(gd) > before)
            start = time.monotonic()
        assert 8 <= time.monotonic() - start < 10
        assert answers.code() != grpc.StatusCode.OK
        messages.put(None)


def test_another_user_in_another_container_gets_shared_memory(image):
    flags = [f"--listen={image.env['GATHERD_ADDRESS']}", "--socket-group=2000"]
    load = ["gatherctl", "load", "--json", "--rows=4096", "--duration=0.5"]
    with image.serve(*flags, user="65532:65532:2000"):
        assert json.loads(output_of(image.launch(load, user="1000:1000:2000")))["shared_memory"]
        outsider = image.launch(load, user="1000:1000")
        assert "no answer" in outsider.communicate()[1]
