"""Powers to constant exponents, which compiled code computes by products."""

import numpy as np
import pytest

from tests.compiler.native import build, run
from tests.compiler.test_edges import FLOATS, assert_native_and_right, edges

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EXPONENTS = [0, 5, 6, 13, 1023, -3, -6, -7.0, -1024, 1.5, 2.5, -1.5, -3.5, np.float32(-1)]


def powers(x):
    return [x**y for y in EXPONENTS]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_they_agree_with_numpy_at_the_edges(target, dtype):
    limits = np.finfo(dtype)
    ends = [limits.max / 2, limits.tiny, limits.tiny / 1000]  # where the results lie
    roots = np.array([float(end) ** (1 / float(y)) for end in ends for y in EXPONENTS[1:-1]], dtype)
    functions = {repr(y): lambda x, y=y: x**y for y in EXPONENTS}
    assert_native_and_right(functions, np.concatenate([edges(dtype), roots, -roots]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_they_are_within_one_ulp(dtype):
    x = np.random.default_rng(0).uniform(0.93, 1.07, 5000).astype(dtype)
    assert "power" not in build(powers, x)[0].describe()
    for found, exact in zip(run(powers, x), powers(x.astype(np.longdouble))):
        assert np.max(abs(found - exact) / np.spacing(found)) <= 1


def test_an_exponent_may_widen_the_result():
    x, y = np.array([2.0, 3.0]), np.full((3, 1), 7.0)
    assert run(lambda x: [x**y], x)[0].tolist() == [[128, 2187]] * 3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_constant_array_of_exponents(dtype):
    def features(x):
        return x[:, None] ** np.array([-2, 0, 1, 2, 2.5, 3, 0], dtype)

    assert "power" not in build(lambda x: [features(x)], edges(dtype))[0].describe()
    assert_native_and_right({"features": features}, edges(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_power_of_a_zero_among_ordinary_numbers(target, dtype):
    x, y = np.meshgrid([0, -0.0, 2, 0.5] * 4, [0.37, -0.37, 3, -3, 0, np.inf, np.nan])
    x, y = x.astype(dtype), y.astype(dtype)
    (found,), expected = run(lambda x, y: [x**y], x, y), x**y
    np.testing.assert_allclose(found, expected, 2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(found[:-1]), np.signbit(expected[:-1]))
