"""Lets gpumem.torch take CPU tensors for CUDA ones, on the simulator, whose memory the CPU can use.

A floating-point tensor with an axis moves into the pool when gpumem first looks at it. Others
stay host values, as Adam's step counts and the generators' states do on a GPU.
"""

import ctypes

import torch

import gpumem
from gpumem.torch import _cuda

_ranges = []
_capsules = []


def _bytes_at(address, size):
    _ranges.append(range(address, address + size))
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), size)
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def move(tensor):
    """Gives it the same bytes in the pool. Nothing is ever freed."""
    old = tensor.untyped_storage()
    address = gpumem.Context(shared=True).alloc_pointer(old.nbytes())
    ctypes.memmove(address, old.data_ptr(), old.nbytes())
    old._swap_data_ptr_(_bytes_at(address, old.nbytes()).untyped_storage())
    return tensor


def _is_on_device(tensor):
    if tensor.layout != torch.strided or tensor.is_meta:
        return not tensor.is_meta
    address = tensor.untyped_storage().data_ptr()
    if tensor.numel() == 0 or address == 0 or any(address in each for each in _ranges):
        return True
    return tensor.ndim > 0 and tensor.is_floating_point() and move(tensor) is tensor


def _bytes_of(buffer):
    _capsules.append(buffer.__dlpack__())  # as PyTorch would own it
    if buffer.nbytes == 0:
        return torch.empty(0, dtype=torch.uint8)
    return _bytes_at(buffer.address(), buffer.nbytes)


def install(patch=setattr):
    def then_wait(mark):
        def marked(state, *arguments, stream, **options):
            mark(state, *arguments, stream=stream, **options)
            stream.wait()  # The CPU's work is not queued behind it.

        return marked

    def cloned(tensor, clone=torch.Tensor.clone):
        copy = clone(tensor)
        is_pooled = type(tensor) is torch.Tensor and any(tensor.data_ptr() in r for r in _ranges)
        return move(copy) if is_pooled else copy

    patch(_cuda, "is_on_device", _is_on_device)
    patch(_cuda, "bytes_of", _bytes_of)
    patch(_cuda, "current_device", lambda: 0)
    patch(_cuda, "device_of", lambda tensor: 0)
    patch(_cuda, "current_stream", lambda device: 0)
    patch(_cuda, "finish_work", lambda device: None)
    patch(torch.Tensor, "clone", cloned)
    for name in ("begin_update", "end_update"):
        patch(gpumem.State, name, then_wait(getattr(gpumem.State, name)))
