"""Heaps: memory that kernels allocate from with gpumem_malloc."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _host, _native
from ._buffers import Buffer
from ._collection import collecting
from ._convert import KINDS, Kind, choice, integer, record
from ._dtypes import DTypeLike, as_dtype
from ._native import check, library
from ._resource import Owner, Resource, handle_of
from ._streams import Stream, stream_handle

if TYPE_CHECKING:
    from ._context import Context


@dataclass(frozen=True, kw_only=True)
class HeapStats:
    capacity_bytes: int
    live_bytes: int
    peak_live_bytes: int
    failed_requests: int
    failed_bytes: int
    invalid_frees: int


class Heap(Resource):
    """Make one with `Context.heap`, and pass it to kernels as a `gpumem_device_heap *`."""

    _noun = "heap"

    def __init__(self, context: Context, owner: Owner) -> None:
        super().__init__(owner)
        self.context = context

    def buffer(self) -> Buffer:
        """All of the heap's memory, for `Buffer.use`. Never write to it."""
        owner = Buffer._own(library().gpumem_heap_get_buffer, self.handle)
        return Buffer._of_bytes(self.context, owner)

    def stats(self) -> HeapStats:
        """Waits, then gives the figures since the heap was made or reset."""
        out = _native.gpumem_heap_stats_t()
        check(library().gpumem_heap_get_stats(self.handle, out))
        return record(HeapStats, out)

    def reset(self, *, stream: Stream | None = None) -> None:
        """Queues the freeing of every block."""
        check(library().gpumem_heap_reset(self.handle, stream_handle(stream)))

    def view_block(self, block: int, dtype: DTypeLike = "uint8") -> Buffer:
        """The block at that address. The view does not keep the block from being freed."""
        wanted, address = as_dtype(dtype), integer(block, "the block")
        owner = Buffer._own(library().gpumem_heap_view_block, self.handle, address)
        return Buffer._of_bytes(self.context, owner, wanted)

    def read_block(self, block: int, out: object) -> None:
        """Fills a host array from the start of a block."""
        array, address = _host.destination(out), integer(block, "the block")
        check(library().gpumem_heap_read_block(self.handle, address, array.address, array.nbytes))

    def release_block(self, block: int) -> None:
        check(library().gpumem_heap_release_block(self.handle, integer(block, "the block")))

    @collecting
    def gather(
        self, blocks: Buffer, *, kind: Kind = "device", allow_null: bool = False
    ) -> tuple[Buffer, Buffer]:
        """From a buffer of N pointers, gives their blocks' bytes end to end, and N + 1 offsets."""
        options = _native.gpumem_gather_options_t(
            flags=_native.GPUMEM_GATHER_ALLOW_NULL if allow_null else 0,
            kind=choice(kind, "kind", KINDS),
        )
        data, offsets = Buffer._new_owner(), Buffer._new_owner()
        handle_of(blocks, Buffer)
        pointers = blocks._settled()
        check(library().gpumem_heap_gather(self.handle, pointers, options, data, offsets))
        return (
            Buffer._of_bytes(self.context, data),
            Buffer._of_bytes(self.context, offsets, as_dtype("uint64")),
        )
