"""The kernels of SciPy's special functions, against SciPy."""

import numpy as np
import pytest
from scipy import special

import minigrad as mg
from minigrad.compiler.kernels.special import KERNELS
from tests.compiler.native import build, run
from tests.compiler.test_algebra import natively
from tests.compiler.test_edges import FLOATS, edges

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", sorted(KERNELS.keys() - {"gammaln", "psi"}))  # in tests/scipy
def test_values_agree_with_scipy(target, name, dtype):
    function, limits = getattr(special, name), np.finfo(dtype)
    small = 10 ** rng.uniform(np.log10(limits.tiny), 0, 2000)
    ordinary = [rng.uniform(-scale, scale, 2000) for scale in (1, 5, 40, 1000)]
    x = np.concatenate([edges(dtype), small, 1 - small, -1 / small, *ordinary], dtype=dtype)
    assert "call" not in build(lambda x: [function(x)], x)[0].describe()
    (found,), expected = run(lambda x: [function(x)], x), function(x.astype(float)).astype(dtype)
    if name == "logit":  # older versions of SciPy lose digits near a half
        near = abs(x - 0.5) < 0.25
        expected[near] = 2 * np.arctanh(2 * x[near].astype(float) - 1)
    # In the tails, SciPy's own rounding of x**2 grows into an error of that many ulp.
    ulps = 12 + 2 * np.minimum(x * x, 1600) * (name in ("erfc", "erfcx", "ndtr", "log_ndtr"))
    is_close = abs(found - expected) <= ulps * limits.eps * abs(expected) + limits.tiny
    is_right = is_close | (found == expected) | (np.isnan(found) & np.isnan(expected))
    assert is_right.all(), (x[~is_right], found[~is_right], expected[~is_right])


def test_likelihoods_and_their_gradients_need_no_python():
    def loss(x):
        ours, p = mg.scipy.special, mg.sigmoid(x)
        terms = ours.log_ndtr(9 * x), ours.ndtri(p), ours.i0e(x), ours.betaln(p, 3 + x * x)
        return sum(terms).sum()

    x, both = rng.normal(size=50), mg.value_and_grad(loss)
    for ours, plain in zip(natively(both, x), both(x)):
        np.testing.assert_allclose(ours, plain, rtol=1e-12)


def test_betaln_leaves_its_edges_to_scipy():
    compiled = mg.jit(lambda a, b: special.betaln(a, b))
    for a in [2.0] * 3 + [1e15, 0.0, -2.0, -0.5, np.inf, np.nan, 500.0]:
        a, b = np.full(2, a), np.array([1.0, 0.25])
        np.testing.assert_allclose(compiled(a, b), special.betaln(a, b), rtol=1e-12)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_polygamma_needs_no_python_above_zero(order):
    x = np.append(10 ** rng.uniform(-30, 30, 500), [*rng.uniform(0, 20, 500), np.inf])
    found = natively(lambda x: mg.scipy.special.polygamma(order, x), x)
    np.testing.assert_allclose(found, special.polygamma(order, x), rtol=1e-14)
    compiled = mg.jit(lambda x: mg.scipy.special.polygamma(order, x))
    for x in [2.0] * 3 + [0.0, -2.0, -0.3, np.nan, 3.0]:
        np.testing.assert_allclose(compiled(np.full(2, x)), special.polygamma(order, [x, x]))


def test_the_slope_of_i1e_needs_no_python():
    x = np.append(rng.uniform(-4, 4, 500), [0, 1e-200, 2, -2, 50, -300])
    expected = (special.ive(0, x) + special.ive(2, x)) / 2 - np.sign(x) * special.ive(1, x)
    found = natively(mg.grad(lambda x: mg.scipy.special.i1e(x).sum()), x)
    np.testing.assert_allclose(found, expected, atol=1e-15, rtol=1e-13)
