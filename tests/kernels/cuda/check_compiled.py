"""Reads the CUDA kernels' machine code, and exits with 1 if one has lost what makes it fast.

Needs no GPU, but cuobjdump, nvdisasm and c++filt on PATH.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """What the kernels whose names match `pattern` must keep to, on every architecture."""

    pattern: str
    registers: int  # At most.
    word_loads: int = 0  # At least so many 16-byte loads in flight at once.
    word_stores: bool = False


# The first match counts. A multiprocessor holds 2,048 threads of 32 registers, or 1,024 of 64.
RULES = [
    Rule(r"Rows<narrow", 56, word_loads=4, word_stores=True),
    Rule(r"Rows<", 80, word_loads=4, word_stores=True),
    Rule(r"Columns<narrow", 64, word_loads=4),
    Rule(r"Columns<", 96, word_loads=4),
    Rule(r"Elements<narrow, uint(32|64|128)>", 48, word_stores=True),
    Rule(r"Elements<", 64),
    Rule(r"Bags<listed, \w+, uint128>", 80, word_loads=8, word_stores=True),
    Rule(r"Bags<listed", 64),
    Rule(r"Bags<", 96),
    Rule(r"", 40),  # The kernels that move no data, such as the mask scan.
]

SHORT_NAMES = {
    "gatherd::cuda::": "",
    "(anonymous namespace)::": "",
    "void ": "",
    "Gather": "",
    "Reduce": "",
    "ListedRows": "listed",
    "__nv_": "",
    "__half": "half",
    "Program<unsigned int, true>": "narrow",
    "Program<unsigned long, true>": "wide",
    "Program<unsigned long, false>": "spilled",
    "true": "aligned",
    "false": "unaligned",
    "unsigned char": "uint8",
    "unsigned short": "uint16",
    "unsigned int": "uint32",
    "unsigned long": "uint64",
    "uint4": "uint128",
}


@dataclass(frozen=True)
class Kernel:
    architecture: str
    name: str
    registers: int
    local_bytes: int  # Spills, and arrays that did not stay in registers.
    word_loads: int
    word_stores: bool


def shorten(name):
    for long, short in SHORT_NAMES.items():
        name = name.replace(long, short)
    return name.partition("(")[0]


def word_loads_in_flight(code):
    """Returns the most 16-byte loads that are issued before a result of any of them is used."""
    most, pending = 0, []
    for opcode, operands in re.findall(r"\*/\s+(?:@\S+ )?([A-Z]\S*)([^;]*);", code):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        if any(first <= register < first + 4 for first in pending for register in registers):
            pending = []
        if re.match(r"LDG\S*\.128", opcode):
            pending.append(registers[0])
            most = max(most, len(pending))
    return most


def read_kernels(binary):
    dump = subprocess.check_output(["cuobjdump", "-res-usage", "-sass", binary], text=True)
    dump = subprocess.check_output(["c++filt"], input=dump, text=True)
    for image in dump.split("Fatbin elf code:")[1:]:
        architecture = re.search(r"arch = (\w+)", image)[1]
        code = dict(part.split("\n", 1) for part in image.split("Function : ")[1:])
        usage = r"Function (.+):\n\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
        for name, registers, stack, local in re.findall(usage, image):
            yield Kernel(
                architecture,
                shorten(name),
                int(registers),
                int(stack) + int(local),
                word_loads_in_flight(code[name]),
                bool(re.search(r"STG\S*\.128", code[name])),
            )


def rule_for(kernel):
    return next(rule for rule in RULES if re.match(rule.pattern, kernel.name))


def faults_of(kernel):
    rule = rule_for(kernel)
    if kernel.registers > rule.registers:
        yield f"takes {kernel.registers} registers, but may take {rule.registers}"
    if kernel.local_bytes > 0:
        yield f"keeps {kernel.local_bytes} bytes in local memory"
    if kernel.word_loads < rule.word_loads:
        yield f"has {kernel.word_loads} 16-byte loads in flight, but needs {rule.word_loads}"
    if rule.word_stores and not kernel.word_stores:
        yield "has no 16-byte store"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a library or object file that holds the kernels")
    kernels = sorted(read_kernels(parser.parse_args().binary), key=lambda kernel: kernel.name)
    print(f"{'Kernel':43}{'Registers':>10}{'Local bytes':>13}{'Word loads':>12}{'Word stores':>13}")
    for kernel in kernels:
        print(
            f"{kernel.name:35}{kernel.architecture:8}{kernel.registers:10}{kernel.local_bytes:13}"
            f"{kernel.word_loads:12}{'yes' if kernel.word_stores else 'no':>13}"
        )
    faults = [
        f"{kernel.name} for {kernel.architecture} {fault}"
        for kernel in kernels
        for fault in faults_of(kernel)
    ]
    used = set(map(rule_for, kernels))
    faults += [f"no kernel matches {rule.pattern}" for rule in RULES if rule not in used]
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
