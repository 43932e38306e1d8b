"""Numba on the pool. The wheel's test runs this on the simulator too."""

import gc
import importlib.metadata
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy
import pytest

import gpumem

cuda = pytest.importorskip("numba.cuda")
plug_in = importlib.import_module("gpumem.numba")

MIB = 1 << 20
IS_SIMULATED = gpumem.sim.is_active()
START = "import numba_stand_in; numba_stand_in.install()\n" if IS_SIMULATED else ""
if IS_SIMULATED:
    importlib.import_module("numba_stand_in").install()
plug_in.install()


@pytest.fixture(scope="module")
def shared():
    with gpumem.Context(shared=True) as opened:
        yield opened


@pytest.fixture
def pool(shared):
    """Prints what a failure's reader needs, which pytest shows only then."""
    for package in importlib.metadata.distributions():
        if package.name.startswith(("numba", "cuda", "numpy")):
            print(package.name, package.version)
    print(cuda.__file__, gpumem.driver_info(), type(cuda.current_context().memory_manager))
    gc.collect()
    shared.trim()
    yield shared
    print(shared.stats(), shared.snapshot())
    shared.set_limit(None)


@pytest.fixture(scope="module")
def slow_down(shared):
    if IS_SIMULATED:  # Its work is always as late as it can be.
        return lambda stream: None
    kernels = Path(os.environ["GPUMEM_BUILD_DIR"], "tests/api/test_kernels.ptx")
    spin = shared.load_module(kernels).kernel("spin")
    spin(numpy.uint64(1))
    shared.wait()

    def queue(stream):
        borrowed = shared.borrow_stream(int(getattr(stream.handle, "value", stream.handle)))
        spin.launch(numpy.uint64(200_000_000), stream=borrowed)
        borrowed.close(wait=False)

    return queue


def address_of(array):
    return array.gpu_data.device_ctypes_pointer.value


def run_alone(code, **variables):
    """None, or what went wrong."""
    program = START + "import numpy, gpumem\nfrom numba import cuda\n" + textwrap.dedent(code)
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        timeout=120,
        cwd=Path(__file__).parent,
        env=os.environ
        | variables
        | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )
    failed = result.returncode != 0 or "Exception ignored" in result.stderr
    return f"status {result.returncode}\n{result.stdout}{result.stderr}" if failed else None


def test_an_array_is_in_the_pool_until_its_last_view_goes(pool):
    array = cuda.to_device(numpy.arange(100, dtype="int32"))
    assert gpumem.pointer_info(address_of(array)).size == 400
    view = array[10:13]
    del array
    gc.collect()
    assert pool.stats().live_bytes == 400
    assert view.copy_to_host().tolist() == [10, 11, 12]
    del view
    gc.collect()
    assert pool.stats().live_bytes == 0
    assert cuda.device_array(0).copy_to_host().size == 0


@pytest.mark.skipif(IS_SIMULATED, reason="the simulator cannot run Numba's kernels")
def test_a_kernel_works_on_the_pools_arrays(pool, monkeypatch):
    # Numba's compiler still names this function, which NumPy 2.5 has dropped.
    monkeypatch.setattr(numpy, "row_stack", numpy.vstack, raising=False)

    @cuda.jit
    def double(values):
        values[cuda.grid(1)] *= 2

    array = cuda.to_device(numpy.arange(1 << 16, dtype="int32"))
    double[256, 256](array)
    assert pool.stats().live_bytes == 4 << 16
    assert (array.copy_to_host() == 2 * numpy.arange(1 << 16)).all()


@pytest.mark.parametrize("limit", [None, 64 * MIB])
@pytest.mark.parametrize("size", [1000, 40 * MIB])
def test_a_new_array_is_safe_from_the_late_work_on_a_deleted_one(pool, slow_down, size, limit):
    pool.set_limit(limit)
    late, early = cuda.stream(), cuda.stream()
    # The first round sets things up, which can wait for the device and hide a race.
    for attempt in range(2):
        old = cuda.device_array(size, "uint8")
        old_address = address_of(old)
        slow_down(late)
        old.gpu_data.memset(1, stream=late)
        del old
        assert gpumem.pointer_info(old_address) is None

        new = cuda.device_array(size, "uint8")
        print(f"round {attempt}: {old_address:#x}, then {address_of(new):#x}")
        new.gpu_data.memset(3, stream=early)
        early.synchronize()
        cuda.synchronize()
        values = new.copy_to_host()
        assert (values.min(), values.max()) == (3, 3)
        del new


def test_running_out_is_numbas_own_error_and_comes_after_a_collection(pool):
    pool.set_limit(64 * MIB)
    cycle = [cuda.device_array(40 * MIB, "uint8")]
    cycle.append(cycle)
    assert cuda.current_context().get_memory_info().free == 24 * MIB
    with pytest.raises(cuda.cudadrv.driver.CudaAPIError) as failure:
        cuda.device_array(40 * MIB, "uint8")
    assert failure.value.code == 2
    del cycle
    assert cuda.device_array(40 * MIB, "uint8").size == 40 * MIB


def test_nothing_is_freed_while_cleanup_is_deferred(pool):
    with cuda.defer_cleanup():
        with cuda.defer_cleanup():
            cuda.device_array(100, "uint8")
        assert pool.stats().live_bytes == 100
    assert pool.stats().live_bytes == 0


def test_pinned_arrays_stay_with_numba(pool):
    pinned = cuda.pinned_array(3, "int32")
    pinned[:] = 5
    assert cuda.to_device(pinned).copy_to_host().tolist() == [5, 5, 5]
    assert pool.stats("pinned").live_bytes == 0


@pytest.mark.skipif(IS_SIMULATED, reason="the simulator has no legacy IPC")
def test_a_legacy_ipc_handle_says_that_it_needs_slabs(pool):
    with pytest.raises(gpumem.Unsupported, match="GPUMEM_POOL=slabs"):
        cuda.device_array(100, "uint8").get_ipc_handle()


def test_numbas_variable_chooses_the_pool_and_the_device_works_after_a_close():
    code = """
        stale = cuda.to_device(numpy.arange(3))
        cuda.close()
        fresh = cuda.to_device(numpy.arange(4))
        del stale
        assert fresh.copy_to_host().tolist() == [0, 1, 2, 3]
    """
    in_pool = "    assert gpumem.Context(shared=True).stats().live_bytes == fresh.nbytes"
    if failure := run_alone(code + in_pool, NUMBA_CUDA_MEMORY_MANAGER="gpumem.numba"):
        pytest.fail(f"{failure}\nOn Numba's own allocator: {run_alone(code) or 'it works'}")


def test_installing_too_late_is_refused(pool, monkeypatch):
    plug_in.install()
    context = cuda.current_context()
    own = cuda.cudadrv.driver.NumbaCUDAMemoryManager(context=context)
    monkeypatch.setattr(context, "memory_manager", own)
    with pytest.raises(RuntimeError, match="before Numba first uses"):
        plug_in.install()
