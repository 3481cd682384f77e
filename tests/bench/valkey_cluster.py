"""A Valkey Cluster of three nodes that holds one table, with a key for each row."""

import contextlib
import subprocess
import tempfile

import numpy as np
import valkey

from support.servers import eventually
from support.shards import reserved_address

SLOTS = 16384
# A hash tag for each node's third of the slots. With them a node's rows share a slot, and one MGET
# reads them all. Without, 4096 rows take about 3600 commands.
TAGS = np.array([b"{b}", b"{c}", b"{a}"])


class ValkeyCluster(contextlib.ExitStack):
    def __init__(self, table):
        super().__init__()
        assert valkey.utils.LIBVALKEY_AVAILABLE
        self._shape, self._dtype = table.shape, table.dtype
        self.processes = []
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self)
            self._client = self._form([self._start_node() for _ in TAGS])
            nodes = [self._client.get_node_from_key(bytes(tag)) for tag in TAGS]
            assert len({node.port for node in nodes}) == len(TAGS)
            self._connections = [
                node.valkey_connection.connection_pool.get_connection("MGET") for node in nodes
            ]
            self._fill(table)
            unless_started.pop_all()

    def mget_nonatomic(self, ids):
        """The cluster client's own call, which hashes each key to find its node."""
        return self._as_rows(self._client.mget_nonatomic(self._keys(ids).tolist()))

    def mget_on_each_node(self, ids):
        """Sends all three commands before it reads an answer, and leaves the sorting to NumPy."""
        keys, nodes = self._keys(ids), self._nodes(ids)
        asked = [(each, nodes == n) for n, each in enumerate(self._connections) if n in nodes]
        for connection, chosen in asked:
            connection.send_command("MGET", *keys[chosen].tolist())
        rows = np.empty((len(ids), self._shape[1]), self._dtype)
        for connection, chosen in asked:
            rows[chosen] = self._as_rows(connection.read_response())
        return rows

    def _nodes(self, ids):
        return ids * len(TAGS) // self._shape[0]

    def _keys(self, ids):
        """A tag and four bytes of the id, with no loop in Python."""
        return np.rec.fromarrays([TAGS[self._nodes(ids)], ids], "S3,<u4").view("V7", np.ndarray)

    def _as_rows(self, values):
        return np.frombuffer(b"".join(values), self._dtype).reshape(-1, self._shape[1])

    def _start_node(self):
        """Returns its client, its port and the port of its cluster bus."""
        port, bus = (int(self.enter_context(reserved_address()).split(":")[1]) for _ in range(2))
        command = f"valkey-server --bind 127.0.0.1 --port {port} --cluster-port {bus}".split()
        command += ["--cluster-enabled", "yes", "--save", ""]
        folder = self.enter_context(tempfile.TemporaryDirectory())
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        self.processes.append(self.enter_context(process))
        self.callback(process.kill)
        node = valkey.Valkey("127.0.0.1", port)

        def answers():
            with contextlib.suppress(valkey.ConnectionError):
                return node.ping()
            return False

        eventually(answers)
        return node, port, bus

    def _form(self, nodes):
        _, first_port, first_bus = nodes[0]
        for n, (node, *_) in enumerate(nodes):
            slots = SLOTS * n // len(nodes), SLOTS * (n + 1) // len(nodes) - 1
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", first_port, first_bus)
        for node, *_ in nodes:
            eventually(lambda node=node: node.cluster("INFO")["cluster_state"] == "ok")
        return self.enter_context(valkey.ValkeyCluster("127.0.0.1", first_port))

    def _fill(self, table):
        nodes = self._nodes(np.arange(len(table)))
        for n, connection in enumerate(self._connections):
            for ids in np.array_split(np.flatnonzero(nodes == n), len(table) // 8192 + 1):
                pairs = zip(self._keys(ids).tolist(), map(bytes, table[ids]), strict=True)
                connection.send_command("MSET", *(each for pair in pairs for each in pair))
                connection.read_response()
