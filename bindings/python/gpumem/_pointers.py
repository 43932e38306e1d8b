"""Device memory without handles. As with cudaMallocAsync, it belongs to its stream's order."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

from . import _native
from ._convert import integer
from ._errors import NotFound
from ._labels import given_or_current
from ._native import check, check_quiet, library
from ._resource import Resource
from ._streams import raw_stream


@dataclass(frozen=True, kw_only=True)
class PointerInfo:
    """A pointer as it was asked for. A `stream` of 0 is the legacy default stream."""

    device: int
    size: int
    stream: int


class PrivatePool(Resource):
    """Pointers for work whose end gpumem cannot see, such as another library's graph."""

    _noun = "private_pool"

    def alloc_pointer(
        self, size: int, stream: object = 0, *, device_ordered: bool = False, label: str = ""
    ) -> int:
        """As `Context.alloc_pointer`. Once freed, the memory serves only this pool and stream."""
        options = pointer_options(device_ordered, label)
        allocate = library().gpumem_private_pool_alloc_with_options
        room = integer(size, "the size")
        return new_pointer(allocate, self.handle, room, raw_stream(stream), options)


def new_pointer(allocate: Callable[..., int], *arguments: object) -> int:
    """A pointer has no owner, so Ctrl-C during its allocation must free it."""
    out = ctypes.c_void_p()
    try:
        check(allocate(*arguments, out))
        return out.value or 0
    except BaseException:
        library().gpumem_pointer_free_async(out)
        raise


def pointer_options(device_ordered: bool, label: str) -> _native.gpumem_pointer_options_t:
    flags = _native.GPUMEM_POINTER_DEVICE_ORDERED if device_ordered else 0
    return _native.gpumem_pointer_options_t(flags=flags, label=given_or_current(label))


def pointer_info(address: int) -> PointerInfo | None:
    """None if the address is not a live pointer."""
    out = _native.gpumem_pointer_info_t()
    check(library().gpumem_pointer_get_info(integer(address, "the address"), out))
    return _described(out)


def note_pointer_use(address: int, stream: object) -> None:
    """Says that the memory is used on another stream too, so that its reuse waits for that."""
    check(library().gpumem_pointer_note_use(integer(address, "the address"), raw_stream(stream)))


def free_pointer(address: int) -> None:
    """The memory is reused after the work now on its stream. Never waits."""
    status = library().gpumem_pointer_free_async(integer(address, "the address"))
    if status == NotFound.status:
        raise NotFound(f"{address:#x} is not a live pointer")
    check_quiet(status)


def free_pointer_if_live(address: int) -> PointerInfo | None:
    """As `free_pointer`, and says what it freed. None, and no error, for any other address."""
    out = _native.gpumem_pointer_info_t()
    check_quiet(library().gpumem_pointer_free_if_live(integer(address, "the address"), out))
    return _described(out)


def _described(info: _native.gpumem_pointer_info_t) -> PointerInfo | None:
    if info.size == 0:
        return None
    return PointerInfo(device=info.device, size=info.size, stream=info.raw_stream or 0)
