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


def test_a_pointer_for_any_stream_names_none(context: gpumem.Context) -> None:
    with pytest.raises(gpumem.InvalidArgument, match="any stream"):
        context.alloc_pointer(1000, context.stream(), any_stream=True)
    pointer = context.alloc_pointer(1000, any_stream=True)
    assert context.stats().live_bytes == 1000
    gpumem.free_pointer(pointer)
    assert context.stats().live_bytes == 0


def test_a_pointer_takes_its_own_label_or_else_the_scopes(context: gpumem.Context) -> None:
    with context.private_pool() as pool, gpumem.label("scope"):
        pointers = [
            context.alloc_pointer(1),
            context.alloc_pointer(2, label="own"),
            pool.alloc_pointer(3, device_ordered=True),
            pool.alloc_pointer(4, device_ordered=True, label="own"),
        ]
        labels = {block.size: block.label for block in context.snapshot()}
        assert labels == {1: "scope", 2: "own", 3: "scope", 4: "own"}
        assert pointers[3] - pointers[2] == 512
        for pointer in pointers:
            gpumem.free_pointer(pointer)


def test_a_pointer_is_described_until_it_is_freed(context: gpumem.Context) -> None:
    stream = context.stream()
    pointer = context.alloc_pointer(1000, stream)
    context.note_pointer_use(pointer, 0)
    expected = gpumem.PointerInfo(device=0, size=1000, stream=stream.raw)
    assert gpumem.pointer_info(pointer) == expected
    assert gpumem.free_pointer_if_live(pointer) == expected
    assert gpumem.pointer_info(pointer) is None
    assert gpumem.free_pointer_if_live(pointer) is None
    with pytest.raises(gpumem.NotFound):
        context.note_pointer_use(pointer, 0)


def test_outside_memory_is_reserved_but_in_no_range(context: gpumem.Context) -> None:
    assert context.reserved_ranges() == []
    pointer = context.alloc_pointer(1000)
    context.count_outside_memory(500)
    (held,) = context.reserved_ranges()
    assert pointer in held
    assert context.stats().reserved_bytes == len(held) + 500
    with pytest.raises(gpumem.InvalidArgument):
        context.count_outside_memory(-501)
    with pytest.raises(gpumem.OutOfRange):
        context.count_outside_memory(2**63)
    context.count_outside_memory(-500)
    gpumem.free_pointer(pointer)


def test_a_pointer_takes_an_alignment_and_is_freed_on_a_named_stream(context):
    first, second = context.stream(), context.stream()
    addresses = [context.alloc_pointer(1, first, alignment="64KiB") for _ in range(2)]
    for address in addresses:
        assert address % 65536 == 0
        gpumem.free_pointer(address, second)
        with pytest.raises(gpumem.NotFound):
            gpumem.free_pointer(address, second)
