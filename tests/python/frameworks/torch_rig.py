"""What the tests that put PyTorch on the pool in their own process share."""

import gc

import pytest

import gpumem
import gpumem.torch

torch = pytest.importorskip("torch")

MEBIBYTE = 1 << 20
SLOW = 200_000_000  # clock cycles


@pytest.fixture(scope="module")
def shared():
    gpumem.torch.install()
    with gpumem.Context(shared=True) as context:
        yield context


@pytest.fixture(autouse=True)
def clean_pool(shared):
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def block(mebibytes, value=None):
    tensor = torch.empty(mebibytes * MEBIBYTE, dtype=torch.uint8, device="cuda")
    return tensor if value is None else tensor.fill_(value)


def holds(tensor, value):
    return bool((tensor == value).all())


def warm_up(work):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.synchronize()
