"""After a kernel's fault, each free returns a status and nothing aborts. It needs no package.

Run it on a GPU, or with GPUMEM_DRIVER=sim.
"""

import os
import sys
from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p

WRITES_TO_NULL = b"""
.version 8.0
.target sm_50
.address_size 64
.visible .entry crash() {
    .reg .u64 address;
    mov.u64 address, 0;
    st.global.u64 [address], address;
    ret;
}
"""

gpumem = CDLL("libgpumem.so.1")
gpumem.gpumem_status_name.restype = gpumem.gpumem_last_error_message.restype = c_char_p


def call(function: str, *arguments: object) -> None:
    if gpumem[function](*arguments) != 0:
        sys.exit(f"{function}: {gpumem.gpumem_last_error_message().decode()}")


def make(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(function, *arguments, byref(handle))
    return handle


context = make("gpumem_context_create", None)
stream = make("gpumem_stream_create", context, None)
buffer = make("gpumem_buffer_alloc", context, c_size_t(1024), None)
handles = {"buffer": buffer, "stream": stream, "context": context}

if os.environ.get("GPUMEM_DRIVER") == "sim":  # It runs no PTX, but faults on request.
    CDLL("libgpumem_sim.so").gpumem_sim_inject_fault(0, 0)
else:
    module = make("gpumem_module_load", context, WRITES_TO_NULL, c_size_t(len(WRITES_TO_NULL)))
    kernel = make("gpumem_module_get_kernel", module, b"crash")
    call("gpumem_kernel_launch", kernel, None, None, c_size_t(0))
    handles = {"kernel": kernel, "module": module, **handles}  # The kernel's free waits for it.

for noun, handle in handles.items():
    status = gpumem[f"gpumem_{noun}_free"](handle)
    print(f"gpumem_{noun}_free: {gpumem.gpumem_status_name(status).decode()}")
