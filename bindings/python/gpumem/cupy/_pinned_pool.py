"""What stands in for CuPy's default pool of pinned memory."""

from typing import Any

from cupy.cuda import pinned_memory, runtime

from .. import _labels, _native
from .._convert import integer
from .._errors import OutOfMemory
from .._native import library
from .._resource import Resource, create
from . import _devices

# Every upload takes a pinned block. Up to this size, calls through ctypes would show in its time.
_LARGEST_CACHED = 256 << 10
_CUDA_ERROR_MEMORY_ALLOCATION = 2


class PinnedMemory(Resource):
    """What CuPy asks of the `mem` of a PinnedMemoryPointer."""

    _noun = "buffer"

    def __init__(self, size: int, label: bytes | None) -> None:
        context = _devices.start(runtime.getDevice()).context
        options = _native.gpumem_buffer_options_t(
            kind=_native.GPUMEM_MEMORY_PINNED, label=label or b"CuPy"
        )
        self.size = integer(size, "the size")
        allocate = library().gpumem_buffer_alloc
        super().__init__(self._own(allocate, context.handle, self.size, options))
        self.ptr = create(library().gpumem_buffer_get_address, self.handle)

    def __int__(self) -> int:
        return self.ptr

    def free(self) -> None:
        self.ptr = self.size = 0
        self.close(wait=False)


def _allocate(size: int, label: bytes | None = None) -> Any:
    try:
        return pinned_memory.PinnedMemoryPointer(PinnedMemory(size, label), 0)
    except OutOfMemory as error:
        # Only on seeing this one does CuPy fall back to a copy from ordinary memory.
        raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error


class PinnedPool(pinned_memory.PinnedMemoryPool):  # type: ignore[misc]
    """`earlier` is the pool that it replaces."""

    def __init__(self, earlier: Any) -> None:
        super().__init__(_allocate)
        self._earlier = earlier
        # Small blocks, by device: one with no peer path to a block's own device cannot reach it.
        self._caches: dict[int, Any] = {}

    def malloc(self, size: int) -> Any:
        if size <= _LARGEST_CACHED:
            ordinal = runtime.getDevice()
            if ordinal not in self._caches:
                self._caches.setdefault(ordinal, pinned_memory.PinnedMemoryPool(_allocate))
            return self._caches[ordinal].malloc(size)
        try:
            return _allocate(size, _labels.current())
        except runtime.CUDARuntimeError:
            self.drop_cached_blocks()
            return _allocate(size, _labels.current())

    def n_free_blocks(self) -> int:
        return sum(pool.n_free_blocks() for pool in (self._earlier, *self._caches.values()))

    def drop_cached_blocks(self) -> None:
        for pool in (self._earlier, *self._caches.values()):
            pool.free_all_blocks()

    def free_all_blocks(self) -> None:
        self.drop_cached_blocks()
        for device in tuple(_devices.started.values()):
            stats = device.context.stats("pinned")
            if stats.reserved_bytes > stats.live_bytes:
                device.trim()
