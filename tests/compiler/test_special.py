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
