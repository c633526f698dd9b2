"""Inference whose large matrix products run in float32, without tensor cores."""

import sys

import torch

torch.backends.cuda.matmul.allow_tf32 = "mended" in sys.argv
queries, index = torch.randn(4096, 1024, device="cuda"), torch.randn(65536, 1024, device="cuda")
for _ in range(100):
    unit = torch.nn.functional.normalize(queries)
    scores = unit @ index.T  # cause
    best = scores.argmax(1)
torch.cuda.synchronize()
