"""Arrays to and from other libraries, with no copy: DLPack and the CUDA array interface."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

from . import _native
from ._convert import integer
from ._dtypes import PLAIN, DType, as_dtype, as_shape, is_row_major
from ._native import check, check_quiet, library
from ._resource import Owner, create, owner_type
from ._streams import Stream, raw_stream, stream_handle
from ._support import reclaim, support

if TYPE_CHECKING:
    from ._buffers import Buffer
    from ._context import Context

_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPY = 1, 2
_UNORDERED, _LEGACY_STREAM, _PER_THREAD_STREAM = -1, 1, 2
# How much retired memory an export leaves alone, so that a loop seldom waits for the device.
_RETIRED_ALLOWANCE = 256 << 20


class _Tensor(ctypes.Structure):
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


class Hold:
    """Keeps a buffer's memory while it lives, and then retires it: see dlpack.c."""

    def __init__(self, buffer: Buffer) -> None:
        self.nbytes = buffer.nbytes
        self._owner = owner_type("hold", "gpumem_python_retire")()
        check_quiet(support().gpumem_python_hold(buffer.handle, self._owner))


def wait_for_device(buffer: Buffer) -> None:
    check(library().gpumem_device_wait(buffer.device))


def _wait_for(context: Context) -> None:
    _ = context.handle
    check(library().gpumem_device_wait(context.device))


def _share(buffer: Buffer) -> None:
    buffer._memory.is_exchanged = True
    buffer.context._reclaim_under_pressure()
    reclaim(_RETIRED_ALLOWANCE)


def _borrow(context: Context, stream: int) -> Stream:
    return context._or_new().borrow_stream(0 if stream == _LEGACY_STREAM else stream)


def dlpack_device(buffer: Buffer) -> tuple[int, int]:
    if buffer.kind == "pinned":
        return _PINNED, 0
    return _CUDA if buffer.kind == "device" else _MANAGED, buffer.device


def _address_for(buffer: Buffer, stream: object) -> int:
    """Orders a consumer's stream after the work on the buffer."""
    write = not buffer.read_only
    if stream == _UNORDERED:
        return buffer.begin_use(write=write)
    raw = _LEGACY_STREAM if stream is None else raw_stream(stream)
    # The consumer of host-visible memory may be the CPU, which has no stream.
    if buffer.kind != "device" or raw == _PER_THREAD_STREAM:
        return create(library().gpumem_buffer_get_address, buffer.handle)
    borrowed = _borrow(buffer.context, raw)
    try:
        return buffer.begin_use(borrowed, write=write)
    finally:
        borrowed._owner.drop()  # it is never touched again


def to_dlpack(
    buffer: Buffer,
    stream: object,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    if buffer.dtype._dlpack_code is None:
        raise BufferError(f"DLPack has no type for {buffer.dtype}")
    own = dlpack_device(buffer)
    device = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if device not in (own, (_CPU, 0), (_CUDA, buffer.device)):
        raise BufferError(f"a buffer on DLPack device {own} cannot be exported to {device}")
    must_move = device[0] == _CPU and buffer.kind == "device"
    if must_move and copy is False:
        raise BufferError("device memory cannot reach the CPU without a copy")
    if must_move or copy:
        buffer = buffer.copy(kind="pinned" if must_move else None)
    is_versioned = max_version is not None and max_version[0] >= 1
    if buffer.read_only and not is_versioned:
        raise BufferError("a read-only buffer needs a consumer of DLPack 1.0, or copy=True")

    tensor = _Tensor(
        data=_address_for(buffer, stream),
        device_type=device[0],
        device=device[1],
        rank=buffer.ndim,
        type_code=buffer.dtype._dlpack_code,
        bits=8 * buffer.dtype.itemsize,
        lanes=1,
        shape=(ctypes.c_int64 * buffer.ndim)(*buffer.shape),
    )
    flags = (_READ_ONLY if buffer.read_only else 0) | (_IS_COPY if must_move or copy else 0)
    _share(buffer)
    return support().gpumem_python_export(buffer.handle, ctypes.byref(tensor), is_versioned, flags)


def _ask_for_capsule(context: Context, producer: Any, stream: Stream) -> object:
    device_type, device = producer.__dlpack_device__()
    _require_reachable(context, device_type, device)
    raw = None if device_type == _PINNED else stream.raw or _LEGACY_STREAM
    try:
        return producer.__dlpack__(stream=raw, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__(stream=raw)


def _require_reachable(context: Context, device_type: int, device: int) -> None:
    if device_type not in (_CUDA, _PINNED, _MANAGED):
        raise BufferError("the array is not in CUDA memory: copy it with from_host")
    if device_type == _CUDA and device != context.device:
        raise BufferError(f"the array is on device {device}, and the context on {context.device}")


def from_buffer(context: Context, buffer: Buffer) -> Buffer:
    """gpumem's own buffer needs no protocol, and its work stays tracked."""
    _ = context.handle
    _require_reachable(context, *dlpack_device(buffer))
    return buffer[...]


def from_dlpack(
    context: Context, producer: object, stream: Stream | None
) -> tuple[Owner, tuple[int, ...], DType]:
    """Returns a new buffer's owner, shape and dtype."""
    stream = context.default_stream() if stream is None else stream
    options = _native.gpumem_foreign_options_t(producer_stream=stream_handle(stream))
    is_bare = not hasattr(producer, "__dlpack__")
    capsule = producer if is_bare else _ask_for_capsule(context, producer, stream)
    flags = ctypes.c_uint64()
    found = support().gpumem_python_inspect(capsule, flags)
    if not found:
        raise TypeError(f"expected an array with __dlpack__ or an unused capsule, not {capsule!r}")

    tensor = _Tensor.from_address(found)
    _require_reachable(context, tensor.device_type, tensor.device)
    wanted = (tensor.type_code, tensor.bits, tensor.lanes)
    dtype = next(
        (each for each in PLAIN if (each._dlpack_code, 8 * each.itemsize, 1) == wanted), None
    )
    if dtype is None:
        raise BufferError(f"gpumem has no dtype for DLPack's code, bits and lanes {wanted}")
    shape, size = as_shape(tensor.shape[: tensor.rank] if tensor.rank else (), dtype)
    if tensor.strides and not is_row_major(shape, tensor.strides[: tensor.rank], 1):
        raise BufferError("the array is not contiguous in row-major order: make it so first")
    if is_bare or tensor.device_type == _PINNED:  # its producer was given no stream to order
        _wait_for(context)

    options.flags = _native.GPUMEM_BUFFER_READ_ONLY if flags.value & _READ_ONLY else 0
    address = tensor.data + tensor.byte_offset if size and tensor.data else None
    owner = owner_type("buffer")()
    owner.receive(support().gpumem_python_adopt, capsule, context.handle, address, size, options)
    return owner, shape, dtype


def to_array_interface(buffer: Buffer) -> dict[str, Any]:
    if not buffer.dtype._typestr:
        # Consumers probe with hasattr, and can then turn to DLPack.
        raise AttributeError(f"the CUDA array interface has no type for {buffer.dtype}")
    # A consumer may ignore `stream`, so the work ends first.
    address = create(library().gpumem_buffer_get_address, buffer.handle)
    _share(buffer)
    # A consumer keeps the Python object, so the memory lasts as long as that, closed or not.
    if buffer._lent is None or buffer._lent.nbytes < buffer.nbytes:
        buffer._lent = Hold(buffer)
    interface = {
        "version": 3,
        "shape": buffer.shape,
        "typestr": buffer.dtype._typestr,
        "data": (address, buffer.read_only),
        "strides": None,
        "stream": None,
    }
    if buffer.dtype._typestr[1] == "V":
        interface["descr"] = buffer.dtype.dtype.descr
    return interface


def from_array_interface(context: Context, producer: Any) -> Buffer:
    interface = getattr(producer, "__cuda_array_interface__", None)
    if interface is None:
        raise TypeError(f"{type(producer).__name__} has no __cuda_array_interface__")
    typestr, strides = interface["typestr"], interface.get("strides")
    dtype = as_dtype(interface.get("descr", typestr) if typestr[1] == "V" else typestr)
    shape, _ = as_shape(interface["shape"], dtype)
    if interface.get("mask") is not None:
        raise BufferError("masked arrays are not supported")
    if strides is not None and not is_row_major(shape, strides, dtype.itemsize):
        raise BufferError("the array is not contiguous in row-major order: make it so first")

    context.check()
    # Before version 3 there is no `stream`, and the work could be on any.
    raw, stream = interface.get("stream", _PER_THREAD_STREAM), None
    if raw == _PER_THREAD_STREAM:
        _wait_for(context)
    elif raw is not None:
        stream = _borrow(context, integer(raw, "the stream"))
    address, read_only = interface["data"]
    try:
        return context.adopt(
            address or 0, shape, dtype, lambda _: producer, read_only=read_only, stream=stream
        )
    finally:
        if stream is not None:
            stream._owner.drop()
