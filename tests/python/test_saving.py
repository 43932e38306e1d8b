"""`gpumem run --save`, and the files that it writes."""

import json
import struct
from pathlib import Path

import pytest
from keeper_rig import program, run, tool

numpy = pytest.importorskip("numpy")

SAMPLE = Path(__file__).resolve().parents[1] / "data" / "saved-1.safetensors"
TYPES = {"U8": "u1", "I16": "<i2", "F32": "<f4", "F64": "<f8", "BOOL": "?"}
MODEL = """
    import numpy
    buffers = {
        "flags": context.from_host(numpy.array([True, False, True])),
        "weight": context.from_host(numpy.arange(6, dtype="float32").reshape(2, 3)),
        "none": context.empty((0, 2), "int16"),
        "scalar": context.from_host(numpy.float64(0.5)),
        "complex": context.from_host(numpy.array([1j], dtype="complex64")),
    }
    state = context.keep("model", buffers, step=6)
    with state.update():
        buffers["weight"][1].fill(9)
        state.host_values = b"seven"
    state.close()
"""


def read(path):
    """As the format's description has it, with no gap and no byte to spare."""
    content = path.read_bytes()
    (size,) = struct.unpack("<Q", content[:8])
    header, data = json.loads(content[8 : 8 + size]), content[8 + size :]
    facts, tensors, end = header.pop("__metadata__"), {}, 0
    for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, dtype = end, numpy.dtype(TYPES[entry["dtype"]])
        assert entry["data_offsets"][0] == start
        assert (8 + size + start) % dtype.itemsize == 0
        end = entry["data_offsets"][1]
        tensors[key] = numpy.frombuffer(data[start:end], dtype).reshape(entry["shape"]).tolist()
    assert end == len(data)
    return facts, tensors


def test_the_last_failed_try_is_saved_as_in_the_sample(tmp_path):
    folder = tmp_path / "new" / "folder"
    result = run([*tool("--restarts", 1, "--save", folder), *program(MODEL + "    sys.exit(3)")], 3)
    assert result.stderr.endswith(f'saved "model" at step 7 as {folder}/model.safetensors\n')
    (file,) = folder.iterdir()
    facts, tensors = read(file)
    assert (facts["gpumem.step"], bytes.fromhex(facts["gpumem.host_values"])) == ("7", b"seven")
    assert tensors == {
        "flags": [True, False, True],
        "weight": [[0, 1, 2], [9, 9, 9]],
        "none": [],
        "scalar": 0.5,
        "complex": [list(struct.pack("<2f", 0, 1))],
    }
    assert file.read_bytes() == SAMPLE.read_bytes()


def test_the_safetensors_package_opens_the_sample():
    tensors = pytest.importorskip("safetensors.numpy").load_file(SAMPLE)
    assert {key: each.tolist() for key, each in tensors.items()} == read(SAMPLE)[1]


def test_a_run_that_is_asked_to_stop_is_saved_and_not_restarted(tmp_path):
    code = MODEL + "    os.kill(os.getppid(), signal.SIGTERM); os.kill(os.getpid(), signal.SIGTERM)"
    assert "restart" not in run(
        [*tool("--restarts", 3, "--save", tmp_path), *program(code)], -15
    ).stderr.replace(str(tmp_path), "")
    assert (tmp_path / "model.safetensors").read_bytes() == SAMPLE.read_bytes()


def test_a_clean_exit_saves_nothing(tmp_path):
    assert run([*tool("--save", tmp_path), *program(MODEL)], 0).stderr == ""
    assert list(tmp_path.iterdir()) == []


def test_torn_state_and_a_full_disk_leave_no_file_and_spoil_no_other(tmp_path):
    code = """
        context.zeros(4 << 20, "uint8").keep("large")
        context.zeros(2, "int16").keep("small")
        context.keep("torn", context.zeros(4)).begin_update()
        context.wait()
        import resource
        resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        die()
    """
    (tmp_path / "large.safetensors").write_text("earlier")
    errors = run([*tool("--save", tmp_path), *program(code)], -9).stderr
    assert '"large" is not saved: cannot write' in errors
    assert '"torn" is not saved: "torn" is torn' in errors
    assert sorted(file.stem for file in tmp_path.iterdir()) == ["large", "small"]
    assert (tmp_path / "large.safetensors").read_text() == "earlier"
    assert read(tmp_path / "small.safetensors")[1] == {"small": [0, 0]}


def test_any_name_stays_text_and_stays_in_the_folder(tmp_path):
    names = ["../up", "a/b", "a%2fb", '"\n\\', "__metadata__", "/" * 255, "/" * 254, "é" * 127]
    code = f"""
        for index, name in enumerate({names!r}):
            context.from_host(bytes([index])).keep(name)
        sys.exit(1)
    """
    errors = run([*tool("--save", tmp_path / "in"), *program(code)], 1).stderr
    assert len(errors.splitlines()) == len(names)
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
    saved = [read(file) for file in (tmp_path / "in").iterdir()]
    found = {facts["gpumem.name"]: list(tensors.values()) for facts, tensors in saved}
    assert found == {name: [[index]] for index, name in enumerate(names)}


def test_strides_are_undone_and_metadata_that_does_not_fit_gives_bytes(tmp_path):
    layouts = [
        '{"dtype": "uint8", "shape": [3, 2], "strides": [1, 3]}',
        '{"shape":[2,2],"strides":[0,2],"dtype":"int16"}',
        '{"dtype": "int16", "shape": [4]}',
        '{"dtype": "uint8", "shape": [6], "strides": [2]}',
        '{"dtype": "uint8", "shape": [2, 3], "strides": [3]}',
        '{"dtype": "uint8", "shape": [4294967296, 4294967296, 6]}',
        '{"dtype": "uint8", "shape": [-6',
    ]
    code = f"""
        from gpumem import _keeping
        buffer = context.from_host(bytes([1, 0, 2, 0, 3, 0]))
        items = [_keeping.item("", each.encode(), buffer=buffer.handle) for each in {layouts!r}]
        _keeping.keep_items(context, "state", items, 0, b"")
        sys.exit(1)
    """
    run([*tool("--save", tmp_path), *program(code)], 1)
    tensors = read(tmp_path / "state.safetensors")[1]
    assert tensors.pop("#0") == [[1, 0], [0, 3], [2, 0]]
    assert tensors.pop("#1") == [[1, 3], [1, 3]]
    assert list(tensors.values()) == [[1, 0, 2, 0, 3, 0]] * 5
