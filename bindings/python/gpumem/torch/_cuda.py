"""All that keeping and rescue ask of torch.cuda, so that tests can run them on CPU tensors."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from .._context import Context
from .._errors import FatalError

if TYPE_CHECKING:
    import torch

    from .._buffers import Buffer


def is_on_device(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda)


def current_device() -> int:
    import torch

    return int(torch.cuda.current_device())


def device_of(tensor: torch.Tensor) -> int:
    return int(tensor.device.index)


def current_stream(device: int) -> int:
    import torch

    return int(torch.cuda.current_stream(device).cuda_stream)


def bytes_of(buffer: Buffer) -> torch.Tensor:
    """A tensor that owns a buffer of bytes."""
    import torch

    if buffer.nbytes == 0:
        return torch.empty(0, dtype=torch.uint8, device=torch.device("cuda", buffer.device))
    return torch.from_dlpack(buffer)


def finish_work(device: int) -> None:
    """gpumem cannot see PyTorch's work, which a healthy device may still be running."""
    import torch

    with contextlib.suppress(FatalError), Context(device, shared=True) as context:
        context.check()
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            context.check()  # A fault in that work is no reason to stop.
            raise
