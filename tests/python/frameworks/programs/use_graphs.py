"""Generates text with a static cache, or trains with graph trees, on the allocator that is named.

It prints the results, and how many times a CUDA graph was replayed.
"""

import json
import os
import sys

import torch

import gpumem.torch


def generate():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        eos_token_id=None,
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).eval()
    options = {"max_new_tokens": 24, "do_sample": False, "cache_implementation": "static"}
    prompts = torch.randint(512, (2, 1, 8), device="cuda")
    return [model.generate(prompt, **options).tolist() for prompt in prompts]


def train():
    layers = torch.nn.Linear(64, 512), torch.nn.GELU(), torch.nn.Linear(512, 64)
    model = torch.nn.Sequential(*layers).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(24):
        inputs = torch.randn(256, 64, device="cuda")
        loss = (compiled(inputs) - inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def counting_replay(graph, replay=torch.cuda.CUDAGraph.replay):
    answer["replays"] += 1
    replay(graph)


job, allocator = sys.argv[1:]
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
if allocator == "gpumem":
    gpumem.torch.install()
torch.manual_seed(0)
answer = {"replays": 0}
torch.cuda.CUDAGraph.replay = counting_replay
answer["results"] = {"generate": generate, "train": train}[job]()
answer["allocator"] = torch.cuda.get_allocator_backend()
print(json.dumps(answer))
