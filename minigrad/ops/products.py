"""Products of vectors, matrices and tensors, all by way of `matmul`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.arrays import as_array, scatter_add, shape_of
from ..core.sparse import Entries, sparse_product
from ..core.standin import Array
from .arithmetic import multiply
from .registry import composite, defop, for_values
from .shapes import copy, moveaxis, ravel, reshape, stack, transpose, with_rank
from .shortcuts import product

__all__ = ["cross", "dot", "inner", "kron", "matmul", "multi_dot", "outer", "polyval", "tensordot"]


def _matmul_by_left(g: Array, out: Array, x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g[..., None] * (y[None] if g.ndim else y)
    return (g[..., None, :] @ y.mT)[..., 0, :] if x.ndim == 1 else product(g, y.mT)


def _matmul_by_right(g: Array, out: Array, x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    if y.ndim == 1:
        return (g[..., None, :] @ x)[..., 0, :]
    if y.ndim == 2 and x.ndim > 2 and y.size:  # one product, in place of many and their sum
        return x.reshape(-1, y.shape[0]).T @ g.reshape(-1, y.shape[1])
    return product(x.mT, g)


@defop(_matmul_by_left, _matmul_by_right, numpy=[np.matmul], bilinear=True)
def matmul(x: Array, y: Array) -> Array:
    """`x @ y`, for vectors, matrices and batches of matrices.

    >>> mg.matmul(Value([1.0, 2.0]), [3.0, 4.0]).data
    11.0
    """
    return product(x, y)


@composite(np.tensordot)
def tensordot(x: Array, y: Array, axes: Any = 2) -> Array:
    """Sum products over the last `axes` axes of `x` and the first of `y`, or over two lists.

    >>> mg.tensordot(Value(np.ones((2, 3))), np.ones((3, 4)), 1).shape
    (2, 4)
    """
    x, y = as_array(x), as_array(y)
    pair: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, kept_left, summed = _as_matrix(x, pair[0])
    right, kept_right, summed_right = _as_matrix(y, pair[1])
    if summed != summed_right:
        raise ValueError(
            f"shapes {shape_of(x)} and {shape_of(y)} do not fit: the axes to sum over have "
            f"lengths {summed} and {summed_right}"
        )
    return copy(reshape(matmul(left, right.T), kept_left + kept_right))


def _as_matrix(x: Array, axes: Any) -> tuple[Array, list[int], list[int]]:
    """`x` with these axes merged into columns and the rest into rows, and the lengths of each."""
    shape = shape_of(x)
    summed = normalize_axis_tuple(axes, len(shape))
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    rows, columns = [shape[axis] for axis in kept], [shape[axis] for axis in summed]
    matrix = reshape(transpose(x, (*kept, *summed)), (math.prod(rows), math.prod(columns)))
    return matrix, rows, columns


@composite(np.dot)
def dot(x: Array, y: Array) -> Array:
    """`x @ y` for vectors and matrices, and `x * y` for a scalar.

    >>> mg.dot(Value([1.0, 2.0]), [3.0, 4.0]).data
    11.0
    """
    x, y = as_array(x), as_array(y)
    if not shape_of(x) or not shape_of(y):
        return multiply(x, y)
    return matmul(x, y) if y.ndim <= 2 else tensordot(x, y, (-1, -2))


@composite(np.inner)
def inner(x: Array, y: Array) -> Array:
    """Sum products over the last axis of each.

    >>> mg.inner(Value([1.0, 2.0]), [3.0, 4.0]).data
    11.0
    """
    x, y = as_array(x), as_array(y)
    return tensordot(x, y, (-1, -1)) if shape_of(x) and shape_of(y) else multiply(x, y)


@composite(np.vdot)
def _vdot(x: Array, y: Array) -> Array:
    return matmul(ravel(x), ravel(y))


@composite(np.outer)
def outer(x: Array, y: Array) -> Array:
    """The matrix of each entry of `x` times each entry of `y`.

    >>> mg.outer(Value([1.0, 2.0]), [1.0, 10.0]).data
    array([[ 1., 10.],
           [ 2., 20.]])
    """
    return multiply(reshape(x, (-1, 1)), reshape(y, (1, -1)))


@composite(np.kron)
def kron(x: Array, y: Array) -> Array:
    """The Kronecker product: a block for each entry of `x`, which is that entry times `y`.

    >>> mg.kron(Value([1.0, 10.0]), [1.0, 2.0]).data
    array([ 1.,  2., 10., 20.])
    """
    x = with_rank(x, len(shape_of(y := as_array(y))))
    y = with_rank(y, len(shape_of(x)))
    blocks = reshape(x, [n for length in shape_of(x) for n in (length, 1)])
    within = reshape(y, [n for length in shape_of(y) for n in (1, length)])
    return copy(reshape(blocks * within, [m * n for m, n in zip(shape_of(x), shape_of(y))]))


@composite(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    """The polynomial with coefficients `p`, highest power first, at `x`.

    >>> mg.polyval(Value([1.0, 0.0, -1.0]), 3).data
    8.0
    """
    x = as_array(x)
    total = np.zeros_like(x)
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total


@for_values(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of three.

    >>> mg.cross(Value([1.0, 0.0, 0.0]), [0.0, 1.0, 0.0]).data
    array([0., 0., 1.])
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ValueError("cross needs vectors of 3: in a plane, write a[0] * b[1] - a[1] * b[0]")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axisc)


@for_values(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array]) -> Array:
    """The product of several matrices, in the cheapest order. The two at the ends may be vectors.

    >>> mg.linalg.multi_dot([Value([1.0, 2.0]), np.eye(2), [3.0, 4.0]]).data
    11.0
    """
    parts = [as_array(array) for array in arrays]
    if len(parts) == 2:
        return dot(*parts)
    ranks = [len(shape_of(part)) for part in parts]
    if len(parts) < 2 or {*ranks[1:-1]} != {2} or {*ranks} - {1, 2}:
        raise ValueError("multi_dot needs two matrices or more, with vectors only at the ends")
    sides = [math.prod(parts[0].shape[:-1]), *map(len, parts[1:]), math.prod(parts[-1].shape[1:])]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """For parts i to j - 1, the number of multiplications and where to cut."""
        options = (
            (cheapest(i, k)[0] + cheapest(k, j)[0] + sides[i] * sides[k] * sides[j], k)
            for k in range(i + 1, j)
        )
        return min(options, default=(0, i))

    def multiplied(i: int, j: int) -> Array:
        cut = cheapest(i, j)[1]
        return parts[i] if cut == i else matmul(multiplied(i, cut), multiplied(cut, j))

    return multiplied(0, len(parts))


@defop(lambda g, out, x, matrix: sparse_product(g, matrix=matrix.T), linear=True)
def _sparse_product(x: Array, matrix: Entries) -> Array:
    if type(x) is np.ndarray:
        return sparse_product(x, matrix)
    numbers = matrix.numbers.reshape(-1, *[1] * (x.ndim - 1))  # for a batch, or compiled code
    shape = (matrix.shape[0], *x.shape[1:])
    return scatter_add([numbers * x[matrix.columns]], [matrix.rows], shape)


composite(sparse_product)(_sparse_product)
