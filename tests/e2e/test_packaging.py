"""What users install: the git URL, the repaired wheel and the CMake package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import manual
from support.servers import BIN, BUILD, ROOT, Server

pytestmark = [pytest.mark.extras, pytest.mark.timeout(1800)]

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
NEIGHBOURS = ROOT / "build/neighbours"  # Has conda-forge's gRPC, grpcio and pyarrow.
SOURCES = ["from_git", pytest.param("from_wheel", marks=pytest.mark.wheel)]


def output_of(*command, env=CLEAN, **options):
    return subprocess.check_output(command, text=True, env=env, **options)


def install(folder, *arguments, env=CLEAN):
    """Makes a virtual environment that has nothing else."""
    output_of("/usr/bin/python3", "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    output_of(*pip, "install", "--no-compile", *arguments, env=env)
    return folder


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("packaging")


@pytest.fixture(scope="module")
def git_url(scratch):
    """Of a repository that has the working tree as it is now."""
    clone = scratch / "repository"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".git", ".*_cache", "build", "dist"))
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--message", "Snapshot"]:
        output_of(*git, *command)
    return f"git+file://{clone}@{output_of(*git, 'rev-parse', 'HEAD').strip()}"


@pytest.fixture(scope="module")
def from_git(scratch, git_url):
    # With the default preset's flags and relative paths, CI's ccache has nearly every object.
    env = CLEAN | {
        "CCACHE_BASEDIR": str(scratch),
        "CMAKE_ARGS": "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON",
        "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CXX": os.environ.get("CXX", "c++"),
        "PATH": f"{NEIGHBOURS}/bin:{CLEAN['PATH']}",
        "SKBUILD_BUILD_DIR": "build/default",
        "TMPDIR": str(scratch),
    }
    return install(scratch / "from_git", "--cache-dir", scratch / "cache", git_url, env=env)


@pytest.fixture(scope="module")
def from_wheel(scratch, from_git):
    # pip keeps the wheel that it built from a commit.
    [built] = (scratch / "cache").rglob("gatherd-*.whl")
    env = CLEAN | {"PATH": f"{Path(sys.executable).parent}:{CLEAN['PATH']}"}
    finish = [ROOT / "deploy/finish_wheel", built, ROOT / "build/current-grpc", scratch / "dist"]
    output_of(*finish, env=env)
    [finished] = (scratch / "dist").glob("gatherd-*manylinux_2_35_*.whl")
    return install(scratch / "from_wheel", finished, "numpy==1.26.*")


def package_in(venv):
    [package] = venv.glob("lib/python*/site-packages/gatherd")
    return package


@pytest.mark.parametrize("source", SOURCES)
def test_an_installation_runs_the_readme_and_has_the_commands(source, request, tmp_path):
    venv = request.getfixturevalue(source)
    example = manual.blocks(manual.README, "python")[0]
    assert "(3, 128)" in output_of(venv / "bin/python", "-c", example, cwd=tmp_path)
    with Server(program=venv / "bin/gatherd", env=CLEAN) as server:
        output_of(venv / "bin/gatherctl", "--address", server.address, "health")


@pytest.mark.wheel
def test_the_wheel_has_its_types_and_programs_and_nothing_for_developers(from_wheel):
    package = package_in(from_wheel)
    files = {str(file.relative_to(package)) for file in package.rglob("*")}
    workers = {f"bin/{worker.name}" for worker in BIN.glob("gatherd-*-worker")}
    assert workers
    assert files >= {
        "_core.pyi",
        "py.typed",
        "torch/_sgd.py",
        "bin/gatherd",
        "bin/gatherctl",
        *workers,
    }
    assert not [file for file in files if file.endswith((".a", ".h", ".cmake"))]


@pytest.mark.wheel
def test_the_wheel_needs_only_the_libraries_that_every_linux_has(from_wheel):
    package = package_in(from_wheel)
    for program in *package.glob("bin/*"), *package.glob("*.so"):
        found = re.findall(r"(\S+?)\.so\S* => (.+)", output_of("ldd", program))
        outside = {name for name, path in found if not path.startswith(str(from_wheel))}
        assert "libc" in outside
        system = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
        if program.suffix == ".so":
            system |= {"libgcc_s", "libstdc++", "libz"}
        assert outside <= system, program


@pytest.mark.wheel
def test_the_wheels_programs_have_the_current_grpc_and_run_on_glibc_2_35(from_wheel):
    package = package_in(from_wheel)
    for program in "gatherd", "gatherctl":
        assert "libgrpc++.so.1.83" in output_of("ldd", package / "bin" / program)
    symbols = output_of("objdump", "-T", *package.glob("bin/*"), *package.glob("lib/*"))
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 35
    assert list(package.glob("licenses/libgrpc-*/*"))


@pytest.mark.parametrize("order", ["first", "last"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("registry", ["pypi", "conda-forge"])
def test_it_works_beside_other_copies_of_grpc(registry, source, order, request, server, tmp_path):
    (tmp_path / "gatherd").symlink_to(package_in(request.getfixturevalue(source)))
    python, others = NEIGHBOURS / "bin/python", ["grpc", "pyarrow.flight"]
    if registry == "pypi":
        python, others = sys.executable, ["torch", *others, "tritonclient.grpc"]
    modules = ["gatherd", *others] if order == "first" else [*others, "gatherd"]
    script = f"""
import sys, {", ".join(modules)}

class Echo(pyarrow.flight.FlightServerBase):
    def do_action(self, context, action):
        return [action.body]

address = sys.argv[1]
with gatherd.connect(address) as gd, grpc.insecure_channel(address) as channel:
    print(gd.tril([[3, 3], [3, 3]]).tolist())
    print(channel.unary_unary("/grpc.health.v1.Health/Check")(b"").hex())
    with Echo("grpc://127.0.0.1:0") as echo, pyarrow.flight.connect(("127.0.0.1", echo.port)) as to:
        print([result.body.to_pybytes() for result in to.do_action(("echo", b"hi"))])
    if "torch" in sys.modules:
        assert gd.index(torch.arange(3), 2) == 2
        assert tritonclient.grpc.InferenceServerClient(address).is_server_live()
    print(gd.index([5, 6], 1), gatherd.connect().index([7], 0))
"""
    lines = output_of(python, "-c", script, server.address, cwd=tmp_path).splitlines()
    assert lines == ["[[3, 0], [3, 3]]", "0801", "[b'hi']", "6 7"]


def test_pytorch_is_not_imported_unasked():
    script = "import gatherd, sys; gatherd.connect().tril([[1]]); print('torch' in sys.modules)"
    assert output_of(sys.executable, "-c", script, env=os.environ) == "False\n"


def test_missing_packages_are_named_all_at_once(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "TBB")]
    command = ["cmake", "-S", ROOT, "-B", tmp_path, "-DGATHERD_CUDA=OFF", *hidden]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "sudo apt install libhwy-dev libtbb-dev\n" in result.stderr


def test_the_programs_install_alone(tmp_path):
    output_of("cmake", "--install", BUILD, "--prefix", tmp_path, "--component", "programs")
    assert [folder.name for folder in tmp_path.iterdir()] == ["bin"]
    with Server(program=tmp_path / "bin/gatherd") as server:
        output_of(tmp_path / "bin/gatherctl", "--address", server.address, "health")
