"""Random convolutions, with their gradients."""

import numpy as np

import minigrad as mg
from minigrad.nn import functional as F


def with_gradients(layer, **settings):
    def function(x, weight):
        def loss(x, weight):
            return (layer(x, weight, **settings) ** 2).sum()

        return [layer(x, weight, **settings), *mg.grad(loss, argnums=(0, 1))(x, weight)]

    return function


def random_case(seed):
    """Small whole numbers, so that sums are exact in any order."""
    rng = np.random.default_rng(seed)
    axes, is_transposed, groups = 1 + seed % 2, seed % 4 >= 2, 2 if seed % 7 == 6 else 1
    rows, inputs, outputs = rng.integers(1, 6), *(groups * rng.integers(1, 28, 2))
    kernel = rng.integers(1, 5, axes)
    settings = {
        name: tuple(rng.integers(least, 3, axes).tolist())
        for name, least in [("stride", 1), ("dilation", 1), ("padding", 0)]
    }
    first, second = (inputs, outputs) if is_transposed else (outputs, inputs)
    shapes = (rows, inputs, *rng.integers(7, 20, axes)), (first, second // groups, *kernel)
    layer = [F.conv1d, F.conv2d, F.conv_transpose1d, F.conv_transpose2d][seed % 4]
    dtype = rng.choice([np.float32, np.float64])
    arrays = [rng.integers(-1, 2, shape).astype(dtype) for shape in shapes]
    return with_gradients(layer, groups=groups, **settings), arrays
