"""Half a second of large copies, then of matrix products, each in a range."""

import time

import torch

import streamprof

source = torch.rand(1 << 30, device="cuda")
target = torch.empty_like(source)
matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
matrix @ matrix
for name, count, work in (("copy", 200, lambda: target.copy_(source)), ("multiply", 300, lambda: matrix @ matrix)):
    torch.cuda.synchronize()
    time.sleep(0.3)
    with streamprof.range(name):
        for _ in range(count):
            work()
torch.cuda.synchronize()
time.sleep(0.2)
