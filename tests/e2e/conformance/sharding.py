"""A client that spreads each case's data over three shards before it asks anything about it."""

import contextlib
import hashlib
import json
import struct

import numpy as np

import gatherd
from support.shards import Cluster, list_shards, stub_of

# More than any test uses at once. Each reload reads all of the files.
KEPT_FILES = 28

# Those that .npy lacks.
SAFETENSORS_CODES = {
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def save(folder, name, array):
    if array.dtype.name not in SAFETENSORS_CODES:
        np.save(path := folder / f"{name}.npy", array)
        return path
    entry = {"dtype": SAFETENSORS_CODES[array.dtype.name], "shape": array.shape}
    header = json.dumps({name: entry | {"data_offsets": [0, array.nbytes]}}).encode()
    path = folder / f"{name}.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + array.tobytes())
    return path


class Files:
    """The folder that the shards serve, which keeps the arrays that were used last."""

    def __init__(self, folder, cluster, stub):
        self._folder, self._cluster, self._stub = folder, cluster, stub
        self._paths = {}

    def serve(self, array):
        """Returns its name."""
        content = f"{array.dtype} {array.shape}".encode() + array.tobytes()
        name = hashlib.sha256(content).hexdigest()[:16]
        if name in self._paths:
            self._paths[name] = self._paths.pop(name)
            return name
        if len(self._paths) == KEPT_FILES:
            self._paths.pop(next(iter(self._paths))).unlink()
        self._paths[name] = save(self._folder, name, array)
        self._cluster.reload()
        if array.size and array.ndim:
            last = list_shards(self._stub)[-1]
            assert (name, len(array)) in [(rows.tensor, rows.end) for rows in last.rows]
        return name


def on_shards(method):
    def call(self, x, *arguments, **options):
        return method(self, self.spread(x), *arguments, **options)

    return call


class ShardingClient(gatherd.Client):
    def __init__(self, client, files):
        super().__init__(client._settings)
        self._files = files

    def spread(self, x):
        """Gives a sharded tensor in place of an array."""
        if isinstance(x, gatherd.Lazy | gatherd.RemoteTensor):
            return x
        # The client itself converts all else, and refuses what it cannot send.
        array = x if type(x) is np.ndarray else np.asarray(super().put(x))
        library = "numpy" if isinstance(x, np.ndarray | np.generic | list) else "torch"
        return self.tensor(self._files.serve(array), library=library)

    def put(self, x, *, device=None):
        return super().put(x, device=device) if isinstance(x, gatherd.Lazy) else self.spread(x)

    lazy = on_shards(gatherd.Client.lazy)
    index = on_shards(gatherd.Client.index)
    index_select = on_shards(gatherd.Client.index_select)
    gather = on_shards(gatherd.Client.gather)
    embedding_bag = on_shards(gatherd.Client.embedding_bag)
    tril = on_shards(gatherd.Client.tril)
    triu = on_shards(gatherd.Client.triu)


@contextlib.contextmanager
def through_shards(folder):
    """Gives a function that connects as gatherd.connect does."""
    np.save(folder / "first.npy", 0)  # A server refuses an empty folder.
    with Cluster(folder, "--shard-above=0B") as cluster, stub_of(cluster.address) as stub:
        files = Files(folder, cluster, stub)

        def connect(**options):
            with gatherd.connect(cluster.address, **options) as client:
                return ShardingClient(client, files)

        yield connect
        _, *peers = list_shards(stub)
        assert [(peer.error, peer.bytes > 0) for peer in peers] == [("", True)] * 2
