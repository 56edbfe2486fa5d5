"""Bringing an input to a standard size: over its features, or over the batch."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar
from typing import Annotated, Any, ClassVar

import numpy as np

from .. import ops
from ..core.checks import whole
from ..core.hot import hot
from ..core.op import Op
from ..core.options import Count, fraction, with_options
from ..core.standin import Array
from ..engine.value import Value
from ..ops.reductions import Axis, axes_of, in_lines, with_axes
from ..ops.registry import bare
from ..ops.scans import as_last_axis
from ..ops.shortcuts import sum_along
from ..transforms.batching import Batched
from ..transforms.batching_rules import rule_for
from .common import exported_whole, fill, parameter, read
from .module import Module

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes, times: Array = None) -> Array:
    count = math.prod([x.shape[axis] for axis in axes])
    return sum_along(x, axes[0] if len(axes) == 1 else axes, times) / count


def _moments(x: Array, axes: Axes) -> tuple[Array, Array, Array]:
    """The mean, the differences from it, and the variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return mean, centred, _mean(centred, axes, centred)


def _standardize(x: Array, axes: Axes, eps: float) -> Array:
    _, centred, variance = _moments(x, axes)
    return centred * (1 / np.sqrt(variance + eps))


@hot
def _less_its_trends(g: Array, out: Array, level: Array, slope: Array, scale: Array) -> Array:
    return (g - level - out * slope) * scale


def _standardize_back(g: Array, out: Array, x: Array, axes: Axes, eps: float) -> Array:
    *_, variance = _moments(x, axes)
    return _less_its_trends(
        g, out, _mean(g, axes), _mean(g, axes, out), 1 / np.sqrt(variance + eps)
    )


_standardized = bare(
    "standardize",
    _standardize,
    _standardize_back,
    reads=lambda used, x, axes, eps: in_lines(used, x, axes),
)


@rule_for("standardize")
def _standardize_rows(batch: Batched, op: Op, x: Batched, axes: Axes, eps: float) -> Array:
    return op(x.rows, axes=tuple(axis + 1 for axis in axes), eps=eps)


def _read_for(input: Array, weight: Array | None) -> Array:
    """An input as floats, to suit a weight that may be missing, or be a list or integers."""
    return read(input, None if weight is None else read(weight))


def _rescaled(x: Array, weight: Array | None, bias: Array | None, shape: Axes) -> Array:
    """`x * weight + bias`, where each is optional and is first given this shape."""
    if weight is not None:
        x = x * _shaped(weight, x, shape)
    return x if bias is None else x + _shaped(bias, x, shape)


def _shaped(numbers: Array, x: Array, shape: Axes) -> Array:
    numbers = read(numbers, x)
    if numbers.shape == shape:
        return numbers
    if numbers.size != math.prod(shape):
        raise ValueError(
            f"this layer normalises {numbers.size} features, but an input of shape {x.shape} "
            f"has {math.prod(shape)}"
        )
    return numbers.reshape(shape)


def _as_shape(name: str, shape: Any) -> Axes:
    is_several = type(shape) is tuple or isinstance(shape, Sequence)
    return tuple([whole(name, size) for size in (shape if is_several else [shape])])


Shape = Annotated[int | Sequence[int], _as_shape]


def _last_axes(x: Array, normalized_shape: Shape) -> tuple[Axes, Axes]:
    """The axes at the end of `x` that have this shape, and the shape as a tuple."""
    given, shape = x.shape, _as_shape("normalized_shape", normalized_shape)
    if given[-len(shape) :] != shape:
        raise ValueError(f"the input's shape must end in {shape}, but it is {given}")
    return tuple(range(len(given) - len(shape), len(given))), shape


@exported_whole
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
    x = _read_for(input, weight)
    axes, shape = _last_axes(x, normalized_shape)
    return _rescaled(_standardized(x, axes=axes, eps=eps), weight, bias, shape)


@exported_whole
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
    x = _read_for(input, running_mean if weight is None else weight)
    if x.ndim < 2:
        raise ValueError(f"expected an input of shape (rows, channels, ...), not {x.shape}")
    shape, axes = (x.shape[1], *(1,) * (x.ndim - 2)), (0, *range(2, x.ndim))
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError("batch_norm needs running_mean and running_var, or training=True")
        scale = 1 / np.sqrt(_shaped(running_var, x, shape) + eps)
        return _rescaled((x - _shaped(running_mean, x, shape)) * scale, weight, bias, shape)

    count = math.prod(x.shape[axis] for axis in axes)
    if count < 2:
        raise ValueError(
            f"batch statistics need two or more numbers a channel, but the input has shape "
            f"{x.shape}: call eval() to predict, or pick a batch size that leaves no lone row"
        )
    result = _rescaled(_standardized(x, axes=axes, eps=eps), weight, bias, shape)
    if running_mean is not None or running_var is not None:
        if not (isinstance(running_mean, Value) and isinstance(running_var, Value)):
            raise TypeError("to be updated, running statistics must be constant Values")
        old = [_shaped(running.snapshot(), x, shape) for running in (running_mean, running_var)]
        mean, _, variance = _moments(x.snapshot() if isinstance(x, Value) else x, axes)
        unbiased = variance * (count / (count - 1))
        for running, before, now in zip((running_mean, running_var), old, (mean, unbiased)):
            running.data = ((1 - momentum) * before + momentum * now).reshape(running.shape)
    return result


@exported_whole
def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    eps: float | None = None,
) -> Array:
    """Give the last axes a mean square of 1, and then scale. `eps` is the dtype's unless told.

    >>> mg.nn.functional.rms_norm(Value([1.0, 7.0]), 2, eps=0).data
    array([0.2, 1.4])
    """
    x = _read_for(input, weight)
    axes, shape = _last_axes(x, normalized_shape)
    square = (x * x).mean(axis=axes, keepdims=True)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return _rescaled(x / np.sqrt(square + eps), weight, None, shape)


@exported_whole
def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Standardise each row's groups of channels, along axis 1. Then scale and shift each channel.

    >>> mg.nn.functional.group_norm(Value([[1.0, 3.0, 20.0, 10.0]]), 2, eps=0).data
    array([[-1.,  1.,  1., -1.]])
    """
    x = _read_for(input, weight)
    if x.ndim < 2 or x.shape[1] % whole("num_groups", num_groups):
        raise ValueError(
            f"expected shape (rows, channels, ...), with the channels a multiple of "
            f"num_groups={num_groups}, not {x.shape}"
        )
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    x = _standardized(groups, axes=(2,), eps=eps).reshape(x.shape)
    return _rescaled(x, weight, bias, (x.shape[1], *(1,) * (x.ndim - 2)))


def normalize(input: Array, p: float = 2.0, dim: Axis = 1, eps: float = 1e-12) -> Array:
    """Divide the vectors along the axes `dim` by their `p`-norms, or by `eps` if that is more.

    >>> mg.nn.functional.normalize(Value([[3.0, 4.0]])).data
    array([[0.6, 0.8]])
    """
    x = read(input)
    axes = axes_of(x, None if dim == () else dim)
    if len(axes) == 1:
        return x / np.maximum(ops.linalg.norm(x, p, axes, keepdims=True), eps)
    sizes = ops.linalg.norm(as_last_axis(x, axes)[0], p, -1)  # of vectors, and not of matrices
    return x / np.maximum(with_axes(sizes, x, axes), eps)


def cosine_similarity(x1: Array, x2: Array, dim: int = 1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between the vectors along axis `dim`, once the two are broadcast.

    >>> mg.nn.functional.cosine_similarity(Value([[3.0, 4.0]]), [[1, 0], [0, 1]]).data
    array([0.6, 0.8])
    """
    x1 = read(x1)
    x2 = read(x2, x1)
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    first, second = (normalize(np.broadcast_to(x, shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(axis=dim)


@with_options
class _Norm(Module):
    _: KW_ONLY
    dtype: InitVar[Any] = None

    def _add_weights(self, shape: Any, has_scale: bool, has_shift: bool, dtype: Any) -> None:
        self.weight = parameter(np.ones(shape), dtype) if has_scale else None
        self.bias: Any = parameter(np.zeros(shape), dtype) if has_scale and has_shift else None

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0."""
        fill((self.weight, 1.0), (self.bias, 0.0))


@with_options
class RMSNorm(_Norm):
    """`rms_norm`, with a learned scale (Zhang and Sennrich, 2019).

    >>> mg.nn.RMSNorm(4)(np.ones((2, 4))).shape
    (2, 4)
    """

    normalized_shape: Shape
    eps: float | None = None
    elementwise_affine: bool = True

    def __post_init__(self, dtype: Any) -> None:
        self._add_weights(self.normalized_shape, self.elementwise_affine, False, dtype)
        self.reset_parameters()

    def forward(self, input: Array) -> Array:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


@with_options
class GroupNorm(_Norm):
    """`group_norm`, with a learned scale and shift (Wu and He, 2018).

    >>> mg.nn.GroupNorm(2, 6)(np.ones((5, 6, 4, 4))).shape
    (5, 6, 4, 4)
    """

    num_groups: Count
    num_channels: Count
    eps: float = 1e-5
    affine: bool = True

    def __post_init__(self, dtype: Any) -> None:
        if self.num_channels % self.num_groups:
            raise ValueError(f"{self.num_groups} groups must divide {self.num_channels} channels")
        self._add_weights(self.num_channels, self.affine, True, dtype)
        self.reset_parameters()

    def forward(self, input: Array) -> Array:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


@with_options
class LayerNorm(_Norm):
    """`layer_norm`, with a learned scale and shift.

    >>> mg.nn.LayerNorm(4)(np.ones((2, 4))).shape
    (2, 4)
    """

    normalized_shape: Shape
    eps: float = 1e-5
    elementwise_affine: bool = True
    bias: InitVar[bool] = True

    def __post_init__(self, bias: bool, dtype: Any) -> None:
        self._add_weights(self.normalized_shape, self.elementwise_affine, bias, dtype)
        self.reset_parameters()

    def forward(self, input: Array) -> Array:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


@with_options
class _BatchNorm(_Norm):
    num_features: Count
    eps: float = 1e-5
    momentum: Annotated[float | None, lambda name, x: x if x is None else fraction(name, x)] = 0.1
    affine: bool = True
    track_running_stats: bool = True

    _shapes: ClassVar[dict[int, str]]  # the inputs that it takes, by their number of axes
    _buffers = dict.fromkeys(["running_mean", "running_var", "num_batches_tracked"], True)

    def __post_init__(self, dtype: Any) -> None:
        self._add_weights(self.num_features, self.affine, True, dtype)
        self.running_mean: Any = None
        self.running_var: Any = None
        self.num_batches_tracked: Any = None
        if self.track_running_stats:
            self.running_mean = parameter(np.zeros(self.num_features), dtype).detach()
            self.running_var = parameter(np.ones(self.num_features), dtype).detach()
            self.num_batches_tracked = Value(0.0, requires_grad=False)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            fill((self.running_mean, 0.0), (self.running_var, 1.0), (self.num_batches_tracked, 0.0))

    def reset_parameters(self) -> None:
        """Go back to a scale of 1 and a shift of 0, and forget the batches seen so far."""
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Array) -> Array:
        x = read(input, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in self._shapes or x.shape[1] != self.num_features:
            wanted = " or ".join(self._shapes.values()).format(C=self.num_features)
            raise ValueError(f"{type(self).__name__} takes shape {wanted}, not {x.shape}")
        has_stats = self.running_mean is not None
        tracks = has_stats and self.training and self.track_running_stats
        training = self.training or not has_stats  # whether the batch's own statistics are used
        batches = self.num_batches_tracked.data + 1 if tracks else 1
        is_read = tracks or not training
        mean, var = (self.running_mean, self.running_var) if is_read else (None, None)
        momentum = 1 / batches if self.momentum is None else self.momentum
        result = batch_norm(x, mean, var, self.weight, self.bias, training, momentum, self.eps)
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
