"""A healthy job: a GPU-bound transformer, with gradient accumulation and an evaluation after every ten updates."""

import torch

layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, 0, batch_first=True, device="cuda", dtype=torch.bfloat16)
model = torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
x = torch.randn(8, 1024, 2048, device="cuda", dtype=torch.bfloat16)
with torch.no_grad():
    model(x)
for update in range(30):
    for _ in range(4):
        model(x).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if update % 10 == 9:
        with torch.no_grad():
            for _ in range(12):
                model(x)
torch.cuda.synchronize()
