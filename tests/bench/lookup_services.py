"""gatherd and Valkey as servers of one table's rows, with their usual clients."""

import contextlib
import csv
import json
import socket
import subprocess
import sys
from dataclasses import dataclass

import bare_grpc
import numpy as np
import valkey
import valkey.asyncio
from peers import COLUMNS, ROWS, make_table

import gatherd
from support.servers import BIN, SERVER, Server, eventually

SIZE = 16
WARM_UP = 0.3


@dataclass
class Gatherd:
    address: str
    shared_memory: bool = False

    @classmethod
    @contextlib.contextmanager
    def serve(cls, program=SERVER, shared_memory=False):
        with Server(program=program) as server:
            with gatherd.connect(server.address, shared_memory=False) as gd:
                gd.put(make_table(), name="table")
            yield cls(server.address, shared_memory)

    def connect(self):
        gd = gatherd.connect(self.address, shared_memory=self.shared_memory)
        return gd.tensor("table").__getitem__

    @contextlib.asynccontextmanager
    async def connect_asyncio(self):
        async with gatherd.aio.connect(self.address, shared_memory=self.shared_memory) as gd:
            yield (await gd.tensor("table")).__getitem__

    def load_command(self, seconds, *flags):
        command = [BIN / "gatherctl", "--address", self.address, "load"]
        command += [] if self.shared_memory else ["--no-shared-memory"]
        command += ["--tensor=table", f"--duration={seconds}", f"--warm-up={WARM_UP}", "--json"]
        return [*command, *flags]

    def load(self, seconds, *flags):
        """Gives a rate for each stage. Every result is checked."""
        report = subprocess.check_output(self.load_command(seconds, f"--rows={SIZE}", *flags))
        return [stage["requests_per_second"] for stage in json.loads(report)["stages"]]


@dataclass
class Valkey:
    """It holds one row for each key, and answers MGET."""

    port: int

    @classmethod
    @contextlib.contextmanager
    def serve(cls):
        assert valkey.utils.LIBVALKEY_AVAILABLE
        port = _free_port()
        command = ["valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                cls(port)._fill()
                yield cls(port)
            finally:
                process.kill()

    def connect(self):
        client = valkey.Valkey("127.0.0.1", self.port)
        return lambda ids: _as_rows(client.mget(_keys(ids)))

    @contextlib.asynccontextmanager
    async def connect_asyncio(self):
        async def lookup(ids):
            return _as_rows(await client.mget(_keys(ids)))

        async with valkey.asyncio.Valkey(host="127.0.0.1", port=self.port) as client:
            yield lookup

    def load(self, seconds, *flags):
        """It checks no result."""
        command = ["valkey-benchmark", "-p", str(self.port), "-r", str(ROWS), "--csv", *flags]
        command += ["--duration", str(max(round(seconds), 1)), "MGET", *["__rand_int__"] * SIZE]
        (report,) = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
        return float(report["rps"])

    def _fill(self):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(listens)
        client, table = valkey.Valkey("127.0.0.1", self.port), make_table()
        for ids in np.arange(ROWS).reshape(-1, 4096):
            client.mset(dict(zip(_keys(ids), map(bytes, table[ids]), strict=True)))


@dataclass
class BareGrpc:
    """The floor: it looks nothing up, and its rows are all zeros."""

    address: str

    @classmethod
    @contextlib.contextmanager
    def serve(cls, answer_bytes=SIZE * COLUMNS * 4):
        address = f"127.0.0.1:{_free_port()}"
        code = f"import bare_grpc; bare_grpc.serve({address!r}, {answer_bytes})"
        with subprocess.Popen([sys.executable, "-c", code]) as process:
            try:
                yield cls(address)
            finally:
                process.kill()

    def connect(self):
        call = bare_grpc.Caller(self.address).call
        return lambda ids: np.frombuffer(call(ids.tobytes()), np.float32).reshape(-1, COLUMNS)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def _keys(ids):
    return [b"%012d" % each for each in ids.tolist()]  # As valkey-benchmark spells them.


def _as_rows(values):
    return np.frombuffer(b"".join(values), np.float32).reshape(-1, COLUMNS)
