"""gpumem.torch.load_safetensors and move, on PyTorch's own allocator.

With no GPU, CPU tensors on the simulator's managed memory stand in for CUDA's.
"""

import collections
import copy
import runpy
import sys
from pathlib import Path

import pytest

import gpumem
from gpumem.torch import _borrowing, load_safetensors, move

torch = pytest.importorskip("torch")
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="PyTorch has no GPU")

EXAMPLE = Path(__file__).resolve().parents[3] / "docs/examples/torch_models.py"
DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn_x2"""
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(autouse=True)
def stand_in_for_a_gpu(monkeypatch):
    if HAS_GPU:
        yield
        return
    if not gpumem.sim.is_active():
        pytest.skip("needs a GPU or the simulator")
    buffers, real_empty = {}, _borrowing.empty

    def empty(shape, dtype, device):
        like = real_empty(shape, dtype, "cpu")
        if device.type == "cpu":
            return like
        buffer = context.empty(like.nbytes + 1, kind="managed")
        buffers[buffer.address()] = buffer
        storage = torch._C._construct_storage_from_data_pointer(
            buffer.address(), like.device, like.nbytes
        )
        return like.set_(storage, 0, shape)

    def device_of(tensor):
        is_dense = tensor.layout == torch.strided
        is_ours = is_dense and tensor.untyped_storage().data_ptr() in buffers
        return torch.device("cuda", 0) if is_ours else tensor.device

    monkeypatch.setattr(_borrowing, "empty", empty)
    monkeypatch.setattr(_borrowing, "device_of", device_of)
    monkeypatch.setattr(_borrowing, "wait_for_current_stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    with gpumem.Context() as context:
        yield


@pytest.fixture
def save():
    pytest.importorskip("safetensors", minversion="0.8")
    return pytest.importorskip("safetensors.torch").save_file


def place_of(tensor):
    return _borrowing.device_of(tensor).type


def bytes_of(tensor):
    if tensor.numel() == 0:
        return b""
    return tensor.detach().reshape(-1).view(torch.uint8).cpu().numpy().tobytes()


def facts_of(tensor):
    return type(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.requires_grad


def noise(shape, dtype):
    size = torch.Size(shape).numel() * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype)
    highest = 2 if dtype == torch.bool else 256
    return torch.randint(highest, (size,), dtype=torch.uint8).view(dtype).reshape(shape)


def every_kind_of_tensor():
    tensors = {"large": noise((9_000_001,), torch.float32)}
    for name in DTYPES.split():
        for shape in [(3, 5), (0, 2), (1,) if name == "float4_e2m1fn_x2" else ()]:
            tensors[f"{name} {shape}"] = noise(shape, getattr(torch, name))
    return tensors


def assert_same(found, wanted, place):
    assert found.keys() == wanted.keys()
    for name, tensor in found.items():
        assert (place_of(tensor), facts_of(tensor)) == (place, facts_of(wanted[name])), name
        is_equal = bytes_of(tensor) == bytes_of(wanted[name])
        assert is_equal, name


def test_every_dtype_that_the_library_saves_loads_into_a_storage_of_its_own(save, tmp_path):
    save(tensors := every_kind_of_tensor(), tmp_path / "model.safetensors")
    loaded = load_safetensors(tmp_path)
    assert_same(loaded, tensors, "cuda")
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in loaded.values())


def test_a_device_can_be_named_as_pytorch_names_it(save, tmp_path):
    save({"a": torch.ones(1)}, path := tmp_path / "file")
    for device in ("cuda", "cuda:0", 0, torch.device("cuda")):
        assert place_of(load_safetensors(path, device)["a"]) == "cuda"
        assert place_of(move(move(torch.ones(1), device), "cpu:0")) == "cpu"
    with pytest.raises(ValueError, match="CUDA device"):
        load_safetensors(path, "cpu")
    with pytest.raises(ValueError, match="meta"):
        move(torch.ones(1), "meta")


def test_every_dtype_moves_both_ways():
    tensors = every_kind_of_tensor()
    assert_same(there := move(tensors, "cuda"), tensors, "cuda")
    assert_same(move(there, "cpu"), tensors, "cpu")
    assert all(place_of(each) == "cpu" for each in tensors.values())


def test_a_state_keeps_its_structure_views_and_ties():
    grid, number = torch.arange(24.0).reshape(4, 6), torch.tensor([1 + 2j])
    state = collections.OrderedDict(
        views=[grid, grid.T, grid[1:, ::2], grid[2].expand(3, 6), grid.view(torch.int32)],
        pair=Pair(torch.nn.Parameter(grid), (grid, "text", None)),
        lazy=[number.conj(), number.conj().imag, torch.ones(2, requires_grad=True)],
    )
    state["again"], state["itself"], state._metadata = state["views"], state, {"version": 2}
    moved = state
    for place in ("cuda", "cpu"):
        moved = move(moved, place)
        assert type(moved) is type(state) and moved._metadata == {"version": 2}
        assert moved["itself"] is moved and moved["again"] is moved["views"]
        assert moved["pair"].second[0] is moved["views"][0]
        assert moved["pair"].second[1:] == ("text", None)
        found, wanted = ([*of["views"], of["pair"].first, *of["lazy"]] for of in (moved, state))
        for new, old in zip(found, wanted, strict=True):
            assert (place_of(new), facts_of(new)) == (place, facts_of(old))
            assert torch.equal(new.cpu(), old)
        storages = {each.untyped_storage().data_ptr() for each in found[:6]}
        assert len(storages) == 1 and storages != {grid.data_ptr()}
        assert move(moved, place)["views"][1] is moved["views"][1]


def tied_model():
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3)), torch.nn.BatchNorm1d(4))
    model[1].weight = model[0].weight
    model[2].bias = torch.nn.Parameter(model[2].weight.detach()[1], requires_grad=False)
    model.register_buffer("mean", model[3].running_mean)
    model(torch.rand(5, 4)).square().sum().backward()
    return model


@pytest.mark.parametrize("swaps", [False, True], ids=["by data", "by swapping"])
def test_a_module_moves_in_place_with_its_ties_and_gradients(swaps, request):
    request.addfinalizer(lambda: torch.__future__.set_swap_module_params_on_conversion(False))
    torch.__future__.set_swap_module_params_on_conversion(swaps)
    model = tied_model()
    weight, gradient = model[0].weight, model[0].weight.grad.clone()
    before = copy.deepcopy(model.state_dict())
    for place in ("cuda", "cpu"):
        moved = move({"weight": weight, "models": [model, model[0]]}, place)
        assert moved["models"][0] is model
        assert moved["weight"] is model[0].weight is model[1].weight is weight
        assert_same(model.state_dict(), before, place)
        assert model.mean is model[3].running_mean
        assert model[2].bias.data_ptr() == model[2].weight[1].data_ptr()
        assert weight.requires_grad and not model[2].bias.requires_grad
        assert place_of(weight.grad) == place and torch.equal(weight.grad.cpu(), gradient)


def test_a_module_stays_as_it_was_if_a_part_cannot_be_moved(monkeypatch):
    model, released = tied_model(), torch.ones(3)
    released.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="released"):
        move([model, released], "cuda")
    optimizer = object.__new__(torch.optim.SGD)  # Its constructor takes seconds of imports.
    with pytest.raises(TypeError, match="state_dict"):
        move([model, optimizer], "cuda")

    made, empty = [], _borrowing.empty

    def run_out_at_the_fifth(shape, dtype, device):
        if shape == (0,):
            return empty(shape, dtype, device)
        if len(made) == 4:
            raise torch.OutOfMemoryError
        tensor = empty(shape, dtype, device)
        made.append(torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage()))
        return tensor

    monkeypatch.setattr(_borrowing, "empty", run_out_at_the_fifth)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        move(model, "cuda")
    assert caught.traceback and [each.expired() for each in made] == [True] * 4
    assert {place_of(each) for each in model.state_dict().values()} == {"cpu"}


def test_a_subclass_is_moved_by_its_own_method():
    class Packed(torch.nn.Parameter):
        def to(self, device):
            asked.append(device)
            return torch.tensor([7.0])

    asked, model = [], torch.nn.Module()
    model.weight = Packed(torch.ones(1))
    assert move(model, "cuda").weight.item() == 7 and asked == [torch.device("cuda", 0)]


def test_the_example_loads_and_moves_its_layer(save, tmp_path, monkeypatch, capsys):
    save({"weight": torch.ones(2, 4), "bias": torch.tensor([1.0, 2.0])}, tmp_path / "file")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "file")])
    runpy.run_path(str(EXAMPLE))
    assert capsys.readouterr().out == "[5.0, 6.0]\n"


@needs_gpu
def test_sparse_and_pinned_tensors_move():
    dense = torch.eye(1000)
    moved = move([dense.to_sparse(), dense.pin_memory()], "cuda")
    assert moved[0].is_sparse and all(each.is_cuda for each in moved)
    assert all(torch.equal(each.to_dense(), dense) for each in move(moved, "cpu"))


@needs_gpu
@pytest.mark.parametrize("on_own_stream", [False, True])
def test_the_copies_come_after_the_work_on_the_current_stream(save, tmp_path, on_own_stream):
    ones = torch.ones(1 << 20)
    save({"a": ones}, tmp_path / "file")

    def slowly_filled():
        tensor = torch.zeros_like(ones, device="cuda")
        torch.cuda._sleep(100_000_000)
        return tensor.fill_(2)

    with torch.cuda.stream(torch.cuda.Stream() if on_own_stream else None):
        for _ in range(2):  # The first round loads kernels, which waits for the device.
            assert move(slowly_filled(), "cpu").unique().tolist() == [2]
            for upload in (lambda: move(ones, 0), lambda: load_safetensors(tmp_path / "file")["a"]):
                slowly_filled()  # Its memory is free again, with the fill still to come.
                assert upload().cpu().unique().tolist() == [1]
