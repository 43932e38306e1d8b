"""CuPy on gpumem's pools. Importing this does not import CuPy."""

import gc
import threading
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import FatalError, OutOfMemory
from ._native import check, library
from ._resource import create

__all__ = ["free_all_blocks", "install"]

_UNIT = 512  # CuPy's kernels have always had this much room
_LEGACY_STREAMS = (0, 1)
_PER_THREAD_STREAM = 2
_MOST_IDLE_STREAMS = 16


class _Owner:
    """Frees a pointer or a handle, without waiting, when the last reference goes."""

    def __init__(self, value: int, free: Callable[[int], int]) -> None:
        self.value = value
        self._free = free

    def __del__(self) -> None:
        self._free(self.value)  # A fault is CuPy's next call's to report.


class _HeldStream:
    """Keeps a stream of CuPy's from being destroyed while gpumem may touch it."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        # One entry for each live block. A list, since a finalizer can run under any lock.
        self.blocks: list[None] = []
        self._free = library().gpumem_pointer_free_async

    def free(self, address: int) -> int:
        status: int = self._free(address)
        self.blocks.pop()
        return status


class _Device:
    """What CuPy has of one device. Its context is never freed, as arrays live until the exit."""

    def __init__(self, device: int) -> None:
        options = _native.gpumem_context_options_t(
            flags=_native.GPUMEM_CONTEXT_SHARED, device=device
        )
        self.context = create(library().gpumem_context_create, options)
        self._lock = threading.RLock()
        self._held: dict[int, _HeldStream] = {}
        self._external_pool: _Owner | None = None
        self._per_thread = threading.local()

    def allocate(self, size: int, stream: Any) -> _Owner:
        if stream.ptr in _LEGACY_STREAMS:
            address = create(library().gpumem_pointer_alloc, self.context, size, stream.ptr)
            return _Owner(address, library().gpumem_pointer_free_async)
        if stream.is_capturing():
            return self._allocate_in_capture(size, stream)
        if stream.ptr == _PER_THREAD_STREAM:
            pools = vars(self._per_thread)  # That one value is another stream on each thread.
            pool = pools["pool"] = pools.get("pool") or self._new_pool()
        elif _is_external(stream):
            pool = self._external_pool = self._external_pool or self._new_pool()
        else:
            return self._allocate_on_own_stream(size, stream)
        return _allocate_from(pool, size, stream)

    def allocate_pinned(self, size: int) -> "_PinnedMemory":
        options = _native.gpumem_buffer_options_t(kind=_native.GPUMEM_MEMORY_PINNED, label=b"CuPy")
        handle = create(library().gpumem_buffer_alloc, self.context, size, options)
        return _PinnedMemory(_Owner(handle, library().gpumem_buffer_free_async), size)

    def drop_private_pools(self) -> None:
        """Their live blocks stay, and a trim or a shortage takes the rest."""
        self._external_pool = None
        self._per_thread = threading.local()

    def release_idle_streams(self, keep: int) -> None:
        with self._lock:
            idle = [raw for raw, held in self._held.items() if not held.blocks]
            for raw in idle[: max(0, len(idle) - keep)]:
                if not self._held[raw].stream.is_capturing():
                    check(library().gpumem_context_forget_stream(self.context, raw))
                    del self._held[raw]

    def stats(self) -> _native.gpumem_pool_stats_t:
        stats = _native.gpumem_pool_stats_t()
        check(library().gpumem_context_get_stats(self.context, _native.GPUMEM_MEMORY_DEVICE, stats))
        return stats

    def _new_pool(self) -> _Owner:
        handle = create(library().gpumem_private_pool_create, self.context)
        return _Owner(handle, library().gpumem_private_pool_free_async)

    def _allocate_on_own_stream(self, size: int, stream: Any) -> _Owner:
        with self._lock:
            if stream.ptr not in self._held:
                self.release_idle_streams(_MOST_IDLE_STREAMS)
                self._held[stream.ptr] = _HeldStream(stream)
            held = self._held[stream.ptr]
            held.blocks.append(None)
        try:
            address = create(library().gpumem_pointer_alloc, self.context, size, stream.ptr)
        except Exception:
            held.blocks.pop()
            raise
        return _Owner(address, held.free)

    def _allocate_in_capture(self, size: int, stream: Any) -> _Owner:
        # CuPy hands this list to the Graph, so a pool in it lives as long as the graph does.
        kept = getattr(stream, "_graph_host_funcargs", None)
        if not isinstance(kept, list):
            raise RuntimeError(
                "gpumem cannot tell how long this graph will live, so it cannot give it memory. "
                "Allocate before the capture, or on the cupy.cuda.Stream that began it"
            )
        pool = next((each for each in kept if isinstance(each, _Owner)), None)
        if pool is None:
            pool = self._new_pool()
            kept.append(pool)
        check(library().gpumem_context_begin_foreign_capture(self.context))
        try:
            return _allocate_from(pool, size, stream)
        finally:
            library().gpumem_context_end_foreign_capture(self.context)


class _PinnedMemory:
    """What CuPy asks of the `mem` of a PinnedMemoryPointer."""

    def __init__(self, buffer: _Owner, size: int) -> None:
        self._buffer = buffer
        self.size = size
        self.ptr = create(library().gpumem_buffer_get_address, buffer.value)

    def __int__(self) -> int:
        return self.ptr


def _allocate_from(pool: _Owner, size: int, stream: Any) -> _Owner:
    address = create(library().gpumem_private_pool_alloc, pool.value, size, stream.ptr)
    return _Owner(address, library().gpumem_pointer_free_async)


def _is_external(stream: Any) -> bool:
    """Whether other code may destroy the stream, whatever references to it are held."""
    import cupy

    foreign = getattr(stream, "_foreign_stream_ref", None)
    return not isinstance(stream, cupy.cuda.Stream) or foreign is not None


_devices: dict[int, _Device] = {}
_starting = threading.RLock()


def _device(ordinal: int) -> _Device:
    if ordinal not in _devices:
        with _starting:
            _devices[ordinal] = _devices.get(ordinal) or _Device(ordinal)
    return _devices[ordinal]


def _malloc(size: int) -> Any:
    import cupy

    ordinal = cupy.cuda.runtime.getDevice()
    if size == 0:
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(0, 0, None, ordinal), 0)
    size = min(-(-size // _UNIT) * _UNIT, 2**64 - _UNIT)
    device = _device(ordinal)
    stream = cupy.cuda.get_current_stream(ordinal)
    try:
        try:
            owner = device.allocate(size, stream)
        except OutOfMemory:
            gc.collect()  # as CuPy's own pool does, for arrays in cycles
            device.drop_private_pools()
            owner = device.allocate(size, stream)
    except OutOfMemory as error:
        stats = device.stats()
        limit = 0 if stats.limit_bytes == 2**64 - 1 else stats.limit_bytes
        raise cupy.cuda.memory.OutOfMemoryError(size, stats.reserved_bytes, limit) from error
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(owner.value, size, owner, ordinal), 0)


def _malloc_pinned(size: int) -> Any:
    import cupy

    memory = _device(cupy.cuda.runtime.getDevice()).allocate_pinned(size)
    return cupy.cuda.PinnedMemoryPointer(memory, 0)


def install() -> None:
    """Makes CuPy take device and pinned memory from each device's shared context.

    Arrays that exist stay where they are. It does not initialise CUDA, and can be called again.
    """
    import cupy

    library()  # so that a missing library is reported here
    cupy.cuda.set_allocator(_malloc)
    cupy.cuda.set_pinned_memory_allocator(_malloc_pinned)


def free_all_blocks() -> None:
    """Gives the idle memory of every device that CuPy has used back to the driver. Waits."""
    for device in list(_devices.values()):
        device.drop_private_pools()
        try:
            check(library().gpumem_context_trim(device.context, 0))
        except FatalError:
            continue  # The pages have still gone back.
        device.release_idle_streams(0)
