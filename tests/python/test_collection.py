"""An allocation that is about to fail first collects the dead cycles that hold memory."""

import gc

import numpy as np
import pytest

import gpumem

MOST = 48 << 20


@pytest.fixture
def small():
    gc.collect()
    gc.disable()
    with gpumem.Context(limit="64MiB") as context:
        yield context
    gc.enable()


def leave_in_a_cycle(*held):
    cycle = [*held]
    cycle.append(cycle)


class ForeignArray:
    """As a framework's array on the pool, it has no handle."""

    def __init__(self, context):
        self.address = context.alloc_pointer(MOST)
        self.__cuda_array_interface__ = {"shape": (1,), "typestr": "|u1", "stream": None}
        self.__cuda_array_interface__["data"] = (self.address, False)

    def __del__(self):
        gpumem.free_pointer(self.address)


def graph_with_memory(context):
    stream, buffer = context.stream(), context.empty(MOST)
    with stream.capture() as graph:
        buffer.fill(1, stream=stream)
    return graph


def private_pool_with_memory(context):
    pool = context.private_pool()
    gpumem.free_pointer(pool.alloc_pointer(MOST))
    return pool


HOLDERS = {
    "a buffer": lambda context: context.empty(MOST),
    "a slice": lambda context: context.empty(MOST)[:1],
    "a buffer that can grow": lambda context: context.empty(MOST, max_bytes=2 * MOST),
    "a heap": lambda context: context.heap(MOST),
    "a graph": graph_with_memory,
    "a private pool": private_pool_with_memory,
    "a capsule": lambda context: context.empty(MOST).__dlpack__(),
    "a consumer": lambda context: context.from_dlpack(context.empty(MOST).__dlpack__()),
    "a framework's array": ForeignArray,
    "a framework's array in a buffer": lambda c: c.from_cuda_array(ForeignArray(c)),
}
ALLOCATIONS = {
    "zeros": lambda context: context.zeros(MOST),
    "from_host": lambda context: context.from_host(np.zeros(MOST, "uint8")),
    "copy": lambda context: context.empty(MOST, kind="pinned").copy(kind="device"),
    "resize": lambda context: context.empty(1).resize(MOST),
    "heap": lambda context: context.heap(MOST),
    "pointer": lambda context: gpumem.free_pointer(context.alloc_pointer(MOST)),
    "private pointer": private_pool_with_memory,
    "outside memory": lambda context: context.count_outside_memory(MOST),
    "gather": lambda context: context.heap("1MiB").gather(
        context.zeros(MOST // 16, "uint64", kind="pinned"), allow_null=True
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_memory_that_only_a_dead_cycle_holds_is_taken_back(small, holder):
    leave_in_a_cycle(HOLDERS[holder](small))
    assert small.empty(MOST).nbytes == MOST


@pytest.mark.parametrize("allocation", ALLOCATIONS)
def test_every_kind_of_allocation_collects(small, allocation):
    leave_in_a_cycle(small.empty(MOST, label="dead"))
    ALLOCATIONS[allocation](small)
    assert "dead" not in [block.label for block in small.snapshot()]


def test_collecting_goes_on_while_a_rival_takes_the_freed_memory(small):
    class Rival:
        def __init__(self, turns):
            self.buffer, self.turns = small.empty(MOST), turns

        def __del__(self):
            self.buffer.close()
            if self.turns:
                leave_in_a_cycle(Rival(self.turns - 1), small.empty(1))

    leave_in_a_cycle(Rival(2), small.empty(1))
    assert small.empty(MOST).nbytes == MOST


def test_an_allocation_that_collecting_cannot_help_fails_once(small):
    held, calls = small.empty(MOST), []
    small.set_pressure_callback(lambda kind, size: calls.append(size))
    leave_in_a_cycle("no memory of the pool's")
    with pytest.raises(gpumem.OutOfMemory) as caught:
        small.empty(MOST)
    assert (calls, small.stats().failed_allocations) == ([MOST], 1)
    assert caught.value.__context__ is None and not held.closed


def test_another_contexts_dead_cycle_gives_way_on_a_full_device(simulated):
    simulated(
        f"""
        import gc
        gc.disable()
        context, other = gpumem.Context(), gpumem.Context()
        cycle = [other.empty({MOST})]
        cycle.append(cycle)
        del cycle, other
        context.empty({MOST})
        """,
        GPUMEM_SIM_BYTES=str(80 << 20),
    )
