"""What was not used passes nothing back, and an edge of the data makes no NaN.

Each function is smooth where it is taken, so differences of the plain function give the answer.
"""

import numpy as np
import pytest
import scipy.sparse
from numpy.linalg import norm
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value
from minigrad.nn import functional as F
from minigrad.scipy import linalg, special, stats
from tests.ops.samples import SAMPLES, sweep
from tests.ops.test_ops import differences, flat

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF, NAN = np.inf, np.nan
P = np.array([0.7, 1.3, 0.4, 1.9])
ROWS = np.array([[1.0, 2.0], [0.0, 0.0], [0.5, 3.0]])
GAPPY = np.array([[1.0, 2.0], [NAN, 1.0], [0.5, 3.0]])
KEPT = np.array([True, False, True])
DOSE = np.array([0.0, 0.5, 2.0])
EDGES = np.array([-INF, 1.0, INF])
WIDE = np.cos(np.arange(15.0) ** 2).reshape(3, 5)


def square(p):
    return p.reshape(2, 2) + 2 * np.eye(2)


def kalman_step(p, state, y):
    x, cov = square(p) @ state[0] / 4, square(p) @ state[1] @ square(p).T / 16 + np.eye(2)
    spread, miss, is_seen = cov + p[0] * np.eye(2), y - x, ~np.isnan(y).any()
    gain = cov @ np.linalg.inv(spread)
    cost = miss @ np.linalg.solve(spread, miss) + np.linalg.slogdet(spread)[1]
    state = np.where(is_seen, x + gain @ miss, x), np.where(is_seen, cov - gain @ cov, cov)
    return state, np.where(is_seen, cost, 0)


def kalman(p):
    state, total = (np.zeros(2), np.eye(2)), 0
    for y in GAPPY:
        state, cost = kalman_step(p, state, y)
        total = total + cost
    return total


def kalman_by_scan(p):
    return mg.scan(lambda *args: kalman_step(p, *args), (np.zeros(2), np.eye(2)), GAPPY)[1].sum()


def stack_with_a_bad_one(p, bad=NAN):
    return square(p) * np.array([1, bad, 2])[:, None, None]


def centred(p):
    data = WIDE * p[:3, None] + p[3] * WIDE**2
    return data - data.mean(0)


def distances(p):
    points = np.stack([p[:2], p[2:], p[1:3] ** 2])
    return norm(points[:, None] - points[None], axis=-1)


def kept(y):
    return np.sin(y[KEPT]).sum()


UNUSED = {
    "kalman": kalman,
    "kalman by scan": kalman_by_scan,
    "matmul": lambda p: kept(GAPPY @ square(p)),
    "matmul on the right": lambda p: kept((square(p) @ GAPPY.T).T),
    "layers": lambda p: kept(F.linear(np.tanh(F.linear(GAPPY, square(p), p[:2])), square(p))),
    "einsum": lambda p: kept(np.einsum("ni,ij,nj->n", GAPPY, square(p), GAPPY)),
    "sparse": lambda p: kept(scipy.sparse.csr_array(np.eye(3) * [1, 2, -1]) @ (GAPPY * p[:2])),
    "convolve": lambda p: np.convolve([1, 2, 3, NAN], p[:2], "valid")[:2].prod(),
    "conv1d": lambda p: kept(F.conv1d(GAPPY[:, None], p[:2].reshape(1, 1, 2))),
    "softmax": lambda p: kept(mg.softmax(GAPPY * p[:2]) + mg.log_softmax(GAPPY * p[2:])),
    "reductions": lambda p: kept(mg.logsumexp(GAPPY * p[:2], 1) + np.prod(GAPPY * p[2:], 1)),
    "spreads": lambda p: kept(norm(GAPPY * p[:2], axis=1) + np.std(GAPPY * p[2:], 1)),
    "layer_norm": lambda p: kept(F.layer_norm(GAPPY * p[:2], 2, eps=1.0)),
    "cumprod": lambda p: np.cumprod(p * [1, 1, NAN, 1])[1],
    "columns of a solve": lambda p: kept(np.linalg.solve(square(p), GAPPY.T).T),
    "triangular": lambda p: kept(linalg.solve_triangular(square(p), GAPPY.T).T),
    "least squares": lambda p: kept(np.linalg.lstsq(ROWS + p[:2], GAPPY[:, [1, 0, 1]])[0].T),
    "left over": lambda p: np.linalg.lstsq(ROWS + p[:2], GAPPY * p[2])[1][1],
    "density": lambda p: kept(stats.multivariate_normal.logpdf(GAPPY, p[:2], square(p))),
    "stack of inverses": lambda p: kept(np.linalg.inv(stack_with_a_bad_one(p))),
    "stack of determinants": lambda p: kept(np.linalg.det(stack_with_a_bad_one(p))),
    "singular": lambda p: kept(np.linalg.slogdet(stack_with_a_bad_one(p, 0))[1]),
    "a log before a product": lambda p: np.maximum(np.log(ROWS * p[:2]) @ p[2:], -9).sum(),
    "distances": lambda p: distances(p)[np.triu_indices(3, 1)].sum(),
    "distances by where": lambda p: np.where(np.eye(3), 0, distances(p)).sum(),
    "distances times zero": lambda p: (distances(p) * (1 - np.eye(3))).sum(),
}

FACTORS = {
    "first axis": lambda p: (np.linalg.svd(centred(p), False).Vh[0] ** 2) @ np.arange(5),
    "first scores": lambda p: np.linalg.svd(centred(p).T).U[1, 0] ** 2,
    "axis and value": lambda p: (lambda u, s, vt: s[0] * vt[0, 1] ** 2)(*np.linalg.svd(centred(p))),
    "eigh": lambda p: (lambda w, v: w[-1] * v[0, -1] ** 2)(*np.linalg.eigh(np.outer(p, p))),
    "qr": lambda p: np.linalg.qr(np.outer(p, [1, 2])).Q[1, 0],
}


def entropy(q):
    return -special.xlogy(q, q).sum()


AT_AN_EDGE = {
    "linear": lambda p: np.sqrt(F.linear(ROWS, square(p))).sum(),
    "two layers": lambda p: np.sqrt(np.tanh(ROWS @ square(p) / 9) @ p[:2]).sum(),
    "scaled twice": lambda p: np.sqrt(p[0] * DOSE * p[1]).sum(),
    "convolved": lambda p: np.sqrt(np.convolve([0, 0, 1.0], p[:2])).sum(),
    "a column of zeros": lambda p: ([[1.0, 0.0]] @ np.sqrt(p[:2] * [1, 0])).sum(),
    "cdf": lambda p: stats.norm.cdf(EDGES, p[0], p[1]).sum(),
    "bins": lambda p: np.log(np.diff(stats.norm.cdf(EDGES, p[0], p[1]))).sum(),
    "pdf": lambda p: stats.norm.pdf(EDGES, p[0], p[1]).sum(),
    "logcdf": lambda p: stats.norm.logcdf(EDGES[1:], p[0], p[1]).sum(),
    "beta": lambda p: stats.beta.pdf([0, 0.4, 1], p[1], p[3]).sum(),
    "gamma": lambda p: stats.gamma.pdf(DOSE, p[3], scale=p[0]).sum(),
    "weibull": lambda p: stats.weibull_min.pdf(DOSE, p[3], scale=p[0]).sum(),
    "lognorm": lambda p: stats.lognorm.pdf(DOSE, p[3], scale=p[0]).sum(),
    "poisson": lambda p: stats.poisson.pmf([0, 1, 2], p[0] * DOSE[[0, 0, 1]]).sum(),
    "hill": lambda p: (1 / (1 + (p[0] / DOSE) ** p[1])).sum(),
    "log dose": lambda p: special.expit(p[1] * (np.log(DOSE) - p[0])).sum(),
    "log dose in a table": lambda p: mg.sigmoid(np.log(ROWS + [0, 1]) @ p[:2]).sum(),
    "arrhenius": lambda p: np.exp(-p[0] / DOSE).sum(),
    "for ever": lambda p: (p[0] * np.exp(-p[1] * EDGES[1:])).sum(),
    "tempered": lambda p: mg.logsumexp(p[0] * np.log(DOSE)),
    "an endless power": lambda p: (p[0] ** EDGES[1:]).sum(),
    "filled in": lambda p: np.tanh(np.log(np.where(KEPT, p[:3], 0))).sum(),
    "entropy": lambda p: entropy(ROWS @ p[:2]),
    "masked classes": lambda p: entropy(mg.softmax(np.where(KEPT, p[:3], -INF))),
    "masked logarithms": lambda p: entropy(np.exp(mg.log_softmax(p[:3] + np.log(DOSE)))),
    "mahalanobis": lambda p: np.sqrt(
        (linalg.solve_triangular(square(p), ROWS.T) ** 2).sum(0)
    ).sum(),
    "both sides of a solve": lambda p: (
        (np.linalg.solve(square(p), ROWS.T * p[0]) ** 4).sum(0) ** 0.25 @ p[:3]
    ),
    "survival": lambda p: np.exp(-np.cumsum(p[:2] * [1, INF])).sum(),
    "an endless sum": lambda p: np.exp(-(p[:2] / (ROWS + [0, 1])).sum(1)).sum(),
    "products": lambda p: np.sqrt(np.prod(ROWS * p[:2], axis=1)).sum(),
    "largest": lambda p: np.sqrt(np.max(ROWS * p[:2], axis=1, keepdims=True)).sum(),
    "lengths": lambda p: np.sqrt(norm(ROWS * p[:2], axis=1)).sum(),
    "arctan": lambda p: np.arctan(EDGES * p[0] + p[1]).sum(),
}


def by_backward(f):
    def gradient(p):
        value = Value(p)
        f(value).backward()
        return value.grad

    return gradient


def compiled(derivative):
    def third_call(p):
        function = mg.jit(derivative)
        return [function(p) for _ in range(3)][-1]

    return third_call


WAYS = {
    "backward": by_backward,
    "forward": lambda f: lambda p: mg.jacobian(lambda p: f(p) * np.ones(9))(p)[0],
    "vmap": lambda f: lambda p: mg.vmap(mg.grad(f))(np.stack([p + 0.1, p]))[1],
    "compiled": lambda f: compiled(mg.grad(f)),
}
SMOOTH = UNUSED | AT_AN_EDGE


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", sweep(SMOOTH | FACTORS, 4))
def test_the_gradient_is_finite_and_right(name, way):
    f = (SMOOTH | FACTORS)[name]
    expected = np.ravel(list(differences(f, [P])))
    assert_allclose(WAYS[way](f)(P), expected, rtol=1e-6, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("name", sweep(SMOOTH, 10))
@pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_so_is_the_hessian(name, mode):
    expected = list(differences(mg.grad(SMOOTH[name]), [P]))
    hessian = mode(mg.hessian(SMOOTH[name]))(P)
    assert_allclose(hessian, expected, rtol=1e-5, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("sample", SAMPLES, ids=repr)
def test_any_op_passes_nothing_back_when_none_of_its_result_is_used(sample):
    def f(*args):
        results = mg.core.trees.leaves(sample.call(*(np.sqrt(x - x.data) + x for x in args)))
        return sum(np.where(False, y, 0).sum() for y in results)

    args = sample.arguments()
    assert not flat(mg.grad(f, range(len(args)))(*args)).any()


def test_a_gradient_inside_a_compiled_loop_copes_with_a_gap_at_a_late_step():
    slope = mg.grad(lambda w, x: np.where(np.isnan(x).any(), 0, np.tanh(x @ w)))

    def descend(w, rows):
        return mg.scan(lambda w, x: (w - slope(w, x), None), w, rows)[0]

    rows = np.concatenate([ROWS, ROWS, GAPPY])
    expected = descend(P[:2], rows[~np.isnan(rows[:, 0])])
    assert_allclose(compiled(lambda w: descend(w, rows))(P[:2]), expected, equal_nan=False)


def test_nor_does_a_primitive():
    broken = mg.primitive(lambda g, out, x: g * x * NAN)(lambda x: x[::-1].copy())
    assert mg.grad(lambda x: np.where(x[0] > 5, broken(x), x).sum())(P).tolist() == [1] * 4


def test_code_compiled_on_clean_data_copes_with_a_gap_and_then_stays_compiled():
    def loss(w, x):
        y = np.tanh(x @ w) @ w[0]
        return np.where(np.isnan(y), 0, y).sum()

    gradient, w = mg.jit(mg.grad(loss)), square(P) / 4
    for x in [ROWS] * 3 + [GAPPY] * 4 + [ROWS, GAPPY]:
        assert_allclose(gradient(w, x), mg.grad(loss)(w, x[~np.isnan(x[:, 0])]))
    assert gradient.traces <= 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "f",
    [
        lambda p: (GAPPY @ p[:2]).sum(),
        lambda p: np.sqrt((p - P) @ (p - P)),
        lambda p: (np.sign(p - P) * np.sqrt((p - P) ** 2)).sum(),
        lambda p: np.exp(np.log(p - P)).sum(),
        lambda p: np.sqrt(np.prod((p - P)[:2])),
        lambda p: np.sqrt((np.linalg.solve(square(p), (p - P)[:2]) ** 2).sum()),
        lambda p: (1 / (1 / (p - P))).sum(),
        lambda p: np.linalg.svd(centred(p), False).Vh[2, 0],
    ],
)
def test_a_nan_that_was_used_or_is_an_accident_stays(f, way):
    assert np.isnan(WAYS[way](f)(P)).any()


@pytest.mark.parametrize("way", WAYS)
def test_an_infinite_result_keeps_its_slope(way):
    gradient = WAYS[way](lambda p: np.sqrt(p[1] * DOSE).sum() + (p[0] + INF))(P)
    assert gradient[0] == 1


def test_a_zero_that_an_outer_derivative_changes_is_not_data():
    def slope(t):
        return mg.grad(lambda d: np.sqrt(d * t + 1))(2.0)

    for f in (
        lambda t: slope(t[0]),
        lambda t: mg.vmap(slope)(t).sum(),
        lambda t: mg.scan(lambda total, t: (total + slope(t), None), 0.0, t)[0],
    ):
        for derivative in (mg.grad(f), compiled(mg.grad(f))):
            assert_allclose(derivative(np.zeros(5))[0], 0.5)


@pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "spelled",
    [lambda d, k: 0.5 * d * d, lambda d, k: d * (-k * d / k**2), lambda d, k: d**4 + k * d**2],
)
def test_the_square_of_a_length_is_smooth_however_it_is_spelled(spelled, mode):
    def f(p):
        return spelled(norm(p[:2]), p[2])

    for p in (np.array([0, 0, 2.0]), P[:3]):
        expected = list(differences(mg.grad(f), [p]))
        assert_allclose(mode(mg.hessian(f))(p), expected, atol=1e-8, equal_nan=False)
    assert mg.gradcheck(f, P[:3], order=3)
