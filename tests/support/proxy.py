"""A TCP proxy whose connections a test can break."""

import contextlib
import socket
import threading


class Proxy(contextlib.AbstractContextManager):
    def __init__(self, address):
        host, port = address.split(":")
        self._target = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = False
        self.losing_answers = False
        self.losing_answers_after = None  # Bytes of a request that set `losing_answers`.
        self._flowing = threading.Event()
        self._flowing.set()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def holding_answers(self):
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.reset()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.refusing:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += near, far
                for ends in (near, far, False), (far, near, True):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, answers):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if answers:
                    self._flowing.wait()
                elif (mark := self.losing_answers_after) and mark in data:
                    self.losing_answers = True
                if not (answers and self.losing_answers):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
