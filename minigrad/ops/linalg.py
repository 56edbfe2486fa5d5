"""Linear algebra, as in `np.linalg`. All but `norm` take batches of matrices."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import as_array, as_floats, opaque, shape_of
from ..core.op import unmasked
from ..core.standin import Array
from . import arithmetic, reductions
from .choice import where
from .factors import eigh as eigh
from .factors import eigvalsh as eigvalsh
from .factors import halved_lower
from .factors import qr as qr
from .factors import svd as svd
from .factors import svdvals as svdvals
from .joining import block
from .least_squares import lstsq as lstsq
from .least_squares import pinv as pinv
from .products import multi_dot as multi_dot
from .reading import columns_in_use, in_matrices, in_systems, to_solutions
from .reductions import Axis, axes_of, length, scale_for_powers, with_axes
from .registry import COMPOSITES, composite, defop, for_values
from .scans import product_of_others
from .shapes import copy, moveaxis
from .triangular import solve_triangle

__all__ = ["cholesky", "det", "inv", "matrix_power", "norm", "slogdet", "solve"]


def _solve_by_matrix(g: Array, out: Array, a: Array, b: Array) -> Array:
    g, used = unmasked(g)
    return _solve_columns(a.mT, g) @ -columns_in_use(out, used).mT


def _solve_by_columns(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _solve_columns(a.mT, unmasked(g)[0])


@defop(
    _solve_by_matrix, _solve_by_columns, reads=in_systems, reaches=to_solutions, takes_masks=True
)
def _solve_columns(a: Array, b: Array) -> Array:
    return opaque(np.linalg.solve, a, b)


@composite(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    """The `x` for which `a @ x` is `b`.

    >>> mg.linalg.solve(Value([[2.0, 0.0], [0.0, 4.0]]), [1.0, 1.0]).data
    array([0.5 , 0.25])
    """
    b = as_array(b)
    if len(shape_of(b)) == 1:
        return copy(_solve_columns(a, b[:, None])[..., 0])
    return _solve_columns(a, b)


@defop(lambda g, out, a: -out.mT @ g @ out.mT, numpy=[np.linalg.inv], reads=in_matrices)
def inv(a: Array) -> Array:
    """The inverse of a matrix.

    >>> mg.linalg.inv(Value([[4.0]])).data
    array([[0.25]])
    """
    return np.linalg.inv(a)


def _cofactors_of_arrays(a: np.ndarray) -> np.ndarray:
    determinant = np.linalg.det(a)
    finite = np.isfinite(a).all(axis=(-2, -1))
    singular, regular = finite & (determinant == 0), finite & (determinant != 0)
    result = np.full_like(a, np.nan)
    result[regular] = determinant[regular][:, None, None] * np.linalg.inv(a[regular]).mT
    if singular.any():  # rows are brought to one size first, so that a small one is not lost
        sizes = np.abs(a[singular]).max(axis=-1)
        u, values, vt = np.linalg.svd(a[singular] / np.where(sizes, sizes, 1)[..., None])
        scales = np.linalg.det(u @ vt)[:, None] * product_of_others(sizes)
        result[singular] = scales[..., None] * (u * product_of_others(values)[:, None]) @ vt
    return result


def _cofactors_back(g: Array, out: Array, a: Array) -> Array:
    # sum(g * cofactors) adds up the determinants of `a` with each row in turn taken from g.
    swapped = np.eye(a.shape[-1], dtype=bool)[..., None]
    each = _cofactors(np.where(swapped, g[..., None, :, :], a[..., None, :, :]))
    return np.where(swapped, 0, each).sum(axis=-3)


@defop(_cofactors_back, reads=in_matrices)
def _cofactors(a: Array) -> Array:
    """The gradient of `det`, which exists even where the inverse does not."""
    return opaque(_cofactors_of_arrays, a)


@defop(
    lambda g, out, a: g[..., None, None] * _cofactors(a), numpy=[np.linalg.det], reads=in_matrices
)
def det(a: Array) -> Array:
    """The determinant. Its derivatives are right for singular matrices too.

    >>> mg.linalg.det(Value([[1.0, 5.0], [0.0, 1.0]])).data
    1.0
    """
    return np.linalg.det(a)


vars(_cofactors_of_arrays)["when_small"] = lambda a: det(a)[..., None, None] * inv(a).mT


def _slogdet_back(g: tuple[Array, Array], out: tuple[Array, Array], a: Array) -> Array:
    by_size, used = unmasked(g[1])
    if by_size is None:  # the sign is flat
        return np.zeros(a.shape, a.dtype)
    if used is not np.True_:  # a matrix that was not used may have no inverse
        a = np.where(used[..., None, None], a, np.eye(a.shape[-1], dtype=a.dtype))
    return by_size[..., None, None] * inv(a).mT


@defop(_slogdet_back, reads=in_matrices, takes_masks=True)
def _slogdet(a: Array) -> tuple[Array, Array]:
    return tuple(opaque(np.linalg.slogdet, a))


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@composite(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its size, with no overflow.

    >>> mg.linalg.slogdet(Value([[-1.0]])).sign.data
    -1.0
    """
    return SlogdetResult(*_slogdet(a))


def _cholesky_back(g: Array, out: Array, a: Array, upper: bool = False) -> Array:
    if upper:
        return _cholesky_back(g.mT, out.mT, a).mT
    return _by_blocks(g, out, max(96, out.shape[-1] // 4 + 1))


def _by_blocks(g: Array, root: Array, most_rows: int) -> Array:
    """Cholesky's rule. Taken in blocks it skips the zeros, and does a quarter of the work."""
    if root.shape[-1] <= most_rows:
        half = solve_triangle(root.mT, halved_lower(root.mT @ np.tril(g)), lower=False)
        whole = solve_triangle(root.mT, half.mT, lower=False)
        return halved_lower(whole + whole.mT)
    k = root.shape[-1] // 2
    top, side = root[..., :k, :k], root[..., k:, :k]
    last = _by_blocks(g[..., k:, k:], root[..., k:, k:], most_rows)
    across = solve_triangle(top.mT, (g[..., k:, :k] - (last + last.mT) @ side).mT, lower=False)
    first = _by_blocks(g[..., :k, :k] - across @ side, top, most_rows)
    return block([[first, np.zeros(across.shape, across.dtype)], [across.mT, last]])


@defop(_cholesky_back, numpy=[np.linalg.cholesky], reads=in_matrices)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    """The triangular `L` for which `L @ L.T` is `a`. Only the triangle read gets a gradient.

    >>> mg.linalg.cholesky(Value([[9.0]])).data
    array([[3.]])
    """
    return np.linalg.cholesky(a, upper=upper)


@for_values(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    """`a @ a @ ...`, with `n` factors, or with as many of its inverse if `n` is negative.

    >>> mg.linalg.matrix_power(Value([[2.0]]), -2).data
    array([[0.25]])
    """
    a, n = as_array(a), operator.index(n)
    if len(shape_of(a)) < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"a power needs a square matrix, not shape {shape_of(a)}")
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else where(False, a, np.eye(a.shape[-1], dtype=a.dtype))
    if n == 3:  # this and what follows is NumPy's order, which decides where a NaN goes
        return a @ a @ a
    squares = itertools.accumulate(range(n.bit_length() - 1), lambda x, _: x @ x, initial=a)
    return functools.reduce(operator.matmul, (x for i, x in enumerate(squares) if n >> i & 1))


@composite(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """The length of a vector, or the size of a matrix. Its gradient at the origin is 0.

    >>> mg.linalg.norm(Value([3.0, 4.0])).data
    5.0
    """
    x = as_floats(x)
    axes = axes_of(x, axis)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(f"norm works over one axis or two, not {len(axes)}")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        return length(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        size = _vector_norm(x, ord, axes[0])
    else:
        size = _matrix_norm(moveaxis(x, axes, (-2, -1)), ord)
    return with_axes(size, x, axes) if keepdims else size


def _unscaled_norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """For compiled code on a plain array: NumPy's result, whose powers may leave the range."""
    x = as_floats(x)
    is_vector = len(axes_of(x, axis)) == 1
    if ord is None or ord in ((2,) if is_vector else ("fro", "f")):
        return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))
    if is_vector and 1 < ord < np.inf:
        return np.sum(np.abs(x) ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))
    return norm(x, ord, axis, keepdims)


COMPOSITES[np.linalg.norm] = _unscaled_norm


def _extreme(sizes: Array, order: float, axis: int) -> Array:
    if order < 0:
        return reductions.min(sizes, axis)
    return (reductions.max if sizes.shape[axis] else reductions.sum)(sizes, axis)


def _vector_norm(x: Array, order: Any, axis: int) -> Array:
    if isinstance(order, str):
        raise ValueError(f"{order!r} is not a norm of vectors")
    sizes, order = arithmetic.abs(x), float(order)
    if abs(order) == np.inf:
        return _extreme(sizes, order, axis)
    if order in (0, 1):
        return reductions.sum(sizes if order else where(x != x, 1, np.sign(sizes)), axis)
    if order > 1:
        scale = scale_for_powers(x, axis, order)
        total = reductions.sum((sizes / scale) ** order, axis)
        at_origin = length(x, axis=axis, keepdims=False)  # 0, with the same kink
        return where(total == 0, at_origin, total ** (1 / order) * scale.reshape(total.shape))
    at_zero = 0 if order > 0 else np.inf
    total = reductions.sum(where(x == 0, at_zero, sizes**order), axis)
    return where(total == at_zero, 0, total ** (1 / order))


def _matrix_norm(x: Array, order: Any) -> Array:
    if order == "nuc":
        return reductions.sum(svdvals(x), -1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError(f"{order!r} is not a norm of matrices")
    if abs(order) == 2:
        sizes = svdvals(x)
    else:
        sizes = reductions.sum(arithmetic.abs(x), -2 if abs(order) == 1 else -1)
    return _extreme(sizes, order, -1)
