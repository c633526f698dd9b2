"""The leak that a graph starts in CUPTI 13.0 to 13.3, and what the collector assumes in plugging it."""

import os
import subprocess

import pytest
from standin.build import headers
from support import Conversation, until

import streamprof

pytestmark = pytest.mark.any_cupti


@pytest.fixture(scope="module")
def every_launch(nvcc):
    return nvcc("every_launch.cu", "-rdc=true")


@pytest.fixture(scope="module")
def probe(nvcc):
    """The environment that puts a program under leak_probe.cpp."""
    library = nvcc("leak_probe.cpp", "-shared", "-cudart=none", "-Xcompiler=-fPIC", f"-I{headers()}")
    cupti = os.environ.get("STREAMPROF_CUPTI", headers().parent / "lib/libcupti.so.13")
    return os.environ | {"LD_PRELOAD": f"{cupti}:{library}", "CUDA_INJECTION64_PATH": str(library)}


@pytest.mark.parametrize("state", [{}, {"LEAK_IDLE": "1"}], ids=["tracing", "idle"])
def test_cupti_leaks_at_one_place_and_never_uses_that_block_after_its_call(every_launch, probe, state):
    """It prints the site, for the table in leak_plug.cpp."""

    def findings(**more):
        output = subprocess.check_output([every_launch, "18000"], input="", env=probe | state | more, text=True)
        return [line.split() for line in output.splitlines()[1:]]

    if not (leaks := findings()):
        pytest.skip("this CUPTI does not leak")
    ((_, site, size),) = leaks
    print("site", site)
    ((word, count),) = findings(LEAK_SITE=site)
    assert (size, word) == ("24", "guarded")
    assert int(count) > 24_000


@pytest.mark.parametrize(
    ("options", "paused"), [({}, False), ({"calls": "none", "capture": "none"}, False), ({}, True)]
)
async def test_the_heap_stays_flat_after_graphs_and_every_kernel_runs(every_launch, tmp_path, options, paused):
    launches, seen = 450_000, 0
    with Conversation() as job, open(tmp_path / "output", "w") as output:
        stdio = job.stdio | {"stdout": output}
        async with streamprof.launch([every_launch, str(launches)], **stdio, **options) as profiler:
            batches = profiler.batches("kernel")
            await until(lambda: profiler.processes)
            await profiler.configure(paused=paused)
            job.end()
            async for batch in batches:
                seen += (batch["graph_id"] == 0).sum()
    bytes_for_each = int((tmp_path / "output").read_text())
    print(f"{bytes_for_each} bytes for each launch")
    assert (profiler.returncode, profiler.notices, profiler.lost) == (0, (), 0)
    # Twice over, four threads launch 8,000, replays have 3,000 between them, and five are launched singly.
    assert seen == (0 if paused else launches + 2 * 11_005)
    assert bytes_for_each < 4
