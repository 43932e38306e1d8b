"""Every argument that counts bytes takes text."""

import pytest

import gpumem

MIB = 1 << 20


@pytest.mark.parametrize("make", ["empty", "zeros", "from_host"])
def test_a_buffers_room_and_alignment_are_text(context, make):
    given = b"abcd" if make == "from_host" else 4
    buffer = getattr(context, make)(given, alignment="64 KiB", max_bytes="8MiB")
    address = buffer.address()
    buffer.resize("8m")
    assert (buffer.nbytes, buffer.address(), address % (64 << 10)) == (8 * MIB, address, 0)
    with pytest.raises(gpumem.OutOfRange):
        buffer.resize(8 * MIB + 1)


def test_a_size_with_a_unit_stands_for_a_shape(context):
    floats = context.empty("1MiB", "float32")
    assert floats.shape == (MIB // 4,)
    assert context.borrow(floats.address(), "1 kb", "int16").shape == (500,)
    part = gpumem.parse_size("0.001%", gpumem.device_info().total_bytes)
    assert context.empty("0.001%", "complex128").shape == (part // 16,)
    with pytest.raises(gpumem.SizeMismatch):
        context.empty("6 bytes", "float32")
    for text in ("12", "float32"):
        with pytest.raises(TypeError, match="unit"):
            context.empty(text, "float32")


def test_pointers_and_outside_memory_are_sized_in_text(context):
    for source in (context, context.private_pool()):
        address = source.alloc_pointer("1.5KiB")
        assert gpumem.pointer_info(address).size == 1536
        gpumem.free_pointer(address)
    live = context.stats().live_bytes
    context.count_outside_memory("3MiB")
    context.count_outside_memory(" -1 MiB")
    assert context.stats().live_bytes == live + 2 * MIB


def test_a_launch_and_a_pitched_copy_are_sized_in_text(context, kernel):
    words, out = context.zeros(1024, "uint32"), bytearray(2048)
    kernel("set_words")(words[256:], 256, 0x01010101, shared_bytes="1KiB")
    gpumem.copy_pitched(out, words, width="1K", height=2, source_offset="1K", source_row_pitch="2K")
    assert out == b"\1" * 1024 + bytes(1024)


def test_the_simulator_is_sized_in_text(simulated):
    simulated("""
        gpumem.sim.reset(device_bytes="8G", address_space_bytes="1TiB")
        assert gpumem.device_info().total_bytes == 8 << 30
    """)


@pytest.mark.parametrize(
    "arguments", [{"max_bytes": "1 GiBs"}, {"max_bytes": "-1G"}, {"alignment": "1%"}]
)
def test_text_that_is_no_such_size_is_refused(context, arguments):
    with pytest.raises(gpumem.InvalidArgument):
        context.empty(1, **arguments)
