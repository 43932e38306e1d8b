"""Snapshots, memory history, trace hooks and segment statistics, in PyTorch's own forms."""

import pickle
import subprocess
import sys

import pytest
from torch_rig import MEBIBYTE, block, torch

import gpumem

pytest_plugins = ["torch_rig"]


@pytest.fixture
def history():
    torch.cuda.memory._record_memory_history(stacks="python")
    yield
    torch.cuda.memory._record_memory_history(None)


def blocks_of(segments):
    return {each["address"]: each for segment in segments for each in segment["blocks"]}


def make_activations():
    return block(24)


def test_a_snapshot_covers_the_reserved_memory_and_agrees_with_the_statistics():
    tensors = [block(size) for size in (1, 30, 5, 200, 7)] + [torch.ones(3, device="cuda")]
    del tensors[1:4:2]
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensors.append(block(40))
    segments, stats = torch.cuda.memory_snapshot(), torch.cuda.memory_stats()

    blocks = blocks_of(segments)
    for tensor in tensors:
        assert blocks[tensor.data_ptr()]["state"] == "active_allocated"
        assert blocks[tensor.data_ptr()]["requested_size"] == tensor.nbytes
    for segment in segments:
        assert sum(each["size"] for each in segment["blocks"]) == segment["total_size"]
    assert sum(segment["total_size"] for segment in segments) == torch.cuda.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.cuda.memory_allocated()
    assert stats["segment.all.current"] == len(segments)
    assert stats["inactive_split_bytes.all.current"] > 0


def test_history_has_each_event_with_its_python_stack_and_label(history):
    with gpumem.label("layer 3"):
        tensor = make_activations()
    address = tensor.data_ptr()
    frames = blocks_of(torch.cuda.memory._snapshot()["segments"])[address]["frames"]
    assert "make_activations" in [frame["name"] for frame in frames]

    del tensor
    events = [
        event
        for event in torch.cuda.memory._snapshot()["device_traces"][0]
        if event.get("addr") == address and not event["action"].startswith("segment")
    ]
    assert [event["action"] for event in events] == ["alloc", "free_requested", "free_completed"]
    assert {event["size"] for event in events} == {24 * MEBIBYTE}
    assert events[0]["user_metadata"] == "layer 3"


@pytest.mark.parametrize("view", ["trace_plot", "segment_plot", "stats", "trace"])
def test_pytorchs_viewer_opens_a_dump(history, tmp_path, view):
    tensors = [make_activations() for _ in range(4)]
    del tensors[1]
    torch.cuda.empty_cache()
    dump, page = tmp_path / "dump.pickle", tmp_path / "page.html"
    torch.cuda.memory._dump_snapshot(dump)
    assert len(pickle.loads(dump.read_bytes())["device_traces"][0]) > 5
    is_plot = view.endswith("plot")
    command = [sys.executable, torch.cuda._memory_viz.__file__, view, dump]
    command += ["-o", page] if is_plot else []
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert page.stat().st_size > 1000 if is_plot else "MiB" in result.stdout


def test_an_observer_hears_of_a_shortage_and_can_take_a_snapshot(history):
    seen = []

    def observe(device, size, allowed, free):
        seen.append((size, torch.cuda.memory._snapshot()["device_traces"][0][-1]["action"]))

    torch._C._cuda_attach_out_of_memory_observer(observe)
    with pytest.raises(torch.OutOfMemoryError):
        block(MEBIBYTE)
    assert seen == [(MEBIBYTE * MEBIBYTE, "oom")]
