"""CuPy's arrays on streams and in graph captures."""

import threading

import pytest

import gpumem
import gpumem.cupy

from . import mock_cupy
from .mock_cupy import CUDARuntimeError, driver

MEBIBYTE = 1 << 20
PER_THREAD_STREAM = 2

needs_simulator = pytest.mark.skipif(not gpumem.sim.is_active(), reason="needs the simulator")


def is_a_capture_announced():
    (device,) = gpumem.cupy._devices.started.values()
    library, handle = gpumem._native.library(), device.context.handle
    if library.gpumem_context_end_foreign_capture(handle) != 0:
        return False
    return library.gpumem_context_begin_foreign_capture(handle) == 0


def reserved_after_trim(context):
    context.trim()
    return context.stats().reserved_bytes


# Streams


@needs_simulator
def test_freed_memory_reaches_no_other_stream_while_an_unnoted_reader_runs(cuda, context):
    size, (a, b, c) = 32 * MEBIBYTE, (cuda.Stream() for _ in range(3))
    seen = context.zeros(16, kind="pinned")
    context.set_limit(size + size // 2)  # so that C has to take A's memory
    with a:
        source = cuda.alloc(size)
    driver("cuMemsetD8Async", source.ptr, 1, 16, a.ptr)
    b.wait_for(a)
    driver("cuMemcpyAsync", seen.address(), source.ptr, 16, b.ptr)
    del source
    with c:
        other = cuda.alloc(size)
    driver("cuMemsetD8Async", other.ptr, 2, size, c.ptr)
    c.synchronize()
    b.synchronize()
    assert seen.to_bytes() == b"\1" * 16


@needs_simulator
def test_anothers_note_on_a_stream_outlasts_cupys_blocks_there(cuda, context):
    owner, reader, seen = cuda.Stream(), cuda.Stream(), context.zeros(16, kind="pinned")
    theirs = context.alloc_pointer(MEBIBYTE, owner.ptr)
    driver("cuMemsetD8Async", theirs, 1, 16, owner.ptr)
    gpumem.note_pointer_use(theirs, reader.ptr)
    with reader:
        cuda.alloc(1)
    gpumem.cupy.free_all_blocks()
    reader.wait_for(owner)
    driver("cuMemcpyAsync", seen.address(), theirs, 16, reader.ptr)
    gpumem.free_pointer(theirs)
    successor = context.alloc_pointer(MEBIBYTE, owner.ptr)
    driver("cuMemsetD8Async", successor, 2, 16, owner.ptr)
    owner.synchronize()
    reader.synchronize()
    gpumem.free_pointer(successor)
    for stream in (owner, reader):
        context.forget_stream(stream.ptr)
    assert seen.to_bytes() == b"\1" * 16


def test_a_stream_can_be_destroyed_before_its_blocks(cuda, context):
    kept = []
    for _ in range(40):
        with cuda.Stream():
            kept.append(cuda.alloc(MEBIBYTE))
    kept.clear()
    assert reserved_after_trim(context) == 0


def test_an_external_streams_memory_serves_other_users_of_the_pool(cuda, context):
    context.set_limit(96 * MEBIBYTE)
    with context.stream() as theirs, cuda.ExternalStream(theirs.raw):
        cuda.alloc(64 * MEBIBYTE)
        assert context.empty(64 * MEBIBYTE).nbytes == 64 * MEBIBYTE


def test_each_threads_own_stream_reuses_its_memory(cuda):
    addresses = []

    def allocate():
        with cuda.ExternalStream(PER_THREAD_STREAM):
            addresses.append([cuda.alloc(512).ptr, cuda.alloc(512).ptr])

    allocate()
    thread = threading.Thread(target=allocate)
    thread.start()
    thread.join()
    assert [first == second for first, second in addresses] == [True, True]


# Captures


def test_each_graph_keeps_its_temporaries_until_it_goes(cuda, context):
    graphs, addresses = [], []
    with cuda.Stream() as stream:
        for _ in range(2):
            stream.begin_capture()
            assert is_a_capture_announced()
            addresses += [cuda.alloc(8 * MEBIBYTE).ptr, cuda.alloc(8 * MEBIBYTE).ptr]
            graphs.append(stream.end_capture())
            assert not is_a_capture_announced()
    assert addresses[0] == addresses[1] != addresses[2] == addresses[3]
    gpumem.cupy.free_all_blocks()
    assert context.stats().reserved_bytes >= 16 * MEBIBYTE
    graphs.clear()
    assert reserved_after_trim(context) == 0


def test_a_stream_that_joins_allocates_for_its_own_captures_graph(cuda, context):
    first, second, joined = cuda.Stream(), cuda.Stream(), cuda.Stream()
    first.begin_capture()
    second.begin_capture()
    joined.wait_for(first)
    with joined:
        cuda.alloc(32 * MEBIBYTE)
    first.wait_for(joined)
    graphs = [first.end_capture(), second.end_capture()]
    del graphs[1]
    gpumem.cupy.free_all_blocks()
    assert context.stats().reserved_bytes >= 32 * MEBIBYTE
    graphs.clear()
    assert reserved_after_trim(context) == 0


@pytest.mark.parametrize("limit", [48 * MEBIBYTE, None])
def test_a_loop_of_captures_reuses_the_memory_of_its_dead_graphs(cuda, context, limit):
    context.set_limit(limit)
    with cuda.Stream() as stream:
        for _ in range(40):
            stream.begin_capture()
            cuda.alloc(32 * MEBIBYTE)
            stream.end_capture()
    assert context.stats().failed_allocations == 0
    assert context.stats().peak_reserved_bytes < 400 * MEBIBYTE


def test_a_capture_can_have_the_memory_that_arrays_left_before_it(cuda, context):
    context.set_limit(96 * MEBIBYTE)
    with cuda.Stream() as stream:
        cuda.alloc(64 * MEBIBYTE)
        stream.begin_capture()
        try:
            assert cuda.alloc(64 * MEBIBYTE).ptr
        finally:
            stream.end_capture()


def test_other_streams_and_a_trim_do_not_ruin_a_capture(cuda, pool):
    stream, other = cuda.Stream(), cuda.Stream()
    cuda.alloc(64 * MEBIBYTE)
    stream.begin_capture()
    with other:
        cuda.alloc(64 * MEBIBYTE)
    pool.free_all_blocks()
    assert stream.end_capture().host_funcargs == []


def test_a_begin_that_fails_changes_nothing(cuda):
    with pytest.raises(CUDARuntimeError):
        cuda.ExternalStream(1).begin_capture()
    assert not is_a_capture_announced()
    stream = cuda.Stream()
    stream.begin_capture()
    with pytest.raises(CUDARuntimeError):
        stream.begin_capture()
    assert is_a_capture_announced()
    stream.end_capture()
    assert not is_a_capture_announced()


def test_a_ruined_capture_is_announced_until_its_own_stream_ends_it(cuda, context):
    stream, joined = cuda.Stream(), cuda.Stream()
    stream.begin_capture()
    joined.wait_for(stream)
    with stream:
        cuda.alloc(MEBIBYTE)
        with pytest.raises(CUDARuntimeError):
            joined.end_capture()
        assert is_a_capture_announced()
        assert cuda.alloc(MEBIBYTE).ptr
    with pytest.raises(CUDARuntimeError):
        stream.end_capture()
    assert not is_a_capture_announced()
    gpumem.cupy.free_all_blocks()
    assert context.stats().reserved_bytes == 0


@needs_simulator
def test_destroying_a_stream_ends_its_captures_announcement(cuda):
    cuda.Stream().begin_capture()
    assert not is_a_capture_announced()
    raw = mock_cupy.made_by("cuStreamCreate", mock_cupy.NON_BLOCKING)
    cuda.ExternalStream(raw).begin_capture()
    assert is_a_capture_announced()
    cuda.runtime.streamDestroy(raw)
    assert not is_a_capture_announced()


def test_another_object_for_the_stream_can_end_the_capture(cuda, context):
    stream = cuda.Stream()
    cuda.ExternalStream(stream.ptr).begin_capture()
    with stream:
        cuda.alloc(8 * MEBIBYTE)
    graph = stream.end_capture()
    assert reserved_after_trim(context) >= 8 * MEBIBYTE
    del graph
    assert reserved_after_trim(context) == 0


def test_an_end_by_another_library_is_noticed_at_a_trim(cuda, pool):
    stream = cuda.Stream()
    stream.begin_capture()
    mock_cupy.end_capture(stream.ptr)
    pool.free_all_blocks()
    assert not is_a_capture_announced()


@pytest.mark.parametrize("begun_by", ["the runtime module", "another library"])
def test_a_capture_with_no_graph_object_keeps_memory_until_free_all_blocks(
    cuda, pool, context, begun_by
):
    is_seen = begun_by == "the runtime module"
    cuda.alloc(1)
    with cuda.Stream() as stream:
        (cuda.runtime.streamBeginCapture if is_seen else mock_cupy.begin_capture)(stream.ptr)
        cuda.alloc(8 * MEBIBYTE)
        assert is_a_capture_announced() == is_seen
        (cuda.runtime.streamEndCapture if is_seen else mock_cupy.end_capture)(stream.ptr)
    assert not is_a_capture_announced()
    assert reserved_after_trim(context) >= 8 * MEBIBYTE
    pool.free_all_blocks()
    assert context.stats().reserved_bytes == 0


def test_a_capture_that_is_open_at_the_install_is_announced(plain_cupy, context):
    with plain_cupy.cuda.Stream() as stream:
        stream.begin_capture()
        gpumem.cupy.install()
        assert is_a_capture_announced()
        plain_cupy.cuda.alloc(8 * MEBIBYTE)
        graph = stream.end_capture()
    assert not is_a_capture_announced()
    del graph
    assert reserved_after_trim(context) == 0
