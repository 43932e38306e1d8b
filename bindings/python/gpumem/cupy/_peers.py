"""Peer access. CuPy turns it on between contexts, which does not cover mapped pages.

Devices that have been started reach one another's arrays. What is left is a device that runs a
kernel on another's arrays without having allocated anything, and this module starts that one.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cupy

from . import _devices
from ._patching import wrap_in_runtime

_ALREADY_ENABLED = 704  # cudaErrorPeerAccessAlreadyEnabled


class _KernelWarnings:
    """Stands in for `warnings` in CuPy's module of kernels.

    A PerformanceWarning is the only Python call between its enabling of a peer and the launch.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    def warn(self, message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
        _devices.start(cupy.cuda.runtime.getDevice())
        warnings.warn(message, category, stacklevel=stacklevel + 1, **options)


def _enable_peer_access(original: Callable[[int], None], peerDevice: int) -> None:  # noqa: N803
    device = _devices.start(cupy.cuda.runtime.getDevice())
    try:
        original(peerDevice)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _ALREADY_ENABLED or peerDevice not in device.unasked_peers:
            raise
    device.unasked_peers.discard(peerDevice)


def watch() -> None:
    wrap_in_runtime("deviceEnablePeerAccess", _enable_peer_access)
    cupy._core._kernel.warnings = _KernelWarnings()
