"""Products that read and write windows in place, against the stacks that NumPy makes."""

import numpy as np
import pytest

from minigrad.compiler.passes import windows
from minigrad.nn import functional as F
from tests.compiler.convolutions import (
    random_case,
    random_net,
    random_three_by_three,
    with_gradients,
)
from tests.compiler.native import build, run


def assert_like_numpy(function, arrays):
    for result, expected in zip(run(function, *arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(windows, "MIN_ROW_BYTES", 0)


@pytest.mark.parametrize("seed", range(12))
def test_any_convolution_and_its_gradients(target, always, seed):
    assert_like_numpy(*random_case(seed))


@pytest.mark.parametrize("seed", range(12, 20))
def test_threads_never_add_into_the_same_window(eager_threads, always, seed):
    assert_like_numpy(*random_case(seed))


@pytest.mark.parametrize("side", [3, 12])
@pytest.mark.parametrize("layer", [F.conv2d, F.conv_transpose2d])
def test_a_wide_convolution_makes_no_stack(layer, side):
    x, weight = np.ones((4, 16, side, side)), np.ones((16, 16, 3, 3))
    kernels = build(with_gradients(layer, padding=1), x, weight)[0].describe()
    assert (kernels.count("gather_matmul"), kernels.count("scatter_matmul")) == (2, 1)
    assert "put put" not in kernels


def test_slices_that_are_not_windows_keep_their_meaning(always):
    rng = np.random.default_rng(0)
    x, y, w = (rng.integers(-3, 4, s).astype(float) for s in [(3, 4, 20), (3, 4, 20), (9, 8)])

    def function(x, y, w):
        stacks = [
            np.stack([x[..., :8], y[..., 1:9]], 2),
            np.stack([x[..., :8], x[..., :16:2]], 2),
            np.stack([x[..., 12:4:-1], x[..., 9:1:-1]], 1),
            np.stack([x[..., :8], x[..., 3:11]], 3),
            np.stack([x[..., :8], x[..., 3:11]], 0),
            np.concatenate([x[:, :1, :16], x[:, 1:, 2:18]], 1),
        ]
        columns = [stack.reshape(3, 8, 8) for stack in stacks]
        return [z for c in columns for z in (w @ c, w @ c[:, ::-1], (c @ c.mT).sum(0), c + 1)]

    assert_like_numpy(function, [x, y, w])


def seeds(quick, slow):
    return [pytest.param(n, marks=[pytest.mark.slow] * (n >= quick)) for n in range(slow)]


@pytest.fixture
def winograd(always, monkeypatch):
    monkeypatch.setattr(windows, "WINOGRAD_SHARE", np.inf)


def assert_within_scale(function, arrays, share):
    """Against float64. Only what is not finite there may be so here."""
    with np.errstate(all="ignore"):
        exact = function(*(x.astype(float) for x in arrays))
    for result, expected in zip(run(function, *arrays), exact, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(result, expected, rtol=0, atol=share * scale)


@pytest.mark.parametrize("seed", seeds(2, 5))
def test_winograd_keeps_five_digits(target, winograd, seed):
    function, arrays = random_three_by_three(seed)
    assert build(function, *arrays)[0].describe().count("winograd") == 3
    assert_within_scale(function, arrays, 1e-5)


@pytest.mark.parametrize(("seed", "odd"), [(6, np.nan), (7, np.inf)])
def test_winograd_spreads_no_nan_or_infinity(eager_threads, winograd, seed, odd):
    function, (x, weight) = random_three_by_three(seed)
    x[-1, 0, 0, 1] = odd
    assert_within_scale(function, [x, weight], 1e-5)


@pytest.mark.parametrize("seed", seeds(2, 10))
def test_nets_agree_in_any_layout(always, seed):
    assert_within_scale(*random_net(seed), 1e-10)


def test_images_are_not_turned_between_convolutions():
    def net(x, weight):
        for _ in range(3):
            x = F.max_pool2d(np.maximum(F.conv2d(x, weight, padding=1), 0), 2)
        return [x]

    kernels = build(net, np.ones((2, 16, 32, 32)), np.ones((16, 16, 3, 3)))[0].describe()
    assert kernels.count("transposed") == 3  # the input, the filters and the result
