"""The Python side of cupy.c, and the driver's word on captures."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_int, c_ssize_t, c_uint64, c_void_p, py_object
from typing import Any

import cupy_backends.cuda.stream

from .. import _labels, _native, _support
from .._errors import Unsupported


class Account(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("stream_is_capturing", c_void_p),
        ("used_bytes", c_uint64),
        ("limit_bytes", c_uint64),
    )


FreeWithHooks = ctypes.PYFUNCTYPE(None, c_uint64, c_void_p, c_int)

_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "gpumem_python_cupy_set_interpreter": (None, c_void_p),
    "gpumem_python_cupy_set_hooks": (None, c_void_p),
    "gpumem_python_cupy_set_regions": (None, py_object),
    "gpumem_python_cupy_account": (POINTER(Account), c_int),
    "gpumem_python_cupy_charge": (c_int, POINTER(Account), c_uint64),
    "gpumem_python_cupy_refund": (None, POINTER(Account), c_uint64),
    "gpumem_python_cupy_release": (None, c_uint64, c_void_p, c_int),
}
_OF_PYTHON = (
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyObject_CallNoArgs",
    "PyBytes_AsString",
    "Py_DecRef",
)


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _find_current_stream() -> int:
    """The function that CuPy's launches ask.

    The current Stream object would not do: CUPY_CUDA_PER_THREAD_DEFAULT_STREAM changes the meaning
    of Stream.null.
    """
    open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    try:
        capsule = cupy_backends.cuda.stream.__pyx_capi__["get_stream_ptr"]
        return int(open_capsule(capsule, b"intptr_t (int)"))
    except (AttributeError, KeyError, ValueError):
        raise Unsupported("gpumem cannot find the current stream in this release of CuPy") from None


def _load(current_stream: int) -> ctypes.CDLL:
    _native.library()
    loaded = _native.load(_native.support_path(), _FUNCTIONS)
    addresses = [address_of(ctypes.pythonapi[name]) for name in _OF_PYTHON]
    addresses += [id(None), id(_labels.current), current_stream]
    # An array can be made while the interpreter clears its modules.
    ctypes.pythonapi["Py_IncRef"](py_object(_labels.current))
    loaded.gpumem_python_cupy_set_interpreter((c_void_p * len(addresses))(*addresses))
    return loaded


_current_stream = _find_current_stream()
native = _load(_current_stream)

current_stream: Callable[[int], int] = ctypes.PYFUNCTYPE(c_ssize_t, c_int)(_current_stream)
"""The raw stream that this thread's work on a device goes to."""


def stream_is_capturing_address() -> int:
    return _support.driver_function("cuStreamIsCapturing", 10000)


def is_capturing(stream: int) -> bool:
    """True for a capture that an error has ruined too, until it is ended."""
    ask = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_int))(stream_is_capturing_address())
    status = c_int()
    return bool(ask(stream, status) == 0 and status.value != 0)


@functools.cache
def _get_capture_info() -> Callable[..., int]:
    prototype = ctypes.CFUNCTYPE(
        c_int, c_void_p, POINTER(c_int), POINTER(c_uint64), c_void_p, c_void_p, c_void_p
    )
    return prototype(_support.driver_function("cuStreamGetCaptureInfo", 11030))


def capture_id(stream: int) -> int | None:
    """The id of the capture that the stream began or joined. A ruined capture has none."""
    status, found, active = c_int(), c_uint64(), 1
    result = _get_capture_info()(stream, status, found, None, None, None)
    return found.value if result == 0 and status.value == active else None
