"""Takes a nested state apart into CUDA tensors and host values, and puts it together again.

The host values are a pickle, which names the five functions below. Saved files hold such pickles,
so those names and their parameters must not change.
"""

from __future__ import annotations

import ctypes
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _cuda, _tensors
from ._parts import FixedPart, ModuleState, Parts, fingerprint_of

if TYPE_CHECKING:
    import torch

TensorSource = Callable[[int, "torch.dtype"], "torch.Tensor"]

_HARMLESS = {
    *(("builtins", name) for name in ("complex", "range", "slice")),
    *(("collections", name) for name in ("Counter", "OrderedDict")),
    *(("torch", name) for name in ("Size", "device")),
}


class Recovered(OrderedDict[Any, Any]):
    """A state as it was given, with each object's `state_dict()` in its place."""

    step: int
    """The number of the last update."""


def device_tensor(index: int, dtype: torch.dtype, is_parameter: bool) -> torch.Tensor:
    raise pickle.UnpicklingError("only gpumem.torch can read these host values")


def fixed_part(pickled: bytes, first_index: int, scalars: list[complex]) -> object:
    """A pickle whose indexes count from `first_index`, and whose host scalars have new values."""
    raise pickle.UnpicklingError("only gpumem.torch can read these host values")


def host_scalar(value: complex, dtype: torch.dtype) -> torch.Tensor:
    import torch

    return torch.tensor(value, dtype=dtype, device="cpu")


def host_tensor(data: bytes, dtype: torch.dtype, shape: Any, is_parameter: bool) -> torch.Tensor:
    import torch

    made = torch.empty(shape, dtype=dtype, device="cpu")
    if made.nbytes != len(data):
        raise pickle.UnpicklingError(f"a host tensor has {len(data)} bytes, not {made.nbytes}")
    ctypes.memmove(made.data_ptr(), data, len(data))
    return _as_kept(made, is_parameter)


def distributed_tensor(local: torch.Tensor, spec: Any, is_parameter: bool) -> torch.Tensor:
    spec._hash = spec.mesh._hash = None  # They are those of the process that pickled them.
    return _as_kept(_tensors.distributed_like(local, spec), is_parameter)


def _as_kept(tensor: torch.Tensor, is_parameter: bool) -> torch.Tensor:
    """`load_state_dict(assign=True)` takes a Parameter as it is, so tied weights stay tied."""
    import torch

    return torch.nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor


class Snapshot(pickle.Pickler):
    """One look at a state. Every update takes one, so the costly checks are in `labelled`."""

    def __init__(
        self, state: object, earlier: Parts | None = None, readings: dict[int, Any] | None = None
    ) -> None:
        import torch

        file = io.BytesIO()
        super().__init__(file, protocol=5)
        self._torch = torch
        self._scalar_types = torch.float32, torch.float64, torch.int64
        self.tensors: list[torch.Tensor] = []
        """Those on the device. A DTensor's shard stands for it."""
        self._scalars: list[torch.Tensor] = []
        self.wrappers: list[torch.Tensor] = []
        """The DTensors of parameters and their like, which count their own changes."""
        self.buffer_ids: set[int] = set()
        """Of the tensors that modules have beside their parameters."""
        self.optimizer_dicts: list[object] = []
        """Results of an optimizer's `state_dict()` that stand in the state in its place."""
        self.readings = readings or {}
        """For another look at the same moment. A `state_dict()` may be a collective operation."""
        self._earlier = earlier or Parts()
        self.parts = Parts(fixed=None if self._earlier.fixed is None else {})
        """For the next snapshot."""
        self._tree = self._expand(state)
        if not isinstance(self._tree, Mapping | FixedPart):
            kind = type(state).__name__
            raise TypeError(f"the state must be a dict or have a state_dict(), and is a {kind}")
        self.dump(self._tree)
        self.host_values = file.getvalue()

    def _expand(self, value: Any) -> Any:
        torch = self._torch
        if isinstance(value, torch.nn.Module):
            known = self.parts.modules[id(value)] = self._read(value)
            self.buffer_ids |= known.buffer_ids
            return self._fixed(value, known.entries, (known,) if known.is_plain else None)
        if isinstance(value, torch.optim.Optimizer) and self.parts.fixed is not None:
            saved = self._read(value)
            if type(saved) is not dict or "state" not in saved:
                return saved
            table = saved["state"]
            return saved | {"state": self._fixed(value, table, fingerprint_of(table))}
        if isinstance(value, torch.Generator):
            return value.get_state()
        if hasattr(value, "state_dict"):
            return self._read(value)
        if type(value) in (list, tuple):
            return type(value)(map(self._expand, value))
        if not isinstance(value, dict):
            return value
        if "param_groups" in value and "state" in value:
            self.optimizer_dicts.append(value)
            return value
        expanded = value.copy()
        if hasattr(value, "_metadata"):
            vars(expanded).update(vars(value))
        for key, item in value.items():
            expanded[key] = self._expand(item)
        return expanded

    def _read(self, owner: Any) -> Any:
        key = id(owner)
        if key not in self.readings and isinstance(owner, self._torch.nn.Module):
            self.readings[key] = self._earlier.modules.get(key) or ModuleState(owner)
        elif key not in self.readings:
            self.readings[key] = owner.state_dict()
        return self.readings[key]

    def _fixed(self, owner: object, entries: Any, fingerprint: object | None) -> Any:
        """What to pickle in place of `entries`."""
        if self._earlier.fixed is None or self.parts.fixed is None or fingerprint is None:
            return entries
        part = self._earlier.fixed.get(id(owner))
        if part is None or not part.still_holds(fingerprint):
            inner = Snapshot(entries)
            is_whole = inner._labels().keys() == {*map(id, inner.tensors + inner._scalars)}
            pickled = inner.host_values if is_whole and not inner.wrappers else None
            part = FixedPart(fingerprint, pickled, inner.tensors, inner._scalars)
        self.parts.fixed[id(owner)] = part
        return entries if part.pickled is None else part

    def reducer_override(self, value: Any) -> Any:
        torch, kind = self._torch, type(value)
        if kind is FixedPart:
            first_index = len(self.tensors)
            self.tensors += value.tensors
            return fixed_part, (
                value.pickled,
                first_index,
                [*map(torch.Tensor.item, value.scalars)],
            )
        is_parameter = kind is torch.nn.Parameter
        if not is_parameter and kind is not torch.Tensor:
            if not isinstance(value, torch.Tensor):
                if isinstance(value, torch.nn.Module | torch.optim.Optimizer):
                    raise TypeError(f"a {kind.__name__} must stand in a dict, a list or a tuple")
                return NotImplemented
            is_parameter = isinstance(value, torch.nn.Parameter)
            if _tensors.is_distributed(value):
                if id(value) not in self.buffer_ids:
                    self.wrappers.append(value)
                return distributed_tensor, (value._local_tensor, value._spec, is_parameter)
        if _cuda.is_on_device(value):
            self.tensors.append(value)
            return device_tensor, (len(self.tensors) - 1, value.dtype, is_parameter)
        dtype = value.dtype
        if value.ndim == 0 and dtype in self._scalar_types and not is_parameter:
            self._scalars.append(value)
            return host_scalar, (value.item(), dtype)
        if not value.is_cpu or _tensors.unsupported_kind(value):
            raise self._refusal(value, _tensors.unsupported_kind(value) or value.device.type)
        dense = value.detach().resolve_conj().resolve_neg().contiguous()
        data = ctypes.string_at(dense.data_ptr(), dense.nbytes)
        return host_tensor, (data, dtype, tuple(value.shape), is_parameter)

    def labelled(self) -> list[tuple[str, torch.Tensor]]:
        """`tensors`, each with its keys joined by dots. Refuses any that is not plain bytes."""
        labels = self._labels()
        for tensor in self.tensors:
            if kind := _tensors.unsupported_kind(tensor):
                raise self._refusal(tensor, kind)
            if tensor.is_conj() or tensor.is_neg():
                raise self._refusal(tensor, "lazily conjugated or negated")
            if tensor.numel() != 0 and tensor.untyped_storage().nbytes() == 0:
                raise self._refusal(tensor, "released")
        return [(labels.get(id(tensor), ""), tensor) for tensor in self.tensors]

    def label_of(self, tensor: torch.Tensor) -> str:
        return self._labels().get(id(getattr(tensor, "_local_tensor", tensor)), "a tensor")

    def _labels(self) -> dict[int, str]:
        return dict(reversed(list(_leaves(self._tree, ()))))

    def _refusal(self, tensor: torch.Tensor, kind: str) -> TypeError:
        return TypeError(f"{self.label_of(tensor)} is a {kind} tensor, which is not plain memory")


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*keys, str(key)))
    else:
        yield id(value._local_tensor if _tensors.is_distributed(value) else value), ".".join(keys)


class _Reader(pickle.Unpickler):
    def __init__(
        self, pickled: bytes, source: TensorSource, is_trusted: bool, scalars: Any = None
    ) -> None:
        super().__init__(io.BytesIO(pickled))
        self._source, self._is_trusted, self._scalars = source, is_trusted, scalars

    def find_class(self, module: str, name: str) -> Any:
        # The functions must not refer to this reader, or else a cycle would hold the tensors.
        source, is_trusted, scalars = self._source, self._is_trusted, self._scalars
        if module == __name__ and name == "device_tensor":
            return lambda index, dtype, is_parameter: _as_kept(source(index, dtype), is_parameter)
        if module == __name__ and name == "fixed_part":
            return lambda pickled, first_index, values: _Reader(
                pickled, lambda index, dtype: source(first_index + index, dtype), is_trusted, values
            ).load()
        if module == __name__ and name == "host_scalar" and scalars is not None:
            return lambda _, dtype: host_scalar(scalars.pop(0), dtype)
        if not self._is_trusted and not _is_harmless(module, name):
            raise pickle.UnpicklingError(
                f"the file names {module}.{name}. If you trust it, allow that with "
                "torch.serialization.add_safe_globals"
            )
        return super().find_class(module, name)


def _is_harmless(module: str, name: str) -> bool:
    import torch

    if module == __name__:
        return name in ("host_scalar", "host_tensor", "distributed_tensor", "Recovered")
    if (module, name) in _HARMLESS:
        return True
    if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
        return True
    if module.startswith("torch.distributed"):
        import torch.distributed.tensor  # which allows its own classes
    return f"{module}.{name}" in (
        each[1] if isinstance(each, tuple) else f"{each.__module__}.{each.__qualname__}"
        for each in torch.serialization.get_safe_globals()
    )


def restore(host_values: bytes, step: int, source: TensorSource, is_trusted: bool) -> Recovered:
    if not host_values.startswith(b"\x80\x05"):
        raise ValueError("the state is not one of gpumem.torch's")
    tree = _Reader(host_values, source, is_trusted).load()
    result = Recovered(tree)
    vars(result).update(getattr(tree, "__dict__", {}), step=step)
    return result
