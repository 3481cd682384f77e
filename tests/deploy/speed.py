"""Times the image's server beside the default build's, with the same client."""

import argparse
import statistics

from timing import print_header, print_row

from support.gatherctl import Gatherctl
from support.servers import SERVER, Server

CASES = {
    "16 rows, TCP": ("--rows=16", "--concurrency=1", "--no-shared-memory"),
    "16 rows, TCP, 4 at once": ("--rows=16", "--concurrency=4", "--no-shared-memory"),
    "16 rows, TCP, 64 at once": ("--rows=16", "--concurrency=64", "--no-shared-memory"),
    "4 MiB, TCP": ("--rows=8192", "--concurrency=1", "--no-shared-memory"),
    "4 MiB, shared memory": ("--rows=8192", "--concurrency=1"),
}


def rate(server: Server, flags: tuple[str, ...], seconds: float) -> float:
    timing = ("--duration", seconds, "--warm-up", seconds / 4)
    [stage] = Gatherctl(server.address, None).json("load", *flags, *timing)["stages"]
    return float(stage["requests_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="starts the image's server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5)
    options = parser.parse_args()

    print_header("Lookup", "Default build, requests/s", "Image, requests/s", "Ratio")
    with Server(program=SERVER) as default, Server(program=options.program) as image:
        for name, flags in CASES.items():
            rounds = [
                [rate(server, flags, options.seconds) for server in (default, image)]
                for _ in range(options.rounds)
            ]
            before, after = map(statistics.median, zip(*rounds, strict=True))
            print_row(name, f"{before:,.0f}", f"{after:,.0f}", f"{after / before:.2f}")


if __name__ == "__main__":
    main()
