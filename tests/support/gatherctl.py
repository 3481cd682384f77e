"""Runs gatherctl for tests."""

import contextlib
import json
import signal
import subprocess

from support.servers import BIN


class Gatherctl:
    """Aimed at one server, and working in one folder."""

    def __init__(self, address, folder):
        self.address, self.folder = address, folder

    def command(self, *arguments):
        return [BIN / "gatherctl", "--address", self.address, *map(str, arguments)]

    def run(self, *arguments, code=0, **options):
        """Checks that it exits with `code`."""
        done = subprocess.run(
            self.command(*arguments), cwd=self.folder, capture_output=True, text=True, **options
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).stdout)

    @contextlib.contextmanager
    def start(self, *arguments, **options):
        # A background job would otherwise pass on that SIGINT is ignored.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        process = subprocess.Popen(
            self.command(*arguments), cwd=self.folder, stdout=subprocess.PIPE, **options
        )
        signal.signal(signal.SIGINT, previous)
        with process:
            try:
                yield process
            finally:
                process.kill()
