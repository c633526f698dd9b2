"""Training beside a thread that formats metrics in pure Python, and so holds the GIL."""

import sys
import threading

import torch


def report_metrics():
    while not done.is_set():
        sum(len(str(number)) for number in range(100_000))  # cause


model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(3))).cuda().bfloat16()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
x = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)
done = threading.Event()
for step in range(40):
    if step == 1 and "mended" not in sys.argv:
        threading.Thread(target=report_metrics).start()
    optimizer.zero_grad()
    model(x).mean().backward()
    optimizer.step()
torch.cuda.synchronize()
done.set()
