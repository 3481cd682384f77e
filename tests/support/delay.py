"""Delays TCP traffic, for kernels without netem and users without root."""

import collections
import contextlib
import multiprocessing
import select
import socket
import time


class Delay(contextlib.AbstractContextManager):
    """What is sent to `far[address]` reaches `address` after `seconds`, and so does the answer.

    It relays in a process of its own. Handshakes and acknowledgements are not delayed, so it suits
    small messages on lasting connections.
    """

    def __init__(self, addresses, seconds, host="127.0.0.1"):
        context = multiprocessing.get_context("spawn")
        self._seconds = context.RawValue("d", seconds)
        targets = {socket.create_server((host, 0)): address for address in addresses}
        self.far = {to: f"{host}:{each.getsockname()[1]}" for each, to in targets.items()}
        self._process = context.Process(target=_relay, args=(targets, self._seconds), daemon=True)
        self._process.start()
        for listener in targets:
            listener.close()

    def set(self, seconds):
        self._seconds.value = seconds

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()


def connect(address):
    host, port = address.split(":")
    return _without_nagle(socket.create_connection((host, int(port))))


def _without_nagle(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _relay(targets, seconds):
    sinks = {}  # For each socket that is open for reading, where its bytes go.
    under_way = collections.deque()
    while True:
        # Unlike epoll, select takes fractions of a millisecond.
        timeout = max(under_way[0][0] - time.monotonic(), 0) if under_way else None
        for source in select.select([*targets, *sinks], [], [], timeout)[0]:
            if source in targets:
                near = _without_nagle(source.accept()[0])
                try:
                    far = connect(targets[source])
                except OSError:
                    near.close()
                else:
                    sinks |= {near: far, far: near}
                continue
            data = b""
            with contextlib.suppress(OSError):
                data = source.recv(1 << 16)
            sink = sinks[source] if data else sinks.pop(source)
            under_way.append((time.monotonic() + seconds.value, sink, data))
        while under_way and under_way[0][0] <= time.monotonic():
            _deliver(*under_way.popleft()[1:])


def _deliver(sink, data):
    with contextlib.suppress(OSError):
        if data:
            sink.sendall(data)
        else:
            sink.shutdown(socket.SHUT_WR)
