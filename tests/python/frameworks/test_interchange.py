"""Arrays go to and from each framework with no copy, and are right behind a slow kernel."""

import os

import numpy
import pytest

import gpumem
from gpumem import _native
from gpumem._resource import create

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
cupy = pytest.importorskip("cupy")

SIZE = 1 << 20
VALUE = 7
SPIN = cupy.RawKernel(
    """extern "C" __global__ void spin(long long cycles) {
        for (const long long start = clock64(); clock64() - start < cycles;) {}
    }""",
    "spin",
)
SIDE = cupy.cuda.Stream(non_blocking=True)
# The first round loads code and sets up pools, which can wait for the device and hide a race.
CYCLES = (1, 400_000_000)


@pytest.fixture(scope="module")
def context():
    with gpumem.Context() as opened:
        yield opened


def fill_slowly(address, cycles):
    cupy.cuda.runtime.memsetAsync(address, 0, SIZE, SIDE.ptr)
    SIDE.synchronize()
    SPIN((1,), (1,), (numpy.int64(cycles),), stream=SIDE)
    cupy.cuda.runtime.memsetAsync(address, VALUE, SIZE, SIDE.ptr)


def write_slowly(context, buffer, cycles):
    """Declared to gpumem as outside work. Gives the buffer's address."""
    library, access = _native.library(), _native.GPUMEM_ACCESS_READ_WRITE
    stream = create(library.gpumem_stream_borrow, context.handle, SIDE.ptr)
    address = create(library.gpumem_buffer_begin_use, buffer.handle, access, stream)
    fill_slowly(address, cycles)
    _native.check(library.gpumem_buffer_end_use(buffer.handle, access, stream))
    _native.check(library.gpumem_stream_free_async(stream))
    return address


def read_in_torch(buffer):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.from_dlpack(buffer)
        return tensor.data_ptr(), tensor.cpu().numpy()


def read_in_cupy(buffer):
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.from_dlpack(buffer)
        return array.data.ptr, array.get()


def read_in_cupy_by_interface(buffer):
    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.asarray(buffer)
        return array.data.ptr, array.get()


def read_in_numba(buffer):
    array = pytest.importorskip("numba.cuda").as_cuda_array(buffer)
    return array.__cuda_array_interface__["data"][0], array.copy_to_host()


def read_in_jax(buffer):
    array = pytest.importorskip("jax.dlpack").from_dlpack(buffer)
    values = numpy.asarray(array + 0)
    return array.unsafe_buffer_pointer(), values


@pytest.mark.parametrize(
    "read", [read_in_torch, read_in_cupy, read_in_cupy_by_interface, read_in_numba, read_in_jax]
)
def test_a_framework_reads_a_buffer_in_place_after_its_writer(context, read):
    for cycles in CYCLES:
        buffer = context.empty((SIZE,), "uint8")
        address = write_slowly(context, buffer, cycles)
        seen_address, values = read(buffer)
        assert seen_address == address
        assert (values.shape, values.dtype) == ((SIZE,), numpy.uint8)
        assert (values == VALUE).all()


def take_from_torch(context, cycles):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.ExternalStream(SIDE.ptr)):
        tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
        fill_slowly(tensor.data_ptr(), cycles)
        return context.from_dlpack(tensor), tensor.data_ptr()


def take_from_cupy(context, cycles):
    with SIDE:
        array = cupy.empty(SIZE, cupy.uint8)
        fill_slowly(array.data.ptr, cycles)
        return context.from_dlpack(array), array.data.ptr


def take_from_numba(context, cycles):
    cuda = pytest.importorskip("numba.cuda")
    array = cuda.device_array(SIZE, numpy.uint8, stream=cuda.external_stream(SIDE.ptr))
    address = array.__cuda_array_interface__["data"][0]
    fill_slowly(address, cycles)
    return context.from_cuda_array(array), address


def count_up(array, steps):
    return pytest.importorskip("jax").lax.fori_loop(0, steps, lambda _, each: each + 1, array)


def take_from_jax(context, cycles):
    jax = pytest.importorskip("jax")
    steps = VALUE + 256 * (cycles // 10_000_000)  # The bytes wrap around.
    array = jax.jit(count_up, static_argnums=1)(jax.numpy.zeros(SIZE, "uint8"), steps)
    return context.from_dlpack(array), array.unsafe_buffer_pointer()


@pytest.mark.parametrize("take", [take_from_torch, take_from_cupy, take_from_numba, take_from_jax])
def test_a_buffer_reads_a_frameworks_array_in_place_after_its_writer(context, take):
    for cycles in CYCLES:
        buffer, address = take(context, cycles)
        with buffer:
            values = buffer.to_numpy()
            assert create(_native.library().gpumem_buffer_get_address, buffer.handle) == address
        assert (values.shape, values.dtype) == ((SIZE,), numpy.uint8)
        assert (values == VALUE).all()
