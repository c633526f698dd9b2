"""Which kernels are communication, and what each one does."""

import re
from functools import lru_cache

NCCL = "NCCL"

# Each pattern is tried on a kernel's own name, without its parameters. An operation's name alone is not enough, because
# compilers name a fused compute kernel after the operators around it, as in triton_poi_fused_add_all_reduce_0.
_LIBRARIES = {
    # RCCL's kernels have NCCL's names, apart from those of MSCCL.
    NCCL: r"^(?!triton_).*(?i:nccl)|\brccl|\bmscclKernel",
    "MSCCL++": r"\bmscclpp::",
    "DeepEP": r"\b(?:deep_ep|dpsk::ep)::(?!.*get_dispatch_layout)",
    "custom all-reduce": r"cross_device_reduce_\d|\bquickreduce::|\ballreduce_prototype_twoshot",
    "TensorRT-LLM": r"\b(?:one|two)ShotAllReduceKernel|\ballreduce_fusion_kernel|\b(?:one|two)shotAllreduce",
    "NVSHMEM": r"\bnvshmem|\b(?:barrier|sync|alltoall|broadcast|fcollect|rdxn|reducescatter)_on_stream_kernel",
    "symmetric memory": r"\bmultimem_\w+_kernel|\b(?:one|two)_shot_all_reduce_kernel",
}
# The first that matches gives the operation.
_OPERATIONS = {
    "all_reduce": r"all_?reduce|cross_device_reduce",
    "reduce_scatter": r"reduce_?scatter",
    "all_gather": r"all_?gather|fcollect",
    "all_to_all": r"all_?to_?all",
    "send_recv": r"send_?recv",
    "broadcast": r"broadcast",
    "reduce": r"reduce",
    "notify": r"notify",
    "dispatch": r"dispatch",
    "combine": r"combine",
    "barrier": r"barrier",
}
# What nccl-tests multiplies the algorithm bandwidth by, in units of (ranks - 1) / ranks. For the others it is 1.
_BUS_FACTORS = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1, "gather": 1, "scatter": 1}
_MAX_NAME_LENGTH = 400


def _own_name(kernel_name: str) -> str:
    name = kernel_name[:_MAX_NAME_LENGTH].replace("(anonymous namespace)::", "")
    return re.split(r"[<(]", name, maxsplit=1)[0]


@lru_cache(maxsize=16_384)
def library_of(kernel_name: str) -> str:
    """Returns the communication library that a kernel belongs to, or "" if it is not communication."""
    name = _own_name(kernel_name)
    return next((library for library, pattern in _LIBRARIES.items() if re.search(pattern, name)), "")


def is_communication(kernel_name: str) -> bool:
    return bool(library_of(kernel_name))


@lru_cache(maxsize=4096)
def operation_of(kernel_name: str) -> str:
    """Returns the operation that a communication kernel's name shows, or "other"."""
    name = _own_name(kernel_name).lower()
    return next((operation for operation, pattern in _OPERATIONS.items() if re.search(pattern, name)), "other")


def bus_factor(operation: str, ranks: int) -> float:
    """Returns the bus bandwidth over the algorithm bandwidth. It is 0 if that needs the ranks and they are unknown."""
    if operation not in _BUS_FACTORS:
        return 1.0
    return _BUS_FACTORS[operation] * (ranks - 1) / ranks if ranks > 0 else 0.0
