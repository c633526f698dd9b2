"""The right libcupti is used, or a message names the fix."""

import shutil
import subprocess
import sys

import pytest
from support import trace

from streamprof import Kernel

PROFILE = "import anyio, streamprof\nasync def main():\n async with streamprof.profile(): pass\nanyio.run(main)"


@pytest.fixture
def install(cuda, standins, tmp_path, monkeypatch):
    """Copies the stand-in CUPTI to a path under a fresh folder."""
    monkeypatch.delenv("STREAMPROF_CUPTI")

    def copy(relative):
        path = tmp_path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(standins / "cupti/libcupti.so.13", path))

    return copy


@pytest.fixture
def venv_python(tmp_path):
    """An interpreter of an environment of its own, which has none of NVIDIA's wheels."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env/bin/python"


PACKAGES = f"env/lib/python3.{sys.version_info.minor}/site-packages/nvidia"


async def used(*command):
    run = await trace(*command)
    assert len(run.of(Kernel)) == 1, (run.output, run.profiler.notices)
    return run.profiler.processes[0].cupti_path


async def test_the_copy_already_loaded_wins(program, install, monkeypatch):
    own = install("own/libcupti.so.13")
    monkeypatch.setenv("STREAMPROF_CUPTI", install("other/libcupti.so.13"))
    code = f"import ctypes; ctypes.CDLL('libcuda.so.1'); ctypes.CDLL({own!r}); Cuda().launch()"
    assert await used(*program(code)) == own


async def test_the_programs_wheel_beats_the_toolkit_and_ours(program, install, venv_python, monkeypatch, tmp_path):
    toolkit = install("cuda/extras/CUPTI/lib64/libcupti.so.13")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    script = program("Cuda().launch()")[1]
    assert await used(venv_python, script) == toolkit
    install(f"{PACKAGES}/cuda_cupti/lib/libcupti.so.12")
    assert (await used(venv_python, script)).endswith("site-packages/nvidia/cuda_cupti/lib/libcupti.so.12")


async def test_a_cupti_too_new_for_the_driver_is_passed_over(program, install, venv_python, monkeypatch):
    install(f"{PACKAGES}/cu13/lib/libcupti.so.13")
    install(f"{PACKAGES}/cuda_cupti/lib/libcupti.so.12")
    script = program("Cuda().launch()")[1]
    assert (await used(venv_python, script)).endswith(".so.13")
    monkeypatch.setenv("STANDIN_DRIVER", "12080")
    assert (await used(venv_python, script)).endswith(".so.12")


@pytest.mark.parametrize("version", [22, 28, 130501])
async def test_supported_versions(program, monkeypatch, version):
    monkeypatch.setenv("STANDIN_CUPTI", str(version))
    run = await trace(*program("Cuda().launch()"))
    run.assert_whole()
    assert run.profiler.processes[0].cupti_version == version


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("STANDIN_CUPTI", "21", "reads CUPTI 12.4 to 13.x"),
        ("STANDIN_CUPTI", "140000", "reads CUPTI 12.4 to 13.x"),
        ("STREAMPROF_CUPTI", "/no/libcupti.so", "Correct it or unset it"),
    ],
)
async def test_an_unusable_cupti_is_reported_once_and_the_program_runs(program, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    child = " ".join(program("Cuda().launch(); print('ran')"))
    run = await trace("sh", "-c", f"{child}; {child}")
    assert (run.output, run.profiler.returncode) == ("ran\nran\n", 0)
    (notice,) = run.profiler.notices
    assert message in notice


def profile_error():
    done = subprocess.run([sys.executable, "-P", "-c", PROFILE], capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


def test_profile_with_no_cupti_names_the_fix(install, monkeypatch):
    # No copy on this machine is old enough for such a driver.
    monkeypatch.setenv("STANDIN_DRIVER", "11080")
    assert "CaptureError: no usable CUPTI library was found. Install one with `pip install" in profile_error()


def test_profile_with_no_driver_names_the_fix(no_driver):
    assert "CaptureError: no NVIDIA driver was found" in profile_error()
