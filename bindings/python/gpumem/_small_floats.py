"""Floats of 8 bits and fewer, which have so few values that a table holds them all."""

import functools
import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    fraction_bits: int
    bias: int
    nan: Literal["as in IEEE", "all ones", "minus zero", "none"]
    """Where NaN is. Only IEEE's layout has infinities."""

    def decode(self, code: int) -> float:
        sign, magnitude = divmod(code, self._magnitudes)
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        if self.nan == "as in IEEE" and exponent == (1 << self.exponent_bits) - 1:
            value = math.nan if fraction else math.inf
        elif (self.nan == "all ones" and magnitude == self._magnitudes - 1) or (
            self.nan == "minus zero" and code == self._magnitudes
        ):
            value = math.nan
        else:
            value = self._finite(magnitude)
        return -value if sign else value

    def encode(self, value: float) -> int:
        """The nearest code, or the even one of two. Raises OverflowError if there is none."""
        is_signed = self._magnitudes < 256
        if not math.isfinite(value):
            for code in range(self._magnitudes * (2 if is_signed else 1)):
                if repr(self.decode(code)) == repr(value):  # which holds for NaN too
                    return code
            raise OverflowError
        # One step past the largest value stands for everything that is too large.
        steps = self._steps
        distance = min(abs(value), steps[-1])
        code = min(
            range(len(steps)),
            key=lambda each: (
                abs(steps[each] - distance),
                each % 2 if self.fraction_bits else -each,  # A bare exponent's tie goes up.
            ),
        )
        if code == len(steps) - 1 or not (is_signed or value > 0):
            raise OverflowError
        is_negative = math.copysign(1, value) < 0 and (code != 0 or self.nan != "minus zero")
        return code + self._magnitudes if is_negative else code

    @property
    def _magnitudes(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @functools.cached_property
    def _steps(self) -> list[float]:
        count = sum(math.isfinite(self.decode(code)) for code in range(self._magnitudes))
        return [self._finite(code) for code in range(count + 1)]

    def _finite(self, magnitude: int) -> float:
        exponent, fraction = divmod(magnitude, 1 << self.fraction_bits)
        if exponent == 0 and self.fraction_bits:  # subnormal
            return math.ldexp(fraction, 1 - self.bias - self.fraction_bits)
        return math.ldexp(1 + fraction / (1 << self.fraction_bits), exponent - self.bias)


# Each takes a whole byte. They are in the order of their DLPack codes, which start at 7.
FORMATS = {
    "float8_e3m4": Format(3, 4, 3, "as in IEEE"),
    "float8_e4m3": Format(4, 3, 7, "as in IEEE"),
    "float8_e4m3b11fnuz": Format(4, 3, 11, "minus zero"),
    "float8_e4m3fn": Format(4, 3, 7, "all ones"),
    "float8_e4m3fnuz": Format(4, 3, 8, "minus zero"),
    "float8_e5m2": Format(5, 2, 15, "as in IEEE"),
    "float8_e5m2fnuz": Format(5, 2, 16, "minus zero"),
    "float8_e8m0fnu": Format(8, 0, 127, "all ones"),
    "float6_e2m3fn": Format(2, 3, 1, "none"),
    "float6_e3m2fn": Format(3, 2, 3, "none"),
    "float4_e2m1fn": Format(2, 1, 1, "none"),
}
FOUR_BITS = FORMATS["float4_e2m1fn"]
# An element of these holds two, the first in its low bits. Only DLPack tells them apart.
PAIRS = ("float4_e2m1fn_x2", "float4_e2m1fn_packed")
