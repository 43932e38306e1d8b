"""gpumem.torch.rescue on CPU tensors that point into the pool, so any build of PyTorch will do."""

import collections
import ctypes
import io

import pytest

import gpumem
from gpumem import _native
from gpumem._resource import create
from gpumem.torch import _cuda, rescue

torch = pytest.importorskip("torch")

Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def upload(monkeypatch):
    """Gives a tensor like its argument, whose bytes are in device memory."""
    library, buffers, addresses = _native.library(), [], set()

    def upload(tensor, address=None):
        storage = tensor.untyped_storage()
        if address is None:
            source = ctypes.c_void_p(storage.data_ptr())
            buffers.append(
                create(library.gpumem_buffer_from_host, context.handle, source, len(storage), None)
            )
            address = create(library.gpumem_buffer_get_address, buffers[-1])
        addresses.add(address)
        remote = torch._C._construct_storage_from_data_pointer(address, tensor.device, len(storage))
        return tensor.new_empty(0).set_(
            remote, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    def is_on_device(tensor):
        is_plain = tensor.layout == torch.strided and not tensor.is_nested
        return not is_plain or tensor.untyped_storage().data_ptr() in {0, *addresses}

    monkeypatch.setattr(_cuda, "is_on_device", is_on_device)
    monkeypatch.setattr(_cuda, "device_of", lambda tensor: 0)
    monkeypatch.setattr(_cuda, "finish_work", lambda device: None)
    with gpumem.Context() as context:
        yield upload
        for buffer in buffers:
            _native.check(library.gpumem_buffer_free(buffer))


def test_containers_keep_their_types_and_the_result_can_be_saved(upload):
    weights, on_host = torch.randn(3, 4), torch.ones(2)
    model = collections.OrderedDict(weight=torch.nn.Parameter(upload(weights)))
    model._metadata = {"": {"version": 2}}
    state = {"model": model, "more": [Pair(model["weight"], on_host), (torch.Size([2]), "text")]}
    saved = rescue(state)
    assert type(saved["model"]) is collections.OrderedDict
    assert saved["model"]._metadata == model._metadata
    assert type(saved["model"]["weight"]) is torch.nn.Parameter
    assert saved["model"]["weight"].requires_grad
    assert saved["more"][0].first is saved["model"]["weight"] is not model["weight"]
    assert saved["more"][0].second is on_host
    assert saved["more"][1] == (torch.Size([2]), "text")
    file = io.BytesIO()
    torch.save(saved["model"], file)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()))["weight"], weights)


def test_views_keep_their_layout_and_share_their_storage(upload):
    def views(base):
        return [
            base,
            base[1:, ::2].t(),
            base[2, 3],
            base[0].expand(5, 6),
            base.conj(),
            base.conj().imag,
            base[:0],
        ]

    values = torch.randn(4, 6, dtype=torch.complex64)
    saved = rescue(views(upload(values)))
    for got, expected in zip(saved, views(values), strict=True):
        assert torch.equal(got, expected)
        assert (got.stride(), got.storage_offset()) == (
            expected.stride(),
            expected.storage_offset(),
        )
    assert len({each.untyped_storage().data_ptr() for each in saved}) == 1


def test_each_dtype_keeps_its_bits(upload):
    bits = torch.randint(2, (64,), dtype=torch.uint8)
    names = (
        "bool",
        "int64",
        "uint16",
        "bfloat16",
        "float8_e4m3fn",
        "float4_e2m1fn_x2",
        "complex128",
    )
    dtypes = [getattr(torch, name) for name in names]
    saved = rescue([upload(bits).view(dtype) for dtype in dtypes])
    assert [each.dtype for each in saved] == dtypes
    assert all(torch.equal(each.view(torch.uint8), bits) for each in saved)


def test_empty_tensors_need_no_reading(upload):
    assert rescue([torch.empty(0, 3)])[0].shape == (0, 3)


def test_a_failure_names_the_tensor(upload):
    state = {"good": upload(torch.ones(4)), "bad": [upload(torch.ones(4), address=4096)]}
    with pytest.raises(gpumem.NotFound, match=r"^cannot rescue state\['bad'\]\[0\]: "):
        rescue(state)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_rescued_is_refused_by_name(upload):
    released = torch.ones(4)
    released.untyped_storage().resize_(0)
    for value, reason in (
        (torch.eye(2).to_sparse(), "is a torch.sparse_coo tensor"),
        (torch.nested.nested_tensor([torch.ones(1)]), "is a nested tensor"),
        (torch.nn.Linear(1, 1), "is a Linear: pass its state_dict"),
        (released, "cannot be rescued: its storage has been released"),
    ):
        with pytest.raises(TypeError, match=rf"^state\['item'\] {reason}"):
            rescue({"item": value})
