"""Greedy decoding with Transformers, one token at a time. cuDNN compiles its attention for each new length."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.backends.cuda.enable_cudnn_sdp("mended" not in sys.argv)
with torch.device("cuda"):
    config = LlamaConfig(hidden_size=1024, intermediate_size=4096, num_hidden_layers=8, num_attention_heads=8)
    model = LlamaForCausalLM(config).bfloat16().eval()
for length in (24, 57, 31, 90):
    prompt = torch.randint(5, 30000, (1, length), device="cuda")
    model.generate(prompt, min_new_tokens=50, max_new_tokens=50, do_sample=False, pad_token_id=0)  # cause
