"""Lets Ctrl-C end a wait inside the library. The other half is in interpreter.c."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any


class _Watch(ctypes.Structure):
    _fields_ = (
        ("thread", ctypes.c_ulong),
        ("is_interrupted", ctypes.c_int),
        ("raise_interruption", ctypes.PYFUNCTYPE(None)),
    )


watch = _Watch()


def interruptible(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a C function, so that its long waits run signal handlers and end if one raises."""
    # Module globals may be gone by the time of a call.
    state, get_ident, main = watch, threading.get_ident, threading.main_thread().ident

    def call(*arguments: object) -> Any:
        if get_ident() != main:  # Only the main thread runs signal handlers.
            return function(*arguments)
        try:
            state.thread = main
            return function(*arguments)
        finally:
            state.thread = 0
            if state.is_interrupted:
                state.raise_interruption()

    return call
