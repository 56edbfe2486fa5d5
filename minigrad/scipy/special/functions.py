"""Special functions of one argument or two. SciPy gives the values, and the rules are here."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ... import ops
from ...core.advice import Function
from ...core.checks import whole
from ...core.op import Kind, Rule
from ...core.overridables import detached, opaque
from ...core.presuming import presumed
from ...core.reading import as_array, as_floats, in_one_dtype
from ...core.standin import Array
from ...ops.edges import kinked, zero_or_infinite
from ...ops.reductions import Axis
from ...ops.registry import FROM_SCIPY, OPS, bare, defop

_ROOT_PI, _ROOT_2PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
FROM_SCIPY.update({name: getattr(ops, name) for name in ("cbrt", "exp2", "expm1", "log1p")})


def scipys(name: str, *arrays: Array) -> Array:
    """Call SciPy's own function of this name."""
    import scipy.special

    return getattr(scipy.special, name)(*arrays)


def ufunc(*rules: Rule, **traits: Any) -> Callable[[Function], Function]:
    """Define an op by its forward function, to answer for SciPy's ufunc of the same name."""

    def define(forward: Function) -> Function:
        op = bare(forward.__name__, forward, *rules, kind=Kind.ELEMENTWISE, **traits)
        function = FROM_SCIPY[op.name] = functools.wraps(forward)(lambda *arrays: op(*arrays))
        return cast(Function, function)

    return define


@ufunc(lambda g, out, x: g * polygamma(1, x))
def digamma(x: Array) -> Array:
    """The derivative of `gammaln`. Its other name is `psi`.

    >>> mg.scipy.special.digamma(Value(1.0)).data
    -0.577215...
    """
    return scipys("psi", x)


psi = FROM_SCIPY["psi"] = digamma


@ufunc(lambda g, out, x: g * digamma(x))
def gammaln(x: Array) -> Array:
    """The logarithm of the size of `gamma(x)`.

    >>> mg.scipy.special.gammaln(Value(3.0)).data
    0.693147...
    """
    return scipys("gammaln", x)


@ufunc(lambda g, out, x: g * (out * digamma(x)))
def gamma(x: Array) -> Array:
    """The gamma function, which is `(x - 1)!` at whole numbers.

    >>> mg.scipy.special.gamma(Value(5.0)).data
    24.0
    """
    return scipys("gamma", x)


def _polygamma_of_arrays(x: np.ndarray, n: Any) -> np.ndarray:
    return scipys("polygamma", n, x).astype(x.dtype)[()]


def _polygamma_by_series(x: Array, n: Any) -> Array:
    """Ten steps of the recurrence and then Euler and Maclaurin's series, which can be compiled."""
    if np.ndim(n) or not 0 < n < 5 or not presumed(x > 0, in_loops=True):
        return None
    x, series = x.astype(np.float64), 0
    inverse = 1 / (x + 10)
    for k in range(18, 0, -2):
        term = 2 * scipys("zeta", k) / (2 * math.pi) ** k * math.perm(n + k - 1, k - 1)
        series = term - series * inverse**2
    rest = inverse**n * (1 / n + inverse * (0.5 + inverse * series))
    total = sum(((1 / (x + k)) ** (n + 1) for k in range(9, -1, -1)), rest)
    return total * ((-1) ** (n + 1) * math.factorial(n))


vars(_polygamma_of_arrays)["when_regular"] = _polygamma_by_series


@defop(lambda g, out, x, n: g * polygamma(n + 1, x), kind=Kind.ELEMENTWISE)
def _polygamma(x: Array, n: Any) -> Array:
    return opaque(_polygamma_of_arrays, as_floats(x), n)


def polygamma(n: Any, x: Array) -> Array:
    """Derivative number `n` of `digamma`.

    >>> mg.scipy.special.polygamma(1, Value(1.0)).data
    1.644934...
    """
    for order in np.ravel(n).tolist():
        whole("polygamma's order n", order, 0)
    return _polygamma(x, n=np.array(n) if np.ndim(n) else int(n))


def digamma_less_later(a: Array, b: Array) -> Array:
    """`digamma(a) - digamma(a + b)`, by their series where the two would cancel."""
    is_far = (a > 1e3) & (b > 0)
    far = np.where(is_far, a, 1e3)
    gap = b / (far + b) / far
    series = np.log1p(b / far) + gap / 2 + gap * (2 / far - gap) / 12
    return np.where(is_far, -series, digamma(a) - digamma(a + b))


@ufunc(
    lambda g, out, a, b: g * digamma_less_later(a, b),
    lambda g, out, a, b: g * digamma_less_later(b, a),
)
def betaln(a: Array, b: Array) -> Array:
    """The logarithm of the size of `gamma(a) * gamma(b) / gamma(a + b)`.

    >>> mg.scipy.special.betaln(Value(1.0), 2.0).data
    -0.693147...
    """
    return scipys("betaln", *in_one_dtype(a, b))


def erf(x: Array) -> Array:
    """The error function, which is also `mg.erf`.

    >>> mg.scipy.special.erf(Value(1.0)).data
    0.842700...
    """
    return ops.erf(x)


@ufunc(lambda g, out, x: g * (np.exp(-x * x) * (-2 / _ROOT_PI)))
def erfc(x: Array) -> Array:
    """`1 - erf(x)`, accurate for large `x`.

    >>> mg.scipy.special.erfc(Value(10.0)).data
    2.088487...e-45
    """
    return scipys("erfc", x)


@ufunc(lambda g, out, x: g * (np.exp(out * out) * (_ROOT_PI / 2)))
def erfinv(x: Array) -> Array:
    """The inverse of `erf`.

    >>> mg.scipy.special.erfinv(Value(0.5)).data
    0.476936...
    """
    return scipys("erfinv", x)


@ufunc(lambda g, out, x: g * (np.exp(x * x / -2) / _ROOT_2PI))
def ndtr(x: Array) -> Array:
    """The standard normal distribution function.

    >>> mg.scipy.special.ndtr(Value(0.0)).data
    0.5
    """
    return scipys("ndtr", x)


def _log_ndtr_slope_back(g: Array, out: Array, x: Array) -> Array:
    # Far to the left `x + out` cancels, and Laplace's continued fraction gives it instead.
    far = rest = np.where(x < -10, -x, 10)
    for depth in range(16, 1, -1):
        rest = far + depth / rest
    return g * (-out * np.where(x < -10, 1 / rest, x + out))


@defop(_log_ndtr_slope_back, kind=Kind.ELEMENTWISE)
def _log_ndtr_slope(x: Array) -> Array:
    return (2 / _ROOT_2PI) / scipys("erfcx", x * -math.sqrt(0.5))


@ufunc(lambda g, out, x: g * _log_ndtr_slope(x))
def log_ndtr(x: Array) -> Array:
    """`log(ndtr(x))`, accurate in both tails.

    >>> mg.scipy.special.log_ndtr(Value(-100.0)).data
    -5005.524...
    """
    return scipys("log_ndtr", x)


@ufunc(lambda g, out, x: g * (np.exp(out * out / 2) * _ROOT_2PI))
def ndtri(x: Array) -> Array:
    """The inverse of `ndtr`.

    >>> mg.scipy.special.ndtri(Value(0.975)).data
    1.959963...
    """
    return scipys("ndtri", x)


@defop(lambda g, out, x: g * (out * np.tanh(x / -2)), kind=Kind.ELEMENTWISE)
@np.errstate(over="ignore", invalid="ignore")
def _expit_slope(x: Array) -> Array:
    """From the forward pass's own exponential, so that compiled code takes only one."""
    odds = np.exp(-x)
    chance = np.reciprocal(1 + odds)
    return chance * np.where(x > 0, odds * chance, 1 - chance)


@ufunc(lambda g, out, x: g * _expit_slope(x))
def expit(x: Array) -> Array:
    """`mg.sigmoid`, with a slope that keeps its digits where the result rounds to 1.

    >>> mg.grad(mg.scipy.special.expit)(50.0)
    1.928749...e-22
    """
    return OPS["sigmoid"].forward(x)


@ufunc(lambda g, out, x: g * expit(-x))
def log_expit(x: Array) -> Array:
    """`log(expit(x))`, accurate in both tails.

    >>> mg.scipy.special.log_expit(Value(-1000.0)).data
    -1000.0
    """
    return -OPS["softplus"].forward(-as_floats(x))


@ufunc(lambda g, out, x: g / (x * (1 - x)))
def logit(x: Array) -> Array:
    """`log(x / (1 - x))`, the inverse of `expit`.

    >>> mg.scipy.special.logit(Value(0.5)).data
    0.0
    """
    return scipys("logit", x)


@np.errstate(all="ignore")
def _times(x: Array, log: np.ufunc, y: Array) -> Array:
    x, y = in_one_dtype(x, y)
    return np.where((x == 0) & (y == y), 0, x * log(y))


_TIMES_A_LOG: dict[str, Any] = {
    "absorbing": (lambda out, y: np.isinf(out), zero_or_infinite),
    "steep": True,
}


def _over(x: Array, y: Array) -> Array:
    return x / np.where((x == 0) & (y == 0), 1, y)


@ufunc(lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _over(x, y), **_TIMES_A_LOG)
def xlogy(x: Array, y: Array) -> Array:
    """`x * log(y)`, which is 0 where `x` is, with slope 0 by `y`.

    >>> mg.scipy.special.xlogy(0.0, Value(0.0)).data
    0.0
    """
    return _times(x, np.log, y)[()]


@ufunc(
    lambda g, out, x, y: g * np.log1p(y), lambda g, out, x, y: g * _over(x, 1 + y), **_TIMES_A_LOG
)
def xlog1py(x: Array, y: Array) -> Array:
    """`x * log1p(y)`, which is 0 where `x` is, with slope 0 by `y`.

    >>> mg.scipy.special.xlog1py(0.0, Value(-1.0)).data
    0.0
    """
    return _times(x, np.log1p, y)[()]


def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: Any = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))`, with no overflow. `return_sign` gives that of its size, and the sign.

    >>> mg.scipy.special.logsumexp(Value([1000.0, 1000.0]), b=[0.5, 0.5]).data
    1000.0
    """
    a = as_floats(a)
    if b is None and not return_sign:
        return ops.logsumexp(a, axis, keepdims=keepdims)
    b = as_array(1.0 if b is None else b)
    with np.errstate(all="ignore"):
        peak = detached(ops.logsumexp(ops.where(b == 0, -np.inf, a), axis, keepdims=True))
        peak = ops.where(np.isfinite(peak), peak, 0)
        is_left_out = (b == 0) & ~np.isfinite(np.exp(a - peak))
        total = ops.sum(b * np.exp(ops.where(is_left_out, 0, a - peak)), axis, keepdims=keepdims)
        logarithm = np.log(abs(total) if return_sign else total) + peak.reshape(total.shape)
    return (logarithm, np.sign(total)) if return_sign else logarithm


def softmax(x: Array, axis: Axis = None) -> Array:
    """`exp(x)`, scaled to sum to 1 over some axes. Unlike `mg.softmax`, by default over all.

    >>> mg.scipy.special.softmax(Value([[0.0], [0.0]])).data
    array([[0.5], [0.5]])
    """
    return ops.softmax(x, axis)


def log_softmax(x: Array, axis: Axis = None) -> Array:
    """The logarithm of `softmax`, with no overflow.

    >>> mg.scipy.special.log_softmax(Value([1000.0, 0.0])).data
    array([    0., -1000.])
    """
    result = ops.log_softmax(x := as_floats(x), axis)
    if presumed(x != np.inf):
        return result
    return ops.where(ops.logsumexp(x, axis, keepdims=True) == np.inf, x - np.inf, result)


def _bessel_back(g: Array, out: Array, x: Array, n: int) -> Array:
    sign = np.sign(x)
    near = (_bessel(x, n=abs(n - 1)) + _bessel(x, n=n + 1)) / 2 - kinked(sign, x, x) * out
    # Far out those terms cancel, so Hankel's series is differentiated instead.
    far = np.where(abs(x) > 300, sign * x, 300)
    term, series = (2 * math.pi * far) ** -0.5 / far, 0 * far
    for k in range(7):
        series = series - (k + 0.5) * term
        term = term * (((2 * k + 1) ** 2 - 4 * n * n) / (8 * k + 8)) / far
    return g * np.where(abs(x) > 300, series if n % 2 else sign * series, near)


@defop(_bessel_back, kind=Kind.ELEMENTWISE, rough=True)
def _bessel(x: Array, n: int) -> Array:
    if n != 2:
        return scipys(f"i{n}e", x) if n < 2 else scipys("ive", n, x)
    # The slope of `i1e` needs this one, so it is written to compile. Near 0 the recurrence cancels.
    is_near, series = abs(x) < 2, 1
    square, far = np.square(np.where(is_near, x, 0) / 2), np.where(is_near, 2, x)
    for k in range(11, 0, -1):
        series = 1 + series * square * (1 / (k * (k + 2)))
    near = series * square / 2 * np.exp(-abs(x))
    return np.where(is_near, near, scipys("i0e", x) - 2 * scipys("i1e", x) / far)[()]


def i0e(x: Array) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`.

    >>> mg.scipy.special.i0e(Value(0.0)).data
    1.0
    """
    return _bessel(x, n=0)


def i1e(x: Array) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`.

    >>> mg.grad(mg.scipy.special.i1e)(0.0)
    0.5
    """
    return _bessel(x, n=1)


FROM_SCIPY.update(erf=erf, i0e=i0e, i1e=i1e)
