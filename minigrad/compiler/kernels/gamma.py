"""`gammaln` and `digamma` on whole vectors, since likelihoods of counts spend their time there.

Both work in float64, with Stirling's series from 8 on and the recurrence below it.
"""

import functools
import math
from typing import Any

import numpy as np

from ..ir import FLOAT64
from .functions import as_float, from_c, log, multiply_add, polynomial
from .registers import Val

_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798]
_FAR = 8


@functools.cache
def _series_about_two() -> list[float]:
    """A polynomial for gammaln(2 + t) / t, where t is within a half of 0."""
    from scipy.special import zetac

    taylor = [1 - np.euler_gamma, *((-1) ** k * zetac(k) / k for k in range(2, 30))]
    halves = 0.5 ** np.arange(len(taylor))
    chebyshev: Any = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.poly2cheb(taylor * halves)[:19]) / halves[:19])


def gammaln(given: Val) -> Val:
    x = as_float(given, FLOAT64)
    whole, is_far = x.intrinsic("rint"), x >= _FAR
    t = x - whole
    # The recurrence leads to 2 + t, so the zeros at 1 and 2 keep their digits.
    product = (whole < 1).choose(x * (x + 1), (whole < 2).choose(x, 1))
    for k in range(2, _FAR):
        product = product * (whole > k).choose(t + k, 1)
    logarithm = log(is_far.choose(x, product))
    near = multiply_add(
        t, polynomial(t, _series_about_two()), (whole < 2).choose(-logarithm, logarithm)
    )
    inverse = x.like(1) / x
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI[:8])]
    rest = multiply_add(
        inverse, polynomial(inverse * inverse, terms), math.log(2 * math.pi) / 2 - 0.5
    )
    result = [is_far.choose(multiply_add(x - 0.5, logarithm - 1, rest), near)]
    with x.code.when((x < 0).any(), result):
        result[0] = ((x < 0) & (x > -math.inf)).choose(
            from_c("lgamma", x), (x < 0).choose(x, result[0])
        )
    return as_float(result[0], given.dtype)


def digamma(given: Val) -> Val:
    signed = as_float(given, FLOAT64)
    x = (signed < 0).choose(1 - signed, signed)
    is_far = x >= _FAR
    # 1/x + ... + 1/(x + 7) as one fraction, in which the first and last terms pair up, and so on.
    pair = x * (x + 7)
    outer, inner = pair * (pair + 12), (pair + 6) * (pair + 10)
    steps = (
        (x + x + 7) * ((pair + pair + 12) * inner + (pair + pair + 16) * outer) / (outer * inner)
    )
    far = is_far.choose(x, x + _FAR)
    inverse = x.like(1) / far
    series = polynomial(inverse * inverse, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)])
    result = [log(far) - inverse * multiply_add(inverse, series, 0.5) - is_far.choose(0, steps)]
    with x.code.when((signed < 0).any(), result):
        turn = signed - signed.intrinsic("rint")
        reflected = result[0] - x.like(math.pi) / from_c("tan", turn * math.pi)
        result[0] = (signed < 0).choose((turn == 0).choose(math.nan, reflected), result[0])
    return as_float(result[0], given.dtype)
