"""Keeps a model, an optimizer and the values beside them through a crash."""

from __future__ import annotations

import contextlib
import inspect
import json
import operator
import os
import re
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _keeping as core
from .._buffers import Buffer
from .._context import Context
from .._convert import integer, text
from .._errors import Error, InvalidState, NotFound, Torn
from .._sharing import metadata_of
from .._streams import Stream
from . import _cuda, _tensors
from ._parts import Parts
from ._snapshot import Recovered, Snapshot, restore

if TYPE_CHECKING:
    import torch

_version_of = operator.attrgetter("_version")
_shape_and_type_of = operator.attrgetter("shape", "dtype")


def _may_have_keeper() -> bool:
    """If not, the script runs with no GPU at all."""
    return bool(os.environ.get("GPUMEM_KEEPER", "").strip())


def _has_process_group() -> bool:
    import torch

    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _rank_and_count() -> tuple[int, int] | None:
    import torch

    if _has_process_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank, count = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(count)) if rank.isdecimal() and count.isdecimal() else None


def _name_for_rank(name: str) -> str:
    text(name, "the name")
    place = _rank_and_count()
    return f"{name}.rank{place[0]}of{place[1]}" if place and name else name


def _item(label: str, tensor: torch.Tensor, is_copy: bool) -> Any:
    layout: dict[str, Any] = {"dtype": str(tensor.dtype).removeprefix("torch.")}
    layout |= {"shape": tensor.shape} | ({"copy": True} if is_copy else {})
    if not tensor.is_contiguous():
        layout["strides"] = tensor.stride()
    return core.item(
        label,
        json.dumps(layout).encode(),
        address=tensor.untyped_storage().data_ptr(),
        offset=int(tensor.storage_offset()) * tensor.itemsize,
        size=_tensors.span_of(tensor),
    )


def _parts_of(state: object) -> Iterator[object]:
    if isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _parts_of(part)
    else:
        yield state


def _is_in_inner_step(optimizer: object, runs_hooks: types.CodeType) -> bool:
    """Whether one `step` has called another, as `super().step()` does. Both then run the hooks.

    A count would not do, because no hook hears that a step has raised.
    """
    steps, frame = 0, inspect.currentframe()
    while frame is not None:
        if frame.f_code is runs_hooks:
            steps += any(value is optimizer for value in frame.f_locals.values())
        frame = frame.f_back
    return steps > 1


class Kept:
    """A state that the keeper holds. Get one from `keep`. It is false if there is no keeper."""

    def __init__(
        self, name: str, state: object, step: int, copy_buffers: bool, all_streams: bool
    ) -> None:
        self.step = integer(step, "the step")
        """Each update adds one."""
        self._name, self._source = _name_for_rank(name), state
        self._copies_buffers, self._all_streams = copy_buffers, all_streams
        self._state: core.State | None = None
        self._streams: dict[tuple[int, int], Stream] = {}
        self._hooks: list[Any] = []
        self._parts = Parts()
        self._optimizer_dicts: list[object] = []
        self._watched: list[torch.Tensor] = []
        self._copies: list[tuple[list[int], list[torch.Tensor]]] = []
        self._is_updating = False
        if _may_have_keeper():
            self._hand_in(Snapshot(state), self.step)

    def __bool__(self) -> bool:
        return bool(self._state)

    @contextlib.contextmanager
    def update(self) -> Iterator[None]:
        """Marks all that changes the state in one step. If the block raises, it stays torn."""
        self._begin()
        yield
        self._end()

    def mark_steps_of(
        self, optimizer: torch.optim.Optimizer, after: Callable[[], object] | None = None
    ) -> None:
        """Makes each `optimizer.step()` an update, by hooks. Call this in place of using `update`.

        The update ends as the step returns. So whatever else changes the state in each step, such
        as a scheduler's `step`, must be moved into `after`, which runs inside the update.
        """
        import torch

        parts = [*_parts_of(self._source)]
        if any(isinstance(part, torch.amp.GradScaler) and part.is_enabled() for part in parts):
            raise ValueError(
                "the state's GradScaler would be recovered one step behind: put its step() and "
                "update() inside `with kept.update()`, in place of hooks"
            )
        scheduler = torch.optim.lr_scheduler.LRScheduler
        if after is None and any(isinstance(part, scheduler) for part in parts):
            raise ValueError(
                "the state's scheduler would be recovered one step behind: pass "
                "after=scheduler.step in place of your own call, or use update()"
            )

        runs_hooks = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__

        def start(*_: object) -> None:
            if not _is_in_inner_step(optimizer, runs_hooks):
                self._begin()

        def finish(*_: object) -> None:
            if not _is_in_inner_step(optimizer, runs_hooks):
                if after is not None:
                    after()
                self._end()

        self._hooks.append(optimizer.register_step_pre_hook(start))
        self._hooks.append(optimizer.register_step_post_hook(finish))

    def discard(self) -> None:
        """Removes the hooks, and has the keeper let go. Later updates only count."""
        while self._hooks:
            self._hooks.pop().remove()
        if self._state:
            core.discard(self._name)
        self._state, self._is_updating = None, False
        self._watched, self._copies, self._parts, self._optimizer_dicts = [], [], Parts(), []

    def _begin(self) -> None:
        if self._is_updating:
            raise InvalidState(
                "an update is open. If it failed, the state is torn: discard() this, mend the "
                "state and keep it again"
            )
        if self._state is not None:
            self._state.begin_update(stream=self._stream(), all_streams=self._all_streams)
        self._is_updating = True
        if self._state is not None and self._versions != self._read_versions():
            self._refuse_changes()

    def _refuse_changes(self) -> None:
        """One that has moved, as an LSTM's weights may, has left what is kept alone."""
        for tensor, version in zip(self._watched, self._versions, strict=True):
            address = getattr(tensor, "_local_tensor", tensor).data_ptr()
            if tensor._version != version and address in self._addresses:
                raise InvalidState(
                    f"{Snapshot(self._source).label_of(tensor)} has changed outside an update, so "
                    "a crash would mix two steps. Change it inside the update. If it is a module's "
                    "buffer, keep the module itself, and not its state_dict()"
                )

    def _end(self) -> None:
        import torch

        if self._state is not None:
            snapshot = Snapshot(self._source, self._parts)
            if {*map(id, snapshot.optimizer_dicts)} & {*map(id, self._optimizer_dicts)}:
                raise InvalidState(
                    "the state has an optimizer's state_dict(), which an update leaves behind. "
                    "Keep the optimizer itself"
                )
            in_place, buffers = self._divide(snapshot)
            if self._layout_of(snapshot, in_place, buffers) != self._layout:
                self._hand_in(Snapshot(self._source, None, snapshot.readings), self.step + 1)
            else:
                with torch.no_grad():
                    for places, copies in self._copies:
                        torch._foreach_copy_(copies, [buffers[place] for place in places])
                self._state.end_update(self.step + 1, snapshot.host_values, stream=self._stream())
                self._watch(snapshot, in_place)
        self.step += 1
        self._is_updating = False

    def _hand_in(self, snapshot: Snapshot, step: int) -> None:
        """Waits for the device. An update does this only if the state has other tensors now."""
        labelled = snapshot.labelled()
        devices = {_cuda.device_of(tensor) for tensor in snapshot.tensors}
        if len(devices) > 1:
            raise ValueError(f"the state is on the devices {sorted(devices)}: keep one for each")
        self._context = Context(devices.pop() if devices else _cuda.current_device(), shared=True)

        # A forward pass changes buffers, such as batch norm's, before the update begins.
        in_place, buffers = self._divide(snapshot)
        copies = {id(buffer): buffer.detach().clone() for buffer in buffers}
        items = [
            _item(label, copies.get(id(tensor), tensor), id(tensor) in copies)
            for label, tensor in labelled
        ]
        try:
            owner = core.keep_items(self._context, self._name, items, step, snapshot.host_values)
        except NotFound as error:
            if (found := re.match(r"(?:item (\d+): )?", str(error))) and labelled:
                label, _ = labelled[int(found[1] or 0)]
                error.args = (
                    f"{label} is not in gpumem's pool. Was it made before "
                    "gpumem.torch.install(), in a graph or a MemPool, or by another library?",
                )
            raise
        state = core.State(owner, {})
        self._state = state if state else None

        # One call copies many tensors with one kernel only if they are of one type.
        groups: dict[object, list[int]] = {}
        for place, buffer in enumerate(buffers):
            groups.setdefault(buffer.dtype, []).append(place)
        self._copies = [
            (places, [copies[id(buffers[place])] for place in places]) for places in groups.values()
        ]
        self._addresses = {tensor.data_ptr() for tensor in in_place}
        self._layout = self._layout_of(snapshot, in_place, buffers)
        self._watch(snapshot, in_place)

        # Parts that are pickled apart could not share a tensor, which would then count twice.
        trial = Snapshot(self._source, Parts(fixed={}), snapshot.readings)
        if len(trial.tensors) == len(snapshot.tensors):
            self._parts = trial.parts

    def _divide(self, snapshot: Snapshot) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The tensors that are kept where they are, and those of which a copy is kept."""
        copied = snapshot.buffer_ids
        if not self._copies_buffers or not copied:
            return snapshot.tensors, []
        return (
            [tensor for tensor in snapshot.tensors if id(tensor) not in copied],
            [tensor for tensor in snapshot.tensors if id(tensor) in copied],
        )

    @staticmethod
    def _layout_of(
        snapshot: Snapshot, in_place: list[torch.Tensor], buffers: list[torch.Tensor]
    ) -> object:
        """Equal for two snapshots only if the items of one will do for the other."""
        import torch

        copied = {*map(id, buffers)}
        return (
            [*map(torch.Tensor.data_ptr, in_place)],
            [*map(torch.Tensor.stride, in_place)],
            [*map(_shape_and_type_of, snapshot.tensors)],
            copied and [id(tensor) in copied for tensor in snapshot.tensors],
        )

    def _watch(self, snapshot: Snapshot, in_place: list[torch.Tensor]) -> None:
        self._parts, self._optimizer_dicts = snapshot.parts, snapshot.optimizer_dicts
        self._watched = in_place + snapshot.wrappers
        self._versions = self._read_versions()

    def _read_versions(self) -> list[int]:
        try:
            return [*map(_version_of, self._watched)]
        except RuntimeError:  # Inference tensors do not count their changes.
            self._watched = [each for each in self._watched if not each.is_inference()]
            return [*map(_version_of, self._watched)]

    def _stream(self) -> Stream:
        key = self._context.device, _cuda.current_stream(self._context.device)
        if key not in self._streams:
            self._streams[key] = self._context.borrow_stream(key[1])
        return self._streams[key]


def keep(
    name: str, state: object, *, step: int = 0, copy_buffers: bool = True, all_streams: bool = True
) -> Kept:
    """Gives this rank's `state` to the keeper, in place of what had that name. Waits.

    `state` is a dict of modules, optimizers, other objects with a `state_dict()`, tensors and
    values that pickle takes, or else one such object. Each update reads it again. CUDA tensors are
    kept where they are, except that each update copies modules' buffers if `copy_buffers` is set.
    Without `all_streams`, an update covers only the current stream's work.
    """
    return Kept(name, state, step, copy_buffers, all_streams)


def recover(
    name: str, *, group: Any = None, alone: bool = False, timeout: float | None = 60
) -> Recovered | None:
    """What this rank last kept under that name on the current device, or None. Raises Torn.

    Unless `alone` is set, every rank of `group` must call it. They all raise Torn, and let go of
    their states, unless they have the same step. `timeout` is for the death of the last writer.
    """
    import torch

    own_name = _name_for_rank(name)
    _, rank_count = _rank_and_count() or (0, 1)
    if alone or rank_count == 1:
        return _recover_own(own_name, timeout)
    if not _has_process_group():
        raise InvalidState("the ranks cannot compare their steps before init_process_group")

    result, failure = None, None
    try:
        result = _recover_own(own_name, timeout)
        outcome = "nothing" if result is None else f"step {result.step}"
    except Exception as error:  # The other ranks must not be left waiting.
        failure, outcome = error, "torn state" if isinstance(error, Torn) else "an error"
    outcomes: list[Any] = [None] * torch.distributed.get_world_size(group)
    torch.distributed.all_gather_object(outcomes, outcome, group=group)
    if len({*outcomes}) == 1 and failure is None:
        return result

    del result  # or else the traceback would keep the memory
    findings = ", ".join(f"rank {outcomes.index(one)} has {one}" for one in dict.fromkeys(outcomes))
    if "an error" in outcomes:
        raise failure or Error(f'"{name}" cannot be recovered: {findings}')
    core.discard(own_name)
    raise Torn(f'"{name}" is torn: {findings}. Fall back on a checkpoint') from failure


def _recover_own(name: str, timeout: float | None) -> Recovered | None:
    if not _may_have_keeper():
        return None
    context = Context(_cuda.current_device(), shared=True)
    if (found := core.recover_items(context, name, timeout)) is None:
        return None
    state, owners = found

    def tensor_at(index: int, dtype: torch.dtype) -> torch.Tensor:
        layout = json.loads(metadata_of(owners[index]))
        raw = _cuda.bytes_of(Buffer._of_bytes(context, owners[index]))
        tensor = _tensors.viewed(raw, dtype, layout["shape"], layout.get("strides"))
        # The kept copy must stay as it is through the next forward pass.
        return tensor.clone() if layout.get("copy") else tensor

    try:
        return restore(state.host_values, state.step, tensor_at, is_trusted=True)
    finally:
        for owner in (*owners, state._owner):
            owner.drop()
