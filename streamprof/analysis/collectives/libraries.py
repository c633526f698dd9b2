"""Which kernels are communication."""


def is_communication(kernel_name: str) -> bool:
    return "nccl" in kernel_name.lower()
