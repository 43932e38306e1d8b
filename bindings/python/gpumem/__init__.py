"""gpumem: the memory layer for GPU programs. Importing it touches no driver."""

from . import _constants, _resource, sim
from ._buffers import Buffer
from ._context import BlockInfo, Context, PoolStats
from ._convert import parse_size
from ._copies import copy_batch, copy_pitched, set_copy_threads
from ._dtypes import DType
from ._errors import (
    ContextLost,
    DeviceFault,
    Disconnected,
    DriverError,
    Error,
    Exiting,
    FatalError,
    FileError,
    FinalizerWarning,
    Forked,
    HelperFailed,
    InternalError,
    Interrupted,
    InvalidArgument,
    InvalidHandle,
    InvalidMessage,
    InvalidModule,
    InvalidState,
    NoDevice,
    NoDriver,
    NotFound,
    OutOfBoundsWrite,
    OutOfHostMemory,
    OutOfMemory,
    OutOfRange,
    ReadOnly,
    SizeMismatch,
    Timeout,
    Torn,
    Unavailable,
    Unsupported,
    UnusableDriver,
    VersionMismatch,
)
from ._files import copy_batch_from_file
from ._heaps import Heap, HeapStats
from ._keeping import KeptInfo, State, discard, list_kept
from ._kernels import Kernel, Module, indirect, reads, use
from ._labels import label
from ._native import include_folder
from ._pointers import (
    PointerInfo,
    PrivatePool,
    free_pointer,
    free_pointer_if_live,
    note_pointer_use,
    pointer_info,
)
from ._process import (
    DeviceInfo,
    DriverInfo,
    device_attribute,
    device_count,
    device_info,
    driver_info,
    fault,
    set_fault_callback,
    take_deferred_errors,
)
from ._regions import Region, RegionInfo
from ._rescue import RescueState, rescue_batch
from ._sharing import offer_pointer, send_pointer
from ._streams import Event, Graph, Stream

__version__ = (
    f"{_constants.GPUMEM_VERSION_MAJOR}.{_constants.GPUMEM_VERSION_MINOR}"
    f".{_constants.GPUMEM_VERSION_PATCH}"
)

__all__ = [
    "BlockInfo",
    "Buffer",
    "Context",
    "ContextLost",
    "DType",
    "DeviceFault",
    "DeviceInfo",
    "Disconnected",
    "DriverError",
    "DriverInfo",
    "Error",
    "Event",
    "Exiting",
    "FatalError",
    "FileError",
    "FinalizerWarning",
    "Forked",
    "Graph",
    "Heap",
    "HeapStats",
    "HelperFailed",
    "InternalError",
    "Interrupted",
    "InvalidArgument",
    "InvalidHandle",
    "InvalidMessage",
    "InvalidModule",
    "InvalidState",
    "KeptInfo",
    "Kernel",
    "Module",
    "NoDevice",
    "NoDriver",
    "NotFound",
    "OutOfBoundsWrite",
    "OutOfHostMemory",
    "OutOfMemory",
    "OutOfRange",
    "PointerInfo",
    "PoolStats",
    "PrivatePool",
    "ReadOnly",
    "Region",
    "RegionInfo",
    "RescueState",
    "SizeMismatch",
    "State",
    "Stream",
    "Timeout",
    "Torn",
    "Unavailable",
    "Unsupported",
    "UnusableDriver",
    "VersionMismatch",
    "copy_batch",
    "copy_batch_from_file",
    "copy_pitched",
    "device_attribute",
    "device_count",
    "device_info",
    "discard",
    "driver_info",
    "fault",
    "free_pointer",
    "free_pointer_if_live",
    "include_folder",
    "indirect",
    "label",
    "list_kept",
    "note_pointer_use",
    "offer_pointer",
    "parse_size",
    "pointer_info",
    "reads",
    "rescue_batch",
    "send_pointer",
    "set_copy_threads",
    "set_fault_callback",
    "sim",
    "take_deferred_errors",
    "use",
]

# Tracebacks and pickles then hold the public names, which stay when a private file moves.
for _class in (globals()[_name] for _name in __all__):
    if isinstance(_class, type) and not issubclass(_class, _resource.Resource):
        _class.__module__ = __name__
