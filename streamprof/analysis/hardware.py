"""What is known of a GPU from its name, and the theoretical occupancy of a launch on it."""

import re
from typing import NamedTuple


class Hardware(NamedTuple):
    multiprocessors: int
    max_warps: int
    max_blocks: int
    shared_kib: int
    """These three are the limits of one multiprocessor."""
    has_tf32: bool
    pinned_bytes_per_second: float
    """What its PCIe generation usually reaches."""


# By compute capability, from the CUDA programming guide.
_LIMITS = {
    "7.0": (64, 32, 96, False),
    "7.5": (32, 16, 64, False),
    "8.0": (64, 32, 164, True),
    "8.6": (48, 16, 100, True),
    "8.9": (48, 24, 100, True),
    "9.0": (64, 32, 228, True),
    "10.0": (64, 32, 228, True),
}
# A pattern for the name, the number of multiprocessors, the compute capability and the PCIe generation.
_MODELS = (
    (r"G?B200", 148, "10.0", 5),
    (r"H[18]00 PCIe", 114, "9.0", 5),
    (r"H[18]00|G?H200", 132, "9.0", 5),
    (r"H20", 78, "9.0", 5),
    (r"L40S?|RTX 6000 Ada", 142, "8.9", 4),
    (r"RTX 4090$", 128, "8.9", 4),
    (r"L4", 58, "8.9", 4),
    (r"A40|RTX A6000", 84, "8.6", 4),
    (r"RTX 3090$", 82, "8.6", 4),
    (r"A10G", 80, "8.6", 4),
    (r"A10", 72, "8.6", 4),
    (r"A[18]00", 108, "8.0", 4),
    (r"A30", 56, "8.0", 4),
    (r"T4", 40, "7.5", 3),
    (r"V100S?", 80, "7.0", 3),
)
_PCIE_BYTES_PER_SECOND = {3: 12e9, 4: 25e9, 5: 50e9}
_REGISTERS_PER_QUARTER = 16_384


def hardware_of(name: str) -> Hardware | None:
    """Returns None for a GPU that is not listed, and for a MIG instance, which has only a part of one."""
    for pattern, multiprocessors, capability, pcie in _MODELS:
        if re.search(rf"\b(?:{pattern})\b", name) and "MIG" not in name:
            return Hardware(multiprocessors, *_LIMITS[capability], _PCIE_BYTES_PER_SECOND[pcie])
    return None


def occupancy(hardware: Hardware, threads: int, registers: int, shared_bytes: int) -> float | None:
    """Returns the share of a multiprocessor's warps that blocks of this size can fill, or None if sizes are missing."""
    if threads <= 0 or registers <= 0:
        return None
    warps = _round_up(threads, 32) // 32
    # From Ampere on, the driver keeps 1 KiB for each block.
    shared = _round_up(shared_bytes + 1024, 128) if hardware.has_tf32 else _round_up(max(shared_bytes, 1), 256)
    blocks = min(
        hardware.max_blocks,
        hardware.max_warps // warps,
        _REGISTERS_PER_QUARTER // _round_up(registers * 32, 256) * 4 // warps,
        hardware.shared_kib * 1024 // shared,
    )
    return blocks * warps / hardware.max_warps if blocks else None


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
