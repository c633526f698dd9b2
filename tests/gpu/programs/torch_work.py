"""Eager PyTorch, a CUDA graph and Triton, each with a kernel of its own to count."""

import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(pointer, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(pointer + offsets, tl.load(pointer + offsets) * 2)


x = torch.zeros(256, device="cuda")
for _ in range(1000):
    x.sin_()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(50):
        x.cos_()
for _ in range(20):
    graph.replay()

for _ in range(300):
    double_kernel[(1,)](x, 256)
torch.cuda.synchronize()
print(f"GPU-{torch.cuda.get_device_properties(0).uuid}")
