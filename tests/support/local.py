"""The client's side of the local channel, from docs/protocol.md and with stock tools."""

import contextlib
import fcntl
import mmap
import os
import socket
import struct

from support.servers import eventually
from support.stock import pb

SLOT_BYTES, SLOT_STRIDE, RING_BYTES = 65536, 65600, 262464
FULL, MORE = 1 << 31, 1 << 30
F_ADD_SEALS, F_SEAL_SHRINK = 1033, 2  # conda-forge's Python lacks them.


def channel_of(stub, metadata=None):
    return stub.DescribeServer(pb.DescribeServerRequest(), metadata=metadata).local_channel


def make_rings(size=2 * RING_BYTES, seals=F_SEAL_SHRINK):
    memfd = os.memfd_create("rings", os.MFD_ALLOW_SEALING)
    os.ftruncate(memfd, size)
    fcntl.fcntl(memfd, F_ADD_SEALS, seals)
    return memfd


class LocalCall(contextlib.AbstractContextManager):
    def __init__(self, channel, method, memfd=None, **hello):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect("\0" + channel.socket)
        memfd = make_rings() if memfd is None else memfd
        self.memory = mmap.mmap(memfd, 0)
        message = pb.LocalHello(**{"key": channel.key, "method": method, **hello})
        self.socket.sendmsg(
            [struct.pack("<I", message.ByteSize()), message.SerializeToString()],
            [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", memfd))],
        )
        os.close(memfd)
        self._words = memoryview(self.memory).cast("I")
        self._given = self._taken = 0

    def accepted(self):
        return self._words[RING_BYTES // 4 + 1] != 0

    def wake(self):
        with contextlib.suppress(ConnectionError):
            self.socket.send(b"\0")

    def give_slot(self, data, state):
        slot = 64 + self._given % 4 * SLOT_STRIDE
        eventually(lambda: self._words[slot // 4] == 0)
        self.memory[slot + 4 : slot + 4 + len(data)] = data
        self._words[slot // 4] = state
        self._given += 1
        self.wake()

    def send(self, message):
        data = message.SerializeToString()
        for start in range(0, len(data) or 1, SLOT_BYTES):
            part = data[start : start + SLOT_BYTES]
            more = MORE if start + SLOT_BYTES < len(data) else 0
            self.give_slot(part, FULL | more | len(part))

    def receive(self, kind):
        data, state = b"", MORE
        while state & MORE:
            slot = RING_BYTES + 64 + self._taken % 4 * SLOT_STRIDE
            eventually(lambda slot=slot: self._words[slot // 4] != 0)
            state = self._words[slot // 4]
            data += self.memory[slot + 4 : slot + 4 + (state & ~(FULL | MORE))]
            self._words[slot // 4] = 0
            self._taken += 1
            self.wake()
        return kind.FromString(data)

    def ending(self):
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while part := self.socket.recv(4096):
                data += part
        return pb.Outcome.FromString(data.lstrip(b"\0"))

    def __exit__(self, *_):
        self.socket.close()


class RawArena:
    """It stays open for as long as this object lives."""

    def __init__(self, stub, greeting=None):
        self.stub, self.call = stub, LocalCall(channel_of(stub), "OpenArena")
        self.call.send(pb.OpenArenaRequest())
        opened = self.call.receive(pb.OpenArenaResponse)
        self.id, self.socket = opened.arena, socket.socket(socket.AF_UNIX)
        self.socket.connect("\0" + opened.socket)
        self.socket.send(struct.pack("<I", 32) + (greeting or self.id).encode())

    def __del__(self):
        self.socket.close()
        self.call.socket.close()
