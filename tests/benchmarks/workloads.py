"""The four workloads, and two long queues. Each returns one step, which ends with the GPU idle."""

import time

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
    # Each has a tensor of its own. With one for all, replays differ from process to process by over a tenth.
    x, recorded = torch.zeros(1000, 256, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        for row in x:
            row.add_(1)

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


def _spin(seconds):
    """A kernel that lasts about so long, at the 1.98 GHz of an H100 or H200."""
    torch.cuda._sleep(round(seconds * 1.98e9))


def queued():
    """150 kernels of 10 ms, launched at once."""
    _spin(0.001)

    def step():
        for _ in range(150):
            _spin(0.01)
        torch.cuda.synchronize()

    return step


def beside():
    """A short kernel each millisecond, beside one of 1.5 s on another stream."""
    x, other = torch.zeros(256, device="cuda").add_(1), torch.cuda.Stream()

    def step():
        with torch.cuda.stream(other):
            _spin(1.5)
        for _ in range(1000):
            x.add_(1)
            time.sleep(0.001)
        torch.cuda.synchronize()

    return step


WORKLOADS = {make.__name__: make for make in (storm, decode, graph, train)}
QUEUES = {make.__name__: make for make in (queued, beside)}


def make_room():
    """Several processes take turns on the card, which cannot hold all their activations at once."""
    torch.cuda.empty_cache()


def describe():
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
