import pytest

import gpumem

PER_THREAD_STREAM = 2


@pytest.mark.parametrize("device_ordered", [False, True])
def test_a_freed_pointer_is_reused_at_once_on_its_stream(
    context: gpumem.Context, device_ordered: bool
) -> None:
    stream = context.stream()
    first = context.alloc_pointer(1000, stream, device_ordered=device_ordered)
    assert context.stats().live_bytes == 1000
    gpumem.free_pointer(first)
    assert context.alloc_pointer(1000, stream, device_ordered=device_ordered) == first
    gpumem.free_pointer(first)
    assert context.stats().live_bytes == 0


def test_only_a_device_ordered_pointer_takes_the_per_thread_stream(context: gpumem.Context) -> None:
    with pytest.raises(gpumem.Unsupported):
        context.alloc_pointer(1000, PER_THREAD_STREAM)
    pointer = context.alloc_pointer(1000, PER_THREAD_STREAM, device_ordered=True)
    assert context.stats().live_bytes == 1000
    gpumem.free_pointer(pointer)
