"""Asks the driver whether there is a GPU, as the library will, but before anything is built."""

import ctypes

OLDEST_DRIVER = 12000


class NoGpuError(Exception):
    """The message says why there is none."""


def find_gpu(library: str = "libcuda.so.1") -> str:
    """The name of device 0."""
    version = ctypes.c_int()
    device = ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    try:
        driver = ctypes.CDLL(library)
        code = (
            driver.cuInit(0)
            or driver.cuDriverGetVersion(ctypes.byref(version))
            or driver.cuDeviceGet(ctypes.byref(device), 0)
            or driver.cuDeviceGetName(name, len(name), device)
        )
    except (OSError, AttributeError) as error:
        raise NoGpuError(f"{library} cannot be loaded") from error
    if code != 0:
        raise NoGpuError(f"the driver offers no device: CUDA error {code}")
    if version.value < OLDEST_DRIVER:
        raise NoGpuError("the driver is older than CUDA 12.0")
    return name.value.decode()
