"""Shows a free reporting a kernel's fault, with nothing but ctypes.

Usage: python3 ctypes_example.py [PATH/libgpumem.so.1]
With no GPU, set GPUMEM_DRIVER=sim.
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32, c_void_p

SUCCESS = 0
ERROR_DEVICE_FAULT = 12
ARGUMENT_INDIRECT = 3

FAULTING_PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry write_to_nowhere() {
    .reg .b64 address;
    mov.u64 address, 16;
    st.volatile.global.u32 [address], 1;
    ret;
}
"""


class Argument(ctypes.Structure):
    """gpumem_argument_t"""

    _fields_ = (
        ("kind", c_uint32),
        ("access", c_uint32),
        ("buffer", c_void_p),
        ("value", c_void_p),
        ("size", c_size_t),
    )


class DriverInfo(ctypes.Structure):
    """gpumem_driver_info_t"""

    _fields_ = (("struct_size", c_uint32), ("version", c_int32), ("path", c_char_p))


# Handles are 64 bits wide, so each function needs its argument types. A status is a plain int.
gpumem = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libgpumem.so.1")
gpumem.gpumem_status_name.restype = c_char_p
gpumem.gpumem_last_error_message.restype = c_char_p
gpumem.gpumem_driver_get_info.argtypes = (POINTER(DriverInfo),)
gpumem.gpumem_context_create.argtypes = (c_void_p, POINTER(c_void_p))
gpumem.gpumem_context_free.argtypes = (c_void_p,)
gpumem.gpumem_buffer_alloc.argtypes = (c_void_p, c_size_t, c_void_p, POINTER(c_void_p))
gpumem.gpumem_buffer_free.argtypes = (c_void_p,)
gpumem.gpumem_module_load.argtypes = (c_void_p, c_char_p, c_size_t, POINTER(c_void_p))
gpumem.gpumem_module_get_kernel.argtypes = (c_void_p, c_char_p, POINTER(c_void_p))
gpumem.gpumem_module_free_async.argtypes = (c_void_p,)
gpumem.gpumem_kernel_launch.argtypes = (c_void_p, c_void_p, POINTER(Argument), c_size_t)
gpumem.gpumem_kernel_free_async.argtypes = (c_void_p,)


def describe(status: int) -> str:
    name: str = gpumem.gpumem_status_name(status).decode()
    return name if status == SUCCESS else f"{name}: {gpumem.gpumem_last_error_message().decode()}"


def check(status: int) -> None:
    if status != SUCCESS:
        sys.exit(describe(status))


def cause_fault(context: c_void_p, buffer: c_void_p) -> None:
    info = DriverInfo(struct_size=ctypes.sizeof(DriverInfo))
    check(gpumem.gpumem_driver_get_info(byref(info)))
    driver = ctypes.CDLL(info.path.decode())
    if hasattr(driver, "gpumem_sim_inject_fault"):
        driver.gpumem_sim_inject_fault(0, 0)  # the simulator runs no PTX
        return

    module, kernel = c_void_p(), c_void_p()
    check(gpumem.gpumem_module_load(context, FAULTING_PTX, len(FAULTING_PTX), byref(module)))
    check(gpumem.gpumem_module_get_kernel(module, b"write_to_nowhere", byref(kernel)))
    uses_buffer = Argument(kind=ARGUMENT_INDIRECT, buffer=buffer)
    gpumem.gpumem_kernel_launch(kernel, None, byref(uses_buffer), 1)  # may already see the fault
    gpumem.gpumem_kernel_free_async(kernel)
    gpumem.gpumem_module_free_async(module)


def main() -> None:
    context, buffer = c_void_p(), c_void_p()
    check(gpumem.gpumem_context_create(None, byref(context)))
    check(gpumem.gpumem_buffer_alloc(context, 1 << 20, None, byref(buffer)))
    cause_fault(context, buffer)

    for free, handle in (gpumem.gpumem_buffer_free, buffer), (gpumem.gpumem_context_free, context):
        status = free(handle)
        print(f"{free.__name__} -> {describe(status)}")
        if status != ERROR_DEVICE_FAULT:
            sys.exit("the free should have reported the fault")


if __name__ == "__main__":
    main()
