"""Fits the polynomials of the vector maths, and prints src/codegen/llvm/polynomials.h.

Each is a weighted minimax fit, found by Lawson's iteration in high precision.

    python tools/fit_polynomials.py > src/codegen/llvm/polynomials.h
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    name: str
    formula: str
    target: Function
    #: Turns an error in the polynomial into the error of the whole formula.
    weight: Function
    ranges: tuple[tuple[float, float], tuple[float, float]]
    terms: tuple[int, int]


def odd_tail(function: Function) -> Function:
    """P such that function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def both(low: float, high: float) -> tuple[tuple[float, float], tuple[float, float]]:
    return (low, high), (low, high)


FITS = [
    Fit("Exp", "exp(r) = 1 + r + r^2 P(r), |r| <= ln(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2, abs, both(-0.3466, 0.3466), (5, 11)),
    Fit("Log", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), |s| <= 3 - 2 sqrt(2)",
        lambda z: 2 * odd_tail(mp.atanh)(z), abs, both(0, 0.02944), (3, 7)),
    Fit("Sin", "sin(r) = r + r^3 P(r^2), |r| <= pi / 4",
        odd_tail(mp.sin), abs, both(0, 0.617), (3, 6)),
    Fit("Cos", "cos(r) = 1 - r^2 / 2 + r^4 P(r^2), |r| <= pi / 4",
        lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z: z**2, both(0, 0.617), (3, 6)),
    Fit("Atan", "atan(x) = x + x^3 P(x^2), |x| <= 1",
        odd_tail(mp.atan), abs, both(0, 1), (9, 20)),
    Fit("ErfNear", "erf(x) = x + x P(x^2), |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda _: mp.mpf(1), both(0, 1), (7, 13)),
    Fit("ErfFar", "erf(x) = 1 - exp(P(x - 1)), 1 <= x <= 4 (float) or 6 (double)",
        lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1), ((0, 3), (0, 5)), (7, 17)),
]  # fmt: skip


def solve(fit: Fit, low: float, high: float, terms: int) -> tuple[list[float], float]:
    """Returns the coefficients, lowest first, and the largest weighted error."""
    count = 6 * terms
    nodes = (mp.cos(mp.pi * (i + 0.5) / count) for i in range(count))
    points = [(low + high) / 2 + (high - low) / 2 * node for node in nodes]
    rows = mp.matrix([[fit.weight(x) * x**k for k in range(terms)] for x in points])
    wanted = mp.matrix([fit.weight(x) * fit.target(x) for x in points])
    emphasis = [mp.mpf(1)] * count
    for _ in range(12):
        weighted = mp.matrix(
            [[emphasis[i] * rows[i, k] for i in range(count)] for k in range(terms)]
        )
        coefficients = mp.lu_solve(weighted * rows, weighted * wanted)
        errors = [abs(e) for e in rows * coefficients - wanted]
        emphasis = [w * e / max(errors) for w, e in zip(emphasis, errors, strict=True)]
    return [float(c) for c in coefficients], float(max(errors))


def main() -> None:
    print("#pragma once\n\n// Written by tools/fit_polynomials.py. Coefficients are lowest first.")
    print("\n#include <array>\n\n// clang-format off\n// NOLINTBEGIN(modernize-use-std-numbers)")
    print("namespace weft::polynomials {")
    for fit in FITS:
        print(f"\n// {fit.formula}")
        for suffix, span, terms in zip(("32", "64"), fit.ranges, fit.terms, strict=True):
            coefficients, error = solve(fit, *span, terms)
            print(f"inline constexpr std::array k{fit.name}{suffix}{{  // error {error:.1e}")
            for start in range(0, terms, 3):
                print("    " + " ".join(f"{c!r}," for c in coefficients[start : start + 3]))
            print("};")
    print("\n}  // namespace weft::polynomials")
    print("// NOLINTEND(modernize-use-std-numbers)\n// clang-format on")


if __name__ == "__main__":
    main()
