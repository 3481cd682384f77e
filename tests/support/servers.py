"""Runs server processes for tests."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The suite can run against another build, such as the one with sanitizers.
BUILD = Path(os.environ.get("GATHERD_TEST_BUILD", ROOT / "build" / "default")).resolve()
BIN = BUILD / "bin"
SERVER = BIN / "gatherd"


class StartError(AssertionError):
    def __init__(self, code, errors):
        super().__init__(f"the server ended with code {code}: {errors}")
        self.code = code


class Server:
    """Listens on a free loopback port. Leaving the `with` block checks for a clean exit."""

    def __init__(
        self, *flags, devices=("--cpu-only",), listen="127.0.0.1:0", program=SERVER, env=None
    ):
        command = [program, "--owner", str(os.getpid()), *devices]
        command += ["--listen", listen, *flags] if listen else flags
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        output = {"stdout": subprocess.PIPE, "stderr": self.log, "text": True}
        self.process = subprocess.Popen(command, env=env, **output)
        with self.process.stdout as output:
            line = output.readline()
        if not line:
            with self.log:
                raise StartError(self.process.wait(60), self.errors())
        assert line.startswith("gatherd listening on "), self.errors()
        self._expected_code = 0
        self.addresses = line.split()[3:]
        self.address = self.addresses[0]

    def stop(self):
        """Returns the exit code, which is then the caller's to check."""
        self.process.terminate()
        self._expected_code = self.process.wait(60)
        return self._expected_code

    def kill(self):
        self._expected_code = -signal.SIGKILL
        self.process.kill()
        self.process.wait()

    def descriptors(self, kind=""):
        """Counts all but the memory pool's memfds, which it caches and memory_used accounts for."""
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(str(link.readlink()))
        return sum(
            each.startswith(kind) and not each.startswith("/memfd:gatherd") for each in targets
        )

    def limit_descriptors(self, count):
        """As the server's own user, since changing another's limits takes a capability."""
        owner = Path(f"/proc/{self.process.pid}").stat()
        command = ["prlimit", f"--pid={self.process.pid}", f"--nofile={count}:"]
        subprocess.check_call(command, user=owner.st_uid, group=owner.st_gid)

    def workers(self):
        """Maps the process id of each child to its command line."""
        pids = [
            int(pid)
            for children in Path(f"/proc/{self.process.pid}/task").glob("*/children")
            for pid in read_if_alive(children).split()
        ]
        return {pid: read_if_alive(Path(f"/proc/{pid}/cmdline")).split("\0") for pid in pids}

    def worker_pid(self, device):
        """That of the worker which serves, and not of the spare, which maps nothing of ours."""
        kind, ordinal = device.split(":")
        program = {"cuda": "cuda", "npu": "ascend"}[kind]
        (pid,) = (
            pid
            for pid, command in self.workers().items()
            if program in Path(command[0]).name
            and command[1:3] == ["serve", ordinal]
            and "memfd:gatherd" in read_if_alive(Path(f"/proc/{pid}/maps"))
        )
        return pid

    def kill_worker(self, gd, device):
        """Returns once the server has noticed."""
        restarts = state_of(gd, device).restarts
        os.kill(self.worker_pid(device), signal.SIGKILL)
        eventually(lambda: state_of(gd, device).restarts > restarts)

    @contextlib.contextmanager
    def stalled_worker(self, device):
        os.kill(worker := self.worker_pid(device), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(worker, signal.SIGCONT)

    def metrics(self):
        eventually(lambda: self.logged("serving metrics"))
        url = f"http://127.0.0.1:{self.logged('serving metrics')[0]['port']}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            lines = page.read().decode().splitlines()
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    @contextlib.contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def errors(self, start=0):
        # The server shares the file's position, so this must not rely on it.
        log = self.log.fileno()
        return os.pread(log, os.fstat(log).st_size - start, start).decode(errors="replace")

    def logged(self, message):
        """The log's lines that have this message. Lines from gRPC itself are not JSON."""
        lines = self.errors().splitlines(keepends=True)
        records = [json.loads(line) for line in lines if line[0] + line[-1] == "{\n"]
        return [record for record in records if record["message"] == message]

    def reload(self, *others):
        """Returns once this server, and the others at the same time, have finished."""
        ends = {each: os.fstat(each.log.fileno()).st_size for each in (self, *others)}
        for server in ends:
            server.process.send_signal(signal.SIGHUP)
        finished = '"message":"reload finished"}\n'
        eventually(lambda: all(finished in each.errors(end) for each, end in ends.items()))

    def memory(self, field):
        """A size from /proc, such as VmRSS, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        code, errors = self.process.wait(60), self.errors()
        self.log.close()
        # A worker that aborts is replaced, so only its last words would show it.
        assert not re.search("VIOLATION|Sanitizer|runtime error", errors), errors[-9000:]
        assert code == self._expected_code, errors[-9000:]


def refusal(*flags, env=None):
    """What a server that does not start has to say."""
    command = [SERVER, "--cpu-only", *flags]
    done = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=60)
    assert done.returncode > 0
    assert not done.stdout
    return done.stderr


def read_if_alive(path):
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def state_of(gd, device):
    return next(state for state in gd.devices() if state.name == device)


def memory_used(gd):
    return state_of(gd, "cpu").memory_used


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.002)
