"""Steers the stand-in disk of standins/disk/disk.h."""

import contextlib
import os
import shutil
from pathlib import Path

from support.power_loss import Call, Op, tree_after, write_tree
from support.servers import BUILD, Server


class Disk:
    """For one server at a time. Calls count from 0, and on through restarts."""

    def __init__(self, home):
        self._home = home.resolve()
        self.mount = self._home / "mount"
        self.folder = self.mount / "data"
        self.mount.mkdir(parents=True)
        (self._home / "calls").touch()
        (self._home / "faults").touch()

    def serve(self):
        env = {
            "GATHERD_STANDIN_DISK": str(self._home),
            "LD_PRELOAD": str(BUILD / "standins" / "libdisk.so"),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        return Server("--data-dir", self.folder, env=os.environ | env)

    def count(self):
        return len(self._lines())

    def calls(self):
        fields = (line.split("\t") for line in self._lines())
        return [
            Call(
                Op(op), Path(path).relative_to(self.mount), int(n), int(error), bytes.fromhex(data)
            )
            for op, path, n, error, data in fields
        ]

    def fail(self, call, error):
        with (self._home / "faults").open("r+b") as faults:
            faults.seek(call)
            faults.write(bytes([error]))

    @contextlib.contextmanager
    def full(self):
        (self._home / "full").touch()
        yield
        (self._home / "full").unlink()

    def lose_power(self, server):
        """Leaves only what was flushed."""
        server.kill()
        lines = [*self._lines(), f"{Op.LOSE_POWER}\t{self.mount}\t0\t0\t", ""]
        (self._home / "calls").write_text("\n".join(lines))
        shutil.rmtree(self.mount)
        write_tree(self.mount, tree_after(self.calls()))

    def _lines(self):
        return (self._home / "calls").read_text().split("\n")[:-1]  # The last is unfinished.
