"""The tracers that streamprof is compared with. Each is a block, and fails if it saw nothing."""

import ctypes
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from standin.build import DOMAINS, headers

from streamprof.model.calls import group_of


def build_floor(folder):
    """Returns the library's path. The wheel of CUPTI's headers may lack those that it includes, which a toolkit has."""
    toolkit = [f"-I{Path(nvcc).resolve().parent.parent / 'include'}"] if (nvcc := shutil.which("nvcc")) else []
    source, library = Path(__file__).with_name("floor.cpp"), f"{folder}/libfloor.so"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", f"-I{headers()}", *toolkit]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    return library


@contextmanager
def floor(library, flush_interval_ms):
    """It captures what streamprof does by default."""
    mapped = re.search(r"/\S*libcupti\.so\S*", Path("/proc/self/maps").read_text())
    ctypes.CDLL(mapped[0] if mapped else os.environ["STREAMPROF_CUPTI"], ctypes.RTLD_GLOBAL)
    client = ctypes.CDLL(library)
    client.floor_name.restype = ctypes.c_char_p
    assert client.floor_start(flush_interval_ms) == 0
    for domain in DOMAINS.values():
        for id in range(1, 2048):
            if group_of((client.floor_name(domain, id) or b"").decode().lstrip("_")):
                client.floor_watch(domain, id)
    yield
    assert client.floor_stop() > 0


@contextmanager
def torch_profiler(with_stack=False):
    from torch.profiler import ProfilerActivity, profile

    activities = [ProfilerActivity.CUDA, *[ProfilerActivity.CPU] * with_stack]
    with profile(activities=activities, with_stack=with_stack) as profiler:
        yield
    assert profiler.profiler.kineto_results.events()
