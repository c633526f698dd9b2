"""The classes of GPU work, which are told from kernels' names."""

import re
from functools import lru_cache

from streamprof.analysis.collectives.libraries import is_communication

CLASSES = (
    "gemm",
    "convolution",
    "attention",
    "normalisation",
    "elementwise",
    "layout",
    "communication",
    "copy",
    "other",
)

# The first that matches a name's head, which is the part before its template arguments, decides.
_PATTERNS = {
    "layout": r"nchwtonhwc|nhwctonchw|tensortransform|converttensor|addpadding|^\w*transpose(_kernel|_fusion[_\d]*)?$",
    "attention": r"attention|attn|sdpa|fmha|flash",
    "convolution": r"conv(?!ert)|fprop|dgrad|wgrad|scudnn|winograd|implicit_gemm",
    "gemm": r"gem[mv]|nvjet|matmul|^cijk_|splitkreduce|^triton_tem_|marlin",
    "normalisation": r"(batch|layer|group|instance|rms)_?norm|\bbn_[fb]w|gammabeta|rowwisemoments|softmax",
    "elementwise": r"elementwise|^triton_poi_|^cupy_\w+__|^loop_\w*fusion|^wrapped_|multi_tensor|dropout|act_and_mul",
    "copy": r"catarraybatchedcopy|^memcpy|^memset",
}
_COMPILED = {name: re.compile(pattern) for name, pattern in _PATTERNS.items()}


@lru_cache(maxsize=16_384)
def class_of(kind: str, name: str) -> str:
    """Returns the class of some GPU work, from its `kind` and `name`."""
    if kind != "kernel":
        return "copy" if kind in ("memcpy", "memset") else "other"
    if is_communication(name):
        return "communication"
    plain = name.lower().replace("(anonymous namespace)::", "").removeprefix("void ")
    # CUTLASS has one kernel template, whose argument says what it does.
    head = re.split(r"\(" if plain.startswith("cutlass") else r"[<(]", plain, maxsplit=1)[0]
    return next((name for name, pattern in _COMPILED.items() if pattern.search(head)), "other")
