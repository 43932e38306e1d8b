"""Host arrays as addresses: NumPy's, and anything with the buffer protocol."""

import ctypes
import sys
from dataclasses import dataclass
from typing import Any

from ._dtypes import BYTE, DType, as_dtype
from ._errors import InvalidArgument, ReadOnly

_KINDS = {"b": "?", "i": "bhilqn", "u": "BHILQNPc", "f": "efd"}


class _View(ctypes.Structure):
    """Py_buffer, whose layout is part of Python's stable ABI."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 9))


_get_view = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_View), ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_view = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_View))(
    ("PyBuffer_Release", ctypes.pythonapi)
)
_WITH_STRIDES = 0x18


@dataclass
class HostArray:
    """Row-major elements in this machine's byte order. `owner` keeps them in place."""

    owner: object
    address: int
    nbytes: int
    shape: tuple[int, ...]
    dtype: DType
    read_only: bool
    is_copy: bool

    @property
    def is_raw(self) -> bool:
        """Plain bytes, which may stand for elements of any type."""
        return isinstance(self.owner, memoryview) and self.dtype is BYTE


def source(given: object) -> HostArray:
    """The values of `given`. They are copied only if they are scattered or byte-swapped."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(given, (numpy.ndarray, numpy.generic)):
        masked = sys.modules.get("numpy.ma")
        if masked is not None and masked.is_masked(given):
            raise TypeError("a buffer has no mask: pass the array's filled() or its data")
        return _from_numpy(given)
    try:
        view = memoryview(given)  # type: ignore[arg-type]
    except TypeError:
        if not isinstance(given, (list, tuple, int, float, complex)) and not hasattr(
            given, "__array__"
        ):
            raise TypeError(f"expected an array or bytes, not {type(given).__name__}") from None
        return _from_numpy(given)
    return _from_view(view)


def in_place(given: object) -> HostArray:
    """The memory of `given` itself."""
    array = source(given)
    if array.is_copy:
        raise InvalidArgument(
            f"this {type(given).__name__} cannot be used in place: pass a NumPy array or a "
            "memoryview that is contiguous, in row-major and native byte order"
        )
    return array


def destination(given: object) -> HostArray:
    array = in_place(given)
    if array.read_only:
        raise ReadOnly("the destination is read-only")
    return array


def _from_numpy(given: Any) -> HostArray:
    import numpy

    array = numpy.asarray(given)
    array = numpy.asarray(
        array, array.dtype if array.dtype.hasobject else array.dtype.newbyteorder("="), order="C"
    )
    dtype, address = as_dtype(array.dtype), array.ctypes.data
    is_same = isinstance(given, numpy.ndarray) and given.ctypes.data == address
    return HostArray(
        array, address, array.nbytes, array.shape, dtype, not array.flags.writeable, not is_same
    )


def _from_view(view: memoryview) -> HostArray:
    letters, shape = view.format.lstrip("@=<>!"), view.shape or ()
    kind = next((kind for kind, known in _KINDS.items() if letters in list(known)), None)
    if letters == "B" and view.itemsize > 1:  # how ctypes describes a union or a packed struct
        dtype, shape = BYTE, (view.nbytes,)
    elif kind is not None:
        dtype = as_dtype(f"{kind}{view.itemsize}")
    elif letters.startswith("T{") and not any(sign in letters for sign in (">", "!", "O:")):
        dtype, shape = BYTE, (view.nbytes,)  # a struct, such as one of ctypes
    else:
        raise TypeError(f"cannot take the buffer format {view.format!r}: pass a NumPy array")

    is_swapped = view.format[0] in ">!" and dtype.itemsize > 1
    is_copy = is_swapped or not view.c_contiguous
    if is_copy:
        stored, width = view.tobytes(), dtype.itemsize
        native = bytearray(stored)
        for place in range(width if is_swapped else 0):
            native[place::width] = stored[width - 1 - place :: width]
        view = memoryview(native)
    raw = _View()
    try:
        _get_view(view, raw, _WITH_STRIDES)
        address = raw.address or 0
    finally:
        _release_view(raw)  # the memoryview still holds the memory
    return HostArray(view, address, view.nbytes, shape, dtype, view.readonly, is_copy)
