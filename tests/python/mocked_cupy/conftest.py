"""CuPy's allocator, behind a stand-in for CuPy. The frameworks folder tests the real one."""

import ctypes
import gc
import sys

import pytest

import gpumem
import gpumem.cupy

from . import mock_cupy
from .mock_cupy import driver


@pytest.fixture
def context():
    with gpumem.Context(shared=True) as shared:
        driver("cuCtxPushCurrent", shared.raw)
        yield shared
        shared.set_limit(None)
        driver("cuCtxPopCurrent", ctypes.byref(ctypes.c_void_p()))


@pytest.fixture
def plain_cupy(context, monkeypatch):
    """A CuPy that gpumem is not installed in yet, and a plug-in that has seen no other."""
    for name, module in mock_cupy.make_modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    from gpumem.cupy import _bridge, _devices

    if gpumem.sim.is_active():
        _bridge._get_capture_info = lambda: mock_cupy.get_capture_info
    yield sys.modules["cupy"]
    gc.collect()
    gpumem.cupy.free_all_blocks()
    gpumem.cupy._pools.clear()
    gpumem._shared_regions._open.clear()
    for device in _devices.started.values():
        device.account.context = None
        device.context.close()
    for name in [name for name in sys.modules if name.startswith("gpumem.cupy.")]:
        del sys.modules[name]
        delattr(gpumem.cupy, name.rpartition(".")[2])


@pytest.fixture
def cupy(plain_cupy):
    gpumem.cupy.install()
    return plain_cupy


@pytest.fixture
def cuda(cupy):
    return cupy.cuda


@pytest.fixture
def pool(cupy):
    return cupy.get_default_memory_pool()
