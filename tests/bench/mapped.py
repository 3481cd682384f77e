"""Tables that are served with --map, cold and warm; exits with 1 if a target is missed."""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import Targets, print_header, print_row, take_turns

import gatherd
from support.servers import BUILD, Server

MEMORY_LIMIT = 1 << 30
BATCH = 4096
WARM_BYTES = 256 << 20  # Warm rows come from this much of the table.

# Each is tried, and the best counts.
FIO_WAYS = [
    "--ioengine=libaio --iodepth=64",
    "--ioengine=libaio --iodepth=256 --iodepth_batch=32 --iodepth_batch_complete_max=256",
    "--ioengine=libaio --iodepth=128 --iodepth_batch=32 --numjobs=2",
    "--ioengine=psync --numjobs=32",
]

rng = np.random.default_rng()


def write_table(path, rows, columns):
    """Each row is filled with its number."""
    header = {"descr": "<u4", "fortran_order": False, "shape": (rows, columns)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, rows, 1 << 16):
            numbers = np.arange(first, min(first + (1 << 16), rows), dtype=np.uint32)
            numbers.repeat(columns).tofile(file)
        os.fsync(file)


def drop_cached_pages(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mapping(path):
    return Server("--map", path, "--memory-limit", str(MEMORY_LIMIT))


def cold_ms(path, table):
    ids = rng.integers(len(table), size=BATCH)
    drop_cached_pages(path)
    start = time.perf_counter()
    rows = table[ids]
    elapsed = time.perf_counter() - start
    assert (rows == ids[:, None]).all()
    return 1e3 * elapsed


def fio_ms(path, way):
    """For one random read of a page for each row, although some rows lie in two."""
    command = f"fio --name=x --readonly --rw=randread --bs=4k --direct=1 --runtime=500ms {way}"
    flags = ["--thread", "--group_reporting", "--output-format=json", f"--filename={path}"]
    (job,) = json.loads(subprocess.check_output([*command.split(), *flags]))["jobs"]
    return 1e3 * BATCH / job["read"]["iops"]


def cold(path, rounds):
    """The pages that the server has mapped cannot be dropped: 0.4% of them for each call."""
    with mapping(path) as server, gatherd.connect(server.address) as gd:
        table = gd.tensor(path.stem)
        cold_ms(path, table)  # Starts its threads, and makes its page tables.

        def one_round():
            ours, memmap = cold_ms(path, table), cold_ms(path, np.load(path, mmap_mode="r"))
            return [ours, memmap, *(fio_ms(path, way) for way in FIO_WAYS)]

        ours, memmap, *fio = np.median([one_round() for _ in range(rounds)], axis=0)
    return ours, memmap, min(fio)


def read_cold_rows(address, name, ready):
    table = gatherd.connect(address).tensor(name)
    ready.set()
    while True:
        table[rng.integers(len(table), size=BATCH)]


def p99_ms(table, rows, seconds=1.5):
    """Of a caller that pauses for 1 ms between lookups."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        ids = rng.integers(rows, size=16)
        time.sleep(0.001)
        start = time.perf_counter()
        table[ids]
        times.append(time.perf_counter() - start)
    return 1e3 * np.percentile(times, 99)


def p99_beside_cold_reader(path, server, table, rows):
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    reader = context.Process(target=read_cold_rows, args=(server.address, path.stem, ready))
    reader.start()
    ready.wait()
    try:
        return p99_ms(table, rows)
    finally:
        reader.kill()


def warm(path, row_bytes, rounds):
    """Yields for 16 rows and for a batch the time mapped and loaded, and then two p99s."""
    rows = WARM_BYTES // row_bytes
    with (
        Server("--load", path) as loading,
        mapping(path) as server,
        gatherd.connect(loading.address) as loaded,
        gatherd.connect(server.address) as mapped,
    ):
        drop_cached_pages(path)
        table = mapped.tensor(path.stem)
        # In random order, as a service's pages come in: not as large, contiguous ones.
        for ids in np.array_split(rng.permutation(rows), rows // BATCH):
            table[ids]
        calls = {"map": table.__getitem__, "load": loaded.tensor(path.stem).__getitem__}
        for count, timed in (16, 1000), (BATCH, 100):
            ms = take_turns(calls, lambda n=count: [rng.integers(rows, size=n)], rounds, timed)
            yield ms.values()
        yield p99_ms(table, rows), p99_beside_cold_reader(path, server, table, rows)


def start_up_seconds(folder):
    path = folder / "sparse.npy"
    np.lib.format.open_memmap(path, "w+", np.uint32, (200_000_000_000 // 512, 128))
    start = time.perf_counter()
    with mapping(path) as server, gatherd.connect(server.address) as gd:
        assert not gd.tensor("sparse")[-1].any()
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", default=BUILD, help="on the disk to measure")
    args = parser.parse_args()

    targets = Targets()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        path = Path(name) / "table.npy"
        for row_bytes in 264, 512:
            write_table(path, 4 * MEMORY_LIMIT // row_bytes + 1, row_bytes // 4)
            ours, memmap, fio = cold(path, args.rounds)
            few, many, p99 = map(list, warm(path, row_bytes, args.rounds))
            print_header(f"Rows of {row_bytes} bytes, ms", "--map", "Peer")
            print_row(f"{BATCH} cold, beside np.memmap", ours, memmap)
            print_row(f"{BATCH} cold, beside fio", ours, fio)
            print_row("16 warm, beside --load", *few)
            print_row(f"{BATCH} warm, beside --load", *many)
            print_row("p99 of 16 warm with a cold reader, beside alone", *p99[::-1])
            size = f"{row_bytes} bytes:"
            targets.at_least(f"{size} cold, against np.memmap", memmap / ours, 10)
            targets.at_least(f"{size} cold, against fio", fio / ours, 0.8)
            targets.at_most(f"{size} 16 warm, µs more than --load", 1e3 * (few[0] - few[1]), 15)
            targets.at_most(f"{size} {BATCH} warm, over --load's time", many[0] / many[1], 1.5)
            targets.at_most(f"{size} p99 beside a cold reader, ms", p99[1], 2)
        seconds = statistics.median(start_up_seconds(Path(name)) for _ in range(3))
        targets.at_most("start-up and one lookup on a sparse 200 GB file, s", seconds, 1)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
