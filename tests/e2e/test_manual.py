"""Runs the code blocks of the README and the manual.

A page's Python blocks run as one script, and so do its shell blocks: in an empty folder, with the
programs on PATH and a fresh server at $GATHERD_ADDRESS. Its C++ blocks are compiled against the
installed package. A line <!-- not run: REASON --> before a block leaves it out.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import manual
from support.servers import BIN, BUILD, ROOT, Server

pytestmark = pytest.mark.extras

INTERPRETERS = {"python": [sys.executable], "sh": ["bash", "-e", "-o", "pipefail"]}
INSTALL = ROOT / "docs" / "install.md"

# What could reach a server that is not the test's own, or change the machine.
OUTSIDE = re.compile(
    r"\b[a-z][\w.-]*:\d{4,5}\b|\d\.\d+:[1-9]\d*|\]:[1-9]\d*|unix:/|dns:|https?://[\w\[]"
    r"|\./dev\b|\b(sudo|apt|pip|docker|helm|kubectl|systemctl|pkill|killall|pidof)\s"
)


def reaches_outside(code):
    return OUTSIDE.search(re.sub(r"(^|\s)# .*", "", code))


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.name}-{language}")
        for page in manual.PAGES
        for language in INTERPRETERS
        if manual.blocks(page, language)
    ],
)
def test_a_page_runs(page, language, tmp_path):
    code = "\n".join(manual.blocks(page, language))
    assert not reaches_outside(code), "use $GATHERD_ADDRESS, or mark the block as not run"
    script, folder = tmp_path / "page", tmp_path / "folder"
    script.write_text(code)
    folder.mkdir()
    with Server() as server:
        env = os.environ | {
            "GATHERD_ADDRESS": server.address,
            "PATH": f"{BIN}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        command = [*INTERPRETERS[language], script]
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, start_new_session=True
        )
        try:
            assert process.wait() == 0
        finally:
            # Ends what the page left in the background.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def as_source(blocks):
    """Puts statements into a function, after the headers that they would take for granted."""
    code = "\n".join(blocks)
    if "int main(" in code:
        return code
    headers = ["<iostream>", "<span>", "<vector>", '"gatherd/client.h"', '"gatherd/status.h"']
    includes = "".join(f"#include {header}\n" for header in headers)
    includes += "".join(re.findall(r"#include .*\n", code))
    body = re.sub(r"#include .*\n", "", code)
    return f"{includes}absl::Status Page() {{\n{body}return absl::OkStatus();\n}}\n"


def test_a_project_outside_the_tree_finds_the_installed_package(server, tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    subprocess.check_call(["cmake", "--install", BUILD, "--prefix", prefix])
    assert [folder.name for folder in (prefix / "include").iterdir()] == ["gatherd"]

    project.mkdir()
    [lists], [main] = manual.blocks(INSTALL, "cmake"), manual.blocks(INSTALL, "cpp")
    (project / "main.cc").write_text(main)
    for page in manual.PAGES:
        if page != INSTALL and (blocks := manual.blocks(page, "cpp")):
            (project / f"{page.stem}.cc").write_text(as_source(blocks))
            lists += f"add_library({page.stem}_page OBJECT {page.stem}.cc)\n"
            lists += f"target_link_libraries({page.stem}_page gatherd::client)\n"
    (project / "CMakeLists.txt").write_text(lists)
    # As when a conda environment is active, whose own gRPC the project must not find.
    env = os.environ | {"PATH": f"{ROOT}/build/neighbours/bin:{os.environ['PATH']}"}
    configure = ["cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", "."]
    subprocess.check_call(configure, cwd=project, env=env)
    subprocess.check_call(["cmake", "--build", project])
    assert subprocess.check_output([project / "app", server.address], text=True) == "1 0 3 4 \n"
