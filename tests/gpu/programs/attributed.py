"""PyTorch work inside ranges of every sort."""

import asyncio
import random

import torch

import streamprof

x = torch.zeros(256, device="cuda")


async def request(number):
    with streamprof.range("request", number=number):
        for _ in range(number % 7 + 1):
            await asyncio.sleep(random.random() / 500)
            x.sin_()
    x.cos_()


async def serve():
    await asyncio.gather(*map(request, range(100)))


asyncio.run(serve())

streamprof.push_external_id(77)
x.tan_()
streamprof.pop_external_id()

weight = torch.ones(256, device="cuda", requires_grad=True)
with streamprof.range("step"):
    weight.sigmoid().sum().backward()

with torch.autograd.profiler.emit_nvtx():
    x.exp_()
torch.cuda.synchronize()
