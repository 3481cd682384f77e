"""The same features through each interface, as its users would write them.

`program` is tril(x[::-1]), and `error` an index out of range.
"""

import asyncio
import functools
import subprocess
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

import gatherd
import gatherd.aio
from support import stock
from support.servers import BIN
from support.stock import pb, pb_grpc

OUTSIDE = 10**9


@dataclass
class Setting:
    address: str
    ca_file: str | None
    arrays: dict
    folder: Path

    @property
    def tls(self):
        return self.ca_file and gatherd.Tls(ca_file=self.ca_file)


class Python:
    def __init__(self, setting, shared_memory):
        self._gd = self._connect(setting.address, tls=setting.tls, shared_memory=shared_memory)
        self._arrays = setting.arrays
        self._lazy = {name: self._wait(self._gd.tensor(name)).lazy for name in setting.arrays}

    _connect = staticmethod(gatherd.connect)

    def _wait(self, result):
        return result

    def put(self, name):
        self._wait(self._gd.put(self._arrays[name], name))

    def get(self, name):
        return self._wait(self._gd.run(self._lazy[name]))

    def drop(self, name):
        self._wait(self._gd.drop(name))

    def tensors(self, _):
        self._wait(self._gd.tensors())

    def program(self, name):
        return self._wait(self._gd.run(self._lazy[name][::-1].tril()))

    def error(self, name):
        with pytest.raises(IndexError):
            self._wait(self._gd.run(self._lazy[name][OUTSIDE]))

    def close(self):
        self._wait(self._gd.close())


class Asyncio(Python):
    def _connect(self, address, **options):
        self._wait = asyncio.new_event_loop().run_until_complete
        return self._wait(gatherd.aio.connect(address, **options))


class Gatherctl:
    """Each time includes starting the program, and reading or writing a file."""

    def __init__(self, setting):
        self._folder = setting.folder
        self._command = [BIN / "gatherctl", "--address", setting.address]
        self._command += ["--tls-ca", setting.ca_file] if setting.ca_file else []
        for name, array in setting.arrays.items():
            np.save(self._folder / name, array)

    def _run(self, *arguments, code=0):
        assert subprocess.run([*self._command, *arguments], capture_output=True).returncode == code

    def put(self, name):
        self._run("put", name, self._folder / f"{name}.npy")

    def get(self, name):
        self._run("get", name, "-o", self._folder / "result.npy")
        return np.load(self._folder / "result.npy", mmap_mode="r")

    def drop(self, name):
        self._run("drop", name)

    def tensors(self, _):
        self._run("ls")

    def error(self, name):
        self._run("index", name, str(OUTSIDE), code=2)

    def close(self):
        pass


class StockStub:
    """grpcio, on the unary methods."""

    def __init__(self, setting):
        options = [("grpc.max_receive_message_length", -1)]
        if setting.ca_file:
            credentials = grpc.ssl_channel_credentials(Path(setting.ca_file).read_bytes())
            channel = grpc.secure_channel(setting.address, credentials, options)
        else:
            channel = grpc.insecure_channel(setting.address, options)
        self._stub, self.close = pb_grpc.TensorServiceStub(channel), channel.close
        self._arrays = setting.arrays

    def _run(self, name, *steps):
        (result,) = self._stub.Run(stock.request([{"resident": {"name": name}}], *steps)).results
        return np.frombuffer(result.data, np.float32)

    def put(self, name):
        inputs = [stock.inline(self._arrays[name])]
        self._stub.Run(stock.request(inputs, outputs=[{"store": {"name": name}}]))

    def get(self, name):
        return self._run(name)

    def drop(self, name):
        self._stub.DropTensor(pb.DropTensorRequest(ref={"name": name}))

    def tensors(self, _):
        self._stub.ListTensors(pb.ListTensorsRequest())

    def program(self, name):
        flip = {"index": {"key": [{"slice": {"step": -1}}]}}
        return self._run(name, flip, {"data": 1, "tril": {}})

    def error(self, name):
        with pytest.raises(grpc.RpcError):
            self._run(name, {"index": {"key": [{"integer": OUTSIDE}]}})


class Triton:
    """The Open Inference Protocol only reads, and has no programs."""

    def __init__(self, setting):
        tls = {"ssl": True, "root_certificates": setting.ca_file} if setting.ca_file else {}
        self._client = triton.InferenceServerClient(setting.address, **tls)
        self._arrays, self.close = setting.arrays, self._client.close

    def _select(self, name, ids):
        index = triton.InferInput("index", ids.shape, "INT64").set_data_from_numpy(ids)
        return self._client.infer(f"{name}.index_select", [index]).as_numpy("output")

    def get(self, name):
        return self._select(name, np.arange(len(self._arrays[name])))

    def tensors(self, _):
        self._client.get_model_repository_index()

    def error(self, name):
        with pytest.raises(triton.InferenceServerException):
            self._select(name, np.array([OUTSIDE]))


CALLERS = {
    "Python, shared memory": functools.partial(Python, shared_memory=True),
    "Python, TCP": functools.partial(Python, shared_memory=False),
    "asyncio, shared memory": functools.partial(Asyncio, shared_memory=True),
    "gatherctl": Gatherctl,
    "stock stub": StockStub,
    "tritonclient": Triton,
}
