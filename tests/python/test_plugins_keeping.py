"""gpumem.torch.keep on CPU tensors in the simulator's pool, so any build of PyTorch will do."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gpumem
import gpumem.torch

torch = pytest.importorskip("torch")
if not gpumem.sim.is_active():
    pytest.skip("the CPU cannot use a GPU's memory", allow_module_level=True)
if not hasattr(torch.UntypedStorage, "_swap_data_ptr_"):
    pytest.skip("this PyTorch cannot move a storage into the pool", allow_module_level=True)

import cpu_as_cuda  # noqa: E402
from keeper_rig import run, tool  # noqa: E402
from kept_cases import *  # noqa: E402, F403
from kept_cases import Training  # noqa: E402

FOLDER = Path(__file__).resolve().parent
EXAMPLE = FOLDER.parents[1] / "docs" / "examples" / "kept_training.py"
SAMPLE = FOLDER.parent / "data" / "saved-torch-1.safetensors"
# One rank of the example. Each item of the plan is for one try: the step before which it is killed.
RANK = """
import os, runpy, signal, sys, torch, torch.distributed as dist, cpu_as_cuda, gpumem
example, kind, *plan = sys.argv[1:]
cpu_as_cuda.install()
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
names = runpy.run_path(example)["train"].__globals__
report, end = names["report"], int([*plan, 0][int(os.environ["GPUMEM_RESTART_COUNT"])])
def report_and_die(step, loss):
    report(step, loss)
    if step == end:
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)
names["report"] = report_and_die
names["train"](torch.device("cpu"), kind == "fsdp", None)
dist.barrier()
"""
DISAGREEING = """
import torch, torch.distributed as dist, cpu_as_cuda, gpumem
cpu_as_cuda.install()
def outcome(**options):
    try:
        return getattr(gpumem.torch.recover("run", **options), "step", None)
    except gpumem.Error as error:
        return f"{type(error).__name__}: {error}"
assert "before init_process_group" in outcome()
dist.init_process_group("gloo")
rank, state = dist.get_rank(), {"x": torch.ones(2)}
assert outcome() is None
gpumem.torch.keep("run", state, step=3)
assert outcome() == 3
gpumem.torch.keep("run", state, step=3 + rank)
assert outcome(alone=True) == 3 + rank
assert outcome().startswith('Torn: "run" is torn: rank 0 has step 3, rank 1 has step 4.')
assert outcome() is None
if kept := gpumem.torch.keep("run", state) if rank == 1 else None:
    kept._begin()
assert "rank 0 has nothing, rank 1 has torn state" in outcome()

from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
whole = torch.arange(6.0).reshape(3, 2)
sharded = torch.nn.Parameter(distribute_tensor(whole, init_device_mesh("cpu", (2,)), [Shard(0)]))
gpumem.torch.rescue_to_file({"x": sharded}, f"rank{rank}")
for saved in (gpumem.torch.rescue({"x": sharded}), gpumem.torch.load_state(f"rank{rank}")):
    assert isinstance(saved["x"], torch.nn.Parameter) and saved["x"].placements == (Shard(0),)
    assert saved["x"]._local_tensor.data_ptr() != sharded._local_tensor.data_ptr()
    assert torch.equal(saved["x"].full_tensor(), whole)
dist.barrier()
"""


@pytest.fixture
def device(monkeypatch):
    cpu_as_cuda.install(monkeypatch.setattr)
    return "cpu"


def on_two_ranks(folder, code, *arguments, options=(), status=0):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    (folder / "rank.py").write_text(code)
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"
    place = "--master-addr=127.0.0.1", f"--master-port={port}"
    command = "env", "-C", folder, sys.executable, *torchrun, *place, "rank.py", *arguments
    search = os.pathsep.join([os.environ["PYTHONPATH"], str(FOLDER)])
    settings = {"PYTHONPATH": search, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return run([*tool(*options), *command], status, **settings).stdout


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_the_example_on_two_ranks_ends_as_if_it_had_not_been_killed(tmp_path, kind):
    unbroken = on_two_ranks(tmp_path, RANK, EXAMPLE, kind)
    options = "--restarts", 2, "--save", tmp_path
    killed = on_two_ranks(tmp_path, RANK, EXAMPLE, kind, "1", "5", "10", options=options, status=1)
    assert killed == unbroken
    assert len(set(unbroken.splitlines())) == 10
    saved = gpumem.torch.load_state(tmp_path / "run.rank1of2.safetensors")
    assert (saved.step, saved["model"]["1.num_batches_tracked"]) == (10, 10)
    assert saved["optimizer"]["state"][0]["exp_avg"].shape == (256, 64)


def test_ranks_that_disagree_are_torn_and_distributed_tensors_are_rescued(tmp_path):
    on_two_ranks(tmp_path, DISAGREEING)


def test_a_tensor_outside_the_pool_is_named(device):
    storage = torch._C._construct_storage_from_data_pointer(4096, torch.device("cpu"), 4)
    cpu_as_cuda._ranges.append(range(4096, 4100))
    state = {"good": torch.ones(1), "bad": torch.empty(0).set_(storage)}
    with pytest.raises(gpumem.NotFound, match=r"^bad is not in gpumem's pool"):
        gpumem.torch.keep("run", state)


def test_a_file_that_fails_leaves_the_old_one(device, tmp_path):
    storage = torch._C._construct_storage_from_data_pointer(4096, torch.device("cpu"), 4)
    cpu_as_cuda._ranges.append(range(4096, 4100))
    (tmp_path / "file").write_text("earlier")
    with pytest.raises(gpumem.NotFound, match="cannot rescue bad"):
        gpumem.torch.rescue_to_file({"bad": torch.empty(0).set_(storage)}, tmp_path / "file")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_stem("saved-torch-1-nested")])
def test_the_sample_files_still_load(device, sample):
    saved = gpumem.torch.load_state(sample)
    assert saved["optimizer"]["state"][0]["step"] == 2
    assert (saved.step, saved["scheduler"]["last_epoch"]) == (2, 2)
    training = Training(device, saved)
    assert training.model[0].weight is training.model[3].weight
    assert training.model[1].num_batches_tracked == 2
    assert training.optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)


def test_loading_refuses_other_files_and_classes_that_are_not_allowed(device, tmp_path):
    file, whole = tmp_path / "file", SAMPLE.read_bytes()
    for content in (b"", b"text that is no header", whole[:100], whole[:-1]):
        file.write_bytes(content)
        with pytest.raises(gpumem.FileError, match="cut short"):
            gpumem.torch.load_state(file)
    file.write_bytes(whole.replace(b'version":"1"', b'version":"2"'))
    with pytest.raises(gpumem.VersionMismatch):
        gpumem.torch.load_state(file)
    with pytest.raises(gpumem.FileError, match=r"not one of gpumem\.torch's"):
        gpumem.torch.load_state(SAMPLE.with_name("saved-1.safetensors"))

    gpumem.torch.rescue_to_file({"value": subprocess.CompletedProcess([], 3)}, file)
    with pytest.raises(gpumem.FileError, match=r"subprocess\.CompletedProcess"):
        gpumem.torch.load_state(file)
    with torch.serialization.safe_globals([subprocess.CompletedProcess]):
        assert gpumem.torch.load_state(file)["value"].returncode == 3
