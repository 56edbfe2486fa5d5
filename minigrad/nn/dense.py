"""Fully connected layers, and tables of embeddings."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, InitVar
from typing import Any

import numpy as np

from .. import random
from ..core.arrays import shape_of
from ..core.checks import whole
from ..core.op import bind
from ..core.options import Count, with_options
from ..core.overridables import gather, holds
from ..core.reading import as_array
from ..core.standin import Array
from ..engine.value import Value
from ..ops import relu
from ..ops.registry import bare
from ..ops.shortcuts import product
from .common import draw_evenly, first_bad, parameter, read
from .module import Module


def _rows(x: Array) -> Array:
    """Fold the leading axes into one, so that a batch of products is a single large one."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _times(x: Array, matrix: Array) -> Array:
    return (_rows(x) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


def _affine(x: Array, weight: Array, bias: Array | None = None) -> Array:
    given, shape = shape_of(x), shape_of(weight)
    if len(shape) != 2:
        raise ValueError(f"the weight must have shape (outputs, inputs), not {shape}")
    if not given or given[-1] != shape[1]:
        raise ValueError(
            f"this layer takes {shape[1]} features, but the input has shape {given}: its last "
            f"axis must have length {shape[1]}"
            + (", so write x[:, None] for a column of numbers" if shape[1] == 1 else "")
        )
    result = product(x, weight.T) if len(given) == 2 else _times(x, weight.T)
    return result if bias is None else result + bias


def _by_input(g: Array, out: Array, x: Array, weight: Array, bias: Array = None) -> Array:
    return product(g, weight) if g.ndim == 2 else _times(g, weight)


def _by_weight(g: Array, out: Array, x: Array, weight: Array, bias: Array = None) -> Array:
    return product(g.T, x) if g.ndim == x.ndim == 2 else product(_rows(g).T, _rows(x))


# One op, in place of a transpose, a product and a sum.
_linear = bare("linear", _affine, _by_input, _by_weight, lambda g, *_: g, bilinear=True)


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    """`input @ weight.T + bias`, over the last axis of the input.

    >>> mg.nn.functional.linear([1, 2], Value([[3.0, 4.0]]), [0.5]).data
    array([11.5])
    """
    weight = read(weight)
    x = read(input, weight)
    if bias is None:
        return bind(_linear, (x, weight), {})
    return bind(_linear, (x, weight, read(bias, weight)), {})


def _integers(input: Array, purpose: str) -> Array:
    indices = np.int64(input) if type(input) is int else as_array(input)
    if not hasattr(indices, "dtype") or indices.dtype.kind not in "iu":
        raise TypeError(f"{purpose} integers: convert them with .astype(int)")
    return indices


def _check_range(indices: Array, count: int, things: str) -> None:
    valid = (indices >= 0) & (indices < count)
    if not holds(valid):
        raise IndexError(
            f"index {first_bad(indices, valid)} is out of range for {count} {things}, which are "
            f"numbered from 0 to {count - 1}"
        )


def _check_padding(padding_idx: int | None, count: int) -> None:
    if padding_idx is not None and not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is not one of {count} rows")


def one_hot(tensor: Array, num_classes: int = -1) -> Array:
    """Integers with a new last axis, which is 1 at each class. To compile it, give `num_classes`.

    >>> mg.nn.functional.one_hot([2, 0])
    array([[0, 0, 1], [1, 0, 0]])
    """
    indices = _integers(tensor, "one_hot takes")
    count = int(indices.max()) + 1 if num_classes == -1 else whole("num_classes", num_classes)
    _check_range(indices, count, "classes")
    return (indices[..., None] == np.arange(count)).astype(np.int64)


def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` that the integers name. The row `padding_idx` gets no gradient.

    >>> mg.nn.functional.embedding([1, 1], Value([[1.0], [2.0]])).data
    array([[2.], [2.]])
    """
    indices, weight = _integers(input, "an embedding is looked up by"), read(weight)
    _check_range(indices, count := len(weight), "embeddings")
    _check_padding(padding_idx, count)
    rows = gather(weight, indices)
    if padding_idx is None or not isinstance(rows, Value):
        return rows
    return np.where((indices == padding_idx % count)[..., None], rows.detach(), rows)


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of shape (out_features, in_features).

    >>> mg.nn.Linear(3, 2)
    Linear(weight=(2, 3), bias=(2,))  # 8 parameters
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        shape = whole("out_features", out_features), whole("in_features", in_features)
        self.weight = parameter(np.zeros(shape), dtype)
        self.bias = parameter(np.zeros(out_features), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(self.in_features**-0.5, self.weight, self.bias)

    @property
    def in_features(self) -> int:
        """The length of the input's last axis."""
        return self.weight.shape[1]

    @property
    def out_features(self) -> int:
        """The length of the output's last axis."""
        return self.weight.shape[0]

    def forward(self, input: Array) -> Array:
        return linear(input, self.weight, self.bias)


class MLP(Module):
    """Linear layers of these widths, with an activation after each but the last. `mlp[i]` is one.

    >>> mg.nn.MLP([2, 16, 1], activation=mg.tanh)
    MLP(
      layers.0=Linear(weight=(16, 2), bias=(16,)),
      layers.1=Linear(weight=(1, 16), bias=(1,)),
      activation=tanh,
    )  # 65 parameters
    """

    def __init__(
        self, sizes: Sequence[int], activation: Callable[..., Any] = relu, *, dtype: Any = None
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(f"sizes must list the widths from input to output, not {sizes!r}")
        if not callable(activation):
            raise TypeError(f"activation must be a function such as mg.tanh, not {activation!r}")
        self.layers = [Linear(*pair, dtype=dtype) for pair in itertools.pairwise(sizes)]
        self.activation = activation() if isinstance(activation, type) else activation

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: int) -> Linear:
        if isinstance(index, slice):
            raise TypeError(
                "a slice of an MLP would lose its activations: build the net with nn.Sequential, "
                "which can be sliced, or read a hidden layer's output with nn.watch"
            )
        return self.layers[index]

    def __setitem__(self, index: int, layer: Linear) -> None:
        self.layers[index] = layer

    def forward(self, input: Array) -> Array:
        *hidden, last = self.layers
        for layer in hidden:
            input = self.activation(layer(input))
        return last(input)


@with_options
class Embedding(Module):
    """A table of vectors, looked up by integers. The row `padding_idx` starts and stays at zero.

    >>> mg.nn.Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    num_embeddings: Count
    embedding_dim: Count
    padding_idx: int | None = None
    _: KW_ONLY
    dtype: InitVar[Any] = None

    def __post_init__(self, dtype: Any) -> None:
        _check_padding(self.padding_idx, self.num_embeddings)
        self.weight = parameter(np.zeros((self.num_embeddings, self.embedding_dim)), dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        table = random.generator().normal(size=self.weight.shape)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight.data = table

    def forward(self, input: Array) -> Array:
        return embedding(input, self.weight, self.padding_idx)
