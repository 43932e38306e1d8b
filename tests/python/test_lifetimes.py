"""Closing, faults, callbacks and the end of the process."""

import copy
import mmap
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpumem


def test_importing_loads_nothing_and_numpy_is_optional(child):
    child("""
        import array, sys
        assert "numpy" not in sys.modules and "libgpumem" not in open("/proc/self/maps").read()
        sys.modules["numpy"] = None
        buffer = gpumem.Context().from_host(array.array("f", [1, 2, 3]))
        buffer[1:].fill(5)
        assert buffer.dtype == "float32" and list(array.array("f", buffer.to_bytes())) == [1, 5, 5]
    """)


def test_racing_closes_free_once_and_later_use_is_refused(context):
    buffers = [context.empty(8) for _ in range(100)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: [buffer.close() for buffer in buffers], range(4)))
    assert context.stats().live_blocks == 0
    with pytest.raises(gpumem.InvalidHandle, match="buffer is closed"):
        buffers[0].to_numpy()


def test_a_fault_is_raised_by_close_hides_nothing_and_leaves_the_data(child):
    result = child(
        """
        import queue, numpy, pytest
        context, told = gpumem.Context(), queue.Queue()
        gpumem.set_fault_callback(lambda device, error: told.put(error))
        kept, *others = (context.from_host(numpy.arange(4)) for _ in range(5))
        module, kernel = fault(context)
        with pytest.raises(gpumem.DeviceFault), kernel:
            pass
        with pytest.raises(KeyError), others[0]:
            raise KeyError
        with pytest.raises(gpumem.DeviceFault):
            others[1].close()
        del others
        assert isinstance(told.get(timeout=60), gpumem.DeviceFault) and gpumem.fault().driver_code
        assert kept.rescue().tolist() == [0, 1, 2, 3]
        state, error = gpumem.rescue_batch([(bytearray(32), kept), (bytearray(1), 4096)])
        assert state is gpumem.RescueState.CLEAN and isinstance(error, gpumem.NotFound)
    """,
        GPUMEM_POOL="pages",
    )
    assert result.stderr.count("FinalizerWarning") == 1 and "Traceback" not in result.stderr


def test_an_injected_fault_warns_once_from_finalizers(child):
    result = child(
        """
        import contextlib, warnings
        warnings.simplefilter("error")
        context = gpumem.Context()
        buffers = [context.zeros(8) for _ in range(3)]
        gpumem.sim.inject_fault(context)
        with contextlib.suppress(gpumem.DeviceFault):
            context.check()
        del buffers
        gpumem.sim.reset()
        assert gpumem.Context().zeros(1).to_bytes() == bytes(1)
        """,
        GPUMEM_DRIVER="sim",
    )
    assert result.stderr.count("FinalizerWarning") == 1 and "Traceback" not in result.stderr


def test_a_callback_that_raises_is_reported_and_the_next_runs(context, monkeypatch):
    seen, stream = [], context.stream()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    stream.add_callback(lambda error: sys.exit(3))
    stream.add_callback(seen.append)
    stream.wait()
    assert seen == [SystemExit, None]


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_mapping_can_be_closed_once_its_context_has_been_waited_for(context, timeout):
    target, stream = context.empty(mmap.PAGESIZE), context.stream()
    for _ in range(100):
        mapping = mmap.mmap(-1, mmap.PAGESIZE)
        target.copy_from(context.register(mapping), stream=stream)
        context.wait(timeout)
        mapping.close()
        assert mapping.closed


def test_an_export_stays_live_while_the_driver_cannot_tell_that_its_work_has_ended(simulated):
    simulated("""
        context = gpumem.Context()
        context.empty(8).__cuda_array_interface__
        for name in ("cuCtxSynchronize", "cuCtxRecordEvent"):
            gpumem.sim.fail_call(name, 999, repeat=True)
        context.wait()
        assert context.stats().live_blocks == 1
        for name in ("cuCtxSynchronize", "cuCtxRecordEvent"):
            gpumem.sim.fail_call(name, 999, nth=0)
        context.wait()
        assert context.stats().live_blocks == 0
    """)


def test_exit_is_clean_while_a_callback_runs_and_more_wait(child):
    result = child("""
        import threading, time
        stream, begun = gpumem.Context().stream(), threading.Event()
        def linger(error):
            begun.set()
            while True:
                time.sleep(0.0001)
        for _ in range(3):
            stream.add_callback(linger)
        assert begun.wait(60)
    """)
    assert result.stderr == ""


def test_exit_handlers_can_still_use_the_package(child):
    result = child("""
        import atexit
        @atexit.register
        def as_if_registered_before_the_import():
            gpumem._support._close_gate()
            print([block.label for block in context.snapshot()])
        @atexit.register
        def before():
            stream.add_callback(print)
            stream.wait()
            context.empty(6 << 20, label="new").detach()
        context = gpumem.Context(limit="8MiB")
        stream, cached = context.stream(), context.empty(6 << 20)
        context.set_pressure_callback(lambda kind, size: cached.close())
    """)
    assert (result.stdout, result.stderr) == ("None\n['new']\n", "")


def test_a_forked_child_is_refused_and_leaves_the_parent_whole(child):
    result = child(
        """
        import os, sys, pytest
        context = gpumem.Context()
        buffer = context.from_host(b"abc")
        capsule, shared = buffer.__dlpack__(), context.from_dlpack(buffer.__dlpack__())
        if os.fork() == 0:
            for call in (buffer.to_bytes, buffer.__dlpack__, context.wait, gpumem.Context):
                with pytest.raises(gpumem.Forked):
                    call()
            shared.close()
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7 and shared.to_bytes() == b"abc"
        """,
        GPUMEM_DRIVER="sim",
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert result.stderr == ""


def test_objects_are_not_copied_but_values_and_errors_are(context):
    for resource in (context, context.empty(1), context.stream()):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="pickled or copied"):
                duplicate(resource)
    with pytest.raises(gpumem.FileError) as caught:
        context.load_module("/no/such/file")
    values = context.stats(), context.empty(1, "i1,f4").dtype
    error, *copies = pickle.loads(pickle.dumps((caught.value, *values)))
    assert tuple(copies) == values
    assert (type(error), str(error)) == (gpumem.FileError, str(caught.value))
