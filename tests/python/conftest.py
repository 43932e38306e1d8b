"""Fixtures of the package's tests, which run on the simulator and on a GPU alike."""

import contextlib
import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gpumem


def kernels_path(name):
    suffix = "sim.so" if gpumem.sim.is_active() else "ptx"
    return Path(os.environ["GPUMEM_BUILD_DIR"]) / "tests/api" / f"{name}.{suffix}"


@pytest.fixture(scope="session")
def primary_context():
    """A GPU takes up to a second to make it, which each test would otherwise pay."""
    with contextlib.nullcontext() if gpumem.sim.is_active() else gpumem.Context():
        yield


@pytest.fixture
def context(primary_context):
    with gpumem.Context() as made:
        yield made


@pytest.fixture
def kernel(context):
    return context.load_module(kernels_path("test_kernels")).kernel


@pytest.fixture
def heap_kernel(context):
    return context.load_module(kernels_path("heap_test_kernels")).kernel


@pytest.fixture
def child():
    """Runs code in a new process, where `fault(context)` queues a kernel that faults."""
    start = f"""
        import gpumem
        def fault(context):
            module = context.load_module({str(kernels_path("test_kernels"))!r})
            kernel = module.kernel("write_to_address")
            kernel(None)
            return module, kernel
    """

    def run(code, **environment):
        program = textwrap.dedent(start) + textwrap.dedent(code)
        result = subprocess.run(
            [sys.executable, "-c", program],
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | environment,
        )
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.fixture
def simulated(child):
    """The same on the simulator, even beside a GPU."""
    return functools.partial(child, GPUMEM_DRIVER="sim")
