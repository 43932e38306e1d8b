"""A buffer of one element as a Python value."""

import math
import operator

import numpy as np
import pytest

import gpumem

NUMBERS = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64"
NUMBERS += " bfloat16 complex32 complex64 complex128 float8_e4m3fn float8_e5m2 float4_e2m1fn"


@pytest.mark.parametrize("dtype", NUMBERS.split())
def test_an_element_has_its_own_truth_and_value(context, dtype):
    flags = context.zeros(2, dtype)
    flags[1] = 1
    assert [bool(flag) for flag in flags] == [False, True]
    assert [flag.item() for flag in flags] == [complex(flag) for flag in flags] == [0, 1]
    kind = next((each for each in (bool, complex, float) if each.__name__ in dtype), int)
    assert type(flags[1].item()) is kind
    if kind is not complex:
        assert (int(flags[1]), float(flags[1]), int(flags[:1])) == (1, 1.0, 0)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(-0.0),
        np.float64("nan"),
        np.uint64(2**64 - 1),
        np.int8(-3),
        np.complex64(2j),
        np.array(b"", "S2"),
        np.array("ab"),
        np.array((0, 0.0), "i1,f4"),
        np.array((0, 2.5), "i1,f4"),
        np.datetime64("2020-01-02"),
        np.longdouble(0),
    ],
    ids=repr,
)
def test_an_element_agrees_with_numpy(context, value):
    element = context.from_host(value)
    assert (bool(element), repr(element.item())) == (bool(value), repr(value.item()))


def test_an_element_is_read_after_its_kernel(context, kernel):
    flag, stream = context.zeros(1, "uint32"), context.stream()
    spin, put = kernel("spin"), kernel("set_words")
    assert not flag[0]
    spin(20_000_000, stream=stream)
    put(flag, 1, 7, stream=stream)
    assert flag[0] and flag.item() == 7


def test_a_buffer_with_dimensions_is_true_and_no_number(context):
    assert all(context.zeros(shape) for shape in (0, 1, (1, 1), 3))
    for convert in (int, float, complex, operator.index):
        with pytest.raises(TypeError, match=r"\(3,\)"):
            convert(context.zeros(3))
    for shape in (0, 3):
        with pytest.raises(ValueError, match="one element"):
            context.zeros(shape).item()


def test_an_integer_is_an_index_a_length_and_a_value(context):
    counts = context.from_host(np.array([2, 0, 9], "int32"))
    assert "abc"[counts[0]] == "c" and counts[counts[0]].item() == 9
    assert context.empty(counts[0]).shape == (2,) and bytes(counts[0]) == b"\2\0\0\0"
    truths = context.empty(2, "bool")
    truths.fill(counts[1])
    assert truths.to_bytes() == bytes(2)
    with pytest.raises(TypeError):
        operator.index(context.zeros((), "float32"))


def test_an_element_is_compared_with_numbers_and_a_buffer_with_itself(context):
    two, other = context.from_host(np.int32(2)), context.from_host(np.int32(2))
    assert two == 2 and two != 0 and 1 < two <= 2.0 and not two < 2 and two >= np.int8(2)
    assert [two, other].index(other) == 1 and len({two, other}) == 2


@pytest.mark.parametrize(
    ("dtype", "code", "value", "largest", "has_nan"),
    [
        ("float8_e3m4", 0x01, 2**-6, 15.5, True),
        ("float8_e4m3", 0xB8, -1, 240, True),
        ("float8_e4m3b11fnuz", 0x58, 1, 30, True),
        ("float8_e4m3fn", 0x3C, 1.5, 448, True),
        ("float8_e4m3fnuz", 0x40, 1, 240, True),
        ("float8_e5m2", 0xFC, -math.inf, 57344, True),
        ("float8_e5m2fnuz", 0x40, 1, 57344, True),
        ("float8_e8m0fnu", 0x00, 2**-127, 2.0**127, True),
        ("float6_e2m3fn", 0x28, -1, 7.5, False),
        ("float6_e3m2fn", 0x01, 2**-4, 28, False),
        ("float4_e2m1fn", 0x0B, -1.5, 6, False),
    ],
)
def test_a_small_float_is_written_and_read(context, dtype, code, value, largest, has_nan):
    element = context.empty((), dtype)
    element.fill(value)
    assert (element.to_bytes()[0], element.item()) == (code, value)
    element.fill(largest * 1.01)
    with pytest.raises(gpumem.OutOfRange):
        element.fill(largest * 2)
    assert element.item() == largest
    if has_nan:
        element.fill(math.nan)
        assert math.isnan(element)
    else:
        with pytest.raises(gpumem.OutOfRange):
            element.fill(math.nan)


def test_a_pair_of_4_bit_floats_is_one_element(context):
    pairs = context.from_host(b"\x10\x88").view("float4_e2m1fn_x2")
    assert (pairs[0].item(), bool(pairs[0]), bool(pairs[1])) == ((0, 0.5), True, False)
    pairs.fill(2.5)  # halfway, so to the even one
    assert pairs[1].item() == (2, 2)


def test_an_element_needs_no_numpy(child):
    child("""
        import sys
        half = gpumem.Context().zeros((), "bfloat16")
        half.fill(-1.5)
        assert (float(half), int(half), "numpy" in sys.modules) == (-1.5, -1, False)
    """)
