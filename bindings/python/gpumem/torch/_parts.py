"""What one update of a kept state remembers of its modules and optimizers, to speed up the next."""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

_kind_of_scalar = operator.attrgetter("dtype", "ndim", "is_cpu")


class ModuleState:
    """A module's state dict, which is slow to make. It is true while it is up to date."""

    def __init__(self, module: torch.nn.Module) -> None:
        import torch

        self.entries = module.state_dict(keep_vars=True)
        self.buffer_ids = {
            id(each)
            for entry in self.entries.values()
            if not isinstance(entry, torch.nn.Parameter)
            for each in (entry, getattr(entry, "_local_tensor", entry))
        }
        self._module = module  # so that its id is not reused
        self._tables = [
            table.values()
            for part in module.modules()
            for table in (part._parameters, part._buffers, part._modules)
        ]
        self._members = [*itertools.chain(*self._tables)]
        # Extra state, and what a hook has computed, must be asked for each time.
        tensors = {id(each) for each in self._members if isinstance(each, torch.Tensor)}
        self.is_plain = tensors.issuperset(map(id, self.entries.values()))

    def __bool__(self) -> bool:
        members = itertools.chain(*self._tables)
        return self.is_plain and [*map(id, members)] == [*map(id, self._members)]


def fingerprint_of(table: Any) -> object | None:
    """Stays equal while an optimizer's "state" has the same tensors. None if it has other values.

    Somebody must hold the tensors, or else their ids could be reused.
    """
    import torch

    if type(table) is not dict or {*map(type, table.values())} != {dict}:
        return None
    rows = table.values()
    values = [*itertools.chain(*map(dict.values, rows))]
    if {*map(type, values)} != {torch.Tensor}:
        return None
    return [*table], [*map(len, rows)], [*itertools.chain(*rows)], [*map(id, values)]


class FixedPart:
    """The tensors of a module or an optimizer, pickled. Only its host scalars are read again."""

    def __init__(
        self,
        fingerprint: object,
        pickled: bytes | None,
        tensors: list[torch.Tensor],
        scalars: list[torch.Tensor],
    ) -> None:
        self.pickled = pickled
        """None if it has other host values, and so must be pickled each time."""
        self.tensors, self.scalars = tensors, scalars
        self._facts = fingerprint, [*map(_kind_of_scalar, scalars)]

    def still_holds(self, fingerprint: object) -> bool:
        return self._facts == (fingerprint, [*map(_kind_of_scalar, self.scalars)])


@dataclass
class Parts:
    """Both tables are by the id of the module or optimizer."""

    modules: dict[int, ModuleState] = field(default_factory=dict)
    fixed: dict[int, FixedPart] | None = None
    """None if every part is pickled each time."""
