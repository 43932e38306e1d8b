"""Pitched and batched copies. Each end is a buffer or a host array, taken as its bytes."""

import ctypes
from collections.abc import Iterable

from . import _host, _native
from ._buffers import Buffer
from ._collection import collecting
from ._convert import integer, size_in_bytes, uint32
from ._errors import OutOfRange, SizeMismatch
from ._native import check, library
from ._streams import Stream, stream_handle


class _End:
    def __init__(self, given: object, *, is_written: bool, stream: Stream | None) -> None:
        self.owner: Buffer | _host.HostArray
        if isinstance(given, Buffer):
            self.owner = given
            handle = given._settled() if stream is None else given.handle
            self.place = _native.gpumem_place_t(buffer=handle)
        else:
            self.owner = _host.destination(given) if is_written else _host.source(given)
            self.place = _native.gpumem_place_t(host=self.owner.address)


def copy_batch(copies: Iterable[tuple[object, object]], *, stream: Stream | None = None) -> None:
    """Makes many (destination, source) copies, in no set order, for less than a call each."""
    ends = [
        (
            _End(destination, is_written=True, stream=stream),
            _End(source, is_written=False, stream=stream),
        )
        for destination, source in copies
    ]
    batch = (_native.gpumem_copy_t * len(ends))()
    for index, (destination, source) in enumerate(ends):
        size = source.owner.nbytes
        if destination.owner.nbytes != size:
            raise SizeMismatch(f"copy {index} is of {size} bytes into {destination.owner.nbytes}")
        batch[index] = _native.gpumem_copy_t(destination.place, source.place, size)
    run_batch(batch, stream)


@collecting
def run_batch(batch: "ctypes.Array[_native.gpumem_copy_t]", stream: Stream | None) -> None:
    if stream is None:
        check(library().gpumem_copy_batch(batch, len(batch)))
    else:
        check(library().gpumem_copy_batch_async(batch, len(batch), stream_handle(stream)))


@collecting
def copy_pitched(
    destination: object,
    source: object,
    *,
    width: int | str,
    height: int,
    depth: int = 1,
    destination_offset: int | str = 0,
    destination_row_pitch: int | str = 0,
    destination_layer_pitch: int | str = 0,
    source_offset: int | str = 0,
    source_row_pitch: int | str = 0,
    source_layer_pitch: int | str = 0,
    stream: Stream | None = None,
) -> None:
    """Copies a rectangle or a box. Widths, offsets and pitches are bytes; a pitch of 0 is dense."""
    row_bytes = size_in_bytes(width, "the width")
    height, depth = (integer(each, "an extent") for each in (height, depth))
    copy = _native.gpumem_pitched_copy_t(
        width=row_bytes, height=height if depth else 0, depth=depth
    )

    def describe(name: str, end: _End, *layout: int | str) -> None:
        offset, row, layer = (
            size_in_bytes(each, f"the {name}'s offset or pitch") for each in layout
        )
        row = row or row_bytes
        layer = layer or integer(row * height, f"the {name}'s layer pitch")
        reach = offset + (depth - 1) * layer + (height - 1) * row + row_bytes
        # The library cannot know where a host array ends.
        if row_bytes and height and depth and reach > end.owner.nbytes:
            raise OutOfRange(f"the copy needs {reach} bytes of a {name} of {end.owner.nbytes}")
        end.place.offset = offset
        for field, value in (("", end.place), ("_row_pitch", row), ("_layer_pitch", layer)):
            setattr(copy, name + field, value)

    written = _End(destination, is_written=True, stream=stream)
    read = _End(source, is_written=False, stream=stream)
    describe(
        "destination", written, destination_offset, destination_row_pitch, destination_layer_pitch
    )
    describe("source", read, source_offset, source_row_pitch, source_layer_pitch)
    if stream is None:
        check(library().gpumem_copy_pitched(copy))
    else:
        check(library().gpumem_copy_pitched_async(copy, stream_handle(stream)))


def set_copy_threads(count: int | None) -> None:
    """Caps the threads that share a large host copy. None restores the default."""
    check(library().gpumem_copy_set_threads(0 if count is None else uint32(count, "the count")))
