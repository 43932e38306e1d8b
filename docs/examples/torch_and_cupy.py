"""PyTorch and CuPy allocate from one pool."""

import cupy
import torch

import gpumem.cupy
import gpumem.torch

gpumem.torch.install()  # before the first CUDA tensor
gpumem.cupy.install()

with gpumem.label("kv cache"):
    tensor = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
array = cupy.empty(2 << 20, cupy.uint8)
with gpumem.Context(shared=True) as context:
    assert context.stats().live_bytes >= tensor.nbytes + array.nbytes
