"""CuPy's memory hooks, which only its own pool would call."""

import atexit
import threading
from collections.abc import Callable
from typing import Any

import cupy

from . import _bridge
from ._bridge import native
from ._patching import wrap

_entered: list[None] = []  # an entry for each hook that is open on any thread
_telling = threading.RLock()


def are_any_open() -> bool:
    """Whether this thread has any."""
    return bool(_entered and cupy.cuda.memory_hook.get_memory_hooks())


def call(event: str, **arguments: int) -> None:
    for hook in tuple(cupy.cuda.memory_hook.get_memory_hooks().values()):
        getattr(hook, event)(**arguments)


def free(size: int, address: int, ordinal: int, identity: int | None = None) -> None:
    """With no `identity`, the block is one that no hook saw allocated."""
    facts = {"device_id": ordinal, "mem_size": size, "mem_ptr": address}
    try:
        call("free_preprocess", **facts, pmem_id=identity or address)
    finally:
        native.gpumem_python_cupy_release(size, address, ordinal)
    call("free_postprocess", **facts, pmem_id=identity or address)


_free_for_c = _bridge.FreeWithHooks(free)


def _tell_c() -> None:
    with _telling:
        native.gpumem_python_cupy_set_hooks(_free_for_c if _entered else None)


def _enter(original: Callable[[Any], Any], hook: Any) -> Any:
    result = original(hook)
    _entered.append(None)
    _tell_c()
    return result


def _exit(original: Callable[..., Any], hook: Any, *exception: object) -> Any:
    result = original(hook, *exception)
    del _entered[-1:]
    _tell_c()
    return result


def _stop() -> None:
    """Arrays are still freed after the interpreter has cleared this module."""
    _entered.clear()
    _tell_c()


def watch() -> None:
    wrap(cupy.cuda.memory_hook.MemoryHook, "__enter__", _enter)
    wrap(cupy.cuda.memory_hook.MemoryHook, "__exit__", _exit)
    _entered.extend(None for _ in cupy.cuda.memory_hook.get_memory_hooks())
    _tell_c()
    atexit.register(_stop)
