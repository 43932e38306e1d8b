"""PyTorch's CPU tensors and dtypes, pinned memory in DLPack, and DLPack's small floats."""

import gc
import sys
import weakref

import numpy as np
import pytest
from stand_ins import (
    CPU,
    CUDA,
    PADDED,
    PINNED,
    Producer,
    Tensor,
    TorchDType,
    header_of,
    relabelled,
)

import gpumem

BFLOAT = 4
GRID = np.arange(12, dtype="int16").reshape(3, 4)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool", "float8_e5m2fnuz", "complex32"])
def test_a_dtype_of_pytorch_names_a_type(context, name, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)  # An import would fail.
    for given in (TorchDType(name), f"torch.{name}"):
        buffer = context.zeros(2, dtype=given)
        assert buffer.dtype == name and buffer.dtype == given
        assert context.zeros(8).view(given).dtype == name
    with pytest.raises(TypeError, match=r"qint8.*uint8"):
        context.zeros(2, TorchDType("qint8"))


@pytest.mark.parametrize("kind", [Producer, Tensor])
@pytest.mark.parametrize(
    "array", [GRID, GRID.T, GRID[1:], GRID[::-1, ::2], GRID[:0], GRID[1, 1, ...]]
)
def test_a_bfloat16_tensor_of_any_layout_goes_up_and_comes_back(context, kind, array):
    buffer, out = context.from_host(kind(array, code=BFLOAT)), np.zeros(array.shape, "int16")
    assert (buffer.shape, buffer.dtype) == (array.shape, "bfloat16")
    buffer.read_into(kind(out, code=BFLOAT))
    assert out.tolist() == array.tolist()


def test_a_gradient_is_left_behind_and_a_put_off_negation_is_made(context):
    buffer, out = context.from_host(Tensor(GRID, requires_grad=True)), np.zeros_like(GRID)
    buffer.read_into(Tensor(out, requires_grad=True))
    assert out.tolist() == GRID.tolist()
    buffer.write(Tensor(GRID, negated=True))
    buffer[0] = Tensor(np.array(5), requires_grad=True)
    assert buffer.to_numpy().tolist() == [[5] * 4, *(-GRID[1:]).tolist()]


def test_a_tensor_that_cannot_be_written_in_place_is_refused(context):
    buffer, out = context.from_host(GRID), np.zeros((3, 8), "int16")
    for tensor in (Tensor(out[:, ::2]), Producer(out[:, ::2]), Tensor(GRID, negated=True)):
        with pytest.raises(gpumem.InvalidArgument, match="contiguous"):
            buffer.read_into(tensor)
    with pytest.raises(gpumem.ReadOnly):
        buffer.read_into(Producer(GRID.copy(), flags=1))
    with pytest.raises(TypeError, match="bfloat16"):
        buffer.read_into(Tensor(GRID.copy(), code=BFLOAT))
    with pytest.raises(TypeError, match="from_dlpack"):
        context.from_host(Producer(GRID, CUDA))


def test_a_tensor_serves_wherever_a_host_array_does(context):
    buffer, outs = context.from_host(GRID), [np.zeros_like(GRID) for _ in range(3)]
    gpumem.copy_batch([(Tensor(outs[0]), buffer)])
    gpumem.copy_pitched(Tensor(outs[1]), buffer, width=8, height=3)
    buffer.rescue_into(Tensor(outs[2]))
    assert [out.tolist() for out in outs] == [GRID.tolist()] * 3


def test_a_registered_tensor_lives_until_it_is_unpinned(context):
    host = np.zeros(1 << 16, "int16")
    buffer, alive = context.register(Tensor(host, code=BFLOAT)), weakref.ref(host)
    del host
    buffer.fill(1)
    assert (alive() == 0x3F80).all()
    buffer.close()
    context.wait()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("claimed", [CPU, PINNED, "nothing, as a bare capsule"])
def test_pinned_memory_is_taken_though_its_capsule_says_cpu(context, claimed):
    host = context.from_host(GRID, kind="pinned").as_numpy()
    producer = Producer(host, claimed) if claimed in (CPU, PINNED) else host.__dlpack__()
    shared = context.from_dlpack(producer)
    shared.fill(3)
    assert shared.kind == "pinned" and (host == 3).all()
    for pageable in (GRID, GRID.__dlpack__(), GRID[:0]):
        with pytest.raises(BufferError, match=r"from_host.*register"):
            context.from_dlpack(pageable)


def test_pinned_memory_is_given_as_the_cpus_to_a_consumer_that_names_no_stream(context):
    buffer = context.zeros(4, kind="pinned")

    def device_type(**arguments):
        return header_of(buffer.__dlpack__(max_version=(1, 0), **arguments)).device_type

    assert device_type() == device_type(copy=True) == CPU
    assert device_type(stream=1) == device_type(dl_device=(PINNED, 0)) == PINNED
    assert buffer.__dlpack_device__() == (PINNED, 0)
    assert "cupy.asarray" in f"{buffer.__dlpack_device__()[0]}"  # as CuPy's refusal quotes it
    assert context.from_dlpack(context.empty(0, kind="pinned").__dlpack__()).shape == (0,)


@pytest.mark.parametrize(
    ("name", "code", "bits", "lanes", "flags"),
    [
        ("float8_e3m4", 7, 8, 1, 0),
        ("float8_e4m3", 8, 8, 1, 0),
        ("float8_e4m3b11fnuz", 9, 8, 1, 0),
        ("float8_e4m3fn", 10, 8, 1, 0),
        ("float8_e4m3fnuz", 11, 8, 1, 0),
        ("float8_e5m2", 12, 8, 1, 0),
        ("float8_e5m2fnuz", 13, 8, 1, 0),
        ("float8_e8m0fnu", 14, 8, 1, 0),
        ("float6_e2m3fn", 15, 6, 1, PADDED),
        ("float6_e3m2fn", 16, 6, 1, PADDED),
        ("float4_e2m1fn", 17, 4, 1, PADDED),
        ("float4_e2m1fn_x2", 17, 4, 2, 0),
    ],
)
def test_a_small_float_is_carried_under_dlpack_1_1(context, name, code, bits, lanes, flags):
    capsule = context.from_host(b"\1\2\3").__dlpack__(max_version=(1, 0))
    taken = context.from_dlpack(relabelled(capsule, code=code, bits=bits, lanes=lanes, flags=flags))
    assert (taken.dtype, taken.shape, taken.to_bytes()) == (name, (3,), b"\1\2\3")
    for version in ((1, 0), (1, 1), (2, 0)):  # PyTorch asks for 1.0, and reads these types.
        given = header_of(taken.__dlpack__(max_version=version))
        assert (given.major, given.minor, given.flags, given.shape[0]) == (1, 1, flags, 3)
        assert (given.code, given.bits, given.lanes) == (code, bits, lanes)
    if flags:
        with pytest.raises(BufferError, match="uint8"):
            taken.__dlpack__()


def test_an_older_type_stays_under_dlpack_1_0(context):
    given = header_of(context.empty(1, "bfloat16").__dlpack__(max_version=(1, 0)))
    assert (given.major, given.minor) == (1, 0)


def test_packed_4_bit_floats_keep_their_shape_there_and_back(context):
    def packed(*shape, code=17, bits=4):
        capsule = context.from_host(bytes(range(12))).reshape(shape).__dlpack__(max_version=(1, 0))
        return relabelled(capsule, code=code, bits=bits)

    taken = context.from_dlpack(packed(3, 4))
    assert (taken.shape, taken[2].to_bytes()) == ((3, 2), b"\4\5")
    given = header_of(taken.__dlpack__(max_version=(1, 1)))
    assert (given.shape[:2], given.strides[:2], given.bits, given.lanes) == ([3, 4], [4, 1], 4, 1)
    with pytest.raises(BufferError, match="even"):
        context.from_dlpack(packed(4, 3))
    with pytest.raises(BufferError, match="uint8"):
        context.from_dlpack(packed(3, 4, code=15, bits=6))
