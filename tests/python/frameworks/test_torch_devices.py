"""PyTorch's tensors on gpumem's pool, used from a second GPU."""

import pytest
from torch_rig import SLOW, block, holds, torch

pytest_plugins = ["torch_rig"]


@pytest.fixture(autouse=True)
def two_devices(shared):
    if torch.cuda.device_count() < 2 or not torch.cuda.can_device_access_peer(1, 0):
        pytest.skip("needs two devices with a peer path")


def test_tensors_are_copied_both_ways_before_and_after_the_pool_grows():
    for mebibytes in (1, 256):
        there = block(mebibytes, 7).to("cuda:1")
        assert holds(there, 7)
        assert holds(there[::2].to("cuda:0"), 7)


@pytest.mark.parametrize("is_default", [True, False])
def test_record_stream_holds_memory_back_for_a_stream_of_another_device(is_default):
    theirs = torch.cuda.default_stream(1) if is_default else torch.cuda.Stream(1)
    source = block(32, 1)
    address = source.data_ptr()
    block(256)
    with torch.cuda.stream(theirs):
        torch.cuda._sleep(10 * SLOW)
    source.record_stream(theirs)
    del source
    others = [block(32) for _ in range(12)]
    assert not theirs.query()
    assert address not in [other.data_ptr() for other in others]
    theirs.synchronize()
