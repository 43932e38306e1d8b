"""Numba on gpumem's pools, through its memory-manager plug-in. Importing this imports Numba."""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from ._context import Context
from ._errors import Error, OutOfMemory, Unsupported
from ._native import library
from ._pointers import free_pointer

__all__ = ["MemoryManager", "install"]

_CUDA_ERROR_OUT_OF_MEMORY = 2


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Takes one device's arrays from its shared context. Pinned and managed ones stay Numba's."""

    interface_version = 1

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        # Numba makes one with no context, only to read its version.
        super().__init__(*arguments, **keywords)
        self._lock = threading.RLock()  # A collection can run a finalizer while it is held.
        self._shared: Context | None = None
        # By a key of its own, since after a reset an array's address may be another's.
        self._addresses: dict[object, int] = {}
        self._deferrals = 0
        self._deferred: list[object] = []

    def initialize(self) -> None:
        self._pool()

    def memalloc(self, size: int) -> Any:
        try:
            address = self._pool().alloc_pointer(max(size, 1), any_stream=True)
        except OutOfMemory as error:
            raise driver.CudaAPIError(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from error
        key = object()
        self._addresses[key] = address
        return cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(address),
            size,
            finalizer=functools.partial(self._finalize, key),
        )

    def get_memory_info(self) -> Any:
        """The pool's idle memory counts as free, and the pool's limit bounds what is."""
        stats, (free, total) = self._pool().stats(), self._pool().device_memory()
        free += stats.reserved_bytes - stats.live_bytes
        if stats.limit_bytes is not None:
            free = min(free, max(0, stats.limit_bytes - stats.live_bytes))
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> Any:
        try:
            return super().get_ipc_handle(memory)
        except driver.CudaAPIError as error:
            if self._pool().stats().uses_slabs:
                raise
            raise Unsupported("a legacy IPC handle needs GPUMEM_POOL=slabs") from error

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        with self._lock:
            self._deferrals += 1
        try:
            with super().defer_cleanup():
                yield
        finally:
            with self._lock:
                self._deferrals -= 1
                while self._deferred and not self._deferrals:
                    self._free(self._deferred.pop())

    def reset(self) -> None:
        """Frees every array, and lets go of the device, which `cuda.close` is about to reset."""
        super().reset()
        with self._lock:
            shared, self._shared = self._shared, None
            for key in list(self._addresses):
                self._free(key)
        if shared is not None:
            with contextlib.suppress(Error):  # It is closed all the same.
                shared.close()

    def _pool(self) -> Context:
        with self._lock:
            if self._shared is None:
                self._shared = Context(int(self.context.device.id), shared=True)
                # Without it, Numba would wait for the device at every free of pinned memory.
                self.deallocations.memory_capacity = self._shared.device_memory()[1]
            return self._shared

    def _finalize(self, key: object) -> None:
        with self._lock:
            if self._deferrals:
                self._deferred.append(key)
            else:
                self._free(key)

    def _free(self, key: object) -> None:
        if address := self._addresses.pop(key, 0):
            with contextlib.suppress(Error):  # A fault stays, and Numba's next call reports it.
                free_pointer(address)


_numba_memory_manager = MemoryManager  # for NUMBA_CUDA_MEMORY_MANAGER=gpumem.numba


def install() -> None:
    """Makes Numba take device memory from each device's shared context.

    Numba fixes a device's manager when it first uses the device, so after that this raises
    RuntimeError. It does not initialise CUDA, and can be called again.
    """
    library()  # so that a missing library is reported before Numba is changed
    for device in driver.driver.list_devices():
        context = device.primary_context
        if context is not None and not isinstance(context.memory_manager, MemoryManager):
            raise RuntimeError("call gpumem.numba.install() before Numba first uses a device")
    cuda.set_memory_manager(MemoryManager)
