"""Linear algebra, as in `np.linalg`. All but `norm` and `lstsq` take batches of matrices."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import FLOAT64, shape_of
from ..core.op import unmasked
from ..core.overridables import detached, holds, opaque
from ..core.reading import as_array, as_floats
from ..core.standin import Array
from . import arithmetic, reductions
from .choice import where
from .edges import columns_in_use, in_matrices, in_systems
from .factors import SYSTEMS, halved_lower, rounding_in, solve_triangle
from .joining import block
from .reductions import Axis, axes_of, length, scale_for_powers, with_axes
from .registry import COMPOSITES, composite, defop, for_values
from .scans import product_of_others
from .shapes import astype, copy, moveaxis

# isort: split
from .factors import eigh, eigvalsh, qr, svd, svdvals  # noqa: F401 - for `mg.linalg`
from .products import cross, multi_dot  # noqa: F401


def _solve_by_matrix(g: Array, out: Array, a: Array, b: Array) -> Array:
    g, used = unmasked(g)
    return _solve_columns(a.mT, g) @ -columns_in_use(out, used).mT


def _solve_by_columns(g: Array, out: Array, a: Array, b: Array) -> Array:
    return _solve_columns(a.mT, unmasked(g)[0])


@defop(_solve_by_matrix, _solve_by_columns, **SYSTEMS)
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


@defop(lambda g, out, a: -out.mT @ g @ out.mT, reads=in_matrices)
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
    if a.shape[-1] == 2:
        return a[..., ::-1, ::-1] * np.array([[1, -1], [-1, 1]], a.dtype)
    if a.shape[-1] == 3:
        return np.stack([cross(a[..., i - 2, :], a[..., i - 1, :]) for i in range(3)], -2)
    return opaque(_cofactors_of_arrays, a)


@defop(lambda g, out, a: g[..., None, None] * _cofactors(a), reads=in_matrices)
def det(a: Array) -> Array:
    """The determinant. Its derivatives are right for singular matrices too.

    >>> mg.linalg.det(Value([[1.0, 5.0], [0.0, 1.0]])).data
    1.0
    """
    return np.linalg.det(a)


vars(_cofactors_of_arrays)["when_regular"] = lambda a: det(a)[..., None, None] * inv(a).mT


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


@defop(_cholesky_back, reads=in_matrices)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    """The triangular `L` for which `L @ L.T` is `a`. Only the triangle read gets a gradient.

    >>> mg.linalg.cholesky(Value([[9.0]])).data
    array([[3.]])
    """
    return np.linalg.cholesky(a, upper=upper)


@composite(np.linalg.matrix_power)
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


_EPS = float(np.finfo(FLOAT64).eps)


def _rank_of(a: Array, rcond: float) -> tuple[Array, Array]:
    """The rank of each matrix, and a factor that is NaN if `rcond` drops more than rounding."""
    s = svdvals(detached(a))[..., None, :]
    kept = s > rcond * s[..., :1]
    drops_much = np.any(~kept & (s > rounding_in(s)), axis=-1, keepdims=True)
    return kept.sum(axis=-1, keepdims=True), np.where(drops_much, np.nan, np.ones((), a.dtype))


def _pinv_back(g: Array, out: Array, a: Array, rcond: float) -> Array:
    """Golub and Pereyra's formula, which holds for as long as the rank stays."""
    rows, columns = a.shape[-2:]
    if rows < columns:  # so that no product has two long sides
        return _pinv_back(g.mT, out.mT, a.mT, rcond).mT
    rank, validity = _rank_of(a, rcond)
    turns = g @ out.mT
    left, right = g.mT @ (out @ out.mT), turns.mT - turns.mT @ (out @ a)
    # At full rank these terms are 0, and all that they would add is rounding.
    left = np.where(rank < rows, left - a @ (out @ left), 0)
    return (left + out.mT @ (np.where(rank < columns, right, 0) - turns)) * validity


@defop(_pinv_back, reads=in_matrices)
def _pinv(a: Array, rcond: float) -> Array:
    return opaque(np.linalg.pinv, a, rcond)


@for_values(np.linalg.pinv)
def pinv(a: Array, rcond: float | None = None, *, rtol: float | None = 1e-15) -> Array:
    """The pseudo-inverse. Its gradient is NaN if `rcond` drops more of `a` than rounding.

    >>> mg.linalg.pinv(Value([[3.0, 4.0]])).data
    array([[0.12],
           [0.16]])
    """
    if rcond is not None and rtol != 1e-15:
        raise ValueError("rcond and rtol are two names for one thing: give only one")
    a, cutoff = as_floats(a), rtol if rcond is None else rcond
    usual = max(a.shape[-2:], default=0) * float(np.finfo(a.dtype).eps)
    return _pinv(a, rcond=usual if cutoff is None else float(cutoff))


def _fit_arrays(a: np.ndarray, b: np.ndarray, rcond: float) -> tuple[np.ndarray, ...]:
    """NumPy's `x`, squares and rank for each system of a batch, all as matrices."""
    batch, width = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), b.shape[-1]
    a, b = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
    x, squares, rank = (np.zeros(batch + n) for n in ((a.shape[-1], width), (1, width), (1, 1)))
    for i in np.ndindex(batch):
        x[i], left_over, rank[i], _ = np.linalg.lstsq(a[i], b[i], rcond)
        squares[i] = left_over if left_over.size else 0
    return x, squares, rank


def _fit_one(a: Array, b: Array, rcond: float) -> tuple[Array, ...] | None:
    if a.ndim + b.ndim > 4:
        return None
    x, squares, rank, _ = np.linalg.lstsq(a, b, rcond)
    return x, squares[None] if squares.size else np.zeros((1, b.shape[1])), rank + np.zeros((1, 1))


vars(_fit_arrays)["when_regular"] = _fit_one


def _fit_back(g: Any, out: Any, a: Array, b: Array, rcond: float) -> list[Array]:
    """`_pinv_back` for `pinv(a) @ b`, in an order that keeps every product thin."""
    (by_x, in_x), (by_squares, in_squares) = map(unmasked, g[:2])
    x, (rows, columns) = out[0], a.shape[-2:]
    if in_x is not np.True_ and in_squares is not np.True_:
        used = np.broadcast_to(in_x | in_squares, x.shape)
        x, b = columns_in_use(x, used), columns_in_use(b, used)
    misses, by_a, by_b = b - a @ x, np.zeros(a.shape), np.zeros(b.shape)
    if by_x is not None:
        inverse, (rank, validity) = _pinv(a, rcond=rcond), _rank_of(a, rcond)
        by_b = inverse.mT @ by_x
        left = np.where(rank < rows, misses @ (inverse @ by_b).mT, 0)
        right = np.where(rank < columns, (inverse.mT @ x) @ (by_x - a.mT @ by_b).mT, 0)
        by_a = (left + right) * validity
    if by_squares is not None:
        by_b = by_b + 2 * misses * by_squares
    return [by_a - by_b @ x.mT, by_b]


@defop(_fit_back, joint=True, reads=in_systems, takes_masks=True)
def _lstsq(a: Array, b: Array, rcond: float) -> tuple[Array, ...]:
    return opaque(_fit_arrays, a, b, rcond)


@for_values(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Any, ...]:
    """The shortest `x` that brings `a @ x` nearest to `b`, the sums of squares left over, the rank
    of `a` and its singular values. The sums are empty unless `a` is tall and of full rank.

    >>> mg.linalg.lstsq([[1.0], [1.0]], Value([1.0, 3.0]))[0].data
    array([2.])
    """
    a, b = as_floats(a), as_floats(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq needs a matrix a with a row for each of b's, not shapes {a.shape} and {b.shape}"
        )
    rcond = max(a.shape) * _EPS if rcond is None else float(rcond)
    rcond = rcond if 0 < rcond < 1 else _EPS / 2  # as LAPACK reads it
    # NumPy works in float64, whatever it is given.
    dtype, a, b = np.result_type(a.dtype, b.dtype), as_floats(a, FLOAT64), as_floats(b, FLOAT64)
    x, squares, rank = _lstsq(a, b[:, None] if b.ndim == 1 else b, rcond=rcond)
    x, rank = x[:, 0] if b.ndim == 1 else x, astype(rank, np.int32)[0, 0]
    has_squares = len(a) > len(x) and holds(rank == len(x))
    squares = squares[0] if has_squares else squares[0, :0]
    return x.astype(dtype), squares.astype(dtype), rank, svdvals(a).astype(dtype)
