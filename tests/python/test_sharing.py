"""Buffers that pass between processes."""

import copy
import multiprocessing
import os
import pickle
import signal
import socket
import threading
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest

import gpumem
from gpumem import _native, _sharing

SPAWNING = multiprocessing.get_context("spawn")
PATIENCE = 60


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with near, far:
        yield near, far


def live_bytes(context):
    context.wait()
    return context.stats().live_bytes


@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        "bool",
        "complex128",
        "U3",
        "datetime64[ms]",
        [("a'\"é", "i2"), ("inner", [("b", "f8", (2, 3))])],
        numpy.dtype([("small", "u1"), ("wide", "f8")], align=True),
        numpy.dtype((numpy.record, [("x", "i4")])),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(), (0, 4), (2, 3)])
def test_shape_and_dtype_come_along(context, ends, dtype, shape):
    array = numpy.ones(shape, dtype)
    context.from_host(array, label="weights").send(ends[0])
    received = context.receive(ends[1])
    assert (received.shape, received.dtype) == (shape, array.dtype)
    assert (received.label, received.ownership, received.read_only) == (
        "weights",
        "received",
        False,
    )
    assert (received.to_numpy() == array).all()


def test_a_view_arrives_as_the_same_memory_and_read_only_if_so_sent(context, ends):
    buffer = context.zeros((4, 2), "bfloat16", own_pages=True)
    buffer[1:3].send(ends[0].fileno())
    buffer[2].send(ends[0], read_only=True)
    rows, row = context.receive(ends[1].fileno()), context.receive(ends[1])
    rows.fill(1.5)
    assert (rows.dtype, row[0].item(), buffer[0, 0].item()) == ("bfloat16", 1.5, 0)
    with pytest.raises(gpumem.ReadOnly):
        row.fill(0)


def test_each_way_of_allocating_can_ask_for_pages_of_its_own(context):
    for buffer in (
        context.empty(3, own_pages=True),
        context.zeros(3, own_pages=True),
        context.from_host(bytes(3), own_pages=True),
    ):
        assert buffer.address() % 2**21 == 0
        assert not context.borrow(buffer.address(), 2**21).to_numpy().any()


def test_a_pointer_arrives_as_bytes_and_is_held(context, ends):
    address = context.alloc_pointer(6)
    context.borrow(address, 6).write(b"frames")
    gpumem.send_pointer(address, ends[0], read_only=True)
    gpumem.free_pointer(address)
    with context.receive(ends[1]) as received:
        assert (received.to_bytes(), received.dtype, received.read_only) == (b"frames", "u1", True)
        assert live_bytes(context) == 6
    assert live_bytes(context) == 0


def test_a_ticket_is_good_until_its_pointer_is_freed_and_let_go(context):
    address = context.alloc_pointer(6)
    context.borrow(address, 6).write(b"frames")
    ticket = gpumem.offer_pointer(address)
    assert type(ticket) is bytes
    with context.fetch(ticket, device_ordered=True, timeout=20):
        gpumem.free_pointer(address)
        with context.fetch(bytearray(ticket)) as fetched:
            assert fetched.to_bytes() == b"frames"
    assert live_bytes(context) == 0
    with pytest.raises(gpumem.NotFound, match="has freed"):
        context.fetch(ticket)
    with pytest.raises(TypeError):
        context.fetch(48)


def send_with_metadata(buffer, end, metadata):
    options = _sharing.send_options(end, False, None, metadata)
    _native.check(_native.library().gpumem_buffer_send(buffer.handle, end.fileno(), options))


@pytest.mark.parametrize("metadata", [b"", b"\xff\0", b"[1]", b'{"shape": [8]}', b"[" * 60000])
def test_other_metadata_gives_plain_bytes(context, ends, metadata):
    send_with_metadata(context.zeros(8), ends[0], metadata)
    received = context.receive(ends[1])
    assert (received.shape, received.dtype) == ((8,), "uint8")


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        ('"float32"', "[3]"),
        ('"float32"', "[-2]"),
        ('"float32"', "[2.0]"),
        ('"uint8"', '"8B"'),
        ('"float33"', "[2]"),
        ('"object"', "[1]"),
        ("\"[print('run')]\"", "[1]"),
        ('"{"', "[1]"),
        ("null", "[1]"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused_and_holds_nothing(context, ends, dtype, shape):
    send_with_metadata(context.zeros(8), ends[0], f'{{"dtype":{dtype},"shape":{shape}}}'.encode())
    with pytest.raises(gpumem.InvalidMessage, match="shape and dtype") as refusal:
        context.receive(ends[1])
    assert live_bytes(context) == 0, refusal


def test_the_sockets_timeout_holds_for_the_socket_alone(context, kernel, ends):
    for end in ends:
        end.setblocking(False)
    with pytest.raises(TimeoutError):
        context.receive(ends[1])
    with pytest.raises(gpumem.Timeout):
        context.receive(ends[1].fileno(), timeout=0.001)
    buffer = context.zeros(4, "uint32")
    kernel("spin")(numpy.uint64(20_000_000))
    kernel("set_words")(buffer, numpy.uint32(4), numpy.uint32(7))
    buffer.send(ends[0])
    assert context.receive(ends[1]).to_numpy().tolist() == [7] * 4

    ends[0].close()
    with pytest.raises(ConnectionError):
        context.receive(ends[1])
    with pytest.raises(gpumem.InvalidArgument, match="not a Unix socket"):
        buffer.send(ends[0])
    with pytest.raises(TypeError, match="socket"):
        buffer.send("/run/frames")


def test_ctrl_c_ends_a_wait_for_a_message_or_a_turn(context, ends):
    paired = context.zeros(4).send_paired(ends[0])
    for wait in (lambda: context.receive(ends[0]), paired.take_over):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait()


def test_plain_pickle_and_copy_still_raise(context):
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(TypeError, match="cannot be pickled"):
            duplicate(context.zeros(4))
    with pytest.raises(gpumem.Unsupported, match="pinned"):
        ForkingPickler.dumps(context.zeros(4, kind="pinned"))


def serve(argument, queue, pipe):
    argument.fill(1)
    queue.get(timeout=PATIENCE)["nested"][0].fill(2)
    piped = pipe.recv()
    pipe.send([piped, piped.context.from_host(numpy.arange(3))])

    frame = piped.context.receive(pipe)
    frame.fill(4)
    frame.hand_over(wait=False)
    frame.take_over()
    pipe.send(frame[0].item())
    pipe.send(piped)
    pipe.recv()


def test_buffers_go_through_arguments_queues_and_pipes_and_outlast_a_killed_process(context):
    rows = context.zeros((4, 5), "float32")
    queue, (pipe, far) = SPAWNING.Queue(), SPAWNING.Pipe()
    worker = SPAWNING.Process(target=serve, args=(rows[0], queue, far), daemon=True)
    worker.start()
    far.close()
    queue.put({"nested": [rows[1]]})
    pipe.send(rows[2])
    returned, made = pipe.recv()
    returned.fill(3)
    returned.close()

    frame = rows[3].send_paired(pipe)
    frame.take_over(PATIENCE)
    assert rows.to_numpy().tolist() == [[value] * 5 for value in (1, 2, 3, 4)]
    frame.fill(5)
    frame.hand_over()
    assert pipe.recv() == 5
    unfetched = pipe.recv_bytes()

    worker.kill()
    with pytest.raises(gpumem.Disconnected):
        frame.take_over(PATIENCE)
    worker.join()
    with pytest.raises(gpumem.Disconnected, match="sender has ended"):
        pickle.loads(unfetched)
    assert made.to_numpy().tolist() == [0, 1, 2]
    frame.close()
    rows.close()
    queue.close()
    queue.join_thread()
    assert live_bytes(context) == 0
