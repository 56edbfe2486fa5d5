"""Layers that standardise their input: over its features, or over the batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.op import Op
from ..core.standin import Array
from ..engine.value import Value
from ..ops.reductions import in_lines
from ..ops.registry import bare
from ..ops.shortcuts import sum_along
from ..transforms.batching import Batched
from ..transforms.batching_rules import rule_for
from .common import fill, fraction, parameter, read
from .module import Module

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes) -> Array:
    sums = sum_along(x, axes[0] if len(axes) == 1 else axes)
    return sums / math.prod([x.shape[axis] for axis in axes])


def _moments(x: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """The mean, the differences from it, and the variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return mean, centred, _mean(centred * centred, axes)


def _standardize(x: Array, axes: Axes, eps: float) -> Array:
    _, centred, variance = _moments(x, axes)
    return centred * (1 / np.sqrt(variance + eps))


def _standardize_back(g: Array, out: Array, x: Array, axes: Axes, eps: float) -> Array:
    *_, variance = _moments(x, axes)
    return (g - _mean(g, axes) - out * _mean(g * out, axes)) * (1 / np.sqrt(variance + eps))


standardized = bare(
    "standardize",
    _standardize,
    _standardize_back,
    reads=lambda used, x, axes, eps: in_lines(used, x, axes),
)


@rule_for("standardize")
def _standardize_rows(batch: Batched, op: Op, x: Batched, axes: Axes, eps: float) -> Array:
    return op(x.rows, axes=tuple(axis + 1 for axis in axes), eps=eps)


def read_for(input: Array, weight: Array | None) -> Array:
    """An input as floats, to suit a weight that may be missing, or be a list or integers."""
    return read(input, None if weight is None else read(weight))


def scaled_and_shifted(x: Array, weight: Array | None, bias: Array | None, shape: Axes) -> Array:
    if weight is not None:
        x = x * _shaped(weight, x, shape)
    return x if bias is None else x + _shaped(bias, x, shape)


def _shaped(numbers: Array, x: Array, shape: Axes) -> Array:
    numbers = read(numbers, x)
    if numbers.size != math.prod(shape):
        raise ValueError(
            f"this layer normalises {numbers.size} features, but an input of shape {x.shape} "
            f"has {math.prod(shape)}"
        )
    return numbers if numbers.shape == shape else numbers.reshape(shape)


def as_shape(shape: int | Sequence[int]) -> Axes:
    sizes = shape if isinstance(shape, Sequence) else [shape]
    return tuple(whole("normalized_shape", size) for size in sizes)


def last_axes(x: Array, shape: Axes) -> Axes:
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"the input's shape must end in {shape}, but it is {x.shape}")
    return tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Give the last axes, which have this shape, mean 0 and variance 1. Then scale and shift.

    >>> mg.nn.functional.layer_norm(Value([1.0, 3.0]), 2, eps=0).data
    array([-1.,  1.])
    """
    x, shape = read_for(input, weight), as_shape(normalized_shape)
    return scaled_and_shifted(
        standardized(x, axes=last_axes(x, shape), eps=eps), weight, bias, shape
    )


def batch_norm(
    input: Array,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardise each channel, along axis 1. Then scale and shift.

    Training uses the batch's statistics and moves the running ones towards them by `momentum`.
    Otherwise the running ones are used.

    >>> mg.nn.functional.batch_norm(Value([[1.0], [3.0]]), None, None, training=True, eps=0).data
    array([[-1.], [ 1.]])
    """
    x = read_for(input, running_mean if weight is None else weight)
    if x.ndim < 2:
        raise ValueError(f"expected an input of shape (rows, channels, ...), not {x.shape}")
    shape, axes = (x.shape[1], *(1,) * (x.ndim - 2)), (0, *range(2, x.ndim))
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm needs running_mean and running_var, or training=True")
        scale = 1 / np.sqrt(_shaped(running_var, x, shape) + eps)
        return scaled_and_shifted(
            (x - _shaped(running_mean, x, shape)) * scale, weight, bias, shape
        )

    count = math.prod(x.shape[axis] for axis in axes)
    if count < 2:
        raise ValueError(
            f"batch statistics need two or more numbers a channel, but the input has shape "
            f"{x.shape}: call eval() to predict, or pick a batch size that leaves no lone row"
        )
    result = scaled_and_shifted(standardized(x, axes=axes, eps=eps), weight, bias, shape)
    if running_mean is not None or running_var is not None:
        if not (isinstance(running_mean, Value) and isinstance(running_var, Value)):
            raise TypeError("to be updated, running statistics must be constant Values")
        old = [_shaped(running.snapshot(), x, shape) for running in (running_mean, running_var)]
        mean, _, variance = _moments(x.snapshot() if isinstance(x, Value) else x, axes)
        unbiased = variance * (count / (count - 1))
        for running, before, now in zip((running_mean, running_var), old, (mean, unbiased)):
            running.data = ((1 - momentum) * before + momentum * now).reshape(running.shape)
    return result


class LayerNorm(Module):
    """`layer_norm`, with a learned scale and shift.

    >>> mg.nn.LayerNorm(4)(np.ones((2, 4))).shape
    (2, 4)
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        shape = self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.weight = parameter(np.ones(shape), dtype) if elementwise_affine else None
        self.bias = parameter(np.zeros(shape), dtype) if elementwise_affine and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        fill((self.weight, 1.0), (self.bias, 0.0))

    def forward(self, input: Array) -> Array:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    _shapes: dict[int, str]  # the inputs that it takes, by their number of axes
    _buffers = dict.fromkeys(["running_mean", "running_var", "num_batches_tracked"], True)
    running_mean: Any = None
    running_var: Any = None
    num_batches_tracked: Any = None
    track_running_stats = True

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_features, self.eps = whole("num_features", num_features), eps
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.weight = parameter(np.ones(num_features), dtype) if affine else None
        self.bias = parameter(np.zeros(num_features), dtype) if affine else None
        if track_running_stats:
            self.running_mean = parameter(np.zeros(num_features), dtype).detach()
            self.running_var = parameter(np.ones(num_features), dtype).detach()
            self.num_batches_tracked = Value(0.0, requires_grad=False)
        else:
            self.track_running_stats = False
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            fill((self.running_mean, 0.0), (self.running_var, 1.0), (self.num_batches_tracked, 0.0))

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0, and forget the batches seen so far."""
        self.reset_running_stats()
        fill((self.weight, 1.0), (self.bias, 0.0))

    def forward(self, input: Array) -> Array:
        x = read(input, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in self._shapes or x.shape[1] != self.num_features:
            wanted = " or ".join(self._shapes.values()).format(C=self.num_features)
            raise ValueError(f"{type(self).__name__} takes shape {wanted}, not {x.shape}")
        has_stats = self.running_mean is not None
        tracks = has_stats and self.training and self.track_running_stats
        uses_stats = has_stats and not self.training
        batches = self.num_batches_tracked.data + 1 if tracks else 1
        result = batch_norm(
            x,
            self.running_mean if tracks or uses_stats else None,
            self.running_var if tracks or uses_stats else None,
            self.weight,
            self.bias,
            training=not uses_stats,
            momentum=1 / batches if self.momentum is None else self.momentum,
            eps=self.eps,
        )
        if tracks:
            self.num_batches_tracked.data = batches
        return result


class BatchNorm1d(_BatchNorm):
    """`batch_norm` for shapes (rows, channels) and (rows, channels, length).

    With `momentum=None`, the running statistics are a plain average over the batches.

    >>> norm = mg.nn.BatchNorm1d(1)
    >>> _ = norm([[1.0], [3.0]])
    >>> norm.running_mean.data
    array([0.2], dtype=float32)
    """

    _shapes = {2: "(rows, {C})", 3: "(rows, {C}, length)"}


class BatchNorm2d(_BatchNorm):
    """`batch_norm` for shape (rows, channels, height, width).

    >>> mg.nn.BatchNorm2d(3)(np.ones((2, 3, 4, 4))).shape
    (2, 3, 4, 4)
    """

    _shapes = {4: "(rows, {C}, height, width)"}
