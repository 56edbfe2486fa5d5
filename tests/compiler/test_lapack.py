"""Linear algebra that compiled code takes to LAPACK, and the matrix exponential."""

import numpy as np
import pytest
import scipy.linalg

import minigrad as mg
from minigrad.scipy.linalg import expm, solve_triangular
from tests.compiler.native import in_loops
from tests.compiler.test_algebra import assert_close, everything, natively

rng = np.random.default_rng(0)


def decompositions(a):
    square = a[..., : min(a.shape[-2:]), : min(a.shape[-2:])]
    return [
        *(np.linalg.eigh(square), np.linalg.eigh(square, "U"), np.linalg.eigvalsh(square)),
        *(np.linalg.svd(a), np.linalg.svd(a.mT, full_matrices=False), np.linalg.svdvals(a)),
        *(np.linalg.qr(a), np.linalg.qr(a, "complete"), np.linalg.qr(a, "r"), np.linalg.pinv(a)),
    ]


@pytest.mark.parametrize(
    "shape, dtype",
    [((1, 1), "f8"), ((2, 3, 5, 3), "f4"), ((4, 2, 6), "f8"), ((7, 1), "f8"), ((70, 40), "f8")],
)
def test_decompositions_agree_with_numpy(shape, dtype):
    a = rng.normal(size=shape).astype(dtype)
    assert_close(natively(decompositions, a), decompositions(a))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_large_matrix_of_a_batch_takes_its_own_method(dtype):
    a, b = rng.normal(size=(50, 50)), rng.normal(size=(50, 3)).astype(dtype)
    heavy = a + np.diag(9 * np.sign(a[0]))
    kinds = [
        heavy[::-1],
        heavy + heavy.T,
        a @ a.T / 50 + np.eye(50),
        np.tril(heavy),
        np.triu(heavy),
    ]
    batch = np.array(kinds, dtype) / 4
    assert_close(natively(everything, batch, b), everything(batch, b))


@pytest.mark.parametrize("rows, columns", [(3, 64), (5, 333), (60, 1), (60, 9), (60, 300)])
def test_solving_for_any_number_of_columns(rows, columns):
    a, b = rng.normal(size=(rows, rows)) + 9 * np.eye(rows), rng.normal(size=(2, rows, columns))

    def solutions(a, b):
        halves = [solve_triangular(a, b, trans, lower) for trans in (0, 1) for lower in (0, 1)]
        return [np.linalg.solve(a, b), *halves]

    assert_close(natively(solutions, a, b), solutions(a, b))


def test_gradients_in_a_loop():
    def step(a, x):
        q, r = np.linalg.qr(a + x)
        return expm(q), np.linalg.eigvalsh(r @ r.T)[-1] + np.linalg.svdvals(x).sum()

    slope = mg.grad(lambda xs: mg.scan(step, np.eye(3), xs)[1].sum())
    xs = rng.normal(size=(5, 3, 3))
    assert_close(in_loops(slope, xs), natively(slope, xs))
    assert_close(natively(slope, xs), slope(xs))


def outcome(function, a):
    try:
        return repr(function(a).tolist())
    except np.linalg.LinAlgError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function, bad",
    [
        *((f, np.nan) for f in (np.linalg.svdvals, np.linalg.eigvalsh, np.linalg.cholesky, expm)),
        *((np.linalg.cholesky, -1), (np.linalg.inv, 0), (expm, 1e3), (expm, -1e30)),
        (lambda a: solve_triangular(a, a), 0),
    ],
)
def test_a_bad_matrix_gives_what_it_gives_plainly(function, bad, capfd):
    compiled, a = mg.jit(lambda a: function(a).copy()), np.stack([np.eye(50)] * 2)
    for _ in range(3):
        compiled(a)
    assert compiled.compiles
    a[1, 3, 3] = bad
    for _ in range(3):
        assert outcome(compiled, a) == outcome(function, a)
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_eigvalsh_does_not_fall_back_on_eigh_which_raises_for_other_matrices():
    def plain(a):
        return np.linalg.eigvalsh(a).round(9)

    compiled, good = mg.jit(plain), np.eye(30) + 0.1
    for at, bad in [((0, 0), 1.0), ((0, 0), np.inf), ((2, 0), np.inf), ((0, 0), np.nan)]:
        (a := good.copy())[at] = bad
        for _ in range(3):
            assert outcome(compiled, a) == outcome(plain, a)


@pytest.mark.parametrize("size, dtype", [(1, "f8"), (4, "f4"), (4, "f8"), (30, "f8")])
def test_the_exponential_agrees_with_scipy(size, dtype):
    scales = np.array([0, 1e-9, 0.1, 1, 7])[:, None, None]
    a = (rng.normal(size=(5, size, size)) * scales).astype(dtype)
    for ours, theirs in zip(natively(expm, a), scipy.linalg.expm(a)):
        assert_close(ours, theirs)


@pytest.mark.parametrize("a, b, d", [(-1e7, 1, -1), (1, 1e8, -1), (-50, 3, -200), (1e-9, 1, -30)])
def test_the_exponential_keeps_its_digits_at_mixed_scales(a, b, d):
    exact = [[np.exp(a), b * (np.exp(a) - np.exp(d)) / (a - d)], [0, np.exp(d)]]
    np.testing.assert_allclose(natively(expm, np.array([[a, b], [0.0, d]])), exact, rtol=1e-13)


@pytest.mark.parametrize("dtype", ["i8", "u1", "?"])
def test_matrices_of_integers_and_constant_ones(dtype):
    a, b = np.tri(50, dtype=dtype), rng.normal(size=50)
    fixed = rng.normal(size=(50, 50))

    def results(a, b):
        values = np.linalg.svdvals(a), np.linalg.slogdet(a[::-1])
        return np.linalg.solve(a, b), np.linalg.inv(a.T), np.linalg.solve(fixed.T, b), values

    assert_close(natively(results, a, b), results(a, b))


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_large_solve_does_not_hide_a_number_that_is_not_finite(bad):
    def f(a):
        return np.linalg.solve(a, np.ones(60)), np.linalg.slogdet(np.triu(a))[1]

    compiled, a = mg.jit(f), np.eye(60) + 0.01
    for _ in range(3):
        compiled(a)
    a[0, -1] = bad
    with np.errstate(all="ignore"):
        for ours, theirs in zip(compiled(a), f(a)):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "shape, more", [((9, 3), ()), ((9, 3), (2,)), ((4, 4), ()), ((3, 7), (2,))]
)
def test_least_squares_and_its_gradient(shape, more, dtype):
    def fit(a, b):
        x, squares, rank, values = np.linalg.lstsq(a, b)
        return x, squares.sum() + len(squares), rank, values

    a, b = rng.normal(size=shape).astype(dtype), rng.normal(size=(shape[0], *more)).astype(dtype)
    for f in fit, mg.grad(lambda a, b: sum((x**2).sum() for x in fit(a, b)), (0, 1)):
        assert_close(natively(f, a, b), f(a, b))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_least_squares_follows_a_change_of_rank_and_a_nan():
    def fit(a, b):
        return [np.round(x, 9) + 0 for x in np.linalg.lstsq(a, b)]

    compiled, a, b = mg.jit(fit), rng.normal(size=(6, 2)), rng.normal(size=6)
    for args in (a, b), (a[:, [0, 0]].copy(), b), (a * 0, b), (a, b * np.nan), (a, b):
        for _ in range(3):
            assert repr(compiled(*args)) == repr(fit(*args))
