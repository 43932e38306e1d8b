"""Lets the real Numba run on the simulator, once the loader finds that as libcuda.so.1.

Numba opens a device through cuda.core, which refuses a driver that lacks any call of CUDA 13.
"""

from types import SimpleNamespace

from numba.cuda.cudadrv import driver


class Device:
    name = "simulated"
    uuid = "0"
    compute_capability = (9, 0)

    def __init__(self, ordinal):
        self.device_id = ordinal

    def set_current(self):
        self.context = SimpleNamespace(
            handle=driver.driver.cuDevicePrimaryCtxRetain(self.device_id)
        )
        driver.driver.cuCtxSetCurrent(self.context.handle)


def install():
    driver.ExperimentalDevice = Device
