"""Builds the stand-ins on NVIDIA's headers."""

import hashlib
import re
import subprocess
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

HERE = Path(__file__).parent
DOMAINS = {"driver": 1, "runtime": 2}


@cache
def headers():
    return Path(distribution("nvidia-cuda-cupti").locate_file("nvidia/cu13/include"))


@cache
def call_ids(domain):
    """Callback ids by CUPTI's own name for each call, such as cudaMalloc_v3020."""
    text = (headers() / f"cupti_{domain}_cbid.h").read_text()
    return {name: int(id) for name, id in re.findall(r"_TRACE_CBID_(_*cu\w+)\s*=\s*(\d+)", text)}


def build(compiler, parent):
    """Returns a folder with driver/libcuda.so.1 and cupti/libcupti.so.13, built unless these sources already were."""
    sources = sorted(path for path in HERE.iterdir() if path.suffix in (".cpp", ".h") or path.name == "build.py")
    folder = parent / hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    driver, cupti = folder / "driver/libcuda.so.1", folder / "cupti/libcupti.so.13"
    if cupti.exists():
        return folder
    for library in (driver, cupti):
        library.parent.mkdir(parents=True, exist_ok=True)
    (folder / "call_names.inc").write_text(
        "".join(
            f'{{{{{number}, {id}}}, "{name}"}},\n'
            for domain, number in DOMAINS.items()
            for name, id in call_ids(domain).items()
        )
    )
    common = [compiler, "-std=c++17", "-O1", "-g", "-shared", "-fPIC", "-pthread", "-isystem", headers(), "-I", folder]
    for library, files in {
        driver: [HERE / "driver.cpp"],
        driver.with_name("libnvidia-ml.so.1"): [HERE / "nvml.cpp"],
        driver.with_name("libannotated.so"): [HERE / "annotated.cpp"],
        cupti: [HERE / "cupti.cpp", HERE / "counters.cpp", driver],
    }.items():
        subprocess.run([*common, *files, f"-Wl,-soname,{library.name}", "-ldl", "-o", library], check=True)
    return folder
