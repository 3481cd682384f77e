"""Times each feature through each interface, beside its floor; exits with 1 on a missed target."""

import contextlib
import functools
import multiprocessing
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from callers import CALLERS, Setting
from timing import Targets, print_header, print_row

import gatherd
from support.certificates import Authority
from support.servers import BIN, Server

rng = np.random.default_rng()
ARRAYS = {"small": rng.random((16, 16), np.float32), "large": rng.random((4096, 4096), np.float32)}

# A caller's method, and the array that it is given. Each is resident under its name too.
FEATURES = {
    "put 1 KiB": ("put", "small"),
    "put 64 MiB": ("put", "large"),
    "get 1 KiB": ("get", "small"),
    "get 64 MiB": ("get", "large"),
    "drop 1 KiB": ("drop", "small"),
    "drop 64 MiB": ("drop", "large"),
    "tensors": ("tensors", "small"),
    "program 1 KiB": ("program", "small"),
    "program 64 MiB": ("program", "large"),
    "error": ("error", "small"),
}


def median_ms(call, before=lambda: None, seconds=0.3):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        before()
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[2:])


def time_feature(caller, gd, method, name):
    if not hasattr(caller, method):
        return "-"
    x = ARRAYS[name]
    call = functools.partial(getattr(caller, method), name)
    if method == "drop":
        return median_ms(functools.partial(caller.drop, "doomed"), lambda: gd.put(x, "doomed"))
    if method in ("get", "program"):
        expected = x if method == "get" else np.tril(x[::-1])
        assert np.array_equal(np.reshape(call(), x.shape), expected)
    return median_ms(call)


def time_interfaces(folder, tls):
    authority = Authority(folder, "authority")
    cert, key = authority.issue("server")
    flags = ["--tls-cert", cert, "--tls-key", key] if tls else []
    with Server("--max-message-size=128MiB", "--log-level=warn", *flags) as server:
        setting = Setting(server.address, authority.cert if tls else None, ARRAYS, folder)
        with gatherd.connect(server.address, tls=setting.tls) as gd:
            for name, array in ARRAYS.items():
                gd.put(array, name)
            print_header("With TLS, ms" if tls else "Without TLS, ms", *FEATURES)
            command = [BIN / "cpp_caller", server.address, *([authority.cert] if tls else [])]
            print_row("C++, shared memory", *map(float, subprocess.check_output(command).split()))
            for title, kind in CALLERS.items():
                with contextlib.closing(kind(setting)) as caller:
                    print_row(title, *(time_feature(caller, gd, *f) for f in FEATURES.values()))


def acknowledge(listener, size):
    connection, buffer = listener.accept()[0], bytearray(size)
    while connection.recv_into(buffer, size, socket.MSG_WAITALL):
        connection.send(b"!")


def wire_ms(array):
    """Sends the bytes over a bare TCP socket to another process, which answers with one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.get_context("spawn").Process(
            target=acknowledge, args=(listener, array.nbytes), daemon=True
        ).start()
        with socket.create_connection(listener.getsockname()) as connection:
            return median_ms(lambda: (connection.sendall(array), connection.recv(1)))


def time_until_ready(*flags):
    with contextlib.ExitStack() as servers:
        return median_ms(lambda: servers.enter_context(Server(*flags)), servers.close)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for tls in (False, True):
            time_interfaces(folder, tls)

        large, file = ARRAYS["large"], folder / "table.npy"
        copy = large.copy()
        np.save(file, np.tile(large, (8, 1)))
        print_header("Floors and start-up", "ms")
        print_row("memcpy, 64 MiB", median_ms(lambda: np.copyto(copy, large)))
        print_row("bare TCP, 1 KiB", wire_ms(ARRAYS["small"]))
        print_row("bare TCP, 64 MiB", wire_ms(large))
        print_row("np.load of 512 MiB in the page cache", median_ms(lambda: np.load(file)))
        print_row("start-up with `--load` of that file", time_until_ready("--load", file))
        print_row("start-up", time_until_ready())

    with contextlib.ExitStack() as clients:
        first_call = median_ms(
            lambda: clients.enter_context(gatherd.connect()).tril(ARRAYS["small"]), clients.close
        )
    targets = Targets()
    targets.at_most("a private server's first answer, ms", first_call, 300)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
