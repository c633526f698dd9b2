"""After a byte of input, serves requests, each in a range with a name of its own. Prints how many graph kernels ran.

A request is one eager kernel, and the replay of a graph of four.
"""

import argparse
import os
import time

import torch

import streamprof

RANGES = {"streamprof": streamprof.range, "nvtx": torch.cuda.nvtx.range}

parser = argparse.ArgumentParser()
parser.add_argument("ranges", choices=RANGES)
parser.add_argument("requests", type=int)
parser.add_argument("--pace", type=float, default=25_000, help="the most requests a second")
options = parser.parse_args()

x, graph = torch.zeros(256, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(4):
        x.cos_()
os.read(0, 1)
began = time.monotonic()
for number in range(options.requests):
    if number / options.pace > time.monotonic() - began:
        time.sleep(0.001)
    # It ends in a letter, since the analysis takes serial numbers off.
    with RANGES[options.ranges](f"request {number:x}z"):
        x.sin_()
        graph.replay()
torch.cuda.synchronize()
os.write(1, f"{options.requests * 4}\n".encode())
