"""Writes tests/data/functions.txt: `python3 functions.py > ../data/functions.txt`, with mpmath installed.

A line is an expression in x, an argument, the value and the slope. A complex number is `re,im`. A slope that is
left out does not exist or is out of range.
"""

from collections.abc import Callable
from math import pi
from typing import Any

import mpmath as mp

mp.mp.prec = 4000
Formula = Callable[[Any], Any]

HUGE, SUBNORMAL = 1.7e308, 3e-320
PERIODIC = [1e-300, 1e-8, 0.7, pi / 2, pi, -4.0, 1e22, HUGE]
GROWING = [1e-300, -1e-8, 0.7, -3.0, 20.0, 300.0, 709.7, -710.4]
PLANE = [0.3 - 1.2j, 1e-200 + 1e-200j, pi / 2 * 1j, 1e-9 + (pi / 2 + 1e-8) * 1j, pi * 1j, 20 + 1j, -710.6 + 0.8j]
PLANE += [1 + 1e22j, 300 + 1j]
TURNED = [1j * z for z in PLANE]
MAGNITUDES = [SUBNORMAL, 1e-300, 1e-150, 0.3, 1 + 2**-52, 1e150, HUGE]
CORNERS = [3 - 4j, -1 + 1e-200j, -1 - 1e-200j, HUGE - HUGE * 1j, -HUGE + 1j, 1e-200 + 2e-200j, SUBNORMAL * (1 + 2j)]
CIRCLE = [1 + 1e-10j, 1 - 1e-12 + 1e-13j, 0.6 + 0.8j, 0.03904788741412046 - 0.9992373404194291j]
DIVISOR = 1e300 - 3e299j


def power(p: complex, arguments: list[complex]) -> tuple[Formula, Formula, list[complex]]:
    return lambda x: x**p, lambda x: p * x**p / x, arguments


TABLE: dict[str, tuple[Formula, Formula | None, list[complex]]] = {
    "sqrt(x)": (mp.sqrt, lambda x: 0.5 / mp.sqrt(x), [*MAGNITUDES, *CORNERS]),
    "log(x)": (mp.log, lambda x: 1 / x, [*MAGNITUDES, *CORNERS, *CIRCLE]),
    "inv(x)": (lambda x: 1 / x, lambda x: -1 / x**2, [*MAGNITUDES, *CORNERS]),
    "x/(1e300-3e299im)": (lambda x: x / DIVISOR, lambda _: 1 / mp.mpc(DIVISOR), [*CORNERS]),
    "abs(x)": (abs, None, [-HUGE, 3e200 + 4e200j, *CORNERS]),
    "abs2(x)": (lambda x: abs(x) ** 2, None, [-1e-150, 1e150 + 1e-150j, 3 - 4j]),
    "sign(x)": (lambda x: x / abs(x), None, [-SUBNORMAL, HUGE, *CORNERS]),
    "exp(x)": (mp.exp, mp.exp, [*GROWING, -740.0, *PLANE, 710 + 0.8j, 1000 + 1e-300j]),
    "cis(x)": (mp.expj, lambda x: 1j * mp.expj(x), [*PERIODIC, 0.8 - 710j]),
    "sin(x)": (mp.sin, mp.cos, [*PERIODIC, *TURNED]),
    "cos(x)": (mp.cos, lambda x: -mp.sin(x), [*PERIODIC, *TURNED]),
    "tan(x)": (mp.tan, lambda x: mp.sec(x) ** 2, [*PERIODIC, *TURNED, 1 + 800j]),
    "sinh(x)": (mp.sinh, mp.cosh, [*GROWING, *PLANE]),
    "cosh(x)": (mp.cosh, mp.sinh, [*GROWING, *PLANE]),
    "tanh(x)": (mp.tanh, lambda x: mp.sech(x) ** 2, [*GROWING, 800.0, *PLANE, 400 + 1j, -800 + 1j]),
    "x^3": power(3, [-1e100, 1e-100, 1.1, 1e100 - 2e100j]),
    "x^(-2)": power(-2, [-1e100, 1e-100, 1e155, 1e100 - 2e100j, 1e-100j]),
    "x^(-7)": power(-7, [-1e38, 1e-38, 1.1, 1e30 + 2e30j]),
    "x^61": power(61, [-1.1, 1e5, 1 + 1j]),
    "x^(-100)": power(-100, [-1.1, 1e3, 1 + 1j]),
    "x^2.5": power(2.5, [1e-120, 0.3, 1e120, 1e120 + 1e119j, 0.5 + 0.5j]),
    "x^(-0.5)": power(-0.5, [*MAGNITUDES, *CORNERS]),
    "x^(0.5+0.25im)": power(0.5 + 0.25j, [3 - 4j, -1 + 1e-200j, -1 - 1e-200j]),
}


def show(number: Any) -> str | None:
    """None if no double holds it."""
    rounded = complex(number)
    if max(abs(rounded.real), abs(rounded.imag)) == float("inf"):
        return None
    return repr(rounded.real) if isinstance(number, mp.mpf) else f"{rounded.real!r},{rounded.imag!r}"


for expression, (function, slope, arguments) in TABLE.items():
    for argument in arguments:
        x = mp.mpmathify(argument)
        if value := show(function(x)):
            print(*filter(None, [expression, show(x), value, slope and show(slope(x))]))
