"""Under `gpumem run --save FOLDER`: one rank of FSDP2 faults, and rescues its DTensors."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import gpumem.torch

folder = Path(sys.argv[1])
torch.cuda.set_device(0)
dist.init_process_group("nccl", rank=0, world_size=1, store=dist.HashStore())
model = torch.nn.Conv2d(2, 3, 2, device="cuda")
expected = model.weight.tolist()
fully_shard(model)
state = {"model": model.state_dict(), "turned": model.weight.to_local().detach().transpose(0, 3)}
gpumem.torch.keep("kept", state)
try:
    nowhere = torch._C._construct_storage_from_data_pointer(4096, torch.device("cuda", 0), 4096)
    torch.empty(0, dtype=torch.uint8, device="cuda").set_(nowhere).fill_(1)
    torch.cuda.synchronize()
except RuntimeError:
    gpumem.torch.rescue_to_file(state, folder / "rescued.safetensors")
    found = gpumem.torch.rescue(state), gpumem.torch.load_state(folder / "rescued.safetensors")
    weights = [each["model"]["weight"] for each in found]
    answer = {
        "kinds": [f"{type(each).__name__} on {each._local_tensor.device}" for each in weights],
        "rescued": [each._local_tensor.tolist() for each in weights],
        "expected": expected,
    }
    print(json.dumps(answer), flush=True)
os._exit(3)
