"""The native collector, as a plain shared library."""

import ctypes
import os
from functools import cache
from importlib.resources import files
from typing import Any

from streamprof.model.errors import CaptureError

# The result, then the arguments. native/exports.cpp says what each does.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "streamprof_start": (ctypes.c_bool, ctypes.c_int, ctypes.c_char_p),
    "streamprof_find_driver": (ctypes.c_bool, ctypes.c_char_p, ctypes.c_size_t),
    "streamprof_demangle": (ctypes.c_void_p, ctypes.c_char_p),
    "streamprof_free": (None, ctypes.c_void_p),
}


@cache
def library_path() -> str:
    path = str(files("streamprof.capture") / "libstreamprof.so")
    if not os.path.isfile(path):
        raise CaptureError(
            f"the native collector is missing from {os.path.dirname(path)}. Install streamprof with pip."
        )
    return path


@cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(library_path())
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(native, name)
        function.restype = result
        function.argtypes = arguments
    return native


def require_driver() -> None:
    """Raises `CaptureError` if this machine has no CUDA driver. It does not initialise CUDA."""
    reason = ctypes.create_string_buffer(1024)
    if not library().streamprof_find_driver(reason, len(reason)):
        raise CaptureError(reason.value.decode())
