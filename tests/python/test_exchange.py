"""DLPack and the CUDA array interface. NumPy and gpumem itself play the other library."""

import gc
import types
import weakref

import numpy as np
import pytest

import gpumem

SLOW = 50_000_000  # nanoseconds


class Producer:
    def __init__(self, buffer, is_versioned=True):
        self.__dlpack_device__ = buffer.__dlpack_device__
        legacy = lambda stream: buffer.__dlpack__(stream=stream)  # noqa: E731
        self.__dlpack__ = buffer.__dlpack__ if is_versioned else legacy


class Interface:
    def __init__(self, buffer, **changes):
        self.buffer = buffer
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | changes


def live_blocks(context):
    gc.collect()
    context.wait()  # runs the deleters
    context.wait()  # frees what they retired
    return context.stats().live_blocks


@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_consumer_runs_after_a_slow_producer_and_frees_once(context, kernel, is_versioned):
    words, side, other = context.zeros((2, 4), "uint32"), context.stream(), context.stream()
    out, spin, put, copy = (
        context.zeros(8, "uint32"),
        *map(kernel, ("spin", "set_words", "copy_words")),
    )
    spin(SLOW, stream=side)
    put(words, 8, 7, stream=side)
    shared = context.from_dlpack(Producer(words, is_versioned), stream=other)
    copy(out, shared, 8, stream=other)
    assert out.to_numpy().tolist() == [7] * 8
    assert (shared.shape, shared.dtype, shared.address()) == ((2, 4), "uint32", words.address())
    words.close()
    assert live_blocks(context) == 2
    shared.close()
    assert live_blocks(context) == 1


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_memory_is_not_reused_under_a_consumer_whose_stream_is_gone(kernel, protocol):
    with gpumem.Context(limit="8MiB") as context, gpumem.Context() as foreign:
        spin, copy = kernel("spin"), kernel("copy_words")
        words, out, stream = (
            context.empty(3 << 19, "uint32"),
            foreign.zeros(4, "uint32"),
            foreign.stream(),
        )
        words.fill(7)
        take = foreign.from_dlpack if protocol == "dlpack" else foreign.from_cuda_array
        shared = take(Producer(words) if protocol == "dlpack" else Interface(words))
        address = shared.address()
        spin(SLOW, stream=stream)
        copy(out, address, 4, stream=stream)
        for each in (stream, words):
            each.close(wait=False)
        shared.close()
        del words, each
        context.empty(3 << 19, "uint32").fill(9)  # there is room for only one
        assert out.to_numpy().tolist() == [7] * 4


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unused_capsule_frees_its_memory_and_keeps_an_exception(context, version):
    with pytest.raises(ZeroDivisionError):
        print(context.empty(8).__dlpack__(max_version=version), 1 / 0)
    assert context.stats().live_blocks == 0


def test_a_capsule_is_taken_once_and_keeps_its_shape(context):
    for shape in [(), (0, 3), (2, 1)]:
        capsule = context.zeros(shape, "bfloat16").__dlpack__()
        taken = context.from_dlpack(capsule)
        assert (taken.shape, taken.dtype) == (shape, "bfloat16")
        with pytest.raises(TypeError):
            context.from_dlpack(capsule)


def test_numpy_shares_pinned_memory(context):
    buffer = context.from_host(np.arange(6.0).reshape(2, 3), kind="pinned")
    view = np.from_dlpack(buffer[1])
    buffer.fill(2)
    buffer.close()
    assert view.tolist() == [2, 2, 2]
    with pytest.raises(BufferError, match="contiguous"):
        context.from_dlpack(view[::2])
    with pytest.raises(BufferError, match="from_host"):
        context.from_dlpack(np.ones(2))


def test_read_only_memory_stays_so(context):
    owner = context.zeros(4)
    borrowed = context.borrow(owner.address(), 4, read_only=True)
    assert context.from_dlpack(Producer(borrowed)).read_only
    assert context.from_cuda_array(Interface(borrowed)).read_only
    with pytest.raises(BufferError):
        borrowed.__dlpack__()


def test_an_interface_is_read_after_its_stream_and_kept_alive(context, kernel):
    words, side, spin, put = (
        context.zeros(4, "uint32"),
        context.stream(),
        *map(kernel, ("spin", "set_words")),
    )
    out, producer = context.zeros(4, "uint32"), Interface(words, stream=side.raw)
    spin(SLOW, stream=side)
    put(producer.__cuda_array_interface__["data"][0], 4, 7, stream=side)
    shared, alive = context.from_cuda_array(producer), weakref.ref(producer)
    del producer
    out.copy_from(shared, stream=context.stream())
    assert out.to_numpy().tolist() == [7] * 4 and alive() is not None
    shared.close()
    context.wait()
    assert alive() is None
    with pytest.raises(BufferError):
        context.from_cuda_array(Interface(words, strides=(8,)))
    with pytest.raises(TypeError):
        context.from_cuda_array(types.SimpleNamespace())


def test_a_deleter_may_run_after_python_has_finalised(child):
    result = child("""
        import ctypes
        context = gpumem.Context()
        capsule = context.empty(8).__dlpack__()
        api, name = ctypes.pythonapi, ctypes.py_object(capsule)
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        tensor = api.PyCapsule_GetPointer(name, b"dltensor")
        api.PyCapsule_SetName(name, None)
        deleter = ctypes.c_void_p.from_address(tensor + 56)
        assert ctypes.CDLL(None)["__cxa_atexit"](deleter, ctypes.c_void_p(tensor), None) == 0
        kept = context.from_dlpack(context.empty(8).__dlpack__())
    """)
    assert result.stderr == ""


@pytest.mark.parametrize("how", ["method", "function", "file"])
def test_a_rehearsed_rescue_waits_for_a_consumers_work(context, kernel, tmp_path, how):
    words, spin, put = context.zeros(4, "uint32"), kernel("spin"), kernel("set_words")
    stream, out = context.stream(), bytearray(16)
    address = words.__cuda_array_interface__["data"][0]
    spin(SLOW, stream=stream)
    put(address, 4, 7, stream=stream)
    if how == "method":
        words.rescue_into(out)
    elif how == "function":
        gpumem.rescue_batch([(out, words)])
    else:
        words.rescue_to_file(tmp_path / "words")
        out = (tmp_path / "words").read_bytes()
    assert np.frombuffer(out, "uint32").tolist() == [7] * 4


def test_a_gather_waits_for_a_consumers_work_on_the_pointers(context, kernel, heap_kernel):
    heap, made, blocks = (
        context.heap("1MiB"),
        context.empty(1, "uint64"),
        context.zeros(1, "uint64"),
    )
    spin, copy, stream = kernel("spin"), kernel("copy_words"), context.stream()
    sizes = context.from_host(np.array([5], "uint64"))
    heap_kernel("allocate")(heap, made, 1, gpumem.reads(sizes), 1, True, block=32)
    heap.gather(made)  # the first loads a module, which waits for the device
    source, address = made.address(), blocks.__cuda_array_interface__["data"][0]
    spin(SLOW, stream=stream)
    copy(address, source, 2, stream=stream)
    assert heap.gather(blocks)[1].to_numpy().tolist() == [0, 5]


def test_a_buffer_can_be_detached_once_its_consumer_has_let_go(context):
    buffer = context.from_host(b"abc")
    context.from_dlpack(buffer.__dlpack__()).close()
    assert context.attach(buffer.detach(), 3).to_bytes() == b"abc"


def test_no_wait_for_the_device_is_made_in_a_foreign_capture(context):
    buffer = context.from_host(b"abc")
    shared = context.from_dlpack(buffer.__dlpack__())
    with pytest.raises(KeyError), context.foreign_capture():
        with context.foreign_capture(), pytest.raises(gpumem.InvalidState, match="captured"):
            shared.to_bytes()
        with pytest.raises(gpumem.InvalidState, match="captured"):
            shared.to_bytes()
        raise KeyError
    assert shared.to_bytes() == b"abc"


def test_a_refused_capture_does_not_hold_off_waits(context):
    shared, stream = context.from_dlpack(context.from_host(b"abc").__dlpack__()), context.stream()
    stream.close()
    with pytest.raises(gpumem.InvalidHandle) as caught:
        stream.begin_capture()
    assert shared.to_bytes() == b"abc" and caught.traceback
