"""Eigenvalues, singular values and QR, for batches of matrices.

Where values repeat or vanish, vectors are a matter of rounding. What flows back through them is
then NaN, and a loss of the values and the other vectors still gets its gradient.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.op import unmasked
from ..core.overridables import detached, opaque
from ..core.reading import as_floats
from ..core.standin import Array
from ..core.substitution import substituted
from .edges import columns_in_use, in_matrices, in_systems, kinked, to_solutions
from .registry import bare, composite, defop
from .shapes import concatenate

SYSTEMS: dict[str, Any] = {"reads": in_systems, "reaches": to_solutions, "takes_masks": True}
_FACTORS: dict[str, Any] = {"reads": in_matrices, "takes_masks": True, "steep": True}


def _triangle_back(g: Array, out: Array, a: Array, b: Array, lower: bool) -> list[Array]:
    g, used = unmasked(g)
    by_b = solve_triangle(a.mT, g, lower=not lower)
    return [(np.tril if lower else np.triu)(by_b @ -columns_in_use(out, used).mT), by_b]


def _substitute(a: Array, b: Array, lower: bool) -> Array:
    return opaque(substituted, as_floats(a), as_floats(b), lower=lower)


# The rules of the factorizations rest on this op.
solve_triangle = bare("solve_triangle", _substitute, _triangle_back, joint=True, **SYSTEMS)


def rounding_in(values: Array) -> Array:
    """How far rounding may move each of a matrix's eigenvalues or singular values."""
    count = values.shape[-1]
    largest = np.max(abs(detached(values)), axis=-1, keepdims=True) if count else values
    return largest * (16 * count**0.5 * float(np.finfo(values.dtype).eps))


def _gaps(values: Array, idle: Array) -> Array:
    """`values[j] - values[i]`, with NaN where that is only rounding and 1 where it is `idle`."""
    gaps = values[..., None, :] - values[..., None]
    return np.where(idle, 1, np.where(abs(gaps) > rounding_in(values)[..., None], gaps, np.nan))


def _in_use(used: Array, count: int) -> Array:
    """From a mask of a matrix, a row that tells which of its first columns are used at all."""
    return np.any(used[..., :count], axis=-2, keepdims=True) if used.ndim else used.reshape(1, 1)


def _idle_pairs(in_use: Array, count: int) -> Array:
    """The pairs of vectors that may turn into each other without changing anything."""
    return np.eye(count, dtype=bool) | ~(in_use | in_use.mT)


def _leading(g: Array, count: int) -> Array:
    """The gradient of the first columns, or NaN if it uses those that only complete a basis."""
    if g.shape[-1] == count:
        return g
    rest = g[..., count:]
    return g[..., :count] + np.where(rest == 0, 0, rest * np.nan).sum((-2, -1), keepdims=True)


def halved_lower(x: Array) -> Array:
    """The lower triangle, with the diagonal halved."""
    side = x.shape[-1]
    return x * (np.tri(side, dtype=x.dtype) - np.eye(side, dtype=x.dtype) / 2)


def _eigh_back(g: tuple[Array, Array], out: tuple[Array, Array], a: Array, UPLO: str) -> Array:
    (values, vectors), (by_values, _), (by_vectors, used) = out, *map(unmasked, g)
    total, count = 0 if by_values is None else vectors * by_values[..., None, :], a.shape[-1]
    if by_vectors is not None:
        turns = vectors.mT @ by_vectors
        gaps = _gaps(values, _idle_pairs(_in_use(used, count), count))
        total = total + vectors @ ((turns - turns.mT) / (2 * gaps))
    whole = total @ vectors.mT
    lower = halved_lower(whole + whole.mT)
    return lower if UPLO == "L" else lower.mT


@defop(_eigh_back, **_FACTORS)
def _eigh(a: Array, UPLO: str) -> tuple[Array, Array]:
    return tuple(opaque(np.linalg.eigh, a, UPLO))


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@composite(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    """A symmetric matrix's eigenvalues, rising, and vectors. The triangle read gets the gradient.

    >>> mg.linalg.eigh(Value([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.data
    array([1., 3.])
    """
    return EighResult(*_eigh(a, UPLO=UPLO.upper()))


@composite(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """The eigenvalues of a symmetric matrix, rising.

    >>> mg.linalg.eigvalsh(Value([[2.0, 1.0], [1.0, 2.0]])).data
    array([1., 3.])
    """
    return eigh(a, UPLO).eigenvalues


def _svd_back(g: tuple[Array, ...], out: tuple[Array, ...], a: Array, full: bool) -> Array:
    (by_u, used_u), (by_s, _), (by_vt, used_vt) = map(unmasked, g)
    count = min(a.shape[-2:])
    u, s, vt, total = out[0][..., :count], out[1], out[2][..., :count, :], 0
    if by_s is not None:  # at 0 a singular value has a kink, as `abs` has
        total = u * kinked(by_s * (s != 0), s, s)[..., None, :] @ vt
    if by_u is not None:
        total = total + _by_vectors(by_u, used_u, u, s, vt)
    if by_vt is not None:
        used = used_vt.mT if used_vt.ndim else used_vt
        total = total + _by_vectors(by_vt.mT, used, vt.mT, s, u.mT).mT
    return total


def _by_vectors(g: Array, used: Array, u: Array, s: Array, vt: Array) -> Array:
    """The gradient of `u * s @ vt`, from that of `u`."""
    g, in_use = _leading(g, s.shape[-1]), _in_use(used, s.shape[-1])
    turns, row, idle = u.mT @ g, s[..., None, :], _idle_pairs(in_use, s.shape[-1])
    total = u @ ((turns - turns.mT) * (row / np.where(idle, 1, row + row.mT)) / _gaps(s, idle))
    if u.shape[-2] > u.shape[-1]:
        sizes = np.where(s > rounding_in(s), s, np.nan)[..., None, :]
        total = total + (g - u @ turns) / np.where(in_use, sizes, 1)
    return total @ vt


@defop(_svd_back, **_FACTORS)
def _svd(a: Array, full: bool) -> tuple[Array, ...]:
    return tuple(opaque(np.linalg.svd, a, full_matrices=full))


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@composite(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`U`, `S` and `Vh`, for which `U * S @ Vh` is `a`.

    The vectors that `full_matrices` adds are arbitrary, so a loss that uses them gets NaN.

    >>> mg.linalg.svd(Value([[3.0, 4.0]]), full_matrices=False).S.data
    array([5.])
    """
    return SVDResult(*_svd(a, full=bool(full_matrices))) if compute_uv else svdvals(a)


@composite(np.linalg.svdvals)
def svdvals(a: Array) -> Array:
    """The singular values, falling.

    >>> mg.linalg.svdvals(Value([[3.0, 4.0]])).data
    array([5.])
    """
    return _svd(a, full=False)[1]


def _up_to_the_last(used: Array, count: int) -> Array:
    """A row that tells which of the first columns are used, or come before one that is."""
    if not used.ndim:
        return used
    in_use = _in_use(used, used.shape[-1]).mT
    return _in_use(in_use & np.tri(used.shape[-1], dtype=bool), count)


def _qr_back(g: tuple[Array, Array], out: tuple[Array, Array], a: Array, mode: str) -> Array:
    count = min(a.shape[-2:])
    g, masks = zip(*map(unmasked, g))
    by_q, by_r = (np.zeros(x.shape, x.dtype) if by is None else by for by, x in zip(g, out))
    q, r = out[0][..., :count], out[1][..., :count, :count]
    by_r, by_rest = by_r[..., :count, :count], by_r[..., :count, count:]
    # A wide matrix's last columns are `q.T @ a`.
    by_q = _leading(by_q, count) + a[..., count:] @ by_rest.mT
    middle = r @ by_r.mT - by_q.mT @ q
    # A column that depends on those before it leaves only rounding on the diagonal.
    is_lost = np.eye(count, dtype=bool) & (abs(r) <= rounding_in(r.mT).mT)
    is_needed = _up_to_the_last(masks[0], count) | _up_to_the_last(masks[1], count)
    r = np.where(is_lost & is_needed, np.nan, np.where(is_lost, 1, r))
    part = by_q + q @ (np.tril(middle) + np.tril(middle, -1).mT)
    return concatenate([solve_triangle(r, part.mT, lower=False).mT, q @ by_rest], -1)


@defop(_qr_back, **_FACTORS)
def _qr(a: Array, mode: str) -> tuple[Array, Array]:
    return tuple(opaque(np.linalg.qr, a, mode=mode))


class QRResult(NamedTuple):
    Q: Array
    R: Array


@composite(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    """Orthonormal `Q` and triangular `R`, for which `Q @ R` is `a`. `mode="r"` gives `R` alone.

    The columns that `mode="complete"` adds are arbitrary, so a loss that uses them gets NaN.

    >>> mg.linalg.qr(Value([[3.0], [4.0]])).R.data
    array([[-5.]])
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'mode must be "reduced", "complete" or "r", not {mode!r}')
    return _qr(a, mode="reduced")[1] if mode == "r" else QRResult(*_qr(a, mode=mode))
