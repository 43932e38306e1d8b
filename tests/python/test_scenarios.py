"""The scenarios of tests/scenarios.md that only Python can play."""

import ctypes

import pytest

import gpumem

# By the capsule's version: its name, and where its struct has the deleter.
CAPSULES = {None: (b"dltensor", 56), (1, 0): (b"dltensor_versioned", 16)}


def consume(buffer, version):
    """Takes a buffer's tensor as a native library would, and gives the deleter and its argument."""
    name, offset = CAPSULES[version]
    capsule = ctypes.py_object(buffer.__dlpack__(max_version=version))
    get_pointer = ctypes.pythonapi["PyCapsule_GetPointer"]
    get_pointer.restype = ctypes.c_void_p
    tensor = get_pointer(capsule, name)
    ctypes.pythonapi.PyCapsule_SetName(capsule, None)
    return ctypes.c_void_p.from_address(tensor + offset), ctypes.c_void_p(tensor)


@pytest.mark.parametrize("version", CAPSULES)
@pytest.mark.parametrize("how", ["native thread", "never consumed"])
def test_a_tensor_is_freed_exactly_once(context, version, how):
    gpumem.take_deferred_errors()
    with context.empty(8) as buffer:
        held = (
            consume(buffer, version)
            if how == "native thread"
            else buffer.__dlpack__(max_version=version)
        )
    context.wait()
    assert context.stats().live_blocks == 1
    if how == "native thread":
        # PyDLL keeps the GIL, so a deleter that asked for it would never end.
        libc, thread = ctypes.PyDLL(None), ctypes.c_ulong()
        assert libc.pthread_create(ctypes.byref(thread), None, *held) == 0
        assert libc.pthread_join(thread, None) == 0
        context.wait()
    del held
    assert context.stats().live_blocks == 0
    context.wait()
    assert gpumem.take_deferred_errors() == []  # a second free would be a bad handle


def test_a_tensor_that_an_exit_handler_releases_is_freed_exactly_once(child):
    result = child("""
        import atexit
        context = gpumem.Context()
        tensors = [context.from_dlpack(context.empty(8).__dlpack__())]
        @atexit.register
        def release():
            before = context.stats().live_blocks
            tensors.pop().close()
            context.wait()
            print(before, context.stats().live_blocks, gpumem.take_deferred_errors())
    """)
    assert (result.stdout, result.stderr) == ("1 0 []\n", "")


def test_an_exception_survives_the_frees_after_a_device_assertion(child):
    result = child("""
        import gc, os
        def work():
            with gpumem.Context() as context, context.stream() as stream:
                name = "test_kernels." + ("sim.so" if gpumem.sim.is_active() else "ptx")
                module = context.load_module(f"{os.environ['GPUMEM_BUILD_DIR']}/tests/api/{name}")
                kernel = module.kernel("assert_is_zero")
                left_to_finalizers = [
                    *(context.zeros(8, kind=kind) for kind in ("device", "pinned", "managed")),
                    context.event(),
                ]
                with module, kernel, context.zeros(8):
                    try:
                        kernel(1, stream=stream)
                        stream.wait()
                    except gpumem.DeviceFault as error:
                        error.is_first = True
                        raise
        try:
            work()
        except gpumem.DeviceFault as error:
            print("caught", error.is_first, error.driver_code, error.__context__)
        gc.collect()
    """)
    assert "caught True 710 None\n" in result.stdout
    assert result.stderr.count("FinalizerWarning") == 1 and "Traceback" not in result.stderr
