"""Context.load_safetensors, on the safetensors library's own files and on damaged ones."""

import json
import os
import random
import re

import numpy
import pytest

import gpumem
from gpumem import _files, _safetensors

NAMES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
    float4_e2m1fn_x2"""


@pytest.fixture(scope="module", autouse=True)
def started_device():
    """A GPU would otherwise start its primary context for each test."""
    with gpumem.Context():
        yield


@pytest.fixture
def library():
    return pytest.importorskip("safetensors", minversion="0.8")


@pytest.fixture
def save(library):
    return pytest.importorskip("safetensors.numpy").save_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(dtype="U8", shape=(4,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def contents(buffers):
    return {name: bytes(buffer.to_bytes()) for name, buffer in buffers.items()}


def as_the_library_reads(library, data):
    return {name: bytes(found["data"]) for name, found in library.deserialize(data)}


def refusal(context, path):
    """The message. Nothing may be left, even while the traceback lives."""
    descriptors = len(os.listdir("/proc/self/fd"))
    with pytest.raises(gpumem.FileError) as caught:
        context.load_safetensors(path)
    assert context.stats().live_blocks == 0
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert len(str(caught.value)) < 1000
    return str(caught.value)


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_every_dtype_and_shape_that_the_library_writes_comes_back(context, library, path, kind):
    dice, arrays, specs, wanted = numpy.random.default_rng(1), {}, {}, {}
    for dtype in NAMES.split():
        for shape in [(), (0,), (3, 0, 2), (7,), (3, 1, 5), (70_001,)]:
            if shape or dtype != "float4_e2m1fn_x2":
                name, size = f"{dtype} {shape} é\n", context.empty(shape, dtype).nbytes
                array = arrays[name] = dice.integers(0, 256, size, "uint8")
                specs[name] = library.TensorSpec(
                    dtype=dtype, shape=shape, data_ptr=array.ctypes.data, data_len=size
                )
                wanted[name] = shape, dtype
    library.serialize_file(specs, path, metadata={"format": "pt"})

    loaded = context.load_safetensors(path, kind=kind, label="weights")
    assert {name: (each.shape, each.dtype.name) for name, each in loaded.items()} == wanted
    assert contents(loaded) == {name: array.tobytes() for name, array in arrays.items()}
    assert {(each.kind, each.label) for each in loaded.values() if each.size} == {(kind, "weights")}


def test_no_dtype_of_the_library_is_missing(library):
    with pytest.raises(library.SafetensorError) as caught:
        library.deserialize(file_of({"a": entry("?")}, bytes(4)))
    known = re.findall(r"`(\w+)`", str(caught.value))
    assert set(known) == {*_safetensors.DTYPES, *_safetensors._PACKED}


def test_a_saved_state_keeps_the_types_of_its_first_version():
    from gpumem.torch._files import _TYPES

    assert {
        "torch.bool": "BOOL",
        "torch.bfloat16": "BF16",
        "torch.float8_e4m3fn": "F8_E4M3",
        "torch.float8_e5m2": "F8_E5M2",
        **{f"torch.float{bits}": f"F{bits}" for bits in (16, 32, 64)},
        **{f"torch.int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
        **{f"torch.uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    } == _TYPES


@pytest.mark.parametrize("batch_bytes", [5, 1 << 30])
def test_odd_offsets_any_order_and_packed_types(context, library, path, monkeypatch, batch_bytes):
    monkeypatch.setattr(_files, "_BATCH_BYTES", batch_bytes)
    header = {
        "wide": entry("F64", [2], [3, 19]),
        "nothing": entry("F32", [0], [3, 3]),
        "six": entry("F6_E2M3", [2, 4], [19, 25]) | {"later": ["field"]},
        "__metadata__": None,
        "ragged six": entry("F6_E3M2", [2, 2], [28, 31]),
        "ragged four": entry("F4", [2, 3], [25, 28]),
        "": entry("U8", [3], [0, 3]),
    }
    path.write_bytes(data := file_of(header, bytes(range(31))))
    loaded = context.load_safetensors(path)
    assert contents(loaded) == as_the_library_reads(library, data)
    assert [(name, each.shape, each.dtype.name) for name, each in loaded.items()] == [
        ("wide", (2,), "float64"),
        ("nothing", (0,), "float32"),
        ("six", (2, 3), "uint8"),
        ("ragged six", (3,), "uint8"),
        ("ragged four", (3,), "float4_e2m1fn_x2"),
        ("", (3,), "uint8"),
    ]
    assert loaded["wide"].address() % 8 == 0


def test_a_checkpoint_can_be_loaded_into_a_region(context, save, path):
    save({"weight": numpy.arange(6, dtype="float32")}, path)
    region = context.region("model")
    weight = context.load_safetensors(path, region=region)["weight"]
    region.pause()
    with pytest.raises(gpumem.InvalidState, match='"model" is paused'):
        weight.write_from_file(path)
    region.resume()
    assert weight.to_numpy().tolist() == [0, 1, 2, 3, 4, 5]


def test_a_file_with_no_tensors_is_an_empty_dict(context, save, path):
    save({}, path)
    assert context.load_safetensors(str(path)) == {}


FOUR = bytes(4)
DAMAGED = {
    "an empty file": (b"", "cut short"),
    "half a length": (bytes(4), "cut short"),
    "a length past the end": (b"\xff" * 8 + b"{}", "not a safetensors file"),
    "a pointer": (b"version https://git-lfs.example/spec/v1\noid sha256:0\n", "git lfs pull"),
    "no header": (bytes(8), "not valid JSON"),
    "half a header": (file_of(b'{"a":{'), "not valid JSON"),
    "not UTF-8": (file_of(b'{"\xff":1}'), "not valid JSON"),
    "a list": (file_of([]), "not a JSON object"),
    "deep": (file_of(b'{"a":' + b"[" * 1_000_000), "nested too deeply"),
    "a long number": (file_of(b'{"a":' + b"9" * 1_000_000 + b"}"), "too large"),
    "a name twice": (file_of(b'{"a":{},"a":{}}'), "'a' comes twice"),
    "bad metadata": (file_of({"__metadata__": {"a": 1}}), "__metadata__"),
    "a number for a tensor": (file_of({"a" * 9999: 1}), "not a JSON object"),
    "no fields": (file_of({"a": {}}), "dtype"),
    "an unknown dtype": (file_of({"a": entry("F128")}, FOUR), "'F128'"),
    "a list for a dtype": (file_of({"a": entry(["U8"])}, FOUR), "dtype"),
    "a negative shape": (file_of({"a": entry(shape=[-2, -2])}, FOUR), "shape"),
    "a fraction": (file_of({"a": entry(shape=[4.0])}, FOUR), "shape"),
    "true": (file_of({"a": entry(shape=[4, True])}, FOUR), "shape"),
    "text for a shape": (file_of({"a": entry(shape="4")}, FOUR), "shape"),
    "a shape that wraps": (file_of({"a": entry(shape=[2**62 + 1, 4])}, FOUR), "too large"),
    "a vast empty shape": (file_of({"a": entry("U8", [0, 2**64], [0, 0])}), "too large"),
    "many axes": (file_of({"a": entry(shape=[4] + [1] * 64)}, FOUR), "limit is 64"),
    "half a byte": (file_of({"a": entry("F4", [], [0, 1])}, b"x"), "whole number"),
    "one offset": (file_of({"a": entry(offsets=[4])}, FOUR), "data_offsets"),
    "backwards": (file_of({"a": entry(offsets=[4, 0])}, FOUR), "needs 4 bytes"),
    "inside the header": (file_of({"a": entry(offsets=[-4, 0])}), "data_offsets"),
    "the wrong size": (file_of({"a": entry("F32")}, FOUR), "needs 16 bytes"),
    "an overlap": (file_of({"a": entry(), "b": entry()}, FOUR), "overlaps"),
    "a gap": (file_of({"a": entry(offsets=[1, 5])}, bytes(5)), "gap"),
    "cut short": (file_of({"a": entry()}, bytes(3)), "cut short"),
    "a petabyte": (file_of({"a": entry("U8", [2**50], [0, 2**50])}), "cut short"),
    "a tail": (file_of({"a": entry()}, bytes(5)), "after its last tensor"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_refused_with_the_reason(context, path, name):
    data, reason = DAMAGED[name]
    path.write_bytes(data)
    message = refusal(context, path)
    assert reason in message.removeprefix(f"cannot load {path}: ") and str(path) in message


def test_a_file_with_changed_bytes_loads_just_when_the_library_loads_it(context, library, path):
    if not gpumem.sim.is_active():
        pytest.skip("it is slow, and a GPU would show nothing more")
    header = {"a": entry("F16", [2, 1], [1, 5]), "b": entry("U8", [], [0, 1])}
    good, dice, accepted = file_of(header, b"12345"), random.Random(1), 0
    for _ in range(1500):
        data = bytearray(good)
        for _ in range(dice.choice([1, 1, 2])):
            data[dice.randrange(len(data))] = dice.choice(b'0125 ,:"[]{}.eIU\\\x00\xff')
        path.write_bytes(data)
        try:
            wanted = as_the_library_reads(library, bytes(data))
        except library.SafetensorError:
            refusal(context, path)
        else:
            assert contents(context.load_safetensors(path)) == wanted, data
            accepted += 1
    assert accepted > 50


def test_input_past_a_limit_is_refused(context, path, monkeypatch):
    index = path.with_suffix(".json")
    for each in (path, index):  # They are sparse, and are never read.
        each.write_bytes((100_000_001).to_bytes(8, "little"))
        os.truncate(each, 200_000_000)
        assert "limit is 100000000" in refusal(context, each)
    path.write_bytes(file_of(b'"data_offsets"' * 1_000_001))  # Neither of these is parsed.
    assert "limit is 1000000" in refusal(context, path)
    path.write_bytes(file_of(b"[]" * 4_000_001))
    assert "limit is 4000000" in refusal(context, path)
    monkeypatch.setattr(_safetensors, "MOST_TENSORS", 2)
    path.write_bytes(file_of(dict.fromkeys("abc")))
    index.write_text(json.dumps({"weight_map": dict.fromkeys("abc")}))
    for each in (path, index):
        assert "3 tensors, and the limit is 2" in refusal(context, each)


def test_what_is_no_file_is_refused(context, path):
    assert "No such file" in refusal(context, path)
    assert "no safetensors file" in refusal(context, path.parent)
    os.mkfifo(path)
    assert "not a regular file" in refusal(context, path)


def test_running_out_of_memory_leaks_nothing(save, path):
    save({name: numpy.zeros(3 << 20, "uint8") for name in "abc"}, path)
    with gpumem.Context(limit="8MiB") as context:
        with pytest.raises(gpumem.OutOfMemory) as caught:
            context.load_safetensors(path)
        assert caught.traceback and context.stats().live_blocks == 0


@pytest.mark.parametrize("change", ["replaced", "shrunk"])
def test_a_file_that_changes_after_its_header_is_read_is_refused(
    context, path, monkeypatch, change
):
    path.write_bytes(file_of({"a": entry()}, FOUR))
    (other := path.with_name("other")).write_bytes(file_of({"b": entry()}, FOUR))
    empty = context.empty

    def change_and_allocate(*arguments, **options):
        os.replace(other, path) if change == "replaced" else os.truncate(path, 9)
        return empty(*arguments, **options)

    monkeypatch.setattr(context, "empty", change_and_allocate)
    assert "changed while" in refusal(context, path)


def write_index(folder, places, name="model.safetensors.index.json"):
    (folder / name).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": places}))
    return folder / name


def byte(value):
    return numpy.uint8([value])


def test_an_index_decides_which_shard_each_tensor_comes_from(context, save, tmp_path):
    (tmp_path / "more").mkdir()
    save({"a": byte(1), "b": byte(9), "unlisted": byte(9)}, tmp_path / "1.safetensors")
    save({"b": byte(2), "c": byte(3)}, tmp_path / "more/2 é.safetensors")
    second = "more/2 é.safetensors"
    index = write_index(tmp_path, {"a": "./1.safetensors", "b": second, "c": second})
    for given in (index, tmp_path, f"{tmp_path}/"):
        assert contents(context.load_safetensors(given)) == {"a": b"\1", "b": b"\2", "c": b"\3"}


def test_a_cache_of_links_into_another_folder_loads(context, save, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    save({"a": byte(1)}, blobs / "0a1b")
    write_index(blobs, {"a": "model-1.safetensors"}, "2c3d")
    (snapshot / "model-1.safetensors").symlink_to("../../blobs/0a1b")
    (snapshot / "model.safetensors.index.json").symlink_to("../../blobs/2c3d")
    for given in (snapshot, *snapshot.iterdir()):
        assert contents(context.load_safetensors(given)) == {"a": b"\1"}


def test_a_shards_name_cannot_leave_the_folder(context, save, tmp_path):
    (folder := tmp_path / "model").mkdir()
    save({"a": byte(1)}, outside := tmp_path / "outside")
    for name in ("../outside", "x/../../outside", str(outside), "", ".", "a\0", "\ud800", 1, None):
        assert "inside its folder" in refusal(context, write_index(folder, {"a": name}))


def test_a_bad_index_or_shard_is_refused_before_any_memory_is_taken(context, save, tmp_path):
    save({"a": byte(1)}, tmp_path / "good")
    (tmp_path / "bad").write_bytes(bytes(9))
    for place, reason in [("good", "'b' is not in"), ("gone", "No such file"), ("bad", "JSON")]:
        assert reason in refusal(context, write_index(tmp_path, {"a": "good", "b": place}))
    assert "weight_map" in refusal(context, write_index(tmp_path, ["good"]))
    assert context.stats().peak_live_bytes == 0


def test_a_folder_must_leave_no_doubt(context, save, tmp_path):
    save({"a": byte(1)}, tmp_path / "first.safetensors")
    assert list(context.load_safetensors(tmp_path)) == ["a"]
    save({"b": byte(1)}, tmp_path / "second.safetensors")
    assert "'first.safetensors', 'second.safetensors'" in refusal(context, tmp_path)
    save({"c": byte(1)}, tmp_path / "model.safetensors")
    assert list(context.load_safetensors(tmp_path)) == ["c"]
