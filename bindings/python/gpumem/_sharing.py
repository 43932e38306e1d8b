"""Buffers that pass between processes: over a socket, or through `multiprocessing`."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import json
import socket as sockets
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from . import _native
from ._convert import int32, integer, nanoseconds
from ._dtypes import BYTE, DType, as_dtype, as_shape
from ._errors import Disconnected, Error, InvalidMessage, NoDevice
from ._native import check, library
from ._process import device_count, device_info
from ._resource import Owner
from ._streams import raw_stream

if TYPE_CHECKING:
    import uuid
    from multiprocessing.resource_sharer import DupFd

    from ._buffers import Buffer


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


Socket: TypeAlias = HasDescriptor | int


def descriptor_of(socket: Socket) -> int:
    if not isinstance(socket, int) and not hasattr(socket, "fileno"):
        raise TypeError(f"expected a Unix socket or its descriptor, not {type(socket).__name__}")
    return int32(socket if isinstance(socket, int) else socket.fileno(), "the descriptor")


def _timeout_ns(socket: Socket, timeout: float | None) -> int:
    if timeout is None and isinstance(socket, sockets.socket):
        timeout = socket.gettimeout()
    return nanoseconds(timeout)


def send_options(
    socket: Socket, read_only: bool, timeout: float | None, metadata: bytes = b""
) -> _native.gpumem_send_options_t:
    options = _native.gpumem_send_options_t(
        flags=_native.GPUMEM_SHARE_TIMEOUT_IS_SET
        | (_native.GPUMEM_SHARE_READ_ONLY if read_only else 0),
        timeout_ns=_timeout_ns(socket, timeout),
        metadata=ctypes.cast(ctypes.c_char_p(metadata), ctypes.c_void_p).value,
        metadata_size=len(metadata),
    )
    vars(options)["kept_alive"] = metadata
    return options


def send_arguments(
    buffer: Buffer, socket: Socket, read_only: bool, timeout: float | None
) -> tuple[int, int, _native.gpumem_send_options_t]:
    descriptor = descriptor_of(socket)
    if timeout is None:  # The socket's own timeout is not about the GPU.
        check(library().gpumem_buffer_wait(buffer.handle, nanoseconds(None)))
    options = send_options(socket, read_only, timeout, layout_of(buffer))
    return buffer._settled(), descriptor, options


def layout_of(buffer: Buffer) -> bytes:
    """The metadata that `received_layout` reads."""
    return json.dumps({"dtype": _spelling(buffer.dtype), "shape": buffer.shape}).encode()


def receive_options(socket: Socket, timeout: float | None) -> _native.gpumem_receive_options_t:
    return _native.gpumem_receive_options_t(
        flags=_native.GPUMEM_SHARE_TIMEOUT_IS_SET, timeout_ns=_timeout_ns(socket, timeout)
    )


def send_pointer(
    address: int,
    socket: Socket,
    stream: object = 0,
    *,
    read_only: bool = False,
    timeout: float | None = None,
) -> None:
    """As `Buffer.send`, for a live pointer, after the work on `stream`. It arrives as bytes."""
    options, start = send_options(socket, read_only, timeout), integer(address, "the address")
    check(library().gpumem_pointer_send(start, descriptor_of(socket), options, raw_stream(stream)))


def offer_pointer(address: int, stream: object = 0) -> bytes:
    """Waits for `stream`, and gives a ticket with which this user's processes can `fetch` it."""
    ticket = ctypes.create_string_buffer(_native.GPUMEM_TICKET_SIZE)
    start = integer(address, "the address")
    check(library().gpumem_pointer_offer(start, raw_stream(stream), ticket, len(ticket)))
    return ticket.raw


def fetch_arguments(
    ticket: bytes, timeout: float | None, device_ordered: bool
) -> tuple[bytes, int, _native.gpumem_receive_options_t]:
    ticket = memoryview(ticket).tobytes()
    options = _native.gpumem_receive_options_t(
        flags=_native.GPUMEM_SHARE_TIMEOUT_IS_SET
        | (_native.GPUMEM_SHARE_DEVICE_ORDERED if device_ordered else 0),
        timeout_ns=nanoseconds(timeout),
    )
    return ticket, len(ticket), options


def _spelling(dtype: DType) -> str:
    """A record's is the literal that NumPy prints."""
    if dtype._of_numpy is None or dtype._of_numpy.names is None:
        return dtype.name
    import numpy

    return str(numpy.dtype((numpy.void, dtype._of_numpy)))


def _read_spelling(spelling: str) -> DType:
    with contextlib.suppress(TypeError):
        return as_dtype(spelling)
    import numpy

    is_record = spelling.startswith(("[", "{"))
    return as_dtype(numpy.dtype(ast.literal_eval(spelling) if is_record else spelling))


def metadata_of(owner: Owner) -> bytes:
    size = ctypes.c_size_t()
    check(library().gpumem_buffer_get_metadata(owner, None, 0, size))
    metadata = ctypes.create_string_buffer(size.value)
    check(library().gpumem_buffer_get_metadata(owner, metadata, size.value, size))
    return metadata.raw


def received_layout(owner: Owner) -> tuple[tuple[int, ...], DType]:
    """Plain bytes, unless the metadata gives a shape and a dtype."""
    info, layout = _native.gpumem_buffer_info_t(), None
    check(library().gpumem_buffer_get_info(owner, info))
    with contextlib.suppress(ValueError, RecursionError):
        layout = json.loads(metadata_of(owner))
    if not isinstance(layout, dict) or not {"dtype", "shape"} <= layout.keys():
        return (info.size,), BYTE
    if "strides" in layout:  # A buffer's rows are always in order.
        return (info.size,), BYTE
    try:
        if not isinstance(layout["dtype"], str) or not isinstance(layout["shape"], list):
            raise TypeError("the dtype must be text, and the shape a list")
        dtype = _read_spelling(layout["dtype"])
        shape, size = as_shape(layout["shape"], dtype)
        if size != info.size:
            raise ValueError(f"{shape} of {dtype} is not {info.size} bytes")
    except (
        Error,
        ImportError,
        MemoryError,
        OverflowError,
        RecursionError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        owner.drop()  # or else the traceback would keep the sender's memory
        raise InvalidMessage(f"the buffer's shape and dtype cannot be used: {error}") from None
    return shape, dtype


def reduce_buffer(buffer: Buffer) -> tuple[Any, ...]:
    """The message waits in a socket, which `multiprocessing` hands to whoever unpickles this."""
    from multiprocessing.resource_sharer import DupFd

    packing, unpacking = sockets.socketpair()
    with packing, unpacking:
        packing.settimeout(None)  # whatever the process's default is
        buffer.send(packing)
        return _rebuild_buffer, (device_info(buffer.device).uuid, DupFd(unpacking.fileno()))


def _rebuild_buffer(device_uuid: uuid.UUID, ticket: DupFd) -> Buffer:
    from ._context import Context

    # Fetched first, so that the sender's memory goes back whatever fails below.
    try:
        unpacking = sockets.socket(fileno=ticket.detach())
    except (ConnectionError, EOFError, FileNotFoundError) as error:
        raise Disconnected(
            "the buffer cannot be fetched: its sender has ended, or it was unpickled before"
        ) from error
    with unpacking:
        for device in range(device_count()):
            if device_info(device).uuid == device_uuid:
                return Context(device, shared=True).receive(unpacking, timeout=0)
    raise NoDevice(f"the buffer is on the device {device_uuid}, which this process does not see")
