"""The examples, and the README's."""

import re
import subprocess
import sys

import pytest

from support import manual
from support.arrays import arange
from support.servers import BIN, ROOT

EXAMPLES = ROOT / "docs" / "examples"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def test_demo():
    assert output_of(sys.executable, EXAMPLES / "demo.py").count("equals NumPy's") == 3


def test_readme():
    example = manual.blocks(manual.README, "python")[0]
    assert "(3, 128)" in output_of(sys.executable, "-c", example)


def test_cpp_lookup(gd, server):
    gd.put(arange(5, 2), name="example")
    lines = output_of(BIN / "lookup", server.address, "example", "4", "0").splitlines()
    assert lines == ["(2, 2)", " 8 9", " 0 1", "(3, 3)", " 1 0 0", " 1 1 0", " 1 1 1"]
    gd.drop("example")


@pytest.mark.extras
def test_the_recommender_trains_from_two_processes_and_then_serves():
    output = output_of(sys.executable, EXAMPLES / "recommender.py")
    assert sorted(re.findall(r"trainer (\d): loss", output)) == ["0", "1"]
    before, after = map(int, re.findall(r"(\d+)% of recommendations", output))
    assert before < 30
    assert after > 90


@pytest.mark.extras
def test_a_real_embedding_table_from_both_clients(gd, server):
    assert "bit for bit" in output_of(sys.executable, EXAMPLES / "embeddings.py", server.address)
    lines = output_of(BIN / "lookup", server.address, "minilm", "101").splitlines()
    assert lines[0] == "(1, 384)"
    row = gd.tensor("minilm")[101, :4]
    assert [float(word) for word in lines[1].split()] == pytest.approx(row, rel=1e-5)
    gd.drop("minilm")
