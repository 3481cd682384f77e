"""Keeps calls going in the background."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def repeating(call, threads=2):
    """Makes `call` over and over during the block, and raises whatever it raised."""
    stop = threading.Event()

    def repeat():
        call()
        while not stop.is_set():
            call()

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(repeat) for _ in range(threads)]
        try:
            yield
        finally:
            stop.set()
        for future in running:
            future.result()
