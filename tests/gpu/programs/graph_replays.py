"""After a line of input, replays a graph of 1,000 kernels back to back for some seconds. Prints how many times."""

import sys
import time

import torch

x = torch.zeros(256, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for _ in range(1000):
        x.add_(1)
input()
replays = 0
began = time.monotonic()
while time.monotonic() - began < float(sys.argv[1]):
    graph.replay()
    replays += 1
torch.cuda.synchronize()
print(replays)
