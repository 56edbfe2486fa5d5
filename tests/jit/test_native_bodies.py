"""A loop's body calls no Python where a check will do, and is still right when the check fails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.nn import functional as F
from minigrad.scipy import special
from tests.ops.samples import sweep

GRID = np.linspace(0, 2, 5)
BODIES = [
    lambda v: np.interp(v, GRID, GRID**2),
    lambda v: np.interp(GRID, np.cumsum(v), v),
    lambda v: np.convolve(v, v[:3], "same"),
    lambda v: np.gradient(np.outer(v, v), GRID**2, axis=0, edge_order=2),
    lambda v: v * np.searchsorted(np.cumsum(v), GRID, side="right"),
    lambda v: np.einsum("i,j,j->i", v, v, v),
    lambda v: special.betaln(v, 2.5),
    lambda v: special.digamma(v),
    lambda v: np.quantile(v, 0.3),
    lambda v: np.fft.fftshift(abs(np.fft.fft(np.deg2rad(v)))),
    lambda v: np.select([v > 0.6, v < 0.3], [v, -v], 0.5),
    lambda v: np.block([[v, v], [np.linspace(v[0], v[1], 10)]]),
    lambda v: np.logaddexp.accumulate(v) * np.nanstd(v),
]


@pytest.mark.parametrize("body", sweep(BODIES, 2))
@np.errstate(all="ignore")
def test_a_body_is_native_until_a_later_step_is_unusual(body):
    def results(rows):
        return mg.scan(lambda scale, v: (scale, body(v * scale)), np.float64(1), rows)[1]

    rows = np.random.default_rng(0).uniform(0.1, 0.9, (6, 5))
    for f in results, mg.grad(lambda rows: (results(rows) ** 2).sum()):
        compiled = mg.jit(f)
        for _ in range(3):
            assert_allclose(compiled(rows), f(rows), rtol=1e-11, atol=1e-13)
        assert "call" not in compiled.kernels()

    compiled = mg.jit(results)
    for number in 0.5, 0.5, 0.5, *[-0.4] * 3, *[np.inf] * 3, np.nan, 0.5:
        rows[4, 2] = number
        assert_allclose(compiled(rows), results(rows), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("size", [2, 3, 4, 9])
def test_a_compiled_search_matches_numpys(side, size):
    compiled = mg.jit(lambda a, v: np.searchsorted(a, v, side))
    sought = np.r_[np.arange(-1, 6, 0.5), np.inf, -np.inf, np.nan]
    for _ in range(3):
        found = compiled(entries := np.arange(size) // 2 * 1.0, sought)
    assert "call" not in compiled.kernels()
    assert found.tolist() == np.searchsorted(entries, sought, side).tolist()


def test_a_repeated_call_of_scipys_is_made_once():
    compiled = mg.jit(lambda x: [special.gammainc(a, x) for a in (2.0, 2.0, 3.0)])
    found = [compiled(GRID) for _ in range(3)][-1]
    assert_allclose(found, compiled.__wrapped__(GRID))
    assert compiled.kernels().count("call") == 2


@pytest.mark.parametrize("steps", [4, 6000])
def test_a_body_may_index_an_argument(steps):
    def total(rows):
        def step(total, i):
            return total + np.interp(rows[i], GRID, GRID**2), None

        return mg.scan(step, rows[0], np.arange(steps) % 3)[0]

    compiled, rows = mg.jit(total), np.random.default_rng(0).uniform(size=(3, 5))
    for scale in 1, 2, 3:
        assert_allclose(compiled(scale * rows), total(scale * rows))
    assert (compiled.traces, compiled.compiles) == (1, 1)


@pytest.mark.parametrize(
    "f",
    [
        np.median,
        lambda a: np.searchsorted(a, 1.1),
        lambda a: np.searchsorted(a.astype("f4"), 1 + 1e-9),
        lambda a: np.einsum("i,i,i", a, a, a),
        lambda a: np.einsum("i,i,j->j", a > 0, a > 0, a),
        lambda a: np.einsum("i,j->j", (100 * a).astype("u1"), a.astype("f4")),
        lambda a: np.linspace(*(100 * a[::-4]).astype("u1"), 3),
        lambda a: np.einsum("i,i,j->j", a > 0, a > 0, a, optimize=True),
        lambda a: np.quantile((120 * a[::4] - 120).astype("i1"), [0.25]),
    ],
)
def test_a_formula_in_numpys_place_keeps_its_types(f):
    compiled = mg.jit(f)
    found = [compiled(GRID) for _ in range(3)][-1]
    assert compiled.compiles == 1 and type(found) is type(f(GRID))
    np.testing.assert_array_equal(found, f(GRID), strict=True)


def centred(a, b):
    return (z := a @ b.T) - z.mean(-1, keepdims=True)


@pytest.mark.parametrize(
    ("scores", "axis", "shapes"),
    [
        (lambda a, b: F.conv_transpose2d(a, b).T, 1, [(3, 32, 20, 20), (32, 5, 3, 3)]),
        (centred, None, [(3, 130), (7, 130)]),
    ],
)
def test_a_gradient_finds_the_maximum_that_the_forward_loop_found(scores, axis, shapes):
    def total(a, b):
        def step(carry, scale):
            return (carry[0] + scores(carry[1], b).max(axis).sum(), carry[1] * scale), None

        return mg.scan(step, (a.sum() * 0, a), np.array([1, 2, 0.5], "f4"))[0][0]

    rng, compiled = np.random.default_rng(0), mg.jit(plain := mg.value_and_grad(total, 1))
    for _ in range(6):
        arrays = [rng.normal(size=shape).astype("f4") for shape in shapes]
        assert_allclose(compiled(*arrays)[1], plain(*arrays)[1], atol=1e-3)
    assert compiled.compiles == 1


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_body_may_add_to_a_row_however_few_the_steps(steps):
    def filled(rows):
        def step(carry, row):
            i, table = carry
            table[i] += row
            return (i + 1, table), None

        return mg.scan(step, (0, rows / 2), rows)[0][1]

    compiled, rows = mg.jit(filled), np.outer(range(1, steps + 1), GRID)
    assert_allclose([compiled(rows) for _ in range(3)][-1], 1.5 * rows)
    assert compiled.compiles == 1


@pytest.mark.parametrize(
    "pick",
    [
        lambda a: np.where(a[1, 0] > a[0, 0], 1, 0),
        lambda a: np.argsort(-a[:, 0])[0, ...],
        lambda a: np.argmax(a[:, 0], keepdims=True).squeeze(),
        lambda a: np.argmax(a[:, 0]),  # a scalar, which picks a view
    ],
)
@pytest.mark.parametrize("looped", [False, True])
def test_an_index_with_no_axes_picks_a_copy_or_a_view_as_in_numpy(pick, looped):
    def swapped(a, _=None):
        a = a * 1
        row = a[pivot := pick(a)]
        a[pivot] = a[0]
        a[0] = row
        return a, None

    def size(a):
        return np.linalg.norm((mg.scan(swapped, a, length=3) if looped else swapped(a))[0][0])

    compiled = mg.jit(mg.value_and_grad(size))
    for corner in 9, 8, 7, 6, 1:  # the first calls swap nothing, and so cannot tell
        a = np.array([[corner, 2.0], [3.0, 4.0]])
        assert_allclose(compiled(a)[0], size(a))
    assert compiled.compiles == 1


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.uint64])
def test_numpys_narrow_integers_do_as_pythons(kind):
    def total(a, i):
        return a[i].sum() * np.trace(a, kind(1))

    compiled, a = mg.jit(mg.value_and_grad(total)), np.arange(130.0**2).reshape(130, 130)
    for i in range(6):
        assert_allclose(compiled(a, kind(i))[0], total(a, i))
    assert (compiled.traces, compiled.compiles) == (2, 1)


def test_a_diagonal_is_filled_natively():
    def step(v, _):
        gaps = abs(v - v[:, None])
        np.fill_diagonal(gaps, np.inf)
        return v + (1 / gaps).sum(1) / 9, gaps[0]

    for f in lambda v: step(v, 0)[0], lambda v: mg.scan(step, v, length=5)[0]:
        compiled = mg.jit(f)
        assert_allclose([compiled(GRID**k) for k in (1, 2, 3)][-1], f(GRID**3))
        assert compiled.compiles == 1 and "unrolled" not in compiled.explain()


def test_a_carried_index_may_pick_a_view_at_first_and_copies_later():
    def firsts(table, xs):
        def step(carry, x):
            table, i = carry
            row = table[i]
            table *= 1 + x
            return (table, np.where(x > 0, i, 1 - i)), row[0]

        return mg.scan(step, (table, 0), xs)[1]

    compiled, table = mg.jit(firsts), np.array([[1.0, 2.0], [3.0, 4.0]])
    found = [compiled(table, np.full(4, x)) for x in (0.0, 0.0, 0.0, 1.0)]
    assert_allclose(found[-1], [2, 2, 4, 8])


def test_an_integer_that_does_not_fit_raises_as_in_numpy():
    @mg.jit
    def noted(x):
        best = np.zeros_like(x, np.int8)
        best[0] = x.argmax()
        return best[0]

    assert [noted(np.eye(300)[i]) for i in (1, 2, 127)] == [1, 2, 127] and noted.compiles == 1
    with pytest.raises(OverflowError):
        noted(np.eye(300)[299])
