"""Products that read and write windows in place, against the stacks that NumPy makes."""

import numpy as np
import pytest

from minigrad.compiler.passes import windows
from minigrad.nn import functional as F
from tests.compiler.convolutions import random_case, with_gradients
from tests.compiler.native import build, run


def assert_like_numpy(function, arrays):
    for result, expected in zip(run(function, *arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(windows, "MIN_ROW_BYTES", 0)
    monkeypatch.setattr(windows, "MIN_GROWTH", 0)


@pytest.mark.parametrize("seed", range(12))
def test_any_convolution_and_its_gradients(target, always, seed):
    assert_like_numpy(*random_case(seed))


@pytest.mark.parametrize("seed", range(12, 20))
def test_threads_never_add_into_the_same_window(eager_threads, always, seed):
    assert_like_numpy(*random_case(seed))


@pytest.mark.parametrize("layer", [F.conv2d, F.conv_transpose2d])
def test_a_wide_convolution_makes_no_stack(layer):
    x, weight = np.ones((4, 16, 12, 12), np.float32), np.ones((16, 16, 3, 3), np.float32)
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
