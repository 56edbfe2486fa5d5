"""Sample calls of every op, for any test that must cover them all.

Each sample is a function of float arrays, written with NumPy's names where NumPy has them, so
that the same function runs on arrays, Values and tracers.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats

import minigrad as mg
from minigrad.nn import functional as F
from minigrad.scipy import linalg, special, stats


class Sample(NamedTuple):
    name: str
    call: Callable
    shapes: tuple
    domain: tuple = (-2.0, 2.0)
    reference: Callable | None = None  # for an op that NumPy lacks
    broadcasts: bool = False  # it takes any shapes that broadcast together

    def arguments(self, dtype=np.float64, seed=0, shapes=None):
        """Distinct numbers spread over the domain, so that none sits on a kink or a tie."""
        rng = np.random.default_rng(seed)
        shapes = self.shapes if shapes is None else shapes
        sizes = [math.prod(shape) for shape in shapes]
        places = (rng.permutation(sum(sizes)) + rng.uniform(0.1, 0.9, sum(sizes))) / (
            sum(sizes) or 1
        )
        low, high = self.domain
        parts = np.split((low + (high - low) * places).astype(dtype), np.cumsum(sizes)[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes)]

    def __repr__(self):
        return self.name


def sweep(cases, one_in):
    """Parameters for a long sweep: one case in so many always runs, and the rest with `--slow`."""
    return [
        pytest.param(x, marks=pytest.mark.slow) if i % one_in else x for i, x in enumerate(cases)
    ]


SAMPLES: list[Sample] = []
POSITIVE, UNIT = (0.2, 3.0), (-0.9, 0.9)
V, M, T, SQUARE = (4,), (2, 3), (2, 3, 2), (3, 3)


def add(name, call, *shapes, **options):
    taken = sum(sample.name.split("/")[0] == name for sample in SAMPLES)
    SAMPLES.append(Sample(f"{name}/{taken}" if taken else name, call, shapes, **options))


def each(name, *cases, **options):
    """Cases of one NumPy function: a shape for its first argument, then its other arguments."""
    function = getattr(np, name, None) or getattr(np.linalg, name)
    for shape, *rest in cases:
        keywords = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        add(name, _bound(function, rest, keywords), shape, **options)


def _bound(function, rest, keywords):
    return lambda x: function(x, *rest, **keywords)


def _unary(function):
    return lambda x: function(x)


def _binary(function):
    return lambda x, y: function(x, y)


for domain, names in {
    (-2.0, 2.0): "negative positive square abs fabs exp exp2 expm1 sin cos tanh sinh cosh arctan "
    "arcsinh sign floor ceil trunc rint round around deg2rad radians rad2deg degrees copy",
    POSITIVE: "log log2 log10 log1p sqrt cbrt reciprocal",
    UNIT: "tan arcsin arccos arctanh",
    (1.2, 3.0): "arccosh",
}.items():
    for name in names.split():
        add(name, _unary(getattr(np, name)), M, domain=domain, broadcasts=True)

for domain, names in {
    (-2.0, 2.0): "add subtract multiply maximum minimum logaddexp hypot arctan2",
    POSITIVE: "divide power mod floor_divide",
}.items():
    for name in names.split():
        add(name, _binary(getattr(np, name)), (2, 1), (3,), domain=domain, broadcasts=True)


def _erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


for name, call, reference in [
    ("leaky_relu", F.leaky_relu, lambda x: np.maximum(x, x / 100)),
    ("relu", mg.relu, lambda x: x * (x > 0)),
    ("sigmoid", mg.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ("softplus", mg.softplus, lambda x: np.log(1 + np.exp(x))),
    ("erf", mg.erf, _erf),
    ("gelu", mg.gelu, lambda x: x / 2 * (1 + _erf(x / math.sqrt(2)))),
    ("gelu", lambda x: mg.gelu(x, approximate="tanh"), _gelu_by_tanh),
]:
    add(name, _unary(call), M, reference=reference, broadcasts=True)

add("power", lambda x: x**2 + x**3 + x**0 + x**1, M, broadcasts=True)
add("power", lambda x: x**-1.5 + 2**x, M, domain=POSITIVE, broadcasts=True)
add(
    "operators",
    lambda x, y: (1 - x) * (2 + y) / 3 - 1 / y - x,
    M,
    M,
    domain=POSITIVE,
    broadcasts=True,
)
add("where", lambda x, y: np.where(x > y, x * y, y), (2, 1), (3,), broadcasts=True)
add("clip", lambda x, a, b: np.clip(x, a - 1, b + 1), M, (3,), (), broadcasts=True)
each("clip", (M, -1, 1), (M, None, 0.5), (M, {"min": 0}), (M, None, None), (M, 1, -1))
add("astype", lambda x: x.astype(np.float64), M, broadcasts=True)

REDUCTIONS = [(T,), (T, 1), (T, {"axis": (-1, 0)}), (T, {"axis": -2, "keepdims": True}), ((),)]
for name in ("sum", "mean", "prod", "max", "min", "median", "var"):
    each(name, *REDUCTIONS, (M, {"keepdims": True}))
each("std", *REDUCTIONS, (M, {"axis": 1, "ddof": 1}))
each("var", (M, {"ddof": 1}))
each("amax", (M, 0))
each("amin", (M, 0))
each("sum", ((0, 2), 0), (M, ()))
each("prod", ((0, 2), 0), ((2, 0), 0))


def _log_of_sum(x, axis, keepdims=True):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def _exponential_family(axis):
    add(
        "logsumexp",
        lambda x: mg.logsumexp(x, axis),
        T,
        reference=lambda x: _log_of_sum(x, axis, False),
    )
    add(
        "softmax",
        lambda x: mg.softmax(x, axis),
        T,
        reference=lambda x: np.exp(x - _log_of_sum(x, axis)),
    )
    add(
        "log_softmax",
        lambda x: mg.log_softmax(x, axis),
        T,
        reference=lambda x: x - _log_of_sum(x, axis),
    )


for axis in (-1, 1, (0, 2), None):
    _exponential_family(axis)

for name in ("cumsum", "cumprod"):
    each(name, (M,), (T, 1), ((2, 5), -1), (M, 0), ((),), ((0,),))
each("diff", (V,), (T, 2, 1), (M, {"axis": 0}), (V, 0))
add("diff", lambda x, a, b: np.diff(x, prepend=a, append=b), M, (), (2, 2))
each("sort", (V,), (T, 1), (M, None))

each("reshape", (M, (3, 2)), (T, -1), ((), (1, 1)), ((1,), ()), ((0, 2), (2, 0)))
each("transpose", (T,), (T, (1, -1, 0)), ((),))
each("ravel", (M,), ((),))
each("squeeze", ((1, 2, 1),), ((1, 2, 1), -1))
each("expand_dims", (M, -1), (M, (0, 2)), ((), 0))
each("swapaxes", (T, 0, -2))
each("moveaxis", (T, 0, -1), (T, (0, 1), (2, 0)))
each("broadcast_to", ((2, 1), (2, 2, 3)), ((), 3))
each("flip", (M,), (T, -1), (T, (0, 1)))
each("flipud", (M,))
each("fliplr", (M,))
each("atleast_1d", ((),))
each("atleast_2d", (V,))
each("tile", (V, 2), (M, (2, 1, 2)), (M, 2), ((), 2))
each("repeat", (M, 2), (M, [2, 0, 1], -1), ((), 2))
each("roll", (M, 2), (M, -1, 1), (T, (1, 5), (0, -2)), (M, 1, (0, 1)), (V, 0))
each("pad", (V, 1), (M, ((1, 0), (0, 2))), (M, (1, 2), {"constant_values": (3, 4)}), (V, 0))
for mode in ("edge", "reflect", "symmetric", "wrap"):
    each("pad", (M, ((1, 0), (4, 2)), mode))
each("split", (V, 2), (M, [1, 2], -1))
each("array_split", (V, 3))
each("tril", (M,), (T, -1), (V,))
each("triu", (M,), (T, 1))
each("diag", (V,), ((2,), -1), (M,), (M, 1))
each("diagonal", (T, -1, 1, 2))
each("trace", (SQUARE,), (T, 1), (T, 0, -1, 0))
each("take", (M, [[0, 5], [0, -1]]), (T, [2, 2], 1), (M, 1, -1), (V, [9, -7], {"mode": "wrap"}))
each("take", (V, [9, -7], {"mode": "clip"}))
each("take_along_axis", (M, np.array([[2, 2], [0, 1]]), 1), (M, np.array([5, 0]), None))
add("concatenate", lambda x, y: np.concatenate([x, y, x], -1), M, (2, 1))
add("concatenate", lambda x, y: np.concatenate([x, y], None), M, ())
add("stack", lambda x, y: np.stack([x, y, x], -1), M, M)
add("stack", lambda x, y: np.stack([x, y]), (), ())
add("hstack", lambda x, y: np.hstack([x, y]), V, ())
add("hstack", lambda x, y: np.hstack([x, y]), M, (2, 1))
add("vstack", lambda x, y: np.vstack([x, y]), M, (3,))
add("column_stack", lambda x, y: np.column_stack([x, y]), M, (2,))
add("append", _binary(np.append), M, (2,))

INDICES = [
    1,
    np.int64(-1),
    (0, 1, 1),
    (slice(None, None, -1), slice(1, None)),
    (..., None, 0),
    (),
    [0, 0, 1],
    ([1, 0, 1], slice(None), [0, 1, 0]),
    (slice(None), [[0], [2]], [1, 1, 0]),
    (0, ..., [1, 1]),
    (np.array([True, False]), 1),
    np.arange(12).reshape(T) % 3 == 0,
    (slice(None), []),
    True,
]


def _indexing(index):
    def assigned(x, entries):
        x = x.copy()
        x[index] = entries
        return x

    add("getitem", lambda x: x[index], T)
    add("setitem", assigned, T, np.zeros(T)[index].shape)
    add("setitem", assigned, T, ())


for index in INDICES:
    _indexing(index)

for shapes in [(V, V), (M, (3,)), ((2,), M), (M, (3, 2)), (T, (2, 2)), ((3,), T), (T, (2,))]:
    add("matmul", lambda x, y: x @ y, *shapes)
    add("dot", _binary(np.dot), *shapes)
for shapes in [((2, 1, 1, 2), (2, 2, 2)), (M, T), ((2, 0), (0, 3))]:
    add("matmul", _binary(np.matmul), *shapes)
# NumPy 2.6 deprecates this use of `np.dot`.
add("dot", mg.dot, M, T, reference=lambda x, y: np.tensordot(x, y, (-1, -2)))
add("dot", _binary(np.dot), (), M)
add("inner", _binary(np.inner), M, (2, 3))
add("vdot", _binary(np.vdot), M, (3, 2))
add("outer", _binary(np.outer), (2, 1), (3,))
add("kron", _binary(np.kron), (2,), M)
add("polyval", _binary(np.polyval), V, (2,))
add("tensordot", _binary(np.tensordot), M, T)
add("tensordot", lambda x, y: np.tensordot(x, y, 0), (2,), (3,))
add("tensordot", lambda x, y: np.tensordot(x, y, ([1, -1], [1, 0])), T, M)


def _einsum(text, *shapes):
    add("einsum", lambda *operands: np.einsum(text, *operands), *shapes)


_einsum("ij,jk", M, (3, 2))
_einsum("ba", M)
_einsum("ii", SQUARE)
_einsum("ii->i", SQUARE)
_einsum("iji->ji", T)
_einsum("bij,bjk->kbi", T, (2, 2, 1))
_einsum("...j,...j->...", (2, 1, 2), (3, 2))
_einsum("i,ij,j->", (2,), M, (3,))
_einsum("ij,k->k", M, (2,))
_einsum("ij, ij -> j", M, (1, 3))
_einsum(",i", (), V)
add("einsum", lambda x, y: np.einsum(x, [0, 1], y, [1, ...], [..., 0]), M, (3, 2))


def _sound(a):
    """Far from singular."""
    return a + 7 * np.eye(a.shape[-1], dtype=a.dtype)


for shapes in [(SQUARE, (3,)), ((2, 2), M), ((2, 2, 2), (2,)), ((2, 2), (2, 2, 1))]:
    add("solve", lambda a, b: np.linalg.solve(_sound(a), b), *shapes)
for shape in (SQUARE, (2, 2, 2), (1, 1)):
    add("inv", lambda a: np.linalg.inv(_sound(a)), shape)
    add("det", lambda a: np.linalg.det(a), shape)
    add("slogdet", lambda a: tuple(np.linalg.slogdet(-_sound(a))), shape)
    add("cholesky", lambda a: np.linalg.cholesky(_sound(a)), shape)
add("cholesky", lambda a: np.linalg.cholesky(_sound(a), upper=True), SQUARE)
each(
    "norm", (T,), ((),), (T, None, 1, True), (M, "fro"), (T, None, (2, 0)), (M, {"keepdims": True})
)
each("norm", *[(M, order, -1) for order in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)])
each("norm", *[(T, order, (1, 0), True) for order in (1, -1, np.inf, -np.inf)])
each("norm", (M, 2), (M, -2), (M, "nuc"), ((3, 2), "nuc"), (SQUARE, 2), (T, 2, (0, 2)))

for shape in (SQUARE, (2, 2, 2)):
    each("eigh", (shape,), (shape, "U"))
    each("matrix_power", (shape, 0), (shape, 5))
each("eigvalsh", (SQUARE,))
add("matrix_power", lambda a: np.linalg.matrix_power(_sound(a), -2), SQUARE)
each("svd", (M, False), (T, False), (SQUARE,), (M, True, False))
add("svd", lambda a: np.linalg.svd(a)[:2], M)
each("svdvals", (T,))
each("qr", (M,), (T,), (SQUARE, "complete"), ((3, 2), "r"))
add("qr", lambda a: np.linalg.qr(a, "complete").R, (3, 2))
each("pinv", (M,), (T,))
add("pinv", lambda x, y: np.linalg.pinv(np.outer(x, y), 1e-5), (3,), (2,))
add("lstsq", lambda a, b: np.linalg.lstsq(a, b)[:2], (3, 2), (3,))
add("lstsq", lambda a, b: np.linalg.lstsq(a, b)[::3], M, (2, 2))
add("multi_dot", lambda *parts: np.linalg.multi_dot(parts), (2,), M, (3, 1), (1, 2))
add("multi_dot", lambda *parts: np.linalg.multi_dot(parts), M, (3,))

SPARSE = scipy.sparse.csr_array(np.array([[0, 2, 0], [-1, 0, 3]], np.float32))
add("sparse", lambda x: x @ SPARSE.T, (3,))
add("sparse", lambda x: x @ SPARSE, (2, 2))

for name in ("fmax", "fmin"):
    add(name, _binary(getattr(np, name)), (2, 1), (3,), broadcasts=True)
each("sinc", (M,), broadcasts=True)
for name in ("nansum", "nanmean", "nanmax", "nanmin", "nanstd", "ptp"):
    each(name, (M,), (T, {"axis": (0, 2), "keepdims": True}))
each("nan_to_num", (M,))
add("logaddexp", _unary(np.logaddexp.reduce), M)
add("logaddexp", lambda x: np.logaddexp.accumulate(x, 1), (2, 5))
add("select", lambda x, y: np.select([x > 1, y > 0], [x, x * y], y), M, (3,))
add("vecdot", lambda x, y: np.vecdot(x, y, axis=0), M, (2,))
add("broadcast_arrays", _binary(np.broadcast_arrays), (2, 1), (3,))


def _written(write):
    """A function of NumPy's that writes, which under `jit` takes a Value but no plain array."""

    def call(x, y):
        x = x + 0 * y.sum()
        is_traced = not (isinstance(x, mg.Value) or getattr(x, "level", 0))
        x = mg.Value(x, requires_grad=False) if is_traced else x
        write(x, y)
        return x.data if is_traced else x

    def reference(x, y):
        write(x := x.copy(), y)
        return x

    return {"call": call, "reference": reference}


def _sides(function):
    """A complex function of one complex array, as a real one of two."""

    def call(x, y):
        z = function(x + 1j * y)
        return np.real(z) * 1, np.imag(z) * 1

    return call


for name, write in {
    "add_at": lambda x, y: np.add.at(x, ([1, 0, 1], [2, 0, 2]), y),
    "fill_diagonal": lambda x, y: np.fill_diagonal(x, y),
}.items():
    SAMPLES.append(Sample(name, shapes=(M, (3,)), **_written(write)))
for function in [
    *(np.exp, np.log, np.sqrt, np.conjugate, np.fft.fft, np.fft.ifft2, np.fft.fftshift),
    lambda z: z**-3 + z**0.7 + 2**z / z,
    lambda z: np.fft.ifftshift(z @ z.T),
    lambda z: np.angle(z) * np.fft.rfft(abs(z), 4) + np.fft.irfft(z, 3),
]:
    add("complex", _sides(function), M, (3,))
add("average", lambda x, w: np.average(x, 0, w, True), M, (2,), domain=POSITIVE)
each("average", (M,))
each(
    "cov",
    (M,),
    (V,),
    ((3, 2), None, False, True),
    (M, {"fweights": [1, 2, 3], "aweights": [3, 1, 2]}),
)
add("corrcoef", _binary(np.corrcoef), V, V)
each("quantile", (V, 0.4), (T, [0, 0.3, 1], 1), (M, 0.7, {"method": "hazen", "keepdims": True}))
add("quantile", lambda x, q: np.quantile(x, q), V, (2,), domain=(0.0, 1.0))
each("percentile", (M, 30, -1))
add("bincount", lambda w: np.bincount([2, 0, 2, 1], w, 4), V)
add("interp", lambda x, xp, fp: np.interp(x, np.sort(xp), fp), M, (5,), (5,))
add("interp", lambda x, fp: np.interp(x, [0.9, 0.1, 1.4], fp, period=1), V, (3,))
add("trapezoid", lambda y, x: np.trapezoid(y, x, axis=0), (3, 2), (3,))
each("trapezoid", (M, {"dx": 0.5}))
each("gradient", (M,), (V, 0.5, {"edge_order": 2}))
add(
    "gradient",
    lambda f, x: np.gradient(f, np.cumsum(x), axis=1, edge_order=2),
    M,
    (3,),
    domain=POSITIVE,
)
add("linspace", lambda a, b: np.linspace(a, b, 3, axis=-1), (2,), ())
add("linspace", lambda a, b: np.linspace(a, b, 3, False, True), (), ())
add("meshgrid", _binary(np.meshgrid), (2,), (3,))
for name, mode, *shapes in [
    ("convolve", "full", V, (2,)),
    ("convolve", "same", (2,), V),
    ("correlate", "valid", V, (2,)),
    ("correlate", "same", (2,), V),
]:
    add(name, _binary(functools.partial(getattr(np, name), mode=mode)), *shapes)
add("cross", _binary(np.cross), M, (3,))
add("block", lambda x, y: np.block([[x, x], [y, y]]), M, (3,))
add("dstack", lambda x, y: np.dstack([x, y]), M, M)
each("hsplit", (M, [1]))
each("vsplit", (M, 2))
each("dsplit", (T, 2))
each("unstack", (M, {"axis": 1}))


def _scipys(name, use, *shapes, module=special, **options):
    """`use(f, *arrays)` with our function as `f`, beside the same with SciPy's."""
    ours = operator.attrgetter(name)(module)
    theirs = operator.attrgetter(name)(getattr(scipy, module.__name__.rpartition(".")[2]))

    def reference(*args):
        return np.asarray(use(theirs, *args), args[0].dtype)

    call = theirs if isinstance(theirs, np.ufunc) else ours  # which must take Values as it is
    add(name, lambda *args: use(call, *args), *shapes, reference=reference, **options)


for domain, names in {
    (-2.0, 2.0): "erf erfc ndtr log_ndtr expit log_expit i0e i1e",
    POSITIVE: "gammaln gamma digamma",
    (0.1, 0.9): "erfinv ndtri logit",
}.items():
    for name in names.split():
        _scipys(name, operator.call, M, domain=domain, broadcasts=True)
for name in ("betainc", "betaincc"):
    _scipys(name, lambda f, a, b, x: f(a, b, x / 4), (2,), (), (2,), domain=POSITIVE)
for name in ("betaln", "xlogy", "xlog1py", "gammainc", "gammaincc", "stdtr"):
    _scipys(name, operator.call, (2, 1), (3,), domain=POSITIVE, broadcasts=True)
_scipys("polygamma", lambda f, x: f([0, 1, 2], x), M, domain=(1.0, 3.0))
_scipys("logsumexp", lambda f, a, b: f(a, 1, b), M, (3,), domain=POSITIVE)

for use, *shapes in [
    (lambda f, a, b: f(_sound(a), b), SQUARE, (3,)),
    (lambda f, a, b: f(a, b, "T", lower=True, unit_diagonal=True), (2, 2), M),
]:
    _scipys("solve_triangular", use, *shapes, module=linalg)
_scipys("cho_solve", lambda f, c, b: f((_sound(c), True), b), SQUARE, (3,), module=linalg)
_scipys("cho_solve", lambda f, c, b: f((_sound(c), False), b), (2, 2), M, module=linalg)
_scipys("cholesky", lambda f, a: f(_sound(a)), SQUARE, module=linalg)
_scipys("expm", operator.call, SQUARE, module=linalg, domain=UNIT)
_scipys("expm", operator.call, (2, 2, 2), module=linalg, domain=UNIT)

for name, use, count in [
    ("norm.logpdf", operator.call, 3),
    ("norm.logsf", operator.call, 3),
    ("norm.ppf", lambda f, q, loc, scale: f(q / 4, loc, scale), 3),
    ("t.logpdf", operator.call, 4),
    ("gamma.logpdf", lambda f, x, a, scale: f(x, a, scale=scale), 3),
    ("beta.logpdf", lambda f, x, a, b: f(x / 4, a, b), 3),
    ("lognorm.logpdf", operator.call, 2),
    ("weibull_min.logpdf", operator.call, 2),
    ("binom.logpmf", lambda f, p: f(2, 5, p / 4), 1),
    ("poisson.logpmf", lambda f, mu: f(3, mu), 1),
    ("nbinom.logpmf", lambda f, n, p: f(3, n, p / 4), 2),
    ("dirichlet.logpdf", lambda f, x, alpha: f(x[:1] / 4, alpha), 2),
    ("multivariate_normal.logpdf", lambda f, x, m, a: f(x, m, _sound(np.outer(a, a))), 3),
]:
    _scipys(name, use, *[(2,)] * count, module=stats, domain=(0.5, 3.0))


# The layers' own ops.
for shape in [(3,), M, (2, 2, 3), (0, 3)]:
    add("linear", F.linear, shape, (2, 3), (2,), reference=lambda x, w, b: x @ w.T + b)
    add("linear", F.linear, shape, (1, 3), reference=lambda x, w: x @ w.T)


def _standardized(axes):
    return lambda x: (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def _pooled(size, step, margin, combine=np.max, fill=-np.inf):
    def reference(x):
        x = np.pad(x, [(0, 0)] + [(margin, margin)] * len(size), constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(x, (1, *size))
        return combine(windows, tuple(range(x.ndim, windows.ndim)))[..., ::step]

    return reference


def _surprise(rows, labels):
    return lambda x: -(x - _log_of_sum(x, 1))[rows, labels].mean()


for name, call, shape, reference in [
    ("layer_norm", lambda x: F.layer_norm(x, 3), M, _standardized(1)),
    ("layer_norm", lambda x: F.layer_norm(x, (3, 2)), T, _standardized((1, 2))),
    ("batch_norm", lambda x: F.batch_norm(x, None, None, training=True), T, _standardized((0, 2))),
    ("max_pool", lambda x: F.max_pool1d(x, 2), (2, 5), _pooled((2,), 2, 0)),
    ("max_pool", lambda x: F.max_pool1d(x, 3, 1, 1), (1, 5), _pooled((3,), 1, 1)),
    ("max_pool", lambda x: F.max_pool1d(x, 1), M, _pooled((1,), 1, 0)),
    ("max_pool", lambda x: F.max_pool2d(x, 2, 1), (1, 3, 3), _pooled((2, 2), 1, 0)),
    ("avg_pool", lambda x: F.avg_pool1d(x, 3, 2, 1), (2, 6), _pooled((3,), 2, 1, np.mean, 0)),
    ("avg_pool", lambda x: F.avg_pool2d(x, 2, 1), (1, 3, 3), _pooled((2, 2), 1, 0, np.mean)),
    ("cross_entropy", lambda x: F.cross_entropy(x, [2, 0]), M, _surprise([0, 1], [2, 0])),
    ("cross_entropy", lambda x: F.cross_entropy(x, [-100, 1]), M, _surprise([1], [1])),
]:
    add(name, call, shape, reference=reference)

add(
    "conv",
    lambda x, w: F.conv1d(x, w, stride=2, padding=1),
    (1, 6),
    (1, 1, 3),
    reference=lambda x, w: np.correlate(np.pad(x[0], 1), w[0, 0])[None, ::2],
)
add(
    "logistic_loss",
    lambda x, t: F.binary_cross_entropy_with_logits(4 * x - 2, t, reduction="none"),
    M,
    M,
    domain=(0.0, 1.0),
    reference=lambda x, t: np.logaddexp(0, 4 * x - 2) - t * (4 * x - 2),
)
add(
    "binary_cross_entropy",
    lambda p, t: F.binary_cross_entropy(p, t, reduction="none"),
    M,
    M,
    domain=(0.1, 0.9),
    reference=lambda p, t: -t * np.log(p) - (1 - t) * np.log(1 - p),
)
