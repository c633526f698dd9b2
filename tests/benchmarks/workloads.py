"""The seven workloads, and two long queues. Each returns one step, which ends with the GPU idle."""

import time
from functools import cache

import torch
from torch.nn import functional

DEVICE = "cuda"
LAYERS, WIDTH = 16, 2048


def _random(*shape):
    return torch.randn(*shape, device=DEVICE, dtype=torch.bfloat16)


def _replaying(graph, count=1):
    def step():
        for _ in range(count):
            graph.replay()
        torch.cuda.synchronize()

    return step


def _captured(work):
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.work = work  # This keeps the tensors that it reads.
    return graph


def storm():
    """1,000 tiny eager launches."""
    x = torch.zeros(256, device=DEVICE)

    def step():
        for _ in range(1000):
            x.add_(1)
        torch.cuda.synchronize()

    return step


def eager_llm():
    """One token through a Transformers Llama of 1.2 billion parameters, with random weights."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    with torch.device(DEVICE):
        model, token = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval(), torch.tensor([[42]])

    @torch.no_grad()
    def step():
        model(token)
        torch.cuda.synchronize()

    return step


def resnet(batch=64):
    """A training step of ResNet-50, with autocast."""
    from torchvision.models import resnet50

    with torch.device(DEVICE):
        model, images, labels = resnet50(), torch.randn(batch, 3, 224, 224), torch.randint(1000, [batch])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step():
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


def _weights(outputs, inputs):
    return _random(outputs, inputs).mul_(inputs**-0.5)


def _decoder_layer(sequences, context):
    heads = WIDTH // 128
    keys, values = _random(2, sequences, heads, context, 128)
    attend, project = _weights(3 * WIDTH, WIDTH), _weights(WIDTH, WIDTH)
    widen, narrow, gain = _weights(8 * WIDTH, WIDTH), _weights(WIDTH, 4 * WIDTH), _random(WIDTH).fill_(1)

    def layer(hidden):
        mixed = functional.linear(functional.rms_norm(hidden, [WIDTH], gain), attend)
        query, key, value = (part.unflatten(1, (heads, 1, 128)) for part in mixed.split(WIDTH, 1))
        keys.narrow(2, context - 1, 1).copy_(key)
        values.narrow(2, context - 1, 1).copy_(value)
        attended = functional.scaled_dot_product_attention(query, keys, values)
        hidden = hidden + functional.linear(attended.reshape(sequences, WIDTH), project)
        wide = functional.linear(functional.rms_norm(hidden, [WIDTH], gain), widen)
        return hidden + functional.linear(functional.silu(wide[:, : 4 * WIDTH]) * wide[:, 4 * WIDTH :], narrow)

    return layer


@cache
def _decoder_graph(sequences=8, context=512):
    layers = [_decoder_layer(sequences, context) for _ in range(LAYERS)]
    embedded, vocabulary = _random(sequences, WIDTH), _weights(32_000, WIDTH)

    def decode():
        hidden = embedded
        for layer in layers:
            hidden = layer(hidden)
        return functional.linear(hidden, vocabulary)

    return _captured(decode)


def llm_graph():
    """One replay of the graph of a decoder of 1.1 billion parameters: a token for each of 8 sequences."""
    return _replaying(_decoder_graph())


def queued():
    """16 replays of that graph, launched at once."""
    return _replaying(_decoder_graph(), 16)


def tiny_graph():
    """One replay of a graph of 1,000 tiny kernels."""
    # Each has a tensor of its own. With one for all, replays differ from process to process by over a tenth.
    x = torch.zeros(1000, 256, device=DEVICE)
    return _replaying(_captured(lambda: [row.add_(1) for row in x]))


def train(batch=16, width=1024):
    """Forward, backward and fused AdamW of a 12-layer, 1,024-wide encoder on 16 x 1,024 tokens."""
    place = {"device": DEVICE, "dtype": torch.bfloat16}
    layer = torch.nn.TransformerEncoderLayer(width, width // 64, width * 4, batch_first=True, **place)
    model, tokens = torch.nn.TransformerEncoder(layer, 12), _random(batch, width, width)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step():
        model(tokens).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()

    return step


def _spin(seconds):
    """A kernel that lasts about so long, at the 1.98 GHz of an H100 or H200."""
    torch.cuda._sleep(round(seconds * 1.98e9))


def long_queue():
    """150 kernels of 10 ms, launched at once."""
    _spin(0.001)

    def step():
        for _ in range(150):
            _spin(0.01)
        torch.cuda.synchronize()

    return step


def beside():
    """A short kernel each millisecond, beside one of 1.5 s on another stream."""
    x, other = torch.zeros(256, device=DEVICE).add_(1), torch.cuda.Stream()

    def step():
        with torch.cuda.stream(other):
            _spin(1.5)
        for _ in range(1000):
            x.add_(1)
            time.sleep(0.001)
        torch.cuda.synchronize()

    return step


WORKLOADS = {make.__name__: make for make in (storm, eager_llm, resnet, llm_graph, queued, tiny_graph, train)}
QUEUES = {make.__name__: make for make in (long_queue, beside)}


def make_room():
    """Several processes take turns on the card, which cannot hold all their activations at once."""
    torch.cuda.empty_cache()


def describe():
    free = torch.cuda.mem_get_info()[0] / 1e9
    return f"{torch.cuda.get_device_name()} with {free:.0f} GB free, PyTorch {torch.__version__}"
