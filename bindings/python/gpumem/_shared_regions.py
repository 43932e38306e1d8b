"""The regions of the devices' shared contexts, as the framework plug-ins name them."""

import threading

from ._context import Context
from ._convert import text
from ._errors import NotFound
from ._regions import Region

_finding = threading.RLock()
_open: dict[tuple[int, str], tuple[Context, Region]] = {}  # They stay, as a plug-in's arrays do.
_scoped_names: set[str] = set()


def for_scope(context: Context, name: str) -> Region:
    """`context` is a shared one. Allocations are quickest with the same object each time."""
    text(name, "the name")
    with _finding:
        known = _open.get((context.device, name))
        if known is None or known[0] is not context:
            known = _open[context.device, name] = context, context.region(name)
        _scoped_names.add(name)
    return known[1]


def to_pause_or_resume(device: int, name: str) -> Region:
    """A misspelt name is an error, since pausing a new and empty region would look like success."""
    region = Context(device, shared=True).region(name)
    info = region.info()
    if name not in _scoped_names and not (info.paused or info.live_blocks or info.reserved_bytes):
        known = ", ".join(map(repr, sorted(_scoped_names))) or "none"
        raise NotFound(f"no region {name!r} has been used on device {device}; the scopes: {known}")
    return region
