"""A server with a stand-in GPU and two stand-in NPUs, whose faults a test can steer."""

import enum
import os
import tempfile
from pathlib import Path

import numpy as np

from support.servers import BIN, BUILD, Server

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


# As in standins/faults.h.
COUNTERS = [
    "synchronises",
    "launches",
    "allocations",
    "pins",
    "imports",
    "bytes_to_device",
    "bytes_to_host",
    "bytes_reserved",
]


class StandInServer(Server):
    def __init__(self, *flags, layout="cann", env=None):
        self._controls = tempfile.TemporaryDirectory()
        for device in DEVICES:
            np.zeros(4 + len(COUNTERS), np.int64).tofile(Path(self._controls.name) / device)
        env = (
            os.environ
            | (env or {})
            | {
                "GATHERD_STANDIN_CONTROLS": self._controls.name,
                "LD_LIBRARY_PATH": str(BUILD / "standins" / layout),
            }
        )
        super().__init__(*flags, devices=[f"--worker={path}" for path in WORKERS.values()], env=env)

    def counters(self, device):
        """What the device's workers have asked of the vendor's runtime."""
        return dict(zip(COUNTERS, self._controls_of(device)[4:].tolist(), strict=True))

    def calls(self, device):
        """How many calls into the vendor's runtime the device's workers have made."""
        return int(self._controls_of(device)[0])

    def arm(self, device, fault, first=0, count=1):
        """Makes `count` runtime calls fail, counting from the next one as 0."""
        controls = self._controls_of(device)
        controls[3] = 2**62
        controls[1:3] = fault, count
        controls[3] = first

    def _controls_of(self, device):
        return np.memmap(Path(self._controls.name) / device, np.int64, "r+")

    def __exit__(self, *details):
        with self._controls:
            super().__exit__(*details)
