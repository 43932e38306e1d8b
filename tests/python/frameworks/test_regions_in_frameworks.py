"""PyTorch's tensors and CuPy's arrays in regions. Each test has regions of its own."""

import gc

import pytest
from torch_rig import MEBIBYTE, block, holds, torch, warm_up

import gpumem
import gpumem.cupy
import gpumem.torch

pytest_plugins = ["torch_rig"]


def test_tensors_and_views_come_back_and_the_driver_has_their_memory_meanwhile():
    with gpumem.torch.region("plain") as region:
        inside = block(512, 3)
    view, address, outside = inside[5:9], inside.data_ptr(), block(8, 4)
    torch.cuda.synchronize()
    free_before, _ = torch.cuda.mem_get_info()
    gpumem.torch.pause("plain")
    assert torch.cuda.mem_get_info()[0] - free_before >= 0.99 * 512 * MEBIBYTE, region.info()
    assert holds(outside, 4)
    with gpumem.torch.region("plain"), pytest.raises(RuntimeError, match='"plain" is paused'):
        block(1)
    gpumem.torch.resume("plain")
    assert inside.data_ptr() == address
    assert holds(inside, 3)
    assert holds(view, 3)


def test_a_backward_pass_belongs_to_the_scope_and_no_workspace_stays_in_it():
    torch._C._cuda_clearCublasWorkspaces()
    weight = torch.ones(1024, 1024, device="cuda", requires_grad=True)
    bias = torch.ones(1024, device="cuda")
    with gpumem.torch.region("backward") as region:
        torch.nn.functional.linear(weight, weight, bias).sum().backward()
    assert region.info().live_bytes == weight.grad.nbytes, region.info()
    gpumem.torch.pause("backward")
    other = torch.ones(1024, 1024, device="cuda", requires_grad=True)
    torch.nn.functional.linear(other, other, bias).sum().backward()
    gpumem.torch.resume("backward")
    assert torch.equal(weight.grad, other.grad)


def capture(work):
    """The warm-up is on the capturing stream, so the graph uses a workspace that is cached."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        output = work()
    return graph, output


def test_a_graphs_own_memory_is_paused_and_other_graphs_go_on(shared):
    source = torch.ones(2048, 2048, device="cuda")

    def work():
        return (source @ source) + torch.rand_like(source).floor()

    with gpumem.torch.region("graph") as region:
        graph, output = capture(work)
    assert region.info().reserved_bytes >= 3 * source.nbytes, region.info()
    gpumem.torch.pause("graph", discard=True)
    assert region.info().reserved_bytes == 0

    other_graph, other_output = capture(work)
    other_graph.replay()
    assert holds(other_output, 2048)

    gpumem.torch.resume("graph")
    source.fill_(2)
    graph.replay()
    assert holds(output, 4 * 2048)

    del graph, output
    gc.collect()
    torch.cuda.empty_cache()
    assert (region.info().live_bytes, region.info().reserved_bytes) == (0, 0), shared.snapshot()


def test_a_workspace_that_a_graph_uses_outlasts_the_scope():
    source = torch.ones(256, 256, device="cuda")
    warm_up(lambda: source @ source)
    graph, output = capture(lambda: source @ source)
    before = torch.cuda.memory_allocated()
    with gpumem.torch.region("unused"):
        pass
    assert torch.cuda.memory_allocated() == before
    graph.replay()
    assert holds(output, 256)


def test_cupys_arrays_and_graphs_share_a_region_with_pytorch():
    cupy = pytest.importorskip("cupy")
    gpumem.cupy.install()
    stream = cupy.cuda.Stream(non_blocking=True)
    with gpumem.torch.region("both"):
        tensor = block(4, 1)
    with gpumem.cupy.region("both") as region, stream:
        source = cupy.full(MEBIBYTE, 2, "float32")
        source + source  # so that the kernel is compiled before the capture
        stream.begin_capture()
        output = (source + source) + source
        graph = stream.end_capture()
    assert region.info().live_bytes == 12 * MEBIBYTE, region.info()
    gpumem.cupy.pause("both")
    assert region.info().reserved_bytes == 0
    gpumem.cupy.resume("both")
    graph.launch(stream)
    stream.synchronize()
    assert (output.get() == 6).all()
    assert holds(tensor, 1)
