"""The four workloads. Each returns one step, which ends with the GPU idle."""

import torch


def _encoder(width):
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, width * 4, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 12).to("cuda", torch.bfloat16)


def storm():
    """1,000 tiny eager launches."""
    x = torch.zeros(256, device="cuda")

    def step():
        for _ in range(1000):
            x.add_(1)
        torch.cuda.synchronize()

    return step


def decode():
    """The forward pass of a 12-layer, 768-wide encoder on 8 tokens."""
    model, tokens = _encoder(768), torch.randn(1, 8, 768, device="cuda", dtype=torch.bfloat16)

    @torch.no_grad()
    def step():
        model(tokens)
        torch.cuda.synchronize()

    return step


def graph():
    """The replay of a CUDA graph of 1,000 tiny kernels."""
    x, recorded = torch.zeros(256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        for _ in range(1000):
            x.add_(1)

    def step(keep=x):
        recorded.replay()
        torch.cuda.synchronize()

    return step


def train():
    """Forward, backward and fused AdamW of a 12-layer, 1,024-wide encoder on 16 x 1,024 tokens."""
    model, tokens = _encoder(1024), torch.randn(16, 1024, 1024, device="cuda", dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        optimizer.zero_grad()
        model(tokens).float().square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()

    return step


WORKLOADS = {make.__name__: make for make in (storm, decode, graph, train)}
