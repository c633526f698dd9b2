"""Training on batches of many lengths, which the loop pads in Python before each step."""

import random
import sys

import torch

random.seed(0)
torch.backends.cuda.enable_cudnn_sdp(False)
layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, 0, batch_first=True)
model = torch.nn.Sequential(torch.nn.Embedding(1000, 1024), torch.nn.TransformerEncoder(layer, 4)).cuda().bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
documents = [[random.randrange(1000) for _ in range(512)] for _ in range(64)]


def tokenize(length):
    return torch.tensor([[int(str(token)) for token in 6 * document][:length] for document in documents])  # cause


lengths = [random.randrange(16, 65) * 8 for _ in range(80)]
ready = {length: tokenize(length) for length in set(lengths)} if "mended" in sys.argv else {}
for length in lengths:
    tokens = ready[length] if ready else tokenize(length)
    optimizer.zero_grad()
    loss = model(tokens.cuda()).mean()
    loss.backward()
    optimizer.step()
    loss.item()
