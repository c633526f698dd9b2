"""Trains a small transformer. With --compare, prints the kernels of some steps as the named profiler sees them."""

import argparse
import asyncio
import json
import tempfile
import time

import torch

import streamprof

parser = argparse.ArgumentParser()
parser.add_argument("--seconds", type=float, default=0)
parser.add_argument("--compare", choices=["torch", "streamprof"])
parser.add_argument("--save", help="instead, save that profiler's trace of 100 steps here")
options = parser.parse_args()

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).to("cuda", torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
batch = torch.randn(16, 512, 1024, dtype=torch.bfloat16).pin_memory()


def step():
    optimizer.zero_grad()
    loss = model(batch.to("cuda", non_blocking=True)).float().square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def compared_work():
    for _ in range(3):
        step()
    # Long kernels whose length depends on neither temperature nor data: a fixed count of cycles, and a large fill.
    time.sleep(0.5)
    for _ in range(9):
        torch.cuda._sleep(40_000_000)
        large.bitwise_not_()
    torch.cuda.synchronize()


def with_torch():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        compared_work()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as exported:
            events = json.load(exported)["traceEvents"]
    return [(event["name"], event["dur"] * 1000) for event in events if event.get("cat") == "kernel"]


async def with_streamprof():
    async with streamprof.profile() as profiler:
        kernels = profiler.events(streamprof.Kernel)
        compared_work()
    return [(kernel.name, kernel.duration_ns) async for kernel in kernels]


def save_trace():
    theirs = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with theirs if options.compare == "torch" else streamprof.capture(record=options.save):
        for _ in range(100):
            step()
    if options.compare == "torch":
        theirs.export_chrome_trace(options.save)


for _ in range(3):
    step()
if options.save:
    save_trace()
elif options.compare:
    large = torch.zeros(1 << 30, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    print(json.dumps(with_torch() if options.compare == "torch" else asyncio.run(with_streamprof())))
began = time.monotonic()
while time.monotonic() - began < options.seconds:
    with streamprof.range("step"):
        step()
