"""PyTorch's CPU tensors and dtypes, and pinned memory to and from PyTorch and CuPy."""

import numpy
import pytest

import gpumem

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

SMALL_FLOATS = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
NUMBERS = f"bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 complex64 {SMALL_FLOATS}"


def bytes_of(tensor):
    return tensor.contiguous().view(torch.uint8).cpu().numpy().tobytes()


@pytest.mark.parametrize("name", NUMBERS.split())
def test_a_cpu_tensor_goes_up_and_comes_back(context, name):
    dtype = getattr(torch, name)
    grid = torch.tensor([[1, 2, 4], [8, 16, 32]]).to(dtype)
    for tensor in (grid, grid.T, grid[1], grid[:, ::2], grid[:1].expand(2, 3)):
        buffer, out = context.from_host(tensor), torch.empty(tensor.shape, dtype=dtype)
        buffer.read_into(out)
        assert buffer.dtype == dtype and bytes_of(out) == bytes_of(tensor)
    assert context.from_host(grid)[1, 2].item() == grid[1, 2].item()
    assert context.from_host(grid[:0]).shape == context.empty(grid[:0].shape, dtype).shape


def test_gradients_and_put_off_operations_do_not_change_the_values(context):
    weights = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    context.from_host(weights * 3).read_into(weights)
    assert weights.tolist() == [3, 3]
    conjugate = torch.tensor([1 + 2j]).conj()
    assert context.from_host(conjugate).item() == 1 - 2j
    assert context.from_host(conjugate.imag).item() == -2
    buffer = context.zeros(1, torch.complex64)
    with pytest.raises(gpumem.InvalidArgument):
        buffer.read_into(conjugate)
    buffer.fill(weights[0])
    assert buffer.item() == 3
    for odd in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(TypeError):
            context.from_host(odd)


@pytest.mark.parametrize("name", [*SMALL_FLOATS.split(), "float4_e2m1fn_x2", "complex32"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_small_float_goes_there_and_back(context, name, device):
    tensor = torch.arange(8, dtype=torch.uint8, device=device).view(getattr(torch, name))
    is_host = device == "cpu"
    buffer = context.from_host(tensor, kind="pinned") if is_host else context.from_dlpack(tensor)
    back = torch.from_dlpack(buffer)
    assert (back.dtype, back.shape, back.device) == (tensor.dtype, tensor.shape, tensor.device)
    assert bytes_of(back) == bytes(range(8))


def test_pytorch_shares_a_pinned_buffer_and_gives_it_back(context):
    buffer = context.empty(4, "float32", kind="pinned")
    buffer.fill(2, stream=context.stream())
    tensor = torch.from_dlpack(buffer)
    assert (tensor.data_ptr(), tensor.tolist()) == (buffer.address(), [2] * 4)
    context.from_dlpack(tensor).fill(3)
    assert tensor.tolist() == [3] * 4


@needs_gpu
def test_a_pinned_tensor_is_shared_after_its_download(context):
    tensor = torch.zeros(1 << 20, pin_memory=True)
    ones = torch.ones(1 << 20, device="cuda")
    torch.cuda._sleep(200_000_000)
    tensor.copy_(ones, non_blocking=True)
    buffer = context.from_dlpack(tensor)
    assert (buffer.kind, buffer.address()) == ("pinned", tensor.data_ptr())
    assert (buffer.to_numpy() == 1).all()
    assert context.from_host(tensor).shape == tensor.shape


@needs_gpu
def test_pytorch_shares_managed_memory_through_the_array_interface(context):
    buffer = context.from_host(numpy.arange(4.0), kind="managed")
    tensor = torch.as_tensor(buffer, device="cuda")
    assert (tensor.data_ptr(), tensor.tolist()) == (buffer.address(), [0, 1, 2, 3])


@needs_gpu
def test_cupy_is_told_how_to_share_a_pinned_buffer(context):
    cupy = pytest.importorskip("cupy")
    buffer = context.from_host(numpy.arange(4.0), kind="pinned")
    with pytest.raises(TypeError, match=r"cupy\.asarray"):
        cupy.from_dlpack(buffer)
    array = cupy.asarray(buffer)
    array += 1
    assert (array.data.ptr, buffer.to_numpy().tolist()) == (buffer.address(), [1, 2, 3, 4])


@needs_gpu
def test_cupys_pinned_arrays_and_records_are_shared(context):
    cupy, cupyx = pytest.importorskip("cupy"), pytest.importorskip("cupyx")
    host = cupyx.zeros_pinned(4, "int32")
    context.from_dlpack(host).fill(5)
    assert host.tolist() == [5] * 4
    record = numpy.dtype([("a", "i1"), ("b", "f8")], align=True)
    assert context.from_cuda_array(cupy.empty(3, record)).dtype == record
