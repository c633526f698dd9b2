"""Builds the stand-ins on NVIDIA's headers."""

import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).parent
NATIVE = HERE.parent.parent / "streamprof/collector/native"
DOMAINS = {"driver": 1, "runtime": 2}


@cache
def headers():
    return Path(distribution("nvidia-cuda-cupti").locate_file("nvidia/cu13/include"))


@cache
def call_ids(domain):
    """Callback ids by CUPTI's own name for each call, such as cudaMalloc_v3020."""
    text = (headers() / f"cupti_{domain}_cbid.h").read_text()
    return {name: int(id) for name, id in re.findall(r"_TRACE_CBID_(_*cu\w+)\s*=\s*(\d+)", text)}


def _compile(compiler, output, files, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    common = [compiler, "-std=c++17", "-O1", "-g", "-fPIC", "-pthread", "-isystem", headers(), *flags]
    subprocess.run([*common, *files, "-o", output], check=True)


def _library(compiler, output, files, *flags):
    _compile(compiler, output, [*files, "-ldl"], "-shared", f"-Wl,-soname,{output.name}", *flags)


def _folder_for(parent, sources, flags):
    """It is named after what goes into it, so nothing stale is ever used."""
    content = b"".join(path.read_bytes() for path in sorted(sources)) + repr(flags).encode()
    return parent / hashlib.sha256(content).hexdigest()[:12]


def build(compiler, parent, *flags):
    """Returns a folder with driver/libcuda.so.1, cupti/libcupti.so.13 and the program `stress`."""
    folder = _folder_for(parent, [*HERE.glob("*.cpp"), *HERE.glob("*.h"), HERE / "build.py"], flags)
    driver, cupti = folder / "driver/libcuda.so.1", folder / "cupti/libcupti.so.13"
    if (folder / "stress").exists():
        return folder
    for library, source in (
        ("libcuda.so.1", "driver"),
        ("libnvidia-ml.so.1", "nvml"),
        ("libannotated.so", "annotated"),
        ("libtorch_cpu.so", "pytorch"),
        ("libsandbox.so", "sandbox"),
        ("libstepped_clock.so", "stepped_clock"),
        ("liballocations.so", "allocations"),
    ):
        _library(compiler, driver.with_name(library), [HERE / f"{source}.cpp"], *flags)
    nccl = driver.with_name("libstandin_nccl.so")
    _library(compiler, nccl, [HERE / "nccl.cpp", driver], *flags)
    _library(compiler, folder / "untested/libtorch_cpu.so", [HERE / "untested_pytorch.cpp"], *flags)
    (folder / "call_names.inc").write_text(
        "".join(
            f'{{{{{number}, {id}}}, "{name}"}},\n'
            for domain, number in DOMAINS.items()
            for name, id in call_ids(domain).items()
        )
    )
    sources = [HERE / f"{name}.cpp" for name in ("cupti", "counters", "rival")]
    _library(compiler, cupti, [*sources, driver], "-I", folder, "-Wl,-Bsymbolic", *flags)
    _compile(compiler, folder / "stress", [HERE / "stress.cpp", driver, nccl, "-ldl"], *flags)
    return folder


def environment(folder):
    """What gives a new process the stand-ins that `build` made."""
    return {
        "LD_LIBRARY_PATH": str(folder / "driver"),
        "STREAMPROF_CUPTI": str(folder / "cupti/libcupti.so.13"),
        "PYTHONPATH": str(HERE.parent),
    }


def build_collector(compiler, parent, *flags):
    """The real collector, with other flags than the package's. Returns the library's path."""
    sources = sorted(NATIVE.rglob("*.cpp"))
    library = _folder_for(parent, [*sources, *NATIVE.rglob("*.h")], flags) / "libstreamprof.so"
    if not library.exists():
        objects = [library.parent / source.relative_to(NATIVE).with_suffix(".o") for source in sources]
        # Almost every file includes this header, and parsing it is most of the work.
        header = library.parent / "precompiled.h"
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text('#include "collector.h"\n')
        _compile(compiler, header.with_suffix(".h.gch"), ["-x", "c++-header", header], "-I", NATIVE, *flags)
        options = ["-c", "-I", NATIVE, "-include", header, *flags]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda source, output: _compile(compiler, output, [source], *options), sources, objects))
        header.with_suffix(".h.gch").unlink()
        _library(compiler, library, objects, "-Wl,-z,nodelete", *flags)
    return library
