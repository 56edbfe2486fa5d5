"""Starting weights, with PyTorch's names and distributions. They follow `mg.seed`.

Each function fills a Value or an array and returns it. To fill a part of a parameter, pass that
part of its `.data`.
"""

import math
from typing import Any, TypeVar

import numpy as np

from .. import random
from ..engine.value import Value

Filled = TypeVar("Filled", Value, np.ndarray)


def _filled(tensor: Filled, numbers: Any) -> Filled:
    if isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f":
        tensor[...] = numbers
    elif isinstance(tensor, Value) and not (tensor.node and tensor.node.op):
        tensor.data = numbers
    else:
        raise TypeError(
            "expected a parameter or an array of floats to fill: for a part of a parameter, "
            "pass p.data[index]"
        )
    return tensor


def constant_(tensor: Filled, val: float) -> Filled:
    """Fill with one number.

    >>> mg.nn.init.constant_(Value([0.0, 0.0]), 0.5).data
    array([0.5, 0.5])
    """
    return _filled(tensor, val)


def zeros_(tensor: Filled) -> Filled:
    """Fill with 0.

    >>> mg.nn.init.zeros_(mg.nn.Linear(3, 2).bias).tolist()
    [0.0, 0.0]
    """
    return _filled(tensor, 0.0)


def ones_(tensor: Filled) -> Filled:
    """Fill with 1.

    >>> bias = Value(np.zeros(3))
    >>> _ = mg.nn.init.ones_(bias.data[1:])
    >>> bias.data
    array([0., 1., 1.])
    """
    return _filled(tensor, 1.0)


def uniform_(tensor: Filled, a: float = 0.0, b: float = 1.0) -> Filled:
    """Draw evenly from `a` to `b`.

    >>> bool(mg.nn.init.uniform_(np.zeros(9), 2, 3).min() >= 2)
    True
    """
    return _filled(tensor, random.generator().uniform(a, b, np.shape(tensor)))


def normal_(tensor: Filled, mean: float = 0.0, std: float = 1.0) -> Filled:
    """Draw from a normal distribution.

    >>> round(mg.nn.init.normal_(Value(np.zeros(10_000)), std=0.02).std().item(), 2)
    0.02
    """
    return _filled(tensor, random.generator().normal(mean, std, np.shape(tensor)))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for an activation. `param` is leaky_relu's slope.

    >>> mg.nn.init.calculate_gain("relu")
    1.4142...
    """
    slope = 0.01 if param is None else param
    gains = dict.fromkeys(["linear", "conv1d", "conv2d", "sigmoid"], 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}
    if nonlinearity not in gains:
        raise ValueError(f"nonlinearity must be one of {list(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Any) -> dict[str, int]:
    """How many inputs reach each output, and how many outputs each input reaches."""
    shape = np.shape(tensor)
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"expected weights of shape (outputs, inputs, ...), not {shape}")
    return {"fan_in": math.prod(shape[1:]), "fan_out": shape[0] * math.prod(shape[2:])}


def _xavier(tensor: Any, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def _evenly(tensor: Filled, std: float) -> Filled:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draw evenly, with variance `gain**2 * 2 / (fan_in + fan_out)` (Glorot and Bengio, 2010).

    >>> bool(abs(mg.nn.init.xavier_uniform_(np.zeros((2, 4)))).max() <= 1)
    True
    """
    return _evenly(tensor, _xavier(tensor, gain))


def xavier_normal_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draw from a normal distribution with the variance of `xavier_uniform_`.

    >>> round(mg.nn.init.xavier_normal_(np.zeros((100, 100))).std().item(), 2)
    0.1
    """
    return normal_(tensor, 0.0, _xavier(tensor, gain))


def kaiming_uniform_(
    tensor: Filled, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Filled:
    """Draw evenly, with variance `gain**2 / fan` (He and others, 2015). `a` is the leaky slope.

    >>> bool(abs(mg.nn.init.kaiming_uniform_(np.zeros((2, 6)))).max() <= 1)
    True
    """
    return _evenly(tensor, _kaiming(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Filled, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Filled:
    """Draw from a normal distribution with the variance of `kaiming_uniform_`.

    >>> round(mg.nn.init.kaiming_normal_(np.zeros((50, 200))).std().item(), 2)
    0.1
    """
    return normal_(tensor, 0.0, _kaiming(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Filled, gain: float = 1.0) -> Filled:
    """Draw orthogonal rows of length `gain`, or columns if those are fewer. Later axes are joined.

    >>> weight = mg.nn.init.orthogonal_(np.zeros((2, 5)))
    >>> np.allclose(weight @ weight.T, np.eye(2))
    True
    """
    columns, rows = _fans(tensor)["fan_in"], len(tensor)
    q, r = np.linalg.qr(random.generator().normal(size=(max(rows, columns), min(rows, columns))))
    q *= gain * np.sign(np.diag(r))  # QR's own choice of signs would favour some directions
    return _filled(tensor, (q.T if rows < columns else q).reshape(tensor.shape))
