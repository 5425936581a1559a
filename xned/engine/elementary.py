"""The exponential, the logarithm and the sine on `Lanes`, to rounding. The C library has no vector forms of them."""

from collections.abc import Iterable
from math import factorial, log, pi, sqrt

from xned.engine.compiling import compile_inline
from xned.engine.lanes import Lanes, exponent_from_low_bits, extract_exponent, maximum, splat

_LN2 = log(2)
_BIAS = 1023.0
_ROUNDER = 2.0**52 + _BIAS  # adding this leaves a biased integer in the low bits
_ROOT2 = sqrt(2)
_EXP_SERIES = tuple(1 / factorial(n) for n in range(12, -1, -1))
_SINE_SERIES = tuple((-1) ** n / factorial(2 * n + 1) for n in range(10, -1, -1))
_LOG_SERIES = tuple(2 / n for n in range(19, 0, -2))


@compile_inline
def evaluate_polynomial(coefficients: Iterable[float], x: Lanes) -> Lanes:
    """Evaluate a polynomial whose `coefficients` start with the highest power."""
    total = splat(0.0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@compile_inline
def exp(x: Lanes) -> Lanes:
    """Evaluate exp(x) for x up to 700. x is clipped at -300, so that products never become slow subnormals."""
    x = maximum(x, -300.0)
    rounded = x * (1 / _LN2) + _ROUNDER
    return evaluate_polynomial(_EXP_SERIES, x - (rounded - _ROUNDER) * _LN2) * exponent_from_low_bits(rounded)


@compile_inline
def ln(x: Lanes) -> Lanes:
    """Evaluate the natural logarithm for x from 1e-300 to 1e300."""
    power = extract_exponent(x * _ROOT2) - _BIAS
    mantissa = x * exponent_from_low_bits(_ROUNDER - power)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return power * _LN2 + ratio * evaluate_polynomial(_LOG_SERIES, ratio * ratio)


@compile_inline
def sin_degrees(degrees: Lanes) -> Lanes:
    """Evaluate the sine for angles from -90 to 90 degrees."""
    angle = degrees * (pi / 180)
    return angle * evaluate_polynomial(_SINE_SERIES, angle * angle)
