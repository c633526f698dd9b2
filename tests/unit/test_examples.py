import subprocess
import sys

from support import EXAMPLES, FRAME_LOOP, read_all

from streamprof import Kernel


def example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True, timeout=60).splitlines()


def test_watch_kernels(program):
    job = program("cuda = Cuda(); cuda.launch('quick'); cuda.launch('slow', ns=2e6)")
    assert example("watch_kernels.py", *job) == ["    2.00 ms  grid (2, 3, 4)  'slow'"]


def test_profile_self(cuda):
    assert example("profile_self.py") == [
        "10 kernels took 2000 us",
        "20 allocate",
        "20 copy",
        "10 launch",
        "10 synchronize",
        "20 free",
    ]


async def test_kernel_totals():
    kernels = await read_all(FRAME_LOOP, Kernel)
    (line,) = example("kernel_totals.py", FRAME_LOOP)
    assert line.strip() == f"{sum(kernel.duration_ns for kernel in kernels):,} ns  {kernels[0].name!r}"
