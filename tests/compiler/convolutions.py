"""Random convolutions and nets of them, with their gradients."""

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


def random_three_by_three(seed):
    """A float32 convolution of the kind that Winograd's method takes."""
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = rng.integers(1, 6), *rng.integers(1, [40, 90][seed % 2], 2)
    shapes = (rows, inputs, *rng.integers(4, 24, 2)), (outputs, inputs, 3, 3)
    arrays = [rng.normal(seed % 3, size=shape).astype(np.float32) for shape in shapes]
    return with_gradients(F.conv2d, padding=int(rng.integers(3))), arrays


def random_net(seed):
    """Convolutions with other ops between them, which may or may not keep the channels last."""
    rng = np.random.default_rng(seed)
    between = [
        lambda x: F.max_pool2d(x, 2, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 3, 1, 1),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: x * mg.sigmoid(x.mean(axis=(2, 3), keepdims=True)),
        lambda x: mg.softmax(x, axis=1) + x[:, :1],
        lambda x: np.concatenate([x[:, 1:], np.sin(x[:, :1])], axis=1),
        lambda x: np.where(x > 0.1, x, 0.1 * x)[:, ::-1],
        lambda x: x.mT + x.reshape(len(x), -1).max(axis=1)[:, None, None, None],
        lambda x: F.pad(x, (1, 0, 0, 2)),
    ]
    channels = rng.integers(1, 20, 4)
    sizes, strides = rng.integers(1, 4, 3), rng.integers(1, 3, 3).tolist()
    picks = rng.integers(len(between), size=(3, 2))
    shapes = [(rng.integers(2, 5), channels[0], *rng.integers(5, 12, 2))]
    shapes += [(b, a, n, n) for a, b, n in zip(channels, channels[1:], sizes)]

    def loss(x, *weights):
        for weight, stride, (first, second) in zip(weights, strides, picks):
            x = between[second](between[first](F.conv2d(x, weight / 4, stride=stride, padding=1)))
        return np.sin(x.reshape(len(x), -1)).sum(), x

    def function(*arrays):
        gradients, result = mg.grad(loss, argnums=(0, 1, 2, 3), has_aux=True)(*arrays)
        return [result, *gradients]

    return function, [rng.normal(size=shape) for shape in shapes]
