"""Controls for the simulated driver, to test error handling with no GPU.

Set GPUMEM_DRIVER=sim, or call `enable()`, before gpumem first uses a driver.
"""

import os
from dataclasses import dataclass
from typing import Any

from . import _native
from ._context import Context
from ._convert import int32, integer, record, size_in_bytes, text, uint32
from ._errors import InvalidArgument, InvalidState, Unavailable
from ._process import driver_info
from ._support import reclaim

__all__ = [
    "Counts",
    "call_count",
    "counts",
    "enable",
    "fail_call",
    "hide_symbol",
    "inject_fault",
    "is_active",
    "reset",
    "set_attribute",
    "set_peer_path",
    "start_work",
]


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What is live in the driver. gpumem_sim.h describes the fields."""

    contexts: int
    streams: int
    events: int
    modules: int
    allocations: int
    pages: int
    mappings: int
    reservations: int
    device_bytes: int
    pinned_bytes: int
    queued: int
    host_waits: int
    device_waits: int
    contexts_made: int
    graphs: int


def is_active() -> bool:
    """Opens the driver, and tells whether it is the simulator."""
    try:
        path = driver_info().path
    except Unavailable:
        return False
    return os.path.exists(path) and os.path.samefile(path, _native.simulator_path())


def enable() -> None:
    """Chooses the simulator, for this process and its children."""
    before = os.environ.get("GPUMEM_DRIVER")
    os.environ["GPUMEM_DRIVER"] = "sim"
    if not is_active():
        os.environ.pop("GPUMEM_DRIVER")
        os.environ.update({} if before is None else {"GPUMEM_DRIVER": before})
        raise InvalidState("too late: gpumem has already chosen another driver")


def _simulator() -> Any:
    if not is_active():
        raise InvalidState("the driver is not the simulator: set GPUMEM_DRIVER=sim")
    return _native.simulator()


def _control(name: str, *arguments: object) -> None:
    if getattr(_simulator(), f"gpumem_sim_{name}")(*arguments) != 0:
        raise InvalidArgument(f"the simulator refuses {name}{arguments}")


def _ordinal(device: Context | int) -> int:
    return device.device if isinstance(device, Context) else int32(device, "the device")


def _name(entry_point: str | None) -> bytes | None:
    return None if entry_point is None else text(entry_point, "the entry point")


def reset(
    *,
    device_count: int = 0,
    device_bytes: int | str = 0,
    seed: int = 0,
    address_space_bytes: int | str = 0,
) -> None:
    """Starts afresh, with no fault. Open objects report ContextLost. 0 means the default."""
    options = _native.gpumem_sim_options_t(
        device_count=uint32(device_count, "device_count"),
        device_bytes=size_in_bytes(device_bytes, "device_bytes"),
        seed=integer(seed, "the seed"),
        address_space_bytes=size_in_bytes(address_space_bytes, "address_space_bytes"),
    )
    if is_active():
        reclaim()
    _control("reset", options)


def inject_fault(context: Context | int = 0, driver_code: int = 0) -> None:
    """Makes a context's device fault now. The default code is that of an illegal address."""
    _control("inject_fault", _ordinal(context), int32(driver_code, "the code"))


def fail_call(
    entry_point: str | None, driver_code: int, *, nth: int = 1, repeat: bool = False
) -> None:
    """Makes the nth call from now of an entry point, such as "cuMemCreate", fail. 0 cancels."""
    code = int32(driver_code, "the code")
    _control("fail_call", _name(entry_point), integer(nth, "nth"), code, bool(repeat))


def hide_symbol(entry_point: str) -> None:
    """Makes an entry point missing. Call it before anything else, with GPUMEM_DRIVER=sim set."""
    if _native.simulator().gpumem_sim_hide_symbol(_name(entry_point)) != 0:
        raise InvalidArgument(f"the simulator has no entry point {entry_point!r}")


def set_attribute(device: Context | int, attribute: int, value: int) -> None:
    """Changes a CUdevice_attribute until the next reset."""
    _control(
        "set_attribute",
        _ordinal(device),
        int32(attribute, "the attribute"),
        int32(value, "the value"),
    )


def set_peer_path(device: Context | int, peer: Context | int, exists: bool) -> None:
    _control("set_peer_path", _ordinal(device), _ordinal(peer), bool(exists))


def start_work(device: Context | int = 0) -> None:
    """Starts the queued work, which otherwise runs as late as CUDA allows."""
    _control("start_work", _ordinal(device))


def call_count(entry_point: str | None = None) -> int:
    """The calls of one entry point, or of all, since the last reset."""
    return int(_simulator().gpumem_sim_call_count(_name(entry_point)))


def counts(device: Context | int | None = None) -> Counts:
    out = _native.gpumem_sim_counts_t()
    _control("get_counts", -1 if device is None else _ordinal(device), out)
    return record(Counts, out)
