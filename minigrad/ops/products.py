"""Products of vectors, matrices and tensors, all by way of `matmul`."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.arrays import dtype_of, shape_of
from ..core.overridables import scatter_add
from ..core.presuming import presumed
from ..core.reading import as_array
from ..core.sparse import Entries, sparse_product
from ..core.standin import Array
from .arithmetic import multiply
from .edges import as_in
from .indexing import diagonal
from .reductions import sum
from .registry import composite, defop
from .shapes import copy, moveaxis, ravel, reshape, stack, transpose, with_rank
from .shortcuts import product


def _matmul_by_left(g: Array, out: Array, x: Array, y: Array) -> Array:
    if y.ndim == 1:
        return g[..., None] * (y[None] if g.ndim else y)
    if x.ndim == 2 and y.ndim > 2 and x.size and y.shape[-1] * sum(x.shape) < x.size:
        return _matmul_by_right(g.mT, None, y.mT, x.T).T  # a gradient for each y would be larger
    return (g[..., None, :] @ y.mT)[..., 0, :] if x.ndim == 1 else product(g, y.mT)


def _matmul_by_right(g: Array, out: Array, x: Array, y: Array) -> Array:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * g[..., None, :]
    if y.ndim == 1:
        return (g[..., None, :] @ x)[..., 0, :]
    if y.ndim == 2 and x.ndim > 2 and y.size:  # one product, in place of many and their sum
        return x.reshape(-1, y.shape[0]).T @ g.reshape(-1, y.shape[1])
    return product(x.mT, g)


@defop(_matmul_by_left, _matmul_by_right, bilinear=True)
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


@composite(np.vecdot, np.linalg.vecdot)
def vecdot(x: Array, y: Array, *, axis: int = -1) -> Array:
    """The dot products of vectors that lie along an axis. The other axes broadcast.

    >>> mg.vecdot(Value([[1.0, 2.0], [3.0, 4.0]]), [1.0, 1.0]).data
    array([3., 7.])
    """
    x, y = moveaxis(x, axis, -1), moveaxis(y, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"vecdot needs vectors of one length, not {x.shape[-1]} and {y.shape[-1]}")
    return np.sum(np.conjugate(x) * y if x.dtype.kind == "c" else x * y, axis=-1)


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


@composite(np.cross)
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


@composite(np.linalg.multi_dot)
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


@composite(sparse_product)
@defop(lambda g, out, x, matrix: sparse_product(g, matrix=matrix.T), linear=True)
def _sparse_product(x: Array, matrix: Entries) -> Array:
    if type(x) is np.ndarray:
        return sparse_product(x, matrix)
    numbers = matrix.numbers.reshape(-1, *[1] * (x.ndim - 1))  # for a batch, or compiled code
    shape = (matrix.shape[0], *x.shape[1:])
    return scatter_add([numbers * x[matrix.columns]], [matrix.rows], shape)


Term = tuple[Array, str]  # an operand, and a label for each of its axes
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_UNNAMED = "".join(map(chr, range(0x100, 0x140)))  # labels for the axes under "..."


def _narrows(*operands: Any, optimize: Any = None) -> bool:
    """With `optimize`, NumPy multiplies each pair in its own dtype, which may wrap around."""
    return bool(optimize) and any(dtype_of(x).kind != "f" for x, _ in _parsed(*operands)[0])


@composite(np.einsum, unless=_narrows)
def einsum(*operands: Any, optimize: Any = None) -> Array:
    """Sum products over labelled axes. It always picks its own order, whatever `optimize` says.

    >>> mg.einsum("ij,j->i", Value([[1.0, 2.0], [3.0, 4.0]]), [1.0, 1.0]).data
    array([3., 7.])
    """
    # It comes to diagonals, sums and a `matmul` for each pair of operands.
    terms, result = _parsed(*operands)
    lengths, (arrays, groups) = _lengths(terms), zip(*terms)
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in arrays))  # for the first sum too
    terms = [(x if getattr(x, "dtype", dtype) == dtype else x.astype(dtype), at) for x, at in terms]
    terms = [_simplified(term, lengths) for term in terms]
    # Adding up before multiplying is the same only for finite numbers.
    adds_first = len(terms) > 2 or (set(terms[0][1]) ^ set(terms[-1][1])) - set(result)

    def needed_without(*pair: int) -> set[str]:
        return set(result).union(*(term[1] for i, term in enumerate(terms) if i not in pair))

    def size_of_product(pair: tuple[int, int]) -> int:
        labels = needed_without(*pair).intersection(terms[pair[0]][1] + terms[pair[1]][1])
        return math.prod(lengths[label] for label in labels)

    if len(terms) == 1 and set(result) == set(terms[0][1]):  # NumPy gives a view
        return _arranged(terms[0], list(result), lengths)
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=size_of_product)
        terms[i] = _product(terms[i], terms[j], needed_without(i, j), lengths)
        del terms[j]
    total = copy(_arranged(terms[0], list(result), lengths))
    if adds_first and not presumed(np.isfinite(total), in_loops=True):
        return as_in(_by_numpy, total, *arrays, groups=(*groups, result))
    return total


def _by_numpy(*arrays: Array, groups: tuple[str, ...]) -> Array:
    letters = dict(zip(sorted(set("".join(groups))), _LETTERS))
    *given, result = ("".join(letters[label] for label in group) for group in groups)
    return np.einsum(f"{','.join(given)}->{result}", *arrays)


def _parsed(*operands: Any) -> tuple[list[Term], str]:
    """The terms and the labels of the result, from either of NumPy's two spellings."""
    if isinstance(operands[0], str):
        text, arrays = operands[0].replace(" ", ""), operands[1:]
    else:
        arrays = operands[:-1:2]
        text = ",".join(map(_spelled, operands[1::2]))
        text += "->" + _spelled(operands[-1]) if len(operands) % 2 else ""
    given, arrow, result = text.replace("...", "*").partition("->")
    groups = given.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\*[a-zA-Z]*)?", group) for group in (*groups, result)):
        raise ValueError(f"einsum cannot read {text!r}: write letters, commas, '...' and '->'")
    if len(groups) != len(arrays):
        raise ValueError(f"{text!r} is for {len(groups)} operands, but {len(arrays)} were given")

    terms, unnamed = [], ""
    for array, group in zip(map(as_array, arrays), groups):
        rank = len(shape_of(array))
        dots = _UNNAMED[: max(rank - len(group) + 1, 0)][::-1] if "*" in group else ""
        terms.append((array, group.replace("*", dots)))
        unnamed = max(unnamed, dots, key=len)
        if len(terms[-1][1]) != rank:
            raise ValueError(f"an operand of shape {shape_of(array)} does not fit {text!r}")
    if not arrow:
        result = "*" + "".join(label for label in _LETTERS if given.count(label) == 1)
    if len(set(result)) < len(result) or set(result) - set(given + "*"):
        raise ValueError(f"each label after '->' in {text!r} must be used once, and be on the left")
    if unnamed and "*" not in result:
        raise ValueError(f"{text!r} needs '...' after '->' too")
    return terms, result.replace("*", unnamed)


def _spelled(labels: Any) -> str:
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def _lengths(terms: list[Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for array, labels in terms:
        own: dict[str, int] = {}
        for label, length in zip(labels, shape_of(array)):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if length not in (1, lengths[label]) or length != own.setdefault(label, length):
                shapes = [shape_of(array) for array, _ in terms]
                raise ValueError(f"einsum's shapes {shapes} differ on axes that share a label")
    return lengths


def _simplified(term: Term, lengths: dict[str, int]) -> Term:
    """The same term with no label twice, and without the axes that only broadcast."""
    array, labels = term
    for label in term[1]:
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            array = diagonal(array, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    kept = "".join(label for label, n in zip(labels, shape_of(array)) if n == lengths[label])
    return (array if kept == labels else reshape(array, [lengths[label] for label in kept])), kept


def _arranged(term: Term, groups: list[str], lengths: dict[str, int]) -> Array:
    """The operand with one axis for each group of labels, summed over the labels in none."""
    array, labels = term
    wanted = "".join(groups)
    if unwanted := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        array = sum(array, axis=unwanted)
    remaining = [label for label in labels if label in wanted]
    array = transpose(array, [remaining.index(label) for label in wanted])
    return reshape(array, [math.prod(lengths[label] for label in group) for group in groups])


def _product(left: Term, right: Term, needed: set[str], lengths: dict[str, int]) -> Term:
    shared = [label for label in left[1] if label in right[1]]
    batch = "".join(label for label in shared if label in needed)
    summed = "".join(label for label in shared if label not in needed)
    rows, columns = (
        "".join(label for label in term[1] if label in needed and label not in shared)
        for term in (left, right)
    )
    x = _arranged(left, [*batch, rows, summed], lengths)
    y = _arranged(right, [*batch, summed, columns], lengths)
    labels = batch + rows + columns
    return reshape(matmul(x, y) if summed else x * y, [lengths[label] for label in labels]), labels
