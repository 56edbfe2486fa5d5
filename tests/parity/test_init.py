"""`nn.init` draws from the distributions that PyTorch's does."""

import numpy as np
import pytest

from minigrad import Value, nn

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("shape", [(100, 400), (150, 30, 3, 3)])
@pytest.mark.parametrize(
    "name, options",
    [
        ("uniform_", {}),
        ("uniform_", {"a": -3, "b": 1}),
        ("normal_", {"mean": 1, "std": 0.02}),
        ("constant_", {"val": 0.3}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_uniform_", {"nonlinearity": "tanh"}),
        ("kaiming_normal_", {}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
    ],
)
def test_the_quantiles_agree(name, options, shape):
    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, name)(torch.empty(shape), **options).numpy()
    ours = getattr(nn.init, name)(Value(np.zeros(shape, np.float32)), **options).data
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    assert ours.dtype == np.float32
    np.testing.assert_allclose(
        np.quantile(ours, shares), np.quantile(theirs, shares), atol=0.05 * theirs.std()
    )


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 4), (5, 2, 3)])
def test_orthogonal_weights_have_the_same_singular_values_and_no_favoured_sign(shape):
    theirs = torch.nn.init.orthogonal_(torch.empty(shape), gain=2).numpy()
    ours = nn.init.orthogonal_(Value(np.zeros(shape, np.float32)), gain=2).data
    sizes = [np.linalg.svd(x.reshape(len(x), -1), compute_uv=False) for x in (ours, theirs)]
    np.testing.assert_allclose(*sizes, rtol=1e-5)
    assert 60 < sum(nn.init.orthogonal_(np.zeros(shape)).flat[0] > 0 for _ in range(200)) < 140
