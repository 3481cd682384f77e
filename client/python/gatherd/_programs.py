"""The programs that ship inside the package."""

import os
import sys
from pathlib import Path
from typing import NoReturn

SERVER = Path(__file__).parent / "bin" / "gatherd"


def exec_server() -> NoReturn:
    """The `gatherd` command."""
    os.execv(SERVER, sys.argv)
