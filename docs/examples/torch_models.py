"""torch_models.py CHECKPOINT: loads a layer's weights, and then parks the layer on the host."""

import sys

import torch

import gpumem.torch

with torch.device("meta"):
    model = torch.nn.Linear(4, 2)
model.load_state_dict(gpumem.torch.load_safetensors(sys.argv[1]), assign=True)

gpumem.torch.move(model, "cpu")  # makes room for another model
gpumem.torch.move(model, "cuda")
print(model(torch.ones(4, device=model.weight.device)).tolist())
