"""GPU-bound training that stops for a checkpoint every 20 steps."""

import sys
import tempfile

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(6))).cuda().bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
x = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)
for step in range(110):
    optimizer.zero_grad()
    model(x).mean().backward()
    optimizer.step()
    if step % 20 == 19 and "mended" not in sys.argv:
        with tempfile.TemporaryFile() as file:
            torch.save(model.state_dict(), file)  # cause
torch.cuda.synchronize()
