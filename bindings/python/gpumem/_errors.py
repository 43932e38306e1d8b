"""One exception for each status."""

# ruff: noqa: N818

from . import _constants

_BY_STATUS: dict[int, type["Error"]] = {}


class Error(Exception):
    """The base of gpumem's exceptions."""

    status: int = _constants.GPUMEM_ERROR_INTERNAL
    driver_code: int = 0
    """The CUresult behind it, or 0."""
    asynchronous: bool = False
    """The cause is earlier queued work, not the call that raised it."""

    def __init_subclass__(cls) -> None:
        if "status" in vars(cls):
            _BY_STATUS.setdefault(cls.status, cls)


class FatalError(Error):
    """No retry can succeed, and the existing objects can only be rescued and closed."""


class Unavailable(Error):
    """There is no GPU to use. Catch this to fall back to the CPU."""


class InvalidArgument(Error, ValueError):
    """An argument makes no sense."""

    status = _constants.GPUMEM_ERROR_INVALID_ARGUMENT


class InvalidHandle(Error, ValueError):
    """The object has been closed."""

    status = _constants.GPUMEM_ERROR_INVALID_HANDLE


class OutOfMemory(Error, MemoryError):
    """The device or the pool's limit has no room. Free something and try again."""

    status = _constants.GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY


class OutOfHostMemory(OutOfMemory):
    """Ordinary or pinned memory has run out."""

    status = _constants.GPUMEM_ERROR_OUT_OF_HOST_MEMORY


class Unsupported(Error):
    """This driver or device lacks the feature."""

    status = _constants.GPUMEM_ERROR_UNSUPPORTED


class NoDriver(Unavailable):
    """The driver's library cannot be opened."""

    status = _constants.GPUMEM_ERROR_NO_DRIVER


class UnusableDriver(Unavailable):
    """The driver is a stub, is too old, or fails to start."""

    status = _constants.GPUMEM_ERROR_UNUSABLE_DRIVER


class NoDevice(Unavailable):
    """There is no device with that ordinal."""

    status = _constants.GPUMEM_ERROR_NO_DEVICE


class Forked(FatalError):
    """A forked child cannot use the GPU. Start processes with `spawn`."""

    status = _constants.GPUMEM_ERROR_FORKED


class Exiting(FatalError):
    """The process has begun to exit."""

    status = _constants.GPUMEM_ERROR_EXITING


class ContextLost(FatalError):
    """Other code reset the primary context. A new Context works."""

    status = _constants.GPUMEM_ERROR_CONTEXT_LOST


class DeviceFault(FatalError):
    """A kernel faulted. Rescue what matters, then start a new process."""

    status = _constants.GPUMEM_ERROR_DEVICE_FAULT


class Timeout(Error, TimeoutError):
    """The work goes on, and nothing has changed."""

    status = _constants.GPUMEM_ERROR_TIMEOUT


class OutOfRange(Error, ValueError, OverflowError):
    """A range leaves its buffer, or a number does not fit where it must go."""

    status = _constants.GPUMEM_ERROR_OUT_OF_RANGE


class SizeMismatch(Error, ValueError):
    """Two sizes, shapes or counts must be equal and are not."""

    status = _constants.GPUMEM_ERROR_SIZE_MISMATCH


class ReadOnly(Error, ValueError):
    """A write to read-only memory."""

    status = _constants.GPUMEM_ERROR_READ_ONLY


class InvalidState(Error):
    """A valid call at the wrong time."""

    status = _constants.GPUMEM_ERROR_INVALID_STATE


class InvalidModule(Error):
    """The image is corrupt or does not suit the device."""

    status = _constants.GPUMEM_ERROR_INVALID_MODULE


class NotFound(Error, LookupError):
    """There is no such kernel, global or address."""

    status = _constants.GPUMEM_ERROR_NOT_FOUND


class FileError(Error, OSError):
    """A file cannot be read or written."""

    status = _constants.GPUMEM_ERROR_IO


class DriverError(Error):
    """Any other error of the driver: see `driver_code`."""

    status = _constants.GPUMEM_ERROR_DRIVER


class InternalError(Error):
    """A bug in gpumem."""

    status = _constants.GPUMEM_ERROR_INTERNAL


class VersionMismatch(Error):
    """A kernel, the rescue's helper or a message is of another version."""

    status = _constants.GPUMEM_ERROR_VERSION_MISMATCH


class HelperFailed(Error):
    """The rescue's process is missing, dead or silent."""

    status = _constants.GPUMEM_ERROR_HELPER_FAILED


class OutOfBoundsWrite(Error):
    """GPUMEM_DEBUG found changed bytes beside a buffer."""

    status = _constants.GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE


class Interrupted(Error):
    """A wait callback that C code has set ended a wait. Ctrl-C raises KeyboardInterrupt instead."""

    status = _constants.GPUMEM_ERROR_INTERRUPTED


class Disconnected(Error, ConnectionError):
    """The other process has ended, or has let go. Memory that was shared stays valid."""

    status = _constants.GPUMEM_ERROR_DISCONNECTED


class InvalidMessage(Error):
    """What came over a socket cannot be received."""

    status = _constants.GPUMEM_ERROR_INVALID_MESSAGE


class Torn(Error):
    """Kept state was left in the middle of an update. Fall back on a checkpoint."""

    status = _constants.GPUMEM_ERROR_TORN


class FinalizerWarning(RuntimeWarning):
    """An error had no exception to travel in, such as that of an object that nobody closed."""


def error_for(status: int, message: str, driver_code: int = 0, flags: int = 0) -> Error:
    error = _BY_STATUS.get(status, Error)(message)
    error.status = status
    error.driver_code = driver_code
    error.asynchronous = bool(flags & _constants.GPUMEM_DETAIL_ASYNCHRONOUS)
    return error
