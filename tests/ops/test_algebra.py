"""Factorizations where values repeat, sparse matrices, and the edges of everyday functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import minigrad as mg
from minigrad import Value
from minigrad.scipy import linalg

RANDOM = np.random.default_rng(0)
TURN, WEIGHTS = np.linalg.qr(RANDOM.normal(size=(3, 3)))[0], RANDOM.normal(size=(3, 3))
REPEATING = [np.eye(3), TURN * [2, 2, 5] @ TURN.T, TURN * [0, 0, 5] @ TURN.T]


def symmetric(a):
    return (a + a.T) / 2


@pytest.mark.parametrize("a", REPEATING)
def test_a_loss_of_repeated_values_gets_its_gradient(a):
    assert_allclose(mg.grad(lambda a: (np.linalg.svd(a).S ** 2).sum())(a), 2 * a, atol=1e-13)
    cubes = mg.grad(lambda a: (np.linalg.eigh(symmetric(a))[0] ** 3).sum())
    assert_allclose(cubes(a), 3 * a @ a, atol=1e-12)
    assert_allclose(mg.jvp(np.linalg.eigvalsh, (a,), (np.eye(3),))[1], 1)


def _by_eigh(a):
    values, vectors = np.linalg.eigh(a)
    return vectors * (values - 1) @ vectors.T


def _by_svd(a):
    u, s, vt = np.linalg.svd(a)
    return u * s @ vt


@pytest.mark.parametrize("a", REPEATING)
@pytest.mark.parametrize("rebuilt", [_by_eigh, _by_svd])
def test_no_gradient_through_repeated_values_is_finite_and_wrong(a, rebuilt):
    def is_right_or_nan(result, expected):
        return np.all(np.isnan(result) | np.isclose(result, expected))

    gradient = mg.grad(lambda a: (rebuilt(symmetric(a)) * WEIGHTS).sum())
    assert is_right_or_nan(gradient(a), symmetric(WEIGHTS))
    squares = mg.hessian(lambda a: (np.linalg.svdvals(a) ** 2).sum())
    for b in (a, np.diag([0.0, 1.0, 2.0])):
        assert is_right_or_nan(squares(b).reshape(9, 9), 2 * np.eye(9))


def test_a_vector_apart_from_the_repeats_has_its_gradient():
    assert mg.gradcheck(lambda a: np.linalg.eigh(a)[1][:, -1] ** 2, REPEATING[2])


def test_what_is_arbitrary_gets_nan():
    tall, thin = WEIGHTS[:, :1], np.outer([1.0, 2.0, 3.0], [0.1, 0.7])
    for f, a in [
        (lambda a: np.linalg.svd(a).U, tall),
        (lambda a: np.linalg.qr(a, "complete").Q, tall),
        (lambda a: np.linalg.qr(a).Q, thin),
        (lambda a: np.linalg.pinv(a, 0.9), WEIGHTS),
    ]:
        assert np.isnan(mg.grad(lambda a, f=f: f(a).sum())(a)).any()
    assert mg.gradcheck(lambda a: np.linalg.svd(a).U[:, 0], tall)


def test_lstsq_gives_numpys_four_results():
    for a in (WEIGHTS[:, :2], WEIGHTS, np.ones((3, 2))):
        ours = np.linalg.lstsq(Value(a), TURN[0])
        for result, expected in zip(ours, np.linalg.lstsq(a, TURN[0]), strict=True):
            assert np.shape(result) == np.shape(expected)
            assert_allclose(result.tolist(), expected, atol=1e-13)


def test_triangular_solves_refuse_bad_matrices_and_expm_takes_large_gradients():
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        linalg.solve_triangular(Value(np.diag([1.0, 0.0])), np.ones(2))
    with pytest.raises(ValueError, match="square"):
        linalg.solve_triangular(Value(np.eye(2)), np.ones(3))
    pull_back = mg.vjp(linalg.expm, WEIGHTS)[1]
    assert_allclose(pull_back(TURN * 1e30)[0], pull_back(TURN)[0] * 1e30, rtol=1e-12)


DENSE = np.array([[0.0, 2.0, 0.0], [-1.0, 0.0, 3.0]])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_sparse_matrix_on_either_side(kind, shape):
    matrix, x = kind(DENSE), RANDOM.normal(size=shape)

    def loss(x, matrix):
        return np.sin(matrix @ x).sum() + np.cos(x.T @ matrix.T).sum()

    gradient, expected = mg.grad(lambda x: loss(x, matrix)), mg.grad(loss)(x, DENSE)
    assert_allclose(gradient(x), expected)
    assert_allclose(mg.vmap(gradient)(np.stack([x, x]))[1], expected)
    assert_allclose(mg.vmap(lambda x: matrix @ x)(np.stack([x, x]))[1], DENSE @ x)
    assert_allclose(mg.hessian(loss)(x, DENSE), mg.jacobian(gradient)(x))
    compiled = mg.jit(gradient)
    for _ in range(3):
        assert_allclose(compiled(x), expected)
    assert compiled.compiles == 1
    matrix.data *= 2
    assert_allclose(compiled(x), mg.grad(loss)(x, 2 * DENSE))


def test_backward_sees_the_sparse_matrix_that_forward_saw():
    matrix, v = sparse.csr_array(DENSE), Value(np.ones(3))
    total = (matrix @ v).sum()
    matrix.data[:] = 9
    total.backward()
    assert_array_equal(v.grad, DENSE.sum(axis=0))
    with pytest.raises(ValueError, match="do not fit"):
        v @ matrix


GAPS = np.array([[1.0, np.nan, 3.0], [np.inf, 5.0, -2.0]])


@pytest.mark.parametrize(
    "f, gradient",
    [
        (lambda x: np.nansum(x[0]), [[1, 0, 1], [0, 0, 0]]),
        (lambda x: np.nanmean(x[0]), [[0.5, 0, 0.5], [0, 0, 0]]),
        (lambda x: np.nan_to_num(x, nan=7, posinf=9), [[1, 0, 1], [0, 1, 1]]),
        (lambda x: np.fmax(x[0], x[1]), [[0, 0, 1], [1, 1, 0]]),
        (lambda x: np.fmin(x[0], x[1]), [[1, 0, 0], [0, 1, 1]]),
        (lambda x: np.quantile(x[0], 0.1), np.zeros((2, 3))),
        (lambda x: np.interp(x, [0, 2, 4], [0, 2, 8], -1, 9)[:, ::2], [[1, 0, 3], [0, 0, 0]]),
    ],
)
def test_gaps_in_the_data(f, gradient):
    x = Value(GAPS)
    result = f(x)
    result.sum().backward()
    assert_array_equal(result.data, f(GAPS))
    assert_array_equal(x.grad, gradient)


def test_sinc_is_smooth_through_zero():
    assert_allclose(mg.grad(mg.grad(np.sinc))(0.0), -(np.pi**2) / 3)
    assert_allclose(mg.grad(np.sinc)(1e-9), -(np.pi**2) / 3e9)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("f", [np.convolve, np.correlate])
def test_sliding_at_any_two_lengths(f, mode):
    for m, n in np.ndindex(5, 5):
        a, v = RANDOM.normal(size=m + 1), RANDOM.normal(size=n + 1)
        assert_allclose(f(Value(a), v, mode).data, f(a, v, mode))


def test_bincount_compiles_when_its_length_is_given():
    compiled = mg.jit(mg.grad(lambda w, groups: (np.bincount(groups, w, 3) ** 2).sum()))
    for groups in ([0, 0, 1], [2, 1, 1], [1, 2, 1]):
        expected = 2 * np.bincount(groups)[groups]
        assert_array_equal(compiled(np.ones(3), np.array(groups)), expected)
    assert compiled.compiles == 1
    assert np.bincount([4], Value([1.0]), 3).shape == (5,)


def test_cholesky_in_blocks():
    x, weights = RANDOM.normal(size=(2, 2, 201, 201))
    a, direction = x @ x.mT + 50 * np.eye(201), RANDOM.normal(size=x.shape)

    def loss(a):
        return (np.linalg.cholesky(a) * weights).sum()

    expected = (loss(a + 1e-4 * direction) - loss(a - 1e-4 * direction)) / 2e-4
    assert_allclose((mg.grad(loss)(a) * direction).sum(), expected, rtol=1e-7)


@pytest.mark.parametrize("lower", [False, True])
def test_small_triangular_solves_are_native(lower):
    a, b = RANDOM.normal(size=(2, 7, 7)) + 5 * np.eye(7), RANDOM.normal(size=(7, 5))
    compiled = mg.jit(lambda a, b: linalg.solve_triangular(a, b, lower=lower))
    for _ in range(3):
        assert_allclose((np.tril if lower else np.triu)(a) @ compiled(a, b), [b, b])
    assert "call" not in compiled.kernels()
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a * (1 - np.eye(7)), b)
