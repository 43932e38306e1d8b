"""CUDA tensors as buffers, whichever allocator they came from."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from .._buffers import Buffer
from .._context import Context

if TYPE_CHECKING:
    import torch

DeviceLike: TypeAlias = "torch.device | str | int"


def resolve_device(given: DeviceLike) -> torch.device:
    """The CPU, or a CUDA device with its index."""
    import torch

    device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"the device must be the CPU or a CUDA device, not {device}")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def device_of(tensor: torch.Tensor) -> torch.device:
    return tensor.device


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    import torch

    return torch.empty(shape, dtype=dtype, device=device)


def wait_for_current_stream(device: torch.device) -> None:
    import torch

    torch.cuda.current_stream(device).synchronize()


@functools.cache
def _context_of(device: int) -> Context:
    """It stays open, since ending a context frees its staging and waits for the whole device."""
    return Context(device, shared=True)


@contextlib.contextmanager
def borrowed(
    storages: Sequence[torch.UntypedStorage], device: torch.device
) -> Iterator[list[Buffer]]:
    """Buffers for blocking copies, which then come after all the work on the current stream.

    A new storage needs that too, as its memory's last user may still be queued there.
    """
    wait_for_current_stream(device)
    context = _context_of(device.index)
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(context.borrow(storage.data_ptr(), storage.nbytes()))
            for storage in storages
        ]
