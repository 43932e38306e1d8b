"""launch.py MODULE: adds two vectors with the kernel `add`. It needs no package.

MODULE is docs/examples/demo_kernels.cu, built as PTX for a GPU or as a module for the simulator.
"""

import os
import sys
from ctypes import (
    CDLL,
    Structure,
    addressof,
    byref,
    c_char_p,
    c_float,
    c_size_t,
    c_uint32,
    c_void_p,
    sizeof,
)

VALUE, BUFFER = 1, 2  # GPUMEM_ARGUMENT_*
READ_WRITE, READ = 0, 1  # GPUMEM_ACCESS_*


class Argument(Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("access", c_uint32),
        ("buffer", c_void_p),
        ("value", c_void_p),
        ("size", c_size_t),
    )


class LaunchOptions(Structure):
    """Only the first fields. `struct_size` says so, and the rest take their defaults."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
    )


gpumem = CDLL("libgpumem.so.1")
gpumem.gpumem_last_error_message.restype = c_char_p


def call(function: str, *arguments: object) -> None:
    if gpumem[function](*arguments) != 0:
        sys.exit(f"{function}: {gpumem.gpumem_last_error_message().decode()}")


def make(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(function, *arguments, byref(handle))
    return handle


if len(sys.argv) != 2:
    sys.exit(__doc__)
context = make("gpumem_context_create", None)
module = make("gpumem_module_load_file", context, os.fsencode(sys.argv[1]))
add = make("gpumem_module_get_kernel", module, b"add")

values = (c_float * 4)(1, 2, 3, 4)
size, count = c_size_t(sizeof(values)), c_uint32(len(values))
source = make("gpumem_buffer_from_host", context, values, size, None)
result = make("gpumem_buffer_alloc", context, size, None)

options = LaunchOptions(sizeof(LaunchOptions), block=(len(values), 1, 1))
arguments = (Argument * 4)(
    Argument(BUFFER, READ, source),
    Argument(BUFFER, READ, source),
    Argument(BUFFER, READ_WRITE, result),
    Argument(VALUE, value=addressof(count), size=sizeof(count)),
)
call("gpumem_kernel_launch", add, byref(options), arguments, c_size_t(len(arguments)))
call("gpumem_buffer_read", result, c_size_t(0), values, size)  # It waits for the kernel.
print(*values)

call("gpumem_buffer_free", result)
call("gpumem_buffer_free", source)
call("gpumem_kernel_free", add)
call("gpumem_module_free", module)
call("gpumem_context_free", context)
