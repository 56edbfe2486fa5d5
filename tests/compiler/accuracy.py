"""The worst error of the vector maths, in ulp. Run this file for the table in the manual."""

import math

import numpy as np

from minigrad.core import overridables
from tests.compiler.native import run


def _exact(function):
    return lambda x: function(x.astype(np.longdouble))


def _hypot(x):
    return np.hypot(x, x[::-1])


def _arctan2(x):
    return np.arctan2(x, x[::-1])


def _power(x):
    return abs(x) ** x[::-1]


FUNCTIONS = {
    "exp": (np.exp, _exact(np.exp)),
    "expm1": (np.expm1, _exact(np.expm1)),
    "log": (np.log, _exact(np.log)),
    "log1p": (np.log1p, _exact(np.log1p)),
    "log2": (np.log2, _exact(np.log2)),
    "log10": (np.log10, _exact(np.log10)),
    "tanh": (np.tanh, _exact(np.tanh)),
    "sin": (np.sin, _exact(np.sin)),
    "cos": (np.cos, _exact(np.cos)),
    **{f.__name__: (f, _exact(f)) for f in (np.exp2, np.tan, np.arcsin, np.arccos, np.arctan)},
    "arctan2": (_arctan2, _exact(_arctan2)),
    "sinh": (np.sinh, _exact(np.sinh)),
    "cosh": (np.cosh, _exact(np.cosh)),
    "arcsinh": (np.arcsinh, _exact(np.arcsinh)),
    "arccosh": (np.arccosh, _exact(np.arccosh)),
    "arctanh": (np.arctanh, _exact(np.arctanh)),
    "hypot": (_hypot, _exact(_hypot)),
    "power": (_power, _exact(_power)),
    "erf": (overridables.erf, np.vectorize(math.erf, otypes=[float])),
}


def worst_ulp(name, dtype, count):
    """Over random bit patterns, which span every exponent, and over ordinary numbers."""
    rng = np.random.default_rng(0)
    patterns = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    ordinary = [rng.uniform(-scale, scale, count) for scale in (1, 5, 100, 750)]
    function, reference = FUNCTIONS[name]
    with np.errstate(all="ignore"):
        x = np.concatenate([patterns, *ordinary], dtype=dtype)
        rng.shuffle(x)  # so that a function of two meets every mix of sizes
        (result,) = run(lambda x: [function(x)], x)
        exact = reference(x)
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(result[~finite], rounded[~finite])
        return float(np.max(np.abs(result - exact)[finite] / np.spacing(np.abs(rounded[finite]))))


if __name__ == "__main__":
    for name in FUNCTIONS:
        print(name, *(f"{worst_ulp(name, t, 1_000_000):.2f}" for t in (np.float32, np.float64)))
