"""Chooses a file's reader by its first bytes, and names the formats that streamprof does not read."""

import os
import re
import stat
import zlib
from contextlib import suppress
from typing import NamedTuple

from streamprof.formats.base import Reader
from streamprof.formats.registry import KINETO, NSIGHT_REPORT, format_of_content
from streamprof.model.errors import RecordingError

GZIP_SIGNATURE = b"\x1f\x8b"

_FIRST_BYTES = 4096
_RECORD_AGAIN = "or record the job with `streamprof run --record`"


class _Unsupported(NamedTuple):
    name: str
    advice: str
    signature: bytes | None = None
    """A regular expression for its first bytes."""
    extensions: tuple[str, ...] = ()


_UNSUPPORTED = (
    _Unsupported("a zip archive", "Unpack it with `unzip`, and open the folder", rb"PK(?:\x03\x04|\x05\x06)"),
    _Unsupported("a tar archive", "Unpack it with `tar -xf`, and open the folder", rb".{257}ustar(?:\x0000|  \x00)"),
    _Unsupported("a 7-Zip archive", "Unpack it with `7z x`, and open the folder", rb"7z\xbc\xaf\x27\x1c"),
    _Unsupported("a RAR archive", "Unpack it with `unrar x`, and open the folder", rb"Rar!\x1a\x07"),
    _Unsupported("compressed with zstd", "Decompress it with `zstd -d`", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    _Unsupported("compressed with xz", "Decompress it with `xz -d`", rb"\xfd7zXZ\x00"),
    _Unsupported("compressed with bzip2", "Decompress it with `bzip2 -d`", rb"BZh[1-9]"),
    _Unsupported("compressed with lz4", "Decompress it with `lz4 -d`", rb"\x04\x22\x4d\x18"),
    _Unsupported(
        "a raw stream of Nsight Systems",
        "Make a .nsys-rep of it with QdstrmImporter, which comes with the same version of Nsight Systems",
        extensions=(".qdstrm",),
    ),
    _Unsupported(
        "an Nsight Compute report",
        f"Open it in Nsight Compute, {_RECORD_AGAIN}",
        rb"NVR\x00",
        (".ncu-rep", ".nsight-cuprof-report"),
    ),
    _Unsupported(
        "an XPlane profile of JAX or TensorFlow",
        f"Open the .trace.json.gz that JAX writes beside it, {_RECORD_AGAIN}",
        extensions=(".xplane.pb",),
    ),
    _Unsupported(
        "a Perfetto trace",
        "Open it in Perfetto, or give streamprof the recording or the JSON trace that it came from",
        extensions=(".pftrace", ".perfetto-trace", ".perfetto_trace"),
    ),
    _Unsupported(
        "a pprof profile",
        "Open it in pprof or speedscope, or give streamprof the recording that it came from",
        extensions=(".pprof",),
    ),
    _Unsupported(
        "a Python pickle, such as a PyTorch memory snapshot",
        "Save a trace with torch.profiler's export_chrome_trace()",
        rb"\x80[\x02-\x05]",
    ),
    _Unsupported(
        "an Arrow file in the random-access (Feather) format",
        "Write it as an IPC stream, with pyarrow.ipc.new_stream",
        rb"ARROW1",
    ),
    _Unsupported("a Git LFS pointer", "Fetch the file with `git lfs pull`", rb"version https://git-lfs"),
    _Unsupported("a web page", "Download the raw file", rb"(?i)\s*<(?:!doctype html|html)"),
)


def open_reader(path: str, span: tuple[int, int] | None) -> Reader:
    """Returns the reader for a file. Raises `RecordingError` if its format is not supported, or `OSError`."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise RecordingError(f"{path} is not a regular file. Save the data to one first.")
    with open(path, "rb") as file:
        start = file.read(_FIRST_BYTES)
    if format := format_of_content(start):
        return format.open_reader(path, span)
    if start.startswith(GZIP_SIGNATURE):
        with suppress(zlib.error):  # The Kineto reader reports a damaged gzip stream.
            start = zlib.decompressobj(wbits=31).decompress(start, _FIRST_BYTES)
            if format_of_content(start) or start.startswith(GZIP_SIGNATURE):
                raise RecordingError(f"{path} is compressed with gzip, and is not JSON. Decompress it with `gunzip`.")
    name = "" if start.lstrip().startswith((b"{", b"[")) else path.lower().removesuffix(".gz")
    for other in _UNSUPPORTED:
        if name.endswith(other.extensions) or (other.signature and re.match(other.signature, start, re.DOTALL)):
            raise RecordingError(f"{path} is {other.name}, which streamprof does not read. {other.advice}.")
    if name.endswith((NSIGHT_REPORT.extension, ".qdrep")):
        return NSIGHT_REPORT.open_reader(path, span)
    if name.endswith(".sqlite"):
        raise RecordingError(
            f"{path} is empty, or is not an SQLite database. Make it with `nsys export --type sqlite`."
        )
    return KINETO.open_reader(path, span)
