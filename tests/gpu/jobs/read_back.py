"""Classification whose accuracy is read back for each class in turn, with a sync each time."""

import sys

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(6)), torch.nn.Linear(4096, 128))
model = model.cuda().bfloat16().requires_grad_(False)
x = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)
for _ in range(120):
    predicted = model(x).argmax(1)
    counts = []
    for label in range(128):
        count = (predicted == label).sum()
        counts.append(count if "mended" in sys.argv else count.item())  # cause
torch.cuda.synchronize()
