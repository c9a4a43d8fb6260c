"""The package must be importable. The workspace's build is used where there is one, and skipped where not."""

import ctypes
import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import made_slides
import slidegate

TESTS = Path(__file__).parent
ROOT = TESTS.parents[1]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"


@functools.cache
def has_gpu():
    """Asked in another process, so that this one has not started CUDA."""
    ask = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", ask], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def real_gpu():
    if not has_gpu():
        (pytest.fail if os.environ.get("SLIDEGATE_REQUIRE_GPU") == "1" else pytest.skip)("there is no GPU")


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The simulated driver with slow streams, loaded into this process."""
    if has_gpu():
        pytest.skip("the simulated driver is not used beside a real one")
    builds = BUILT.glob("build/slidegate-simulator-*/out/libcuda.so.1")
    newest = max(builds, key=os.path.getmtime, default=None)
    if newest is None:
        pytest.skip("there is no GPU, and the simulated driver is not built")
    # The slow streams take the driver's name, and leave all else to a copy of it that has another.
    folder = tmp_path_factory.mktemp("driver")
    (folder / "libsimu.so.1").write_bytes(newest.read_bytes().replace(b"libcuda.so.1\0", b"libsimu.so.1\0"))
    link = f"-Wl,-soname,libcuda.so.1,--no-as-needed,-rpath,{folder}"
    build = ["cc", "-shared", "-fPIC", link, TESTS / "slow_streams.c", "libsimu.so.1", "-o", "libcuda.so.1"]
    subprocess.run(build, cwd=folder, check=True)
    driver = ctypes.CDLL(str(folder / "libcuda.so.1"))
    driver.slow_stream.restype = ctypes.c_void_p
    driver.slow_waits.argtypes = driver.slow_pending.argtypes = [ctypes.c_void_p]
    driver.slow_copy.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
    return driver


@pytest.fixture(scope="session")
def gpu(request):
    """A real GPU or else the simulated one. Gives the environment in which another process has it too."""
    if has_gpu() or os.environ.get("SLIDEGATE_REQUIRE_GPU") == "1":
        request.getfixturevalue("real_gpu")
        return {}
    return {"LD_LIBRARY_PATH": os.path.dirname(request.getfixturevalue("simulator")._name)}


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """Five slides of 640 by 512 pixels."""
    folder = tmp_path_factory.mktemp("slides")
    return [made_slides.write(folder / f"{n}.tiff", made_slides.stained(n, 640, 512)) for n in range(5)]


@pytest.fixture(scope="session")
def made(many):
    return many[0]


@pytest.fixture
def slide(made):
    with slidegate.open(made.path) as opened:
        yield opened


@pytest.fixture(scope="session")
def damaged(tmp_path_factory):
    """Its pixels from (64, 0) to (127, 63) cannot be read."""
    path = tmp_path_factory.mktemp("damaged") / "damaged.tiff"
    return made_slides.write(path, made_slides.stained(9, 640, 512), levels=1, spoilt=[(1, 0)])


@pytest.fixture(scope="session")
def fixture():
    """Gives the path of one of the workspace's generated slides."""

    def obtain(name):
        if not (program := BUILT / "examples/obtain").exists():
            pytest.skip("the workspace's slide generator is not built")
        return Path(subprocess.check_output([program, name], text=True).strip())

    return obtain


@pytest.fixture(scope="session")
def python():
    """Runs a program in a new interpreter, which must end well and in silence, and gives what it printed."""

    def run(program, *arguments, **environment):
        command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(program), *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=180
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout.strip()

    return run
