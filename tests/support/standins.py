"""A server with a stand-in GPU and two stand-in NPUs, whose faults a test can steer."""

import enum
import os
import signal
import tempfile
from pathlib import Path

import numpy as np

import gatherd
from support.servers import BIN, BUILD, Server, eventually, state_of

DEVICES = ["cpu", "cuda:0", "npu:0", "npu:1"]
WORKERS = {
    "cuda": BUILD / "standins" / "gatherd-cuda-standin-worker",
    "npu": BIN / "gatherd-ascend-worker",
}


class Fault(enum.IntEnum):
    """As in standins/faults.h."""

    NONE = 0
    RECOVERABLE = 1
    STICKY = 2
    CRASH = 3
    HANG = 4


# A result that begins with one of these makes a stand-in fault, every time.
CURSES = {Fault.STICKY: b"!sticky!", Fault.CRASH: b"!crash!!", Fault.HANG: b"!hang!!!"}


class StandInServer(Server):
    """Returns once every device is ready."""

    def __init__(self, *flags, layout="cann"):
        self._controls = tempfile.TemporaryDirectory()
        env = os.environ | {
            "GATHERD_STANDIN_CONTROLS": self._controls.name,
            "LD_LIBRARY_PATH": str(BUILD / "standins" / layout),
        }
        super().__init__(*flags, devices=[f"--worker={path}" for path in WORKERS.values()], env=env)
        with gatherd.connect(self.address) as gd:
            assert [device.name for device in gd.devices()] == DEVICES
            eventually(lambda: all(device.health == "ready" for device in gd.devices()))

    def calls(self, device):
        """How many calls into the vendor's runtime the device's workers have made."""
        return int(self._controls_of(device)[0])

    def arm(self, device, fault, first=0, count=1):
        """Makes `count` runtime calls fail, counting from the next one as 0."""
        controls = self._controls_of(device)
        controls[3] = 2**62
        controls[1:3] = fault, count
        controls[3] = first

    def worker_pid(self, device):
        kind, ordinal = device.split(":")
        start = [str(WORKERS[kind]), "serve", ordinal]
        (pid,) = (pid for pid, command in self.workers().items() if command[:3] == start)
        return pid

    def kill_worker(self, gd, device):
        """Returns once the server has noticed."""
        restarts = state_of(gd, device).restarts
        os.kill(self.worker_pid(device), signal.SIGKILL)
        eventually(lambda: state_of(gd, device).restarts > restarts)

    def _controls_of(self, device):
        return np.memmap(Path(self._controls.name) / device, np.int64, "r+")

    def __exit__(self, *details):
        with self._controls:
            super().__exit__(*details)
