"""Regions: memory that can be paused, and resumed at the same addresses."""

from dataclasses import dataclass

from . import _native
from ._collection import collecting
from ._convert import record
from ._native import check, library
from ._pointers import PrivatePool
from ._resource import Owner, Resource, handle_of
from ._support import reclaim


@dataclass(frozen=True, kw_only=True)
class RegionInfo:
    """The last four say how the latest pause or resume spent its time."""

    name: str
    paused: bool
    discarded: bool
    live_blocks: int
    live_bytes: int
    reserved_bytes: int
    host_bytes: int
    prepare_seconds: float
    host_seconds: float
    pages_seconds: float
    copy_seconds: float


class Region(Resource):
    """A named part of a context's device pool. Closing this object leaves the region as it is."""

    _noun = "region"

    def __init__(self, device: int, name: str, owner: Owner) -> None:
        super().__init__(owner)
        self.device = device
        self.name = name

    def pause(self, discard: bool = False) -> None:
        """Waits for the whole device, and gives the region's memory back to the driver.

        The live bytes are saved on the host. With `discard` they are undefined after the resume.
        """
        reclaim()
        flags = _native.GPUMEM_PAUSE_DISCARD if discard else 0
        options = _native.gpumem_pause_options_t(flags=flags)
        check(library().gpumem_region_pause(self.handle, options))

    @collecting
    def resume(self, *, keep_host_memory: bool = False) -> None:
        """Brings the memory back at the same addresses. After OutOfMemory it is still paused.

        Kept host memory makes the next pause several times as fast.
        """
        flags = _native.GPUMEM_RESUME_KEEP_HOST_MEMORY if keep_host_memory else 0
        options = _native.gpumem_resume_options_t(flags=flags)
        check(library().gpumem_region_resume(self.handle, options))

    def info(self) -> RegionInfo:
        """Works after a fault."""
        out = _native.gpumem_region_info_t()
        check(library().gpumem_region_get_info(self.handle, out))
        return record(
            RegionInfo,
            out,
            name=self.name,
            paused=bool(out.flags & _native.GPUMEM_REGION_PAUSED),
            discarded=bool(out.flags & _native.GPUMEM_REGION_DISCARDED),
            prepare_seconds=out.prepare_ns / 1e9,
            host_seconds=out.host_ns / 1e9,
            pages_seconds=out.pages_ns / 1e9,
            copy_seconds=out.copy_ns / 1e9,
        )

    @property
    def paused(self) -> bool:
        return self.info().paused

    def private_pool(self) -> PrivatePool:
        """As `Context.private_pool`, with the region's memory."""
        owner = PrivatePool._own(library().gpumem_private_pool_create_in, self.handle)
        return PrivatePool(self.device, owner)


def region_handle(region: Region | None) -> int | None:
    return None if region is None else handle_of(region, Region)
