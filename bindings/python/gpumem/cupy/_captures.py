"""Graph captures: each is announced to the core while it is open, and has memory of its own."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any

import cupy

from .._pointers import PrivatePool
from .._regions import Region
from . import _bridge, _devices
from ._devices import Device
from ._patching import wrap, wrap_in_runtime

_PER_THREAD_STREAM = 2
_LEAST_CHUNK = 2 << 20


class _GraphMemory:
    """One graph's pool on one device, in one region or none. The Graph keeps it alive."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.given_bytes = _LEAST_CHUNK
        self.pool = device.new_private_pool()

    def __del__(self) -> None:
        self.device.dead_graphs_bytes += self.given_bytes


class _Capture:
    """Its device counts it as open from its construction to `close`."""

    def __init__(self, device: Device) -> None:
        self.id: int | None = None
        self.kept_by_graph: list[object] | None = None
        self.abandonment: weakref.finalize[..., Any] | None = None
        self._memory: dict[tuple[Device, Region | None], _GraphMemory] = {}
        self._announced: set[Device] = set()
        self._announcements = contextlib.ExitStack()
        self._announce(device)

    def _announce(self, device: Device) -> None:
        if device not in self._announced:
            self._announcements.enter_context(device.context.foreign_capture())
            self._announced.add(device)

    def pool_for(self, device: Device, size: int) -> PrivatePool:
        self._announce(device)  # A stream of another device can join.
        if self.kept_by_graph is None:
            return device.pool_of_unowned_graphs()
        place = device, device.current_region()
        if place not in self._memory:
            self._memory[place] = _GraphMemory(device)
            self.kept_by_graph.append(self._memory[place])
        self._memory[place].given_bytes += size
        return self._memory[place].pool

    def close(self) -> None:
        if self.abandonment is not None:
            self.abandonment.detach()
        self.kept_by_graph = None
        self._memory.clear()
        self._announcements.close()


_open: dict[tuple[int, int], _Capture] = {}  # by the name of the stream that began it


def allocate(device: Device, size: int, stream: int) -> int:
    """For a stream that is being captured, by CuPy or by any other library."""
    wanted = _bridge.capture_id(stream)
    for capture in tuple(_open.values()):
        if wanted is not None and capture.id == wanted:
            return device.allocate(size, stream, capture.pool_for(device, size))
    with device.context.foreign_capture():
        return device.allocate(size, stream, device.pool_of_unowned_graphs())


def close_those_ended_elsewhere() -> None:
    """Another library can end a capture that CuPy began. Only a live stream can be asked."""
    for capture in tuple(_open.values()):
        if capture.abandonment is not None and (alive := capture.abandonment.peek()):
            _close_if_ended(alive[0].ptr)


def _name(stream: int) -> tuple[int, int]:
    return stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0


def _close(name: tuple[int, int]) -> None:
    if (capture := _open.pop(name, None)) is not None:
        capture.close()


def _close_if_ended(stream: int) -> None:
    """An end that fails may still have ended the capture, or may have left it open."""
    if _name(stream) in _open and not _bridge.is_capturing(stream):
        _close(_name(stream))


def _begin(stream: int, ordinal: int, begin: Callable[[], object]) -> _Capture:
    device = _devices.start(ordinal if ordinal >= 0 else cupy.cuda.runtime.getDevice())
    if not _bridge.is_capturing(stream):
        device.make_room_for_capture()
    capture = _Capture(device)
    try:
        begin()
        capture.id = _bridge.capture_id(stream)
    except BaseException:
        capture.close()
        raise
    _close(_name(stream))
    _open[_name(stream)] = capture
    return capture


def _begin_on_object(stream: Any, begin: Callable[[], object]) -> None:
    capture = _begin(stream.ptr, stream.device_id, begin)
    # CuPy hands this list to the Graph, to keep its host functions alive.
    capture.kept_by_graph = getattr(stream, "_graph_host_funcargs", None)
    if isinstance(stream, cupy.cuda.Stream) and stream.device_id >= 0:
        # Such an object destroys its stream, which ends the capture.
        capture.abandonment = weakref.finalize(stream, _close, _name(stream.ptr))
        capture.abandonment.atexit = False


def _begin_capture(original: Callable[..., None], stream: Any, *rest: Any, **options: Any) -> None:
    _begin_on_object(stream, lambda: original(stream, *rest, **options))


def _end_capture(original: Callable[[Any], Any], stream: Any) -> Any:
    capture = _open.get(_name(stream.ptr))
    if capture is not None and capture.kept_by_graph is not None:
        # It may be another object for the stream than the one that began.
        stream._graph_host_funcargs = capture.kept_by_graph
    try:
        return original(stream)
    finally:
        _close_if_ended(stream.ptr)


def _begin_raw(original: Callable[..., None], stream: int, *rest: Any, **options: Any) -> None:
    _begin(stream, -1, lambda: original(stream, *rest, **options))


def _end_raw(original: Callable[[int], int], stream: int) -> int:
    try:
        return original(stream)
    finally:
        _close_if_ended(stream)


def _destroy_raw(original: Callable[[int], None], stream: int) -> None:
    original(stream)
    _close(_name(stream))


def watch() -> None:
    base = cupy.cuda.stream._BaseStream
    wrap(base, "begin_capture", _begin_capture)
    wrap(base, "end_capture", _end_capture)
    wrap_in_runtime("streamBeginCapture", _begin_raw)
    wrap_in_runtime("streamEndCapture", _end_raw)
    wrap_in_runtime("streamDestroy", _destroy_raw)

    # CuPy keeps no list of its open captures, but each object refers to its class.
    for found in gc.get_referrers(*base.__subclasses__()):
        if issubclass(type(found), base) and vars(found).get("_graph_host_funcargs") is not None:
            _adopt(found)


def _adopt(stream: Any) -> None:
    if _bridge.is_capturing(stream.ptr):
        _begin_on_object(stream, lambda: None)
