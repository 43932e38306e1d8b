"""What belongs to the whole process: the driver, its devices, and errors that had no caller."""

import ctypes
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from . import _native
from ._convert import int32, record
from ._errors import Error, error_for
from ._native import check, library
from ._support import forget, listen, support

_MESSAGE_CAPACITY = 1 << 16
_fault_tokens: list[int] = []


@dataclass(frozen=True, kw_only=True)
class DriverInfo:
    version: tuple[int, int]
    """The newest CUDA that it supports."""
    path: str


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    total_bytes: int
    uuid: uuid.UUID


def driver_info() -> DriverInfo:
    info = _native.gpumem_driver_info_t()
    check(library().gpumem_driver_get_info(info))
    version = info.version // 1000, info.version % 1000 // 10
    return DriverInfo(version=version, path=os.fsdecode(info.path))


def device_count() -> int:
    """Raises Unavailable if there is no driver."""
    out = ctypes.c_int32()
    check(library().gpumem_device_get_count(out))
    return out.value


def device_info(device: int = 0) -> DeviceInfo:
    info = _native.gpumem_device_info_t()
    check(library().gpumem_device_get_info(int32(device, "the device"), info))
    return record(
        DeviceInfo,
        info,
        name=info.name.decode(errors="replace"),
        compute_capability=(info.compute_major, info.compute_minor),
        uuid=uuid.UUID(bytes=bytes(info.uuid)),
    )


def device_attribute(device: int, attribute: int) -> int:
    """`attribute` is a value of CUDA's CUdevice_attribute."""
    out, code = ctypes.c_int32(), int32(attribute, "the attribute")
    check(library().gpumem_device_get_attribute(int32(device, "the device"), code, out))
    return out.value


def _fetch_error(function: Callable[..., int], *arguments: int) -> Error | None:
    info, message = _native.gpumem_error_info_t(), ctypes.create_string_buffer(_MESSAGE_CAPACITY)
    check(function(*arguments, message, len(message), info))
    if info.status == 0:
        return None
    return error_for(
        info.status, message.value.decode(errors="replace"), info.driver_code, info.flags
    )


def fault(device: int = 0) -> Error | None:
    """The first fatal error that was seen on a device, even after everything is closed."""
    return _fetch_error(library().gpumem_fault_get, int32(device, "the device"))


def take_deferred_errors() -> list[Error]:
    """The errors, other than fatal ones, of releases that were done later. Each is given once."""
    errors = []
    while (error := _fetch_error(library().gpumem_deferred_error_take)) is not None:
        errors.append(error)
    return errors


def set_fault_callback(callback: Callable[[int, Error], object] | None) -> None:
    """Calls back on gpumem's thread, with the device and the error, when a fault is first seen."""
    if callback is None:
        check(library().gpumem_fault_set_callback(None, None))
        token = 0
    elif not callable(callback):
        raise TypeError(f"the callback must be callable, not {type(callback).__name__}")
    else:

        def receive(status: int, device: int, message: int) -> None:
            told = ctypes.string_at(message).decode(errors="replace")
            callback(device, fault(device) or error_for(status, told))

        token = listen(receive)
        check(library().gpumem_fault_set_callback(support().gpumem_python_on_fault, token))
    _fault_tokens.append(token)
    if len(_fault_tokens) > 1:
        forget(_fault_tokens.pop(0))
