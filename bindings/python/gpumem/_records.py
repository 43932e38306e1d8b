"""Record types as the array interface describes them: fields in order, with unnamed padding."""

import sys
from typing import Any

from ._dtypes import DType, as_dtype


def describe(dtype: Any) -> list[tuple[Any, ...]]:
    """NumPy's `descr`, but also for fields that were not declared in the order of their offsets."""
    if dtype.names is None:
        return [("", dtype.str)]
    entries: list[tuple[Any, ...]] = []
    end = 0
    for name in sorted(dtype.names, key=lambda each: (dtype.fields[each][1], dtype[each].itemsize)):
        kind, offset, *title = dtype.fields[name]
        if offset < end:
            raise ValueError(
                f"the array interface cannot describe the overlapping fields of {dtype}: "
                "view() the buffer as another type"
            )
        if offset > end:
            entries.append(("", f"|V{offset - end}"))
        element = kind.base.str if kind.base.names is None else describe(kind.base)
        entry = ((*title, name) if title else name, element)
        entries.append((*entry, kind.shape) if kind.shape else entry)
        end = offset + kind.itemsize
    if end < dtype.itemsize:
        entries.append(("", f"|V{dtype.itemsize - end}"))
    return entries


def dtype_of(producer: object, interface: dict[str, Any]) -> DType:
    typestr = interface["typestr"]
    if typestr[1] != "V":
        return as_dtype(typestr)
    # It knows more than the interface tells, and some producers give no `descr` at all.
    own, numpy = getattr(producer, "dtype", None), sys.modules.get("numpy")
    if numpy is not None and isinstance(own, numpy.dtype) and own.str == typestr:
        return as_dtype(own)
    return as_dtype(_read(interface.get("descr") or [], int(typestr[2:])))


def _read(entries: Any, itemsize: int | None = None) -> Any:
    import numpy

    fields: dict[str, Any] = {"names": [], "titles": [], "formats": [], "offsets": []}
    end = 0
    for place, (name, element, *shape) in enumerate(entries):
        if isinstance(element, tuple) and isinstance(element[-1], dict):  # NumPy's metadata
            element = element[0]
        kind = _read(element) if isinstance(element, list) else numpy.dtype(element)
        if name or kind.kind != "V" or kind.names is not None:
            title, name = (None, name or f"f{place}") if isinstance(name, str) else name
            fields["names"].append(name)
            fields["titles"].append(title)
            fields["formats"].append((kind, *shape) if shape else kind)
            fields["offsets"].append(end)
        end += numpy.dtype((kind, *shape) if shape else kind).itemsize
    if itemsize is not None and end > itemsize:
        raise BufferError(f"the array's fields take {end} bytes, and its elements {itemsize}")
    fields["itemsize"] = end if itemsize is None else itemsize
    spelling: Any = fields if fields["names"] else f"V{fields['itemsize']}"
    return numpy.dtype(spelling)
