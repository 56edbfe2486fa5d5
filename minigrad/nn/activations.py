"""Layers with no parameters: the activations, dropout and flattening."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .. import ops, random
from ..core.op import Kind
from ..core.options import Share, fraction, with_options
from ..core.standin import Array
from ..ops.registry import bare
from ..ops.shortcuts import either_of
from .common import read
from .module import Module

_leaky = bare(
    "leaky_relu",
    lambda x, slope: either_of(x > 0, x, slope * x),
    lambda g, out, x, slope: either_of(x > 0, g, slope * g),
    lambda g, out, x, slope: np.where(x > 0, 0, g * x),
    kind=Kind.ELEMENTWISE,
    tame=True,
    kinked=True,
)


def leaky_relu(input: Array, negative_slope: float = 0.01) -> Array:
    """`x` above zero, and `negative_slope * x` elsewhere.

    >>> mg.nn.functional.leaky_relu(Value([-1.0, 2.0]), 0.5).data
    array([-0.5,  2. ])
    """
    return _leaky(read(input), negative_slope)


def elu(input: Array, alpha: float = 1.0) -> Array:
    """`x` above zero, and `alpha * (exp(x) - 1)` elsewhere.

    >>> mg.nn.functional.elu(Value([-1000.0, 1000.0])).data
    array([  -1., 1000.])
    """
    x = read(input)
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def silu(input: Array) -> Array:
    """`x * sigmoid(x)`.

    >>> mg.nn.functional.silu(Value(1000.0)).data
    1000.0
    """
    x = read(input)
    return x * ops.sigmoid(x)


def _axis(x: Array, dim: int | None) -> int:
    if dim is None and x.ndim > 2:  # where PyTorch's old default is not the last axis
        raise ValueError(f"say which axis of shape {x.shape} holds the classes, such as dim=-1")
    return -1 if dim is None else dim


def softmax(input: Array, dim: int | None = None) -> Array:
    """`mg.softmax`, with PyTorch's name for the axis.

    >>> mg.nn.functional.softmax(Value([0.0, 0.0]), dim=0).data
    array([0.5, 0.5])
    """
    x = read(input)
    return ops.softmax(x, axis=_axis(x, dim))


def log_softmax(input: Array, dim: int | None = None) -> Array:
    """`mg.log_softmax`, with PyTorch's name for the axis.

    >>> mg.nn.functional.log_softmax(Value([5.0]), dim=0).data
    array([0.])
    """
    x = read(input)
    return ops.log_softmax(x, axis=_axis(x, dim))


def dropout(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """Zero each entry with probability `p`, and scale up the rest to keep the mean.

    >>> sorted(set(mg.nn.functional.dropout(Value(np.ones(100)), 0.5).tolist()))
    [0.0, 2.0]
    """
    x = read(input)
    return _dropped(x, x.shape, p, training)


def dropout2d(input: Array, p: float = 0.5, training: bool = True) -> Array:
    """`dropout` of whole channels, for shape (rows, channels, height, width).

    >>> images = mg.nn.functional.dropout2d(np.ones((1, 50, 2, 2)))
    >>> sorted(set(images.sum(axis=(0, 2, 3)).tolist()))
    [0.0, 8.0]
    """
    x = read(input)
    if x.ndim != 4:
        raise ValueError(f"dropout2d takes shape (rows, channels, height, width), not {x.shape}")
    return _dropped(x, (*x.shape[:2], 1, 1), p, training)


def _dropped(x: Array, draws: tuple[int, ...], p: float, training: bool) -> Array:
    p = fraction("the dropout probability", p)
    if not training or (type(p) in (int, float) and p == 0):
        return x
    scale = 1 / (1 - p + (p == 1))
    return np.where(random.uniform(draws) >= p, x * scale, 0)


class _NeverInPlace(Module):
    """For a layer whose constructor in PyTorch ends with the flag `inplace`."""

    def _refuse(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if "inplace" in kwargs or bool in map(type, args):
            raise TypeError(f"{type(self).__name__} never works in place: leave out `inplace`")


class Identity(Module):
    """Gives back its input.

    >>> mg.nn.Identity()(2.0)
    2.0
    """

    def forward(self, input: Array) -> Array:
        return input


class ReLU(Module):
    """`mg.relu` as a module.

    >>> mg.nn.ReLU()(Value(-1.0)).data
    0.0
    """

    def forward(self, input: Array) -> Array:
        return ops.relu(input)


class Tanh(Module):
    """`mg.tanh` as a module.

    >>> mg.nn.Tanh()(Value(0.0)).data
    0.0
    """

    def forward(self, input: Array) -> Array:
        return ops.tanh(input)


class Sigmoid(Module):
    """`mg.sigmoid` as a module.

    >>> mg.nn.Sigmoid()(Value(0.0)).data
    0.5
    """

    def forward(self, input: Array) -> Array:
        return ops.sigmoid(input)


class Softplus(Module):
    """`mg.softplus` as a module.

    >>> mg.nn.Softplus()(Value(1000.0)).data
    1000.0
    """

    def forward(self, input: Array) -> Array:
        return ops.softplus(input)


class SiLU(Module):
    """`silu` as a module.

    >>> mg.nn.SiLU()(Value(0.0)).data
    0.0
    """

    def forward(self, input: Array) -> Array:
        return silu(input)


@with_options
class GELU(Module):
    """`mg.gelu` as a module.

    >>> round(mg.nn.GELU()(Value(1.0)).data, 4)
    0.8413
    """

    approximate: str = "none"

    def forward(self, input: Array) -> Array:
        return ops.gelu(input, self.approximate)


@with_options
class LeakyReLU(_NeverInPlace):
    """`leaky_relu` as a module.

    >>> mg.nn.LeakyReLU()(Value(-1.0)).data
    -0.01
    """

    negative_slope: float = 0.01

    def forward(self, input: Array) -> Array:
        return leaky_relu(input, self.negative_slope)


@with_options
class ELU(_NeverInPlace):
    """`elu` as a module.

    >>> mg.nn.ELU(alpha=2.0)(Value(-1000.0)).data
    -2.0
    """

    alpha: float = 1.0

    def forward(self, input: Array) -> Array:
        return elu(input, self.alpha)


@with_options
class Softmax(Module):
    """`softmax` as a module.

    >>> mg.nn.Softmax(dim=0)(Value([0.0, 0.0])).data
    array([0.5, 0.5])
    """

    dim: int | None = None

    def forward(self, input: Array) -> Array:
        return softmax(input, self.dim)


@with_options
class LogSoftmax(Module):
    """`log_softmax` as a module.

    >>> mg.nn.LogSoftmax(dim=0)(Value([5.0])).data
    array([0.])
    """

    dim: int | None = None

    def forward(self, input: Array) -> Array:
        return log_softmax(input, self.dim)


@with_options
class Dropout(_NeverInPlace):
    """`dropout` while training, and nothing after `eval()`.

    >>> mg.nn.Dropout(0.9).eval()(Value([1.0, 2.0])).data
    array([1., 2.])
    """

    p: Share = 0.5

    def forward(self, input: Array) -> Array:
        return dropout(input, self.p, self.training)


class Dropout2d(Dropout):
    """`dropout2d` while training, and nothing after `eval()`.

    >>> mg.nn.Dropout2d(1.0)(np.ones((1, 1, 1, 2)))
    array([[[[0., 0.]]]])
    """

    def forward(self, input: Array) -> Array:
        return dropout2d(input, self.p, self.training)


@with_options
class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim` into one. The batch axis is kept unless told.

    >>> mg.nn.Flatten()(np.ones((5, 2, 3))).shape
    (5, 6)
    """

    start_dim: int = 1
    end_dim: int = -1

    def forward(self, input: Array) -> Array:
        x = read(input)
        start, end = (normalize_axis_index(axis, x.ndim) for axis in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"start_dim is axis {start}, which comes after end_dim, axis {end}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


@with_options
class Unflatten(Module):
    """Splits axis `dim` into axes of these lengths, of which one may be -1.

    >>> mg.nn.Unflatten(1, (2, -1))(np.ones((5, 6))).shape
    (5, 2, 3)
    """

    dim: int
    unflattened_size: Annotated[Sequence[int], lambda name, sizes: tuple(sizes)]

    def forward(self, input: Array) -> Array:
        x = read(input)
        axis = normalize_axis_index(self.dim, x.ndim)
        return x.reshape(*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :])
