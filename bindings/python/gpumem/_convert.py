"""Checked conversions of arguments. ctypes itself would wrap integers and cut strings short."""

import ctypes
import dataclasses
import operator
import os
from collections.abc import Mapping
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar

from . import _constants, _native
from ._errors import InvalidArgument, OutOfRange
from ._native import check, library

Kind: TypeAlias = Literal["device", "pinned", "managed"]
FilePath: TypeAlias = str | os.PathLike[str]

KINDS: dict[Kind, int] = {
    "device": _constants.GPUMEM_MEMORY_DEVICE,
    "pinned": _constants.GPUMEM_MEMORY_PINNED,
    "managed": _constants.GPUMEM_MEMORY_MANAGED,
}
ALL_BITS = 2**64 - 1

_T = TypeVar("_T")


def integer(value: SupportsIndex, what: str, lowest: int = 0, highest: int = ALL_BITS) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if not lowest <= number <= highest:
        raise OutOfRange(f"{what} must be from {lowest} to {highest}, not {number}")
    return number


def int32(value: SupportsIndex, what: str) -> int:
    return integer(value, what, -(2**31), 2**31 - 1)


def uint32(value: SupportsIndex, what: str) -> int:
    return integer(value, what, 0, 2**32 - 1)


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return _whole(value.encode(), what)


def file_path(value: FilePath) -> bytes:
    return _whole(os.fsencode(value), "the path")


def _whole(encoded: bytes, what: str) -> bytes:
    if b"\0" in encoded:
        raise InvalidArgument(f"{what} contains a NUL")
    return encoded


def nanoseconds(timeout: float | None) -> int:
    if timeout is None:
        return _constants.GPUMEM_WAIT_FOREVER
    if not timeout >= 0:  # NaN too
        raise OutOfRange(f"the timeout must be None or at least 0 seconds, not {timeout}")
    return int(min(min(timeout, ALL_BITS) * 1e9, _constants.GPUMEM_WAIT_FOREVER))


def choice(value: object, what: str, choices: Mapping[Any, _T]) -> _T:
    if value not in choices:
        raise InvalidArgument(f"{what} must be one of {list(choices)}, not {value!r}")
    return choices[value]


def name_of(code: int, choices: Mapping[_T, int]) -> _T:
    return next(name for name, value in choices.items() if value == code)


def record(kind: type[_T], struct: ctypes.Structure, **others: object) -> _T:
    """Makes a dataclass from the struct's fields of the same names, except for `others`."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: getattr(struct, name) for name in names if name not in others}, **others)


def parse_size(size: str, whole: int = 0) -> int:
    """Reads a size as GPUMEM_LIMIT is read: "512MiB", "1.5G", or "80%" of `whole`."""
    out = ctypes.c_uint64()
    check(library().gpumem_size_parse(text(size, "the size"), integer(whole, "whole"), out))
    return out.value


def size_in_bytes(size: SupportsIndex | str, what: str, device: int | None = None) -> int:
    """Any argument that counts bytes. A percentage is of `device`'s memory, and needs one."""
    if not isinstance(size, str):
        return integer(size, what)
    if "%" not in size:
        return parse_size(size)
    if device is None:
        raise InvalidArgument(f"{what} cannot be a percentage")
    info = _native.gpumem_device_info_t()
    check(library().gpumem_device_get_info(device, info))
    return parse_size(size, info.total_bytes)
