"""Checks gatherd on GPU 0, and exits with 1 if a check fails or a target is missed."""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

from support.servers import BIN, ROOT

HERE = Path(__file__).parent
REHEARSAL = "REHEARSAL on a stand-in: no GPU ran, so times mean nothing and are not judged."


def outcome_of(*command):
    return "passed" if subprocess.call(command, cwd=ROOT) == 0 else "FAILED"


def outcome_of_script(name, args):
    return outcome_of(sys.executable, HERE / name, *(["--rehearse"] if args.rehearse else []))


def outcome_of_tests(*arguments):
    return outcome_of(sys.executable, "-m", "pytest", "-q", "-p", "pytest_timeout", *arguments)


def conformance(args):
    selection = [] if args.large else ["-m", "not large"]
    return outcome_of_tests("tests/e2e/conformance", "--device=cuda:0", *selection)


def callers_gpu(args):
    if args.rehearse:
        return "NOT RUN: it needs PyTorch on a GPU"
    return outcome_of_tests("tests/gpu_kit/check_callers_gpu.py", "--capture=no", "--tb=short")


def memcheck(args):
    if args.rehearse:
        return "NOT RUN: it needs a GPU"
    if not shutil.which("compute-sanitizer"):
        return "NOT RUN: compute-sanitizer is not on PATH"
    sanitizer = ["compute-sanitizer", "--tool=memcheck", "--error-exitcode=1"]
    return outcome_of(*sanitizer, BIN / "cuda_gpu_test")


def recovery(args):
    return outcome_of_script("recovery.py", args)


def benchmark(args):
    return outcome_of_script("benchmark.py", args)


def calls(args):
    return outcome_of_script("calls.py", args)


CHECKS = {
    check.__name__: check
    for check in (conformance, memcheck, callers_gpu, recovery, benchmark, calls)
}


def require_gpu():
    """cuda_gpu_test would skip its tests without one, and so pass."""
    answer = subprocess.check_output([BIN / "gatherd-cuda-worker", "probe"], text=True)
    _, count, *reason = answer.split()
    if count == "0":
        sys.exit(f"There is no usable GPU, so nothing was checked: {' '.join(reason)}")


def main():
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=CHECKS, help="run just these")
    parser.add_argument("--large", action="store_true", help="add the tests that move gigabytes")
    parser.add_argument("--rehearse", metavar="STANDINS", help="use this folder's stand-in GPU")
    args = parser.parse_args()
    if sys.version_info[:2] != (3, 12):
        sys.exit("The kit needs Python 3.12: set PYTHON to one that has PyTorch.")
    if args.rehearse:
        shutil.copytree(args.rehearse, ROOT, dirs_exist_ok=True)
        print(REHEARSAL)
    require_gpu()

    outcomes = dict.fromkeys(CHECKS, "NOT RUN: left out by --only")
    for name in args.only:
        print(f"\n## {name}\n")
        start = time.monotonic()
        outcomes[name] = f"{CHECKS[name](args)} ({time.monotonic() - start:.0f} s)"

    print("\n## Summary\n")
    for name, outcome in outcomes.items():
        print(f"- {name}: {outcome}")
    if args.rehearse:
        print(f"\n{REHEARSAL}")
    return any(outcome.startswith("FAILED") for outcome in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
