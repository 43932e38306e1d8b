"""CuPy's arrays in regions."""

import threading

import pytest

import gpumem
import gpumem.cupy

from .mock_cupy import driver

MEBIBYTE = 1 << 20


def test_a_scope_takes_its_own_threads_arrays_and_the_innermost_wins(cuda, context):
    arrays = [cuda.alloc(512)]
    with gpumem.cupy.region("outer") as outer:
        arrays.append(cuda.alloc(1024))
        with gpumem.cupy.region("inner") as inner:
            arrays.append(cuda.alloc(2048))
        arrays.append(cuda.alloc(4096))
        thread = threading.Thread(target=lambda: arrays.append(cuda.alloc(8192)))
        thread.start()
        thread.join()
    arrays.append(cuda.alloc(16384))
    assert len(arrays) == 6
    assert (outer.info().live_bytes, inner.info().live_bytes) == (1024 + 4096, 2048)


def test_arrays_and_a_graphs_memory_are_paused_and_come_back(cuda, context):
    stream = cuda.Stream()
    with gpumem.cupy.region("engine") as region, stream:
        array = cuda.alloc(MEBIBYTE)
        driver("cuMemsetD8Async", array.ptr, 7, 16, stream.ptr)
        stream.begin_capture()
        cuda.alloc(8 * MEBIBYTE)
        graph = stream.end_capture()
    held = region.info().reserved_bytes
    assert held >= 9 * MEBIBYTE
    gpumem.cupy.pause("engine")
    assert region.info().reserved_bytes == 0
    with gpumem.cupy.region("engine"), pytest.raises(gpumem.InvalidState, match="engine"):
        cuda.alloc(1)
    gpumem.cupy.resume("engine")
    assert region.info().reserved_bytes == held
    with context.borrow(array.ptr, 16) as view:
        assert view.to_bytes() == b"\7" * 16
    del graph


def test_a_misspelt_name_is_an_error(cuda):
    with gpumem.cupy.region("weights"):
        pass
    with pytest.raises(gpumem.NotFound, match=r"'wieghts'.*'weights'"):
        gpumem.cupy.pause("wieghts")


def test_regions_need_the_plug_in(plain_cupy):
    with pytest.raises(RuntimeError, match="install"):
        gpumem.cupy.region("weights")
