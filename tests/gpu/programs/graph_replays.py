"""After a line of input, replays a graph of 1,000 kernels back to back. Prints how many kernels ran.

The arguments limit the seconds, and the replays.
"""

import sys
import time

import torch

# Two branches, because one chain of such kernels tops out near 0.65 million a second.
x, y = torch.zeros(2, 256, device="cuda")
graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
with torch.cuda.graph(graph):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(300):
            y.add_(1)
    for _ in range(700):
        x.add_(1)
    torch.cuda.current_stream().wait_stream(side)
input()
replays = 0
began = time.monotonic()
while time.monotonic() - began < float(sys.argv[1]) and replays < float(sys.argv[2]):
    graph.replay()
    replays += 1
torch.cuda.synchronize()
print(replays * 1000)
