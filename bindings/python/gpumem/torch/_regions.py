"""Tensors in regions, which can be paused and resumed."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

from .. import _shared_regions
from .._context import Context
from .._regions import Region


class _Scope(threading.local):
    name: bytes | None = None


_scope = _Scope()
_adapter: ctypes.CDLL | None = None


def connect(adapter: ctypes.CDLL) -> None:
    """For an adapter that has been installed."""
    global _adapter
    adapter.gpumem_torch_set_region.argtypes = [ctypes.c_char_p]
    adapter.gpumem_torch_set_region.restype = None
    adapter.gpumem_torch_set_dropping_workspaces.argtypes = [ctypes.c_bool]
    adapter.gpumem_torch_set_dropping_workspaces.restype = None
    _adapter = adapter


@contextlib.contextmanager
def region(name: str) -> Iterator[Region]:
    """Puts the CUDA tensors that this thread makes, and its backward passes, in a region.

    So is the memory of a graph that is captured inside. Scopes nest, and the innermost wins. It
    gives the region of the current device.
    """
    found = _shared_regions.for_scope(_context(_ordinal(None)), name)
    _keep_generator_state_outside()
    outer = _scope.name
    try:
        if outer is not None:
            _drop_workspaces()
        _switch_to(name.encode())
        yield found
    finally:
        _switch_to(outer)
        _drop_workspaces()


def pause(name: str, discard: bool = False, *, device: object = None) -> None:
    """As `gpumem.Region.pause`, by default on the current device."""
    _shared_regions.to_pause_or_resume(_ordinal(device), name).pause(discard)


def resume(name: str, *, keep_host_memory: bool = False, device: object = None) -> None:
    """As `gpumem.Region.resume`, by default on the current device."""
    found = _shared_regions.to_pause_or_resume(_ordinal(device), name)
    found.resume(keep_host_memory=keep_host_memory)


def _installed() -> ctypes.CDLL:
    if _adapter is None:
        raise RuntimeError("regions need gpumem.torch.install(), before the first CUDA tensor")
    return _adapter


def _ordinal(device: Any) -> int:
    _installed()
    import torch

    return int(torch.cuda._get_device_index(device, optional=True))


@functools.cache
def _context(device: int) -> Context:
    return Context(device, shared=True)


def _switch_to(name: bytes | None) -> None:
    _scope.name = name
    _installed().gpumem_torch_set_region(name)


def _drop_workspaces() -> None:
    """See workspaces.hpp."""
    import torch

    _installed().gpumem_torch_set_dropping_workspaces(True)
    try:
        torch._C._cuda_clearCublasWorkspaces()
    finally:
        _installed().gpumem_torch_set_dropping_workspaces(False)


@functools.cache
def _keep_generator_state_outside() -> None:
    """The start of a first capture makes tensors for the random generator, which all graphs use."""
    import torch

    original = torch.cuda.CUDAGraph.capture_begin

    @functools.wraps(original)
    def capture_begin(*arguments: Any, **options: Any) -> Any:
        inner = _scope.name
        try:
            _switch_to(None)
            return original(*arguments, **options)
        finally:
            _switch_to(inner)

    torch.cuda.CUDAGraph.capture_begin = capture_begin
