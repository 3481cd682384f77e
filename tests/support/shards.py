"""Runs a set of shards on loopback."""

import contextlib
import itertools
import socket

import grpc
import numpy as np

from support.servers import Server, eventually
from support.stock import pb, pb_grpc


@contextlib.contextmanager
def reserved_address():
    """An address that stays ours while no server listens on it, and then refuses connections.

    Linux gives a bound port to no other listener that asks for a free one, and to no outgoing
    connection. With SO_REUSEADDR a server that names the port can still listen there.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


class Cluster(contextlib.ExitStack):
    """`servers[shard][replica]` serve `path` together, and clients connect to `address`.

    `server` starts each one. Leaving the `with` block checks that all have ended as they should.
    """

    def __init__(self, path, *flags, shards=3, replicas=1, how="--load", server=Server):
        super().__init__()
        self._flags = [how, path, *flags]
        self._server = server
        self.servers = [[None] * replicas for _ in range(shards)]
        try:
            self.addresses = [
                [self.enter_context(reserved_address()) for _ in range(replicas)]
                for _ in range(shards)
            ]
            self.address = self.addresses[0][0]
            for shard in reversed(range(shards)):
                for replica in range(replicas):
                    self.start(shard, replica)
        except BaseException:
            self.close()
            raise

    def start(self, shard, replica=0, flags=None, addresses=None):
        """Starts a replica on its port. `flags` and `addresses` make it differ from the others."""
        command = [*(flags or self._flags), "--shard", str(shard)]
        for replicas in addresses or self.addresses:
            command += ["--shard-address", ",".join(replicas)]
        server = self._server(*command, listen=self.addresses[shard][replica])
        self.servers[shard][replica] = self.enter_context(server)
        return server

    def kill(self, shard, replica=0):
        self.servers[shard][replica].kill()

    def restart(self, shard, replica=0, **differences):
        """Kills the replica, unless it is dead already, and starts another as `start` does."""
        self.kill(shard, replica)
        return self.start(shard, replica, **differences)

    def await_peers(self):
        """Returns once each server has reached each shard, whether or not the two agree."""
        for server in self:
            with stub_of(server.address) as stub:
                eventually(lambda stub=stub: "does not answer" not in str(list_shards(stub)))

    def reload(self):
        Server.reload(*self)

    def __iter__(self):
        return itertools.chain.from_iterable(self.servers)


def list_shards(stub):
    return stub.ListShards(pb.ListShardsRequest()).shards


@contextlib.contextmanager
def stub_of(address):
    with grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        yield pb_grpc.TensorServiceStub(channel)


def replace_file(path, array):
    np.save(path.with_name(".new.npy"), array)
    path.with_name(".new.npy").rename(path)
