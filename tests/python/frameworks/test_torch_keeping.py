"""PyTorch's state under a keeper. The programs start first, and run beside the other cases."""

import resource
import socket
import sys

import pytest
from children import PROGRAMS, ROOT, answers_of, output_of, start
from kept_cases import *  # noqa: F403
from torch_rig import shared  # noqa: F401

EXAMPLE = ROOT / "docs" / "examples" / "kept_training.py"
KINDS = {"ddp": [], "fsdp": ["--fsdp"]}
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def start_kept(options, *arguments):
    return start("-m", "gpumem", "run", *options, "--", sys.executable, *arguments, **LOOPBACK)


def start_example(server, *arguments):
    port = server.getsockname()[1]
    server.close()
    return start_kept(
        ["--restarts", 1],
        *("-m", "torch.distributed.run", "--nproc-per-node=1", "--local-addr=127.0.0.1"),
        *("--master-addr=127.0.0.1", f"--master-port={port}", EXAMPLE, *arguments),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(scope="module", autouse=True)
def runs(folder):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]
    return {
        **{
            (kind, bool(bad)): start_example(servers.pop(), *words, *bad)
            for bad in (["--bad-batch-at", 5], [])
            for kind, words in KINDS.items()
        },
        "large": start_kept(["--restarts", 2], PROGRAMS / "keep_large_model.py"),
        "sharded": start_kept(["--save", folder], PROGRAMS / "rescue_sharded.py", folder),
    }


@pytest.fixture
def device(shared):  # noqa: F811
    return "cuda"


def losses_of(result):
    return [line for line in output_of(result).splitlines() if line.startswith("step ")]


def story_of(result):
    """Each try's errors may be long, so both ends."""
    return f"{result.stdout[-2000:]}\n{result.stderr[:5000]}\n...\n{result.stderr[-5000:]}"


def test_distributed_tensors_are_rescued_and_saved_after_a_fault(runs, folder):
    result = runs["sharded"].result()
    assert len(answers_of(result, 3)) == 1, story_of(result)
    (answer,) = answers_of(result, 3)
    assert answer["kinds"] == ["DTensor on cpu"] * 2
    assert answer["rescued"] == [answer["expected"]] * 2
    assert (folder / "kept.rank0of1.safetensors").exists(), story_of(result)
    load_file = pytest.importorskip("safetensors.torch").load_file
    for name in ("rescued", "kept.rank0of1"):
        tensors = load_file(folder / f"{name}.safetensors")
        assert tensors["model.weight"].tolist() == answer["expected"]
        assert tensors["turned"].transpose(0, 3).tolist() == answer["expected"]


def test_a_model_of_most_of_the_device_is_recovered_and_its_marks_cover_side_streams(runs):
    result = runs["large"].result()
    assert answers_of(result) == [
        {"step": 1, "values": [1.0], "in_pool": False},
        {"torn": True, "room_for_a_checkpoint": True},
    ], story_of(result)


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_is_aborted_by_the_watchdog_and_ends_with_the_same_losses(runs, kind):
    unbroken, broken = runs[kind, False].result(), runs[kind, True].result()
    assert len(set(losses_of(unbroken))) == 10, story_of(unbroken)
    assert "restart 1" not in unbroken.stderr, story_of(unbroken)
    assert broken.returncode == 0, story_of(broken)
    assert losses_of(broken) == losses_of(unbroken), story_of(broken)
    for phrase in ("device-side assert", "watchdog", "SIGABRT", "restart 1 of 1"):
        assert phrase in broken.stderr, story_of(broken)
