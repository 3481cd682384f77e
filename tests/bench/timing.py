"""What the benchmarks share: taking turns, tables and targets."""

import statistics
import time


def take_turns(calls, arguments, rounds, timed=3):
    """Returns each call's median time in ms. `arguments()` gives fresh ones for every call."""
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after their work.
            for turn, args in enumerate([arguments() for _ in range(2 + timed)]):
                start = time.perf_counter()
                call(*args)
                if turn >= 2:  # The first calls wake the threads and warm the caches.
                    samples[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(times) for name, times in samples.items()}


def print_header(*cells):
    print()
    print_row(*cells)
    print_row("---", *["--:"] * (len(cells) - 1))


def print_row(*cells):
    print(
        "|", " | ".join(f"{c:.3g}" if isinstance(c, float) else c for c in cells), "|", flush=True
    )


class Targets:
    """Collects figures, and prints them beside their targets."""

    def __init__(self):
        self._rows = []

    def at_least(self, name, figure, target):
        self._rows.append((name, float(figure), f"at least {target}", figure >= target))

    def at_most(self, name, figure, target):
        self._rows.append((name, float(figure), f"at most {target}", figure <= target))

    def report(self):
        """Returns the exit code: 1 if a target is missed."""
        print_header("Measure", "Figure", "Target", "Met")
        for *cells, met in self._rows:
            print_row(*cells, "yes" if met else "NO")
        return 0 if all(met for *_, met in self._rows) else 1
