"""DLPack's tensors: their types, their shapes, and how a producer is asked for one."""

import ctypes
from typing import Any

from ._dtypes import PLAIN, DType, as_dtype, as_shape
from ._support import support

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPY, _IS_PADDED = 1, 2, 4

_FIRST_CODE_OF_1_1 = 7
# The bits, lanes and flags of the types that are not one number of a whole element.
_NARROW = {
    "float6_e2m3fn": (6, 1, _IS_PADDED),
    "float6_e3m2fn": (6, 1, _IS_PADDED),
    "float4_e2m1fn": (4, 1, _IS_PADDED),
    "float4_e2m1fn_x2": (4, 2, 0),
    "float4_e2m1fn_packed": (4, 1, 0),
}
# DLPack counts its values, and a buffer its bytes.
_PACKED = as_dtype("float4_e2m1fn_packed")


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _spelling(dtype: DType) -> tuple[int | None, int, int, int]:
    return dtype._dlpack_code, *_NARROW.get(dtype.name, (8 * dtype.itemsize, 1, 0))


_DTYPES = {_spelling(each): each for each in PLAIN}


def describe(shape: tuple[int, ...], dtype: DType, is_versioned: bool) -> tuple[Tensor, int, int]:
    """A tensor with no memory yet, its flags, and the first minor version that has its type."""
    code, bits, lanes, flags = _spelling(dtype)
    if code is None:
        raise BufferError(f"DLPack has no type for {dtype}")
    if flags and not is_versioned:
        raise BufferError(f"{dtype} needs a consumer of DLPack 1.1: view() the buffer as uint8")
    if dtype == _PACKED:
        *outer, last = shape or (1,)
        shape = (*outer, 2 * last)
    extents = (ctypes.c_int64 * len(shape))(*shape)
    tensor = Tensor(rank=len(shape), type_code=code, bits=bits, lanes=lanes, shape=extents)
    return tensor, flags, 1 if code >= _FIRST_CODE_OF_1_1 else 0


def ask_for_capsule(producer: Any, stream: int | None) -> object:
    try:
        return producer.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__(stream=stream)


class Contents:
    """What an unused capsule holds. It stays unused, and so still owns the memory."""

    def __init__(self, capsule: object) -> None:
        flags = ctypes.c_uint64()
        found = support().gpumem_python_inspect(capsule, flags)
        if not found:
            raise TypeError(
                f"expected an array with __dlpack__ or an unused capsule, not {capsule!r}"
            )
        tensor = Tensor.from_address(found)
        self.device: tuple[int, int] = tensor.device_type, tensor.device
        self.read_only = bool(flags.value & READ_ONLY)
        self.is_copy = bool(flags.value & IS_COPY)

        padding = flags.value & _IS_PADDED if tensor.bits < 8 else 0
        wanted = (tensor.type_code, tensor.bits, tensor.lanes)
        dtype = _DTYPES.get((*wanted, padding))
        if dtype is None:
            raise BufferError(
                f"gpumem has no dtype for DLPack's code, bits and lanes {wanted}: "
                "pass the array's bytes as uint8"
            )
        self.dtype = dtype
        shape = tensor.shape[: tensor.rank] if tensor.rank else []
        self.strides: list[int] | None = tensor.strides[: tensor.rank] if tensor.strides else None
        """In elements. None is row-major."""
        if self.dtype is _PACKED:
            *outer, inner = self.strides or [1]
            if not shape or inner != 1 or any(each % 2 for each in (shape[-1], *outer)):
                raise BufferError("packed 4-bit floats need contiguous rows of an even length")
            shape[-1] //= 2
            self.strides = self.strides and [*(stride // 2 for stride in outer), 1]
        self.shape, self.nbytes = as_shape(shape, self.dtype)
        self.address: int = tensor.data + tensor.byte_offset if self.nbytes and tensor.data else 0
