"""The options with which a context makes or wraps a buffer."""

from . import _native
from ._convert import KINDS, Kind, choice, size_in_bytes
from ._labels import given_or_current
from ._regions import Region, region_handle
from ._resource import handle_of
from ._streams import Event, Stream, stream_handle


def buffer_options(
    device: int,
    kind: Kind,
    stream: Stream | None,
    label: str,
    alignment: int | str,
    max_bytes: int | str,
    own_pages: bool,
    region: Region | None = None,
) -> _native.gpumem_buffer_options_t:
    return _native.gpumem_buffer_options_t(
        flags=_native.GPUMEM_BUFFER_OWN_PAGES if own_pages else 0,
        kind=choice(kind, "kind", KINDS),
        stream=stream_handle(stream),
        label=given_or_current(label),
        alignment=size_in_bytes(alignment, "the alignment"),
        max_size=size_in_bytes(max_bytes, "max_bytes", device),
        region=region_handle(region),
    )


def foreign_options(
    read_only: bool, stream: Stream | None, event: Event | None, label: str
) -> _native.gpumem_foreign_options_t:
    return _native.gpumem_foreign_options_t(
        flags=_native.GPUMEM_BUFFER_READ_ONLY if read_only else 0,
        producer_stream=stream_handle(stream),
        producer_event=None if event is None else handle_of(event, Event),
        label=given_or_current(label),
    )
