"""Runs server processes for tests."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = ROOT / "build" / "default" / "bin"
# Lets the suite run against another build, such as the one with sanitizers.
SERVER = Path(os.environ.get("GATHERD_TEST_SERVER", BIN / "gatherd"))


class Server:
    """Listens on a free loopback port. Leaving the `with` block checks for a clean exit."""

    def __init__(self, *flags, listen="127.0.0.1:0", program=SERVER, env=None):
        command = [program, "--listen", listen, "--owner", str(os.getpid()), *flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
        with self.process.stdout as output:
            line = output.readline()
        assert line.startswith("gatherd listening on "), "the server did not start"
        self.address = line.split()[-1]

    def descriptors(self):
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(60) == 0


def memory_used(gd):
    return gd.devices()[0].memory_used


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true"
        time.sleep(0.01)
