"""Inference that uploads each batch from pageable memory."""

import sys

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda().bfloat16().requires_grad_(False)
batch = torch.ones(8192, 4096, dtype=torch.bfloat16, pin_memory="mended" in sys.argv)
for _ in range(120):
    x = batch.to("cuda", non_blocking=True)  # cause
    model(x)
torch.cuda.synchronize()
