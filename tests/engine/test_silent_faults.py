"""Code that runs without complaint elsewhere, and gives a wrong number."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import minigrad as mg
from minigrad import Value, nn
from minigrad.nn import functional as F

norm = np.linalg.norm
X = np.random.default_rng(0).normal(size=(5, 2))
Y = np.array([0.0, 1, 1, 0, 1])


def compiled(f):
    def settled(*args):
        function = mg.jit(f)
        return [function(*args) for _ in range(4)][-1]

    return settled


both_ways = pytest.mark.parametrize("mode", [lambda f: f, compiled], ids=["eager", "compiled"])

HAND_WRITTEN = [
    lambda p, y: ((p - y) ** 2).mean(),
    lambda p, y: np.sqrt(np.square(y - p).sum(axis=1).mean()),
    lambda p, y: abs(p - Value(y)).sum(),
    lambda p, y: norm(p - y),
    lambda p, y: (p - y).std(),
    lambda p, y: -(y * np.log(p.sigmoid()) + (1 - y) * np.log(1 - p.sigmoid())).mean(),
    lambda p, y: np.maximum(0, 1 - y * p).mean() + (p * p).sum(),
    lambda p, y: np.where(y == 1, p, -p).sigmoid().mean(),
    lambda p, y: (np.exp(p) - y * p).ravel().sum(),
]


@both_ways
@pytest.mark.parametrize("loss", HAND_WRITTEN)
@pytest.mark.parametrize("w, y", [(np.ones((2, 1)), Y), (np.ones(2), Y[:, None])])
def test_every_prediction_against_every_target_is_an_error(mode, loss, w, y):
    with pytest.raises(ValueError, match=r"\(5, 1\) and \(5,\).*reshape"):
        mode(mg.grad(lambda w: loss(X @ w, y)))(w)


def test_so_is_a_stray_axis_of_channels():
    maps = nn.Conv2d(1, 1, 1)(np.ones((4, 1, 3, 3)))
    with pytest.raises(ValueError, match=r"\(4, 1, 3, 3\) and \(4, 3, 3\)"):
        ((maps - np.zeros((4, 3, 3))) ** 2).mean().backward()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: ((x[:, None] - x) ** 2).sum(),
        lambda x: ((x.reshape(-1, 1) / 2 - x / 2) ** 2).sum(),
        lambda x: np.exp(-((x[:, None] - Y) ** 2)).mean(),
        lambda x: ((Y[:, None] - x[None, :]) ** 2).sum(),
        lambda x: (((x.reshape(-1, 1) * 2) - Y[None, :]) ** 2).sum(),
        lambda x: (np.exp(-((Y[:, None] - x) ** 2)) @ Y).sum(),
        lambda x: np.log(np.exp(-((Y[:, None] - x) ** 2)).sum(axis=1)).sum(),
        lambda x: (((Y[:, None] * x) - np.eye(5)) ** 2).sum(),
        lambda x: (np.outer(x * 2, Y) ** 2).sum() + (np.subtract.outer(x * 2, Y) ** 2).sum(),
        lambda x: (Y[:, None] * x).sum(),
    ],
)
def test_pairs_that_are_meant_still_run(f):
    assert mg.gradcheck(f, X[:, 0], order=2)


@both_ways
def test_a_float64_scalar_widens_float32(mode):
    t = np.array([100], np.float32)
    for f in (lambda p: np.log(np.exp(p[0] * t)).sum(), lambda p: np.log(np.exp(t / p.sum()))[0]):
        value, (slope,) = mode(mg.value_and_grad(f))(np.ones(1))
        assert (value, abs(slope)) == pytest.approx((100, 100), rel=1e-12)
    assert (Value(1.0) * Value(t)).dtype == (Value(1.0) + np.float32(1)).dtype == np.float64
    assert (2.0 * Value(t)).dtype == np.float32


@both_ways
@pytest.mark.parametrize(
    "dtype, scale", [("f4", 1e19), ("f4", 1e-30), ("f8", 1e200), ("f8", 1e-200)]
)
@pytest.mark.parametrize("f", [norm, np.std, lambda x: norm(x, 3), lambda x: norm(x[None], "fro")])
def test_sizes_keep_their_range(mode, f, dtype, scale):
    x = np.array([3.0, 4.0, -12.0])
    value, slope = mode(mg.value_and_grad(f))((x * scale).astype(dtype))
    assert_allclose(value, f(x) * scale, rtol=1e-6)
    assert_allclose(slope, mg.grad(f)(x), rtol=1e-5)


def test_long_float32_sums_stay_accurate():
    rows = np.tile(np.float32([[999, 999], [1001, 1001]]), (500_000, 1))
    assert_allclose(Value(rows).mean(axis=0).data, 1000)
    assert_allclose(Value(rows).T.std(axis=1).data, 1, rtol=1e-6)
    assert_allclose(Value(rows).cumsum(axis=0).data[-1], 1e9)
    assert_allclose(F.batch_norm(rows, None, None, training=True)[0], -1, rtol=1e-4)
    everywhere = np.zeros(len(rows), int)
    for bias, use in [(np.zeros(2), ...), (np.zeros((1, 2)), ...), (np.zeros((1, 2)), everywhere)]:
        bias = Value(bias, dtype=np.float32)
        (bias[use] * rows).sum().backward()
        assert_allclose(bias.grad, 1e9)


@both_ways
@pytest.mark.parametrize(
    "f, expected",
    [
        (lambda b: norm(b) ** 2, 2 * np.eye(2)),
        (lambda b: np.square(norm(b[None], axis=1, keepdims=True)).sum(), 2 * np.eye(2)),
        (lambda b: (abs(b) ** 2.0).sum(), 2 * np.eye(2)),
        (lambda b: (size := abs(b[0])) * size + abs(b[1]) ** 2, 2 * np.eye(2)),
        (lambda b: np.hypot(b[0], b[1]) ** 2, 2 * np.eye(2)),
        (lambda b: b.std() ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
        (lambda b: np.exp(-(norm(b) ** 2)), -2 * np.eye(2)),
        (lambda b: np.where(abs(b) < 1, abs(b) ** 2, 2 * abs(b) - 1).sum(), 2 * np.eye(2)),
    ],
)
def test_the_square_of_a_kink_is_smooth(mode, f, expected):
    assert_allclose(mode(mg.hessian(f))(np.zeros(2)), expected)
    assert mg.gradcheck(f, np.array([0.3, -0.4]), order=3)


@both_ways
@pytest.mark.parametrize(
    "size", [norm, np.std, lambda b: abs(b).sum(), lambda b: np.hypot(*b), lambda b: norm(b, 3)]
)
def test_other_functions_of_a_kink_have_no_false_zeros(mode, size):
    assert np.isnan(np.diag(mode(mg.hessian(lambda b: np.cos(size(b))))(np.zeros(2)))).all()


T = np.array([0.0, 1.0, 4.0])


@both_ways
@pytest.mark.parametrize(
    "f",
    [
        lambda d, t: np.sqrt(d * t).sum(),
        lambda d, t: ((t * d) ** 0.3).sum(),
        lambda d, t: np.cbrt(t / d).sum(),
        lambda d, t: np.sqrt(t**d).sum(),
        lambda d, t: np.arccos(1 - t * d / 20).sum(),
        lambda d, t: (t * np.sqrt(d - 4 + t)).sum(),
        lambda d, t: np.sqrt(np.stack([t, t], 1) @ np.stack([d, d])).sum(),
        lambda d, t: np.sqrt(np.stack([d, d])[None] @ np.stack([t, t])).sum(),
    ],
)
def test_a_zero_in_the_data_beats_an_infinite_slope(mode, f):
    for derivative in (mg.grad, mg.hessian):
        assert_allclose(mode(derivative(f))(4.0, T), derivative(f)(4.0, T[1:]), equal_nan=False)


def test_so_it_does_for_scalars_and_for_data_in_a_value():
    d = Value(4.0)
    sum((d * t).sqrt() for t in (0, 1, 4)).backward()
    np.sqrt(d * Value(T)).sum().backward()
    assert d.grad == 1.5
    assert mg.jvp(lambda d: np.sqrt(d * T).sum(), 4.0, 1.0)[1] == 0.75
    assert np.isnan(mg.grad(lambda x: np.sqrt(x * x))(0.0))


@pytest.mark.parametrize("axes", [(0, 1), (-2, -1), (0, -1)])
def test_a_transpose_that_swaps_nothing_is_an_error(axes):
    with pytest.raises(ValueError, match="swapaxes"):
        Value(np.eye(2)).transpose(*axes)
    assert Value(X).transpose(axes).shape == (5, 2)


def by_hand(z):
    weights = np.exp(z)
    return weights / weights.sum(axis=1, keepdims=True)


@both_ways
@pytest.mark.parametrize(
    "loss, advice",
    [
        (lambda z: F.cross_entropy(nn.Softmax(1)(z), Y), "pass the logits"),
        (lambda z: F.cross_entropy(mg.softmax(z[None]).reshape(5, 2), Y), "pass the logits"),
        (lambda z: F.cross_entropy(by_hand(z), Y), "pass the logits"),
        (lambda z: F.nll_loss(mg.softmax(z), Y), "log_softmax"),
        (lambda z: F.binary_cross_entropy_with_logits(z[:, 0].sigmoid(), Y), "pass the logits"),
        (lambda z: F.cross_entropy(z[:, :1], 0 * Y), "binary_cross_entropy"),
        (lambda z: F.cross_entropy(z[:, :1], np.ones((5, 1))), "binary_cross_entropy"),
        (lambda z: F.cross_entropy(z[:, 0], Y), "add up to 1"),
        (lambda z: F.cross_entropy(z, np.ones((5, 2))), "add up to 1"),
        (lambda z: F.cross_entropy(z, np.tile([2.0, -1.0], (5, 1))), "below 0"),
    ],
)
def test_a_meaningless_loss_is_an_error(mode, loss, advice):
    with pytest.raises(ValueError, match=advice):
        mode(mg.grad(loss))(X)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "view", [lambda w: w[0], lambda w: w.T, lambda w: w.ravel()[1:], lambda w: next(iter(w))]
)
def test_a_write_to_a_view_does_not_vanish(view, frozen):
    w = Value(np.eye(2), requires_grad=not frozen)
    with pytest.raises(ValueError, match="read-only"):
        view(w).data[1] = 5
    with pytest.raises(ValueError, match="read-only"):
        view(w).data += 1
    with pytest.raises(ValueError, match="view"):
        view(w).data = 0.0
    result = view(w * 1).data  # nothing else can see these numbers
    result[...] = 5
    assert_array_equal(w.data, np.eye(2))


@dataclasses.dataclass
class Settings:
    scale: np.ndarray


def test_backward_sees_the_settings_that_forward_saw():
    x, axes, axis = Value(np.ones((2, 2))), [1, 0], np.array(0)
    settings = Settings(np.array(2.0))
    scaled = mg.primitive(lambda g, out, x, s: g * s.scale)(lambda x, s: x * s.scale)
    weights = np.array([[1.0, 2.0], [3.0, 4.0]])
    loss = ((x.transpose(axes) + np.cumsum(x, axis) + scaled(x, settings)) * weights).sum()
    axes.reverse()
    axis[...], settings.scale[...] = 1, 9
    loss.backward()
    assert_array_equal(x.grad, weights.T + [[4, 6], [3, 4]] + 2 * weights)


@pytest.mark.parametrize(
    "mistake, advice",
    [
        (lambda v: sparse.csr_array(X) * v, "matrix @ v"),
        (lambda v: sparse.csr_matrix(X) * v, "matrix @ v"),
        (lambda v: v + sparse.csr_array(X), "matrix @ v"),
        (lambda v: X.dot(v), "X @ v"),
        (special.j0, "mg.primitive"),
        (np.fft.hfft, "mg.primitive"),
    ],
)
def test_errors_give_advice_that_keeps_the_gradient(mistake, advice):
    with pytest.raises(TypeError, match=advice) as caught:
        mistake(Value([1.0, 2.0]))
    assert advice == "X @ v" or ".data" not in str(caught.value)


def test_an_operator_keeps_an_inner_derivative_apart_from_an_outer_value():
    w = Value([2.0, 3.0])
    slopes = mg.vmap(lambda row: mg.grad(lambda x: (x * w).sum())(np.ones(2)) * row)(
        np.ones((3, 2))
    )
    slopes.sum().backward()
    assert slopes.tolist() == [[2, 3]] * 3 and w.grad.tolist() == [3, 3]
