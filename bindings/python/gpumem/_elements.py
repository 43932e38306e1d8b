"""How a buffer of one element stands for that element's value."""

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._dtypes import DType


class SingleElement:
    """Part of Buffer. Each of these waits for the element's work, and reads it."""

    _shape: tuple[int, ...]
    _dtype: DType

    if TYPE_CHECKING:

        def to_bytes(self) -> bytearray: ...

    def _element(self, refusal: type[Exception] = TypeError) -> Any:
        if any(extent != 1 for extent in self._shape):
            raise refusal(f"a buffer of shape {self._shape} is not one element: index it first")
        return self._dtype._decode(self.to_bytes())

    def item(self) -> Any:
        """The only element, as a Python value."""
        element = self._element(ValueError)
        return element.item() if hasattr(element, "item") else element

    def __bool__(self) -> bool:
        """The element's truth if there are no dimensions. Any other buffer is true."""
        if self._shape:
            return True
        element = self._element()
        return any(element) if isinstance(element, tuple) else bool(element)

    def __int__(self) -> int:
        return int(self._element())

    def __float__(self) -> float:
        return float(self._element())

    def __complex__(self) -> complex:
        return complex(self._element())

    def __index__(self) -> int:
        if self._shape or self._dtype._typestr[1:2] not in ("i", "u"):
            raise TypeError(
                f"only an integer with no dimensions is an index, not {self._shape} {self._dtype}"
            )
        return int(self)

    def __bytes__(self) -> bytes:
        # Without this, bytes() would take an integer for a length, and an array for its values.
        return bytes(self.to_bytes())

    def _compare(self, relation: Callable[[Any, Any], Any], other: object) -> Any:
        if self._shape or not isinstance(other, numbers.Number):
            return NotImplemented
        return bool(relation(self._element(), other))

    def __eq__(self, other: object) -> Any:
        """Two buffers are equal only if they are one object, so that a list can find one."""
        return self._compare(operator.eq, other)

    __hash__ = object.__hash__

    def __lt__(self, other: complex) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: complex) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: complex) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: complex) -> Any:
        return self._compare(operator.ge, other)
