"""Memory that outlives its process, with the help of `gpumem run`."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _exchange, _native, _sharing
from ._buffers import Buffer
from ._convert import integer, nanoseconds, text
from ._errors import OutOfRange
from ._native import check, library
from ._resource import Owner, Resource, handle_of
from ._streams import Stream, stream_handle
from ._support import call_with_receiver, support

if TYPE_CHECKING:
    from ._context import Context

_LONGEST_KEY = 1024


class State(Resource):
    """Buffers that the keeper holds under one name, and the marks of their updates.

    Get one from `Context.keep` or `Context.recover_state`. Closing it leaves the buffers kept.
    """

    _noun = "state"

    def __init__(self, owner: Owner, buffers: Mapping[str, Buffer]) -> None:
        super().__init__(owner)
        info = self._info()
        self.buffers = dict(buffers)
        self.step: int = info.step
        """Each update adds one."""
        self.host_values: bytes = ctypes.string_at(info.host_values, info.host_values_size)
        """Set it to what should be recovered with the buffers. Each update takes a copy."""
        self._may_miss_exports = False

    def _info(self) -> _native.gpumem_state_info_t:
        info = _native.gpumem_state_info_t()
        check(library().gpumem_state_get_info(self.handle, info))
        return info

    @property
    def is_kept(self) -> bool:
        """False with no keeper, or once this process has used the name again."""
        return bool(self._info().flags & _native.GPUMEM_STATE_IS_KEPT)

    def __bool__(self) -> bool:
        return self.is_kept

    @contextlib.contextmanager
    def update(
        self, *, stream: Stream | None = None, all_streams: bool | None = None
    ) -> Iterator[None]:
        """Marks the block's work as one step. If the block raises, the state stays torn.

        It covers gpumem's work on any stream, and other work on `stream`. With `all_streams` it
        covers all work. That is the default once another library has had one of the buffers.
        """
        self.begin_update(stream=stream, all_streams=all_streams)
        yield
        self.end_update(self.step + 1, self.host_values, stream=stream)

    def begin_update(
        self, *, stream: Stream | None = None, all_streams: bool | None = None
    ) -> None:
        """The first half of `update`."""
        covers_all = self._exchanged() is not None if all_streams is None else all_streams
        flags = _native.GPUMEM_UPDATE_ALL_STREAMS if covers_all else 0
        options = _native.gpumem_update_options_t(flags=flags)
        check(library().gpumem_state_begin_update(self.handle, options, stream_handle(stream)))
        self._may_miss_exports = all_streams is None and not covers_all

    def end_update(
        self, step: int, host_values: bytes = b"", *, stream: Stream | None = None
    ) -> None:
        """The second half."""
        number, values = integer(step, "the step"), _bytes_of(host_values)
        # An export inside the update follows the first mark, but the second knows nothing of it.
        if self._may_miss_exports and (late := self._exchanged()) is not None:
            _exchange.wait_for_device(late)
        end = library().gpumem_state_end_update
        check(end(self.handle, number, values, len(values), stream_handle(stream)))
        self.step, self.host_values = number, values

    def _exchanged(self) -> Buffer | None:
        return next((each for each in self.buffers.values() if each._memory.is_exchanged), None)

    def close(self, *, wait: bool = True) -> None:
        self.buffers = {}
        super().close(wait=wait)


@dataclass(frozen=True, kw_only=True)
class KeptInfo:
    """`size` is that of its pages. `device` is None if this process does not see it."""

    name: str
    device: int | None
    size: int


def _bytes_of(host_values: Any) -> bytes:
    if not isinstance(host_values, bytes | bytearray | memoryview):
        raise TypeError(f"the host values must be bytes, not {type(host_values).__name__}")
    return bytes(host_values)


def item(label: str, metadata: bytes, **memory: int) -> _native.gpumem_state_item_t:
    made = _native.gpumem_state_item_t(
        label=text(label, "a key"),
        metadata=ctypes.cast(ctypes.c_char_p(metadata), ctypes.c_void_p).value,
        metadata_size=len(metadata),
        **memory,
    )
    vars(made)["kept_alive"] = metadata
    return made


def keep_items(
    context: Context,
    name: str,
    items: Sequence[_native.gpumem_state_item_t],
    step: int,
    host_values: bytes,
) -> Owner:
    values = _bytes_of(host_values)
    options = _native.gpumem_state_options_t(
        step=integer(step, "the step"),
        host_values=ctypes.cast(ctypes.c_char_p(values), ctypes.c_void_p).value,
        host_values_size=len(values),
    )
    array = (_native.gpumem_state_item_t * len(items))(*items)
    arguments = context.handle, text(name, "the name"), array, len(items), options
    return State._own(library().gpumem_state_keep, *arguments)


def keep(
    context: Context,
    name: str,
    buffers: Buffer | Mapping[str, Buffer],
    step: int,
    host_values: bytes,
) -> State:
    named = {name: buffers} if isinstance(buffers, Buffer) else buffers
    if not isinstance(named, Mapping):
        raise TypeError(f"expected a gpumem.Buffer or a dict of them, not {type(named).__name__}")
    items = []
    for key, buffer in named.items():
        handle_of(buffer, Buffer)
        if len(text(key, "a key")) > _LONGEST_KEY:
            raise OutOfRange(f"a key has more than {_LONGEST_KEY} bytes, which is the limit")
        items.append(item(key, _sharing.layout_of(buffer), buffer=buffer._settled()))
    return State(keep_items(context, name, items, step, host_values), named)


def recover(
    function: Callable[..., int],
    kind: type[Resource],
    context: Context,
    name: str,
    timeout: float | None,
) -> Owner | None:
    options = _native.gpumem_recover_options_t(
        flags=_native.GPUMEM_RECOVER_TIMEOUT_IS_SET, timeout_ns=nanoseconds(timeout)
    )
    owner = kind._own(function, context.handle, text(name, "the name"), options)
    return None if owner.value is None else owner


def recover_items(
    context: Context, name: str, timeout: float | None
) -> tuple[State, list[Owner]] | None:
    owner = recover(library().gpumem_state_recover, State, context, name, timeout)
    if owner is None:
        return None
    state, get = State(owner, {}), library().gpumem_state_get_buffer
    return state, [Buffer._own(get, owner, index) for index in range(state._info().buffer_count)]


def recover_state(context: Context, name: str, timeout: float | None) -> State | None:
    if (found := recover_items(context, name, timeout)) is None:
        return None
    state, owners = found
    for index, owner in enumerate(owners):
        buffer = Buffer(context, owner, *_sharing.received_layout(owner))
        key = buffer.label
        while key in state.buffers:  # Other languages need not label their items.
            key += f"#{index}"
        state.buffers[key] = buffer
    return state


def discard(name: str) -> None:
    """The keeper lets go of what has that name. An unknown name is no error."""
    check(library().gpumem_state_discard(text(name, "the name")))


def list_kept() -> list[KeptInfo]:
    """What the keeper has, in the order of the names."""
    found = []

    def receive(_code: int, _number: int, detail: int) -> None:
        info = _native.gpumem_kept_info_t.from_address(detail)
        device = None if info.device < 0 else info.device
        found.append(
            KeptInfo(name=info.name.decode(errors="replace"), device=device, size=info.size)
        )

    visit = support().gpumem_python_on_block  # It passes any struct on.
    call_with_receiver(lambda token: library().gpumem_keeper_list(visit, token), receive)
    return found
