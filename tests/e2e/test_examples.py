"""The examples, the README and the installed package."""

import os
import re
import subprocess
import sys

import pytest

from support.arrays import arange
from support.servers import BIN, ROOT, Server

EXAMPLES = ROOT / "docs" / "examples"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def readme_example():
    return re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def test_demo():
    assert output_of(sys.executable, EXAMPLES / "demo.py").count("equals NumPy's") == 3


def test_readme():
    assert output_of(sys.executable, "-c", readme_example()) == "(3, 128)\n"


def test_cpp_lookup(gd, server):
    gd.put(arange(5, 2), name="example")
    lines = output_of(BIN / "lookup", server.address, "example", "4", "0").splitlines()
    assert lines == ["(2, 2)", " 8 9", " 0 1", "(3, 3)", " 1 0 0", " 1 1 0", " 1 1 1"]
    gd.drop("example")


@pytest.mark.extras
def test_a_real_embedding_table_from_both_clients(gd, server):
    assert "bit for bit" in output_of(sys.executable, EXAMPLES / "embeddings.py", server.address)
    lines = output_of(BIN / "lookup", server.address, "minilm", "101").splitlines()
    assert lines[0] == "(1, 384)"
    row = gd.tensor("minilm")[101, :4]
    assert [float(word) for word in lines[1].split()] == pytest.approx(row, rel=1e-5)
    gd.drop("minilm")


@pytest.mark.extras
@pytest.mark.timeout(1200)
def test_pip_install_gives_the_module_and_the_server(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.check_call(["/usr/bin/python3", "-m", "venv", tmp_path])
    subprocess.check_call([tmp_path / "bin/pip", "install", "--quiet", ROOT], env=env)
    assert output_of(tmp_path / "bin/python", "-c", readme_example(), env=env) == "(3, 128)\n"
    with Server(program=tmp_path / "bin/gatherd", env=env) as server:
        assert server.address.startswith("127.0.0.1:")
