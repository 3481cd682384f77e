"""gatherd and its peers as remote services. Each serves one table with PyTorch, on loopback.

A service has `serve(rendezvous)`, for a process of its own, and is constructed in its client's
process, where it offers `lookup(ids)` and `tril(x)` on arrays. `rendezvous` is a fresh path.
"""

import functools
import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROWS, COLUMNS = 2**20, 128


def make_table():
    """Each element's bits are its own number, so that a result is cheap to check."""
    return np.arange(ROWS * COLUMNS, dtype=np.int32).view(np.float32).reshape(ROWS, COLUMNS)


def expected_rows(ids):
    return (ids.astype(np.int32)[:, None] * COLUMNS + np.arange(COLUMNS, dtype=np.int32)).view(
        np.float32
    )


@functools.cache
def torch_table():
    import torch

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    return torch.from_numpy(make_table())


def torch_lookup(ids):
    return torch_table().index_select(0, ids)


def run_op(op, payload):
    """Views the payload, and returns an array that views PyTorch's result."""
    import torch

    if op == "lookup":
        return torch_lookup(torch.from_numpy(np.frombuffer(payload, np.int64))).numpy()
    return torch.from_numpy(as_square(payload)).tril().numpy()


def as_square(payload):
    flat = np.frombuffer(payload, np.float32)
    return flat.reshape(round(len(flat) ** 0.5), -1)


def announce(rendezvous, address):
    Path(f"{rendezvous}.tmp").write_text(address)
    Path(f"{rendezvous}.tmp").rename(rendezvous)
    threading.Event().wait()


def address_at(rendezvous):
    while not Path(rendezvous).exists():
        time.sleep(0.05)
    return Path(rendezvous).read_text()


class Gatherd:
    shared_memory = True

    @staticmethod
    def serve(rendezvous):
        import gatherd
        from support.servers import Server

        server = Server()
        with gatherd.connect(server.address) as gd:
            gd.put(make_table(), name="table")
        announce(rendezvous, server.address)

    def __init__(self, rendezvous):
        import gatherd

        gd = gatherd.connect(address_at(rendezvous), shared_memory=self.shared_memory)
        self.lookup, self.tril = gd.tensor("table").__getitem__, gd.tril


class GatherdTcp(Gatherd):
    shared_memory = False


class Grpcio:
    """Raw bytes in unary calls, with no protobuf and no size limit."""

    OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0))

    @classmethod
    def serve(cls, rendezvous):
        import grpc

        def handler(op):
            return grpc.unary_unary_rpc_method_handler(lambda data, _: run_op(op, data).tobytes())

        torch_table()
        handlers = grpc.method_handlers_generic_handler(
            "Peer", {op: handler(op) for op in ("lookup", "tril")}
        )
        server = grpc.server(ThreadPoolExecutor(4), [handlers], options=cls.OPTIONS)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        announce(rendezvous, f"127.0.0.1:{port}")

    def __init__(self, rendezvous):
        import grpc

        channel = grpc.insecure_channel(address_at(rendezvous), self.OPTIONS)
        lookup, tril = (channel.unary_unary(f"/Peer/{op}") for op in ("lookup", "tril"))
        self.lookup = lambda ids: np.frombuffer(lookup(ids.tobytes()), np.float32).reshape(
            -1, COLUMNS
        )
        self.tril = lambda x: as_square(tril(x.tobytes()))


class Flight:
    """DoGet for lookups and DoExchange for tril, on flat columns that are views both ways."""

    @staticmethod
    def serve(rendezvous):
        import pyarrow as pa
        from pyarrow import flight

        class Service(flight.FlightServerBase):
            def do_get(self, context, ticket):
                return flight.RecordBatchStream(
                    pa.table({"x": run_op("lookup", ticket.ticket).ravel()})
                )

            def do_exchange(self, context, descriptor, reader, writer):
                x = reader.read_chunk().data.column(0).to_numpy()
                batch = pa.record_batch({"x": run_op("tril", x).ravel()})
                writer.begin(batch.schema)
                writer.write_batch(batch)

        torch_table()
        server = Service("grpc://127.0.0.1:0")
        announce(rendezvous, f"grpc://127.0.0.1:{server.port}")

    def __init__(self, rendezvous):
        import pyarrow
        from pyarrow import flight

        self._arrow, self._flight = pyarrow, flight
        self._client = flight.connect(address_at(rendezvous))

    def lookup(self, ids):
        table = self._client.do_get(self._flight.Ticket(ids.tobytes())).read_all()
        return table.column(0).chunk(0).to_numpy().reshape(-1, COLUMNS)

    def tril(self, x):
        writer, reader = self._client.do_exchange(self._flight.FlightDescriptor.for_command("tril"))
        with writer:
            batch = self._arrow.record_batch({"x": x.ravel()})
            writer.begin(batch.schema)
            writer.write_batch(batch)
            writer.done_writing()
            return reader.read_all().column(0).chunk(0).to_numpy().reshape(x.shape)


class TorchRpc:
    """With TensorPipe's defaults, which use shared memory on one host."""

    TRANSPORTS = CHANNELS = None

    @classmethod
    def _join(cls, name, rank, rendezvous):
        from torch.distributed import rpc

        warnings.filterwarnings("ignore", "You are using a Backend")
        os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
        options = rpc.TensorPipeRpcBackendOptions(
            init_method=f"file://{rendezvous}", _transports=cls.TRANSPORTS, _channels=cls.CHANNELS
        )
        rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)
        return rpc

    @classmethod
    def serve(cls, rendezvous):
        torch_table()
        cls._join("server", 0, rendezvous)
        threading.Event().wait()

    def __init__(self, rendezvous):
        import torch

        rpc = self._join("client", 1, rendezvous)
        self.lookup = lambda ids: rpc.rpc_sync(
            "server", torch_lookup, (torch.from_numpy(ids),)
        ).numpy()
        self.tril = lambda x: rpc.rpc_sync("server", torch.tril, (torch.from_numpy(x),)).numpy()


class TorchRpcTcp(TorchRpc):
    TRANSPORTS, CHANNELS = ["uv"], ["basic"]


SERVICES = {
    "gatherd, shared memory": Gatherd,
    "gatherd, TCP": GatherdTcp,
    "torch.distributed.rpc, shared memory": TorchRpc,
    "torch.distributed.rpc, TCP": TorchRpcTcp,
    "Arrow Flight, TCP": Flight,
    "grpcio, TCP": Grpcio,
}
