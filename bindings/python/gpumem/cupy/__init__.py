"""CuPy on gpumem's pools. Importing this does not import CuPy."""

import threading
from contextlib import AbstractContextManager
from typing import Any

from .. import _shared_regions
from .._native import library
from .._regions import Region

__all__ = ["free_all_blocks", "install", "pause", "region", "resume"]

_installing = threading.RLock()
_pools: list[Any] = []  # the device pool and the pinned one, once installed


def install() -> None:
    """Makes CuPy take device and pinned memory from each device's shared context.

    Arrays that exist stay where they are. It does not initialise CUDA, and can be called again.
    """
    import cupy

    library()  # so that a missing library is reported before CuPy is changed
    from . import _captures, _device_pool, _hooks, _peers, _pinned_pool

    with _installing:
        if not _pools:
            _captures.watch()
            _hooks.watch()
            _peers.watch()
            _pools.append(_device_pool.DevicePool(cupy.get_default_memory_pool()))
            _pools.append(_pinned_pool.PinnedPool(cupy.get_default_pinned_memory_pool()))
        device_pool, pinned_pool = _pools
        cupy.cuda.set_allocator(device_pool.malloc)
        cupy.cuda.set_pinned_memory_allocator(pinned_pool.malloc)
        # CuPy itself calls these two's free_all_blocks, as when a cuFFT plan runs short.
        cupy._default_memory_pool = device_pool
        cupy._default_pinned_memory_pool = pinned_pool


def free_all_blocks() -> None:
    """Gives the idle memory of every device that CuPy has used back to the driver. Waits."""
    if _pools:
        device_pool, pinned_pool = _pools
        pinned_pool.drop_cached_blocks()
        device_pool.trim_every_device()


def region(name: str) -> AbstractContextManager[Region]:
    """A scope that puts the device arrays which this thread or task makes in a region.

    So is the memory of a graph that is captured inside. Scopes nest, and the innermost wins. It
    gives the region of the current device.
    """
    ordinal = _ordinal(None)
    from . import _devices, _scopes

    return _scopes.enter(_devices.start(ordinal).context, name)


def pause(name: str, discard: bool = False, *, device: int | None = None) -> None:
    """As `gpumem.Region.pause`, by default on the current device."""
    _shared_regions.to_pause_or_resume(_ordinal(device), name).pause(discard)


def resume(name: str, *, keep_host_memory: bool = False, device: int | None = None) -> None:
    """As `gpumem.Region.resume`, by default on the current device."""
    found = _shared_regions.to_pause_or_resume(_ordinal(device), name)
    found.resume(keep_host_memory=keep_host_memory)


def _ordinal(device: int | None) -> int:
    if not _pools:
        raise RuntimeError("regions need gpumem.cupy.install()")
    import cupy

    return int(cupy.cuda.runtime.getDevice() if device is None else device)
