"""The region that a thread or a task puts its arrays in."""

import contextlib
import contextvars
import ctypes
import functools
import struct
from collections.abc import Iterator

from .. import _shared_regions
from .._context import Context
from .._regions import Region
from ._bridge import native

_HEAD = struct.Struct("Pq")  # cupy.c's RegionScope
_current: contextvars.ContextVar[bytes | None] = contextvars.ContextVar("region", default=None)


@contextlib.contextmanager
def enter(context: Context, name: str) -> Iterator[Region]:
    region, outer = _shared_regions.for_scope(context, name), _current.get()
    _tell_c()
    try:
        _current.set(_HEAD.pack(region.handle, context.device) + name.encode())
        yield region
    finally:
        _current.set(outer)


def current(context: Context) -> Region | None:
    """The innermost scope's region on that device."""
    scope = _current.get()
    if scope is None:
        return None
    return _shared_regions.for_scope(context, scope[_HEAD.size :].decode())


@functools.cache
def _tell_c() -> None:
    ask = _current.get
    ctypes.pythonapi["Py_IncRef"](ctypes.py_object(ask))  # Arrays are made until the exit.
    native.gpumem_python_cupy_set_regions(ask)
