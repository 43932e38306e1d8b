"""Trains a model whose state outlives a crash.

gpumem run --restarts 1 -- torchrun --nproc-per-node 1 kept_training.py --bad-batch-at 5
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import gpumem.torch

STEPS, CLASSES = 10, 8


def build_model() -> nn.Module:
    layers = nn.Linear(64, 256), nn.BatchNorm1d(256), nn.GELU(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(256, CLASSES))


def next_batch(device: torch.device, is_bad: bool) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.randn(128, 64, device=device)
    labels = inputs[:, :CLASSES].argmax(1)
    if is_bad:  # The loss's kernel will fail an assert, when the host is well past it.
        torch.cuda._sleep(3_000_000_000)
        labels += CLASSES
    return inputs, labels


def train(device: torch.device, is_sharded: bool, bad_step: int | None) -> None:
    try:
        saved = gpumem.torch.recover("run")
    except gpumem.Torn:
        saved = None  # A real program would load its last checkpoint.

    # On the meta device the model takes no memory, so the state need not fit twice.
    with torch.device("meta") if saved else device:
        model = build_model()
    if is_sharded:
        fully_shard(model)
    if saved:
        model.load_state_dict(saved["model"], assign=True)
    network = model if is_sharded else nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    others = {"optimizer": optimizer, "scheduler": scheduler, "random": gpumem.torch.RandomState()}
    if saved:
        for key, part in others.items():
            part.load_state_dict(saved[key])

    kept = gpumem.torch.keep("run", {"model": model, **others}, step=saved.step if saved else 0)
    del saved
    while kept.step < STEPS:
        inputs, labels = next_batch(device, kept.step == bad_step)
        loss = nn.functional.cross_entropy(network(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        with kept.update():
            optimizer.step()
            scheduler.step()
        report(kept.step, loss.detach())


def report(step: int, loss: torch.Tensor) -> None:
    dist.all_reduce(loss, async_op=True).wait()
    try:
        mean = loss.item() / dist.get_world_size()
    except RuntimeError:
        time.sleep(20)  # A handler has no time to save anything: NCCL's watchdog aborts us.
        raise
    if dist.get_rank() == 0:
        print(f"step {step}: loss {mean!r}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains a model whose state outlives a crash.")
    parser.add_argument("--fsdp", action="store_true", help="use FSDP2 in place of DDP")
    parser.add_argument("--bad-batch-at", type=int, metavar="STEP", help="in the first try only")
    options = parser.parse_args()
    is_first_try = os.environ.get("GPUMEM_RESTART_COUNT", "0") == "0"

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    own_device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(own_device)
    dist.init_process_group("nccl", device_id=own_device)
    torch.manual_seed(dist.get_rank())
    train(own_device, options.fsdp, options.bad_batch_at if is_first_try else None)
    dist.destroy_process_group()
