"""Loads safetensors checkpoints as CUDA tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._convert import FilePath
from .._files import fill_from_shards
from .._safetensors import read_checkpoint
from . import _borrowing

if TYPE_CHECKING:
    import torch


def load_safetensors(
    path: FilePath, device: _borrowing.DeviceLike = "cuda"
) -> dict[str, torch.Tensor]:
    """The tensors of a safetensors file, an index of shards or a folder, on a CUDA device.

    Each has a storage of its own, from PyTorch's allocator. It waits for the current stream, and
    the values have landed when it returns.
    """
    import torch

    target = _borrowing.resolve_device(device)
    if target.type != "cuda":
        raise ValueError(f"load_safetensors needs a CUDA device, not {target}")
    shards = read_checkpoint(path)
    tensors: dict[str, torch.Tensor] = {}
    storages: list[torch.UntypedStorage] = []
    try:
        for shard in shards:
            for name, stored in shard.tensors.items():
                dtype = getattr(torch, stored.dtype.name)
                tensors[name] = _borrowing.empty(stored.shape, dtype, target)
                storages.append(tensors[name].untyped_storage())
        with _borrowing.borrowed(storages, target) as buffers:
            fill_from_shards(dict(zip(tensors, buffers, strict=True)), shards)
    except BaseException:
        tensors.clear()  # or else the traceback would keep them
        storages.clear()
        raise
    return tensors
