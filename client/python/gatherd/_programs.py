"""The programs that ship inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

SERVER = Path(__file__).parent / "bin" / "gatherd"
CONTROL = SERVER.with_name("gatherctl")


def exec_server() -> NoReturn:
    """The `gatherd` command."""
    _exec(SERVER)


def exec_control() -> NoReturn:
    """The `gatherctl` command."""
    _exec(CONTROL)


def _exec(program: Path) -> NoReturn:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, sys.argv)
