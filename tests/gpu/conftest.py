import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"

# In another process, because the other tests put a stand-in driver into this one.
_PROBE = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"


@pytest.fixture(scope="session", autouse=True)
def _gpu():
    if subprocess.run([sys.executable, "-c", _PROBE], capture_output=True).returncode:
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def python():
    """The command for one of the Python programs."""
    return lambda name, *arguments: [sys.executable, str(PROGRAMS / f"{name}.py"), *map(str, arguments)]


@pytest.fixture(scope="session")
def nvcc(_gpu, tmp_path_factory):
    """Compiles one of the programs, and gives the result's path."""

    def build(source, *flags):
        output = tmp_path_factory.mktemp("nvcc") / Path(source).stem
        subprocess.run(["nvcc", "-arch=native", "-std=c++17", *flags, PROGRAMS / source, "-o", output], check=True)
        return output

    return build


@pytest.fixture(scope="session")
def cpp(nvcc):
    """The C++ program, with the runtime linked statically. Its argument chooses what it does."""
    return nvcc("scenarios.cu")
