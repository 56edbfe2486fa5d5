"""Linear algebra as calls of LAPACK, in float64 as NumPy makes them. Its numbers are placeholders.

LAPACK reads a matrix by columns, so it sees the transpose of whatever it is given.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..ir import FLOAT64, Block, Routine, dense_window
from .tracer import Recorder, Tracer, actual_of


class _Over(NamedTuple):
    """Matrices for a routine to overwrite. It gets a copy."""

    matrices: Any


def _call(trace: Recorder, name: str, when: Any, *parameters: Any) -> list[Any]:
    """Call a routine for each matrix of a batch for which `when` is true.

    A tuple is the shape of a result, and `[n]` is working space. Gives whether each call was made
    and succeeded, and then the results, among which are the overwritten matrices.
    """
    arrays = [x.matrices if type(x) is _Over else x for x in parameters]
    batch = np.broadcast_shapes(np.shape(when), *(x.shape[:-2] for x in arrays if hasattr(x, "mT")))
    graph, count, work = trace.graph, math.prod(batch), 0
    args = [graph.reshape(graph.broadcast(trace.node(when), batch), (count,))]
    blocks: list[Any] = []
    results, end = [(batch, 0)], count
    for parameter, x in zip(parameters, arrays):
        shape, position = x, 0
        if hasattr(x, "mT"):
            is_letter = x is parameter and x.dtype.kind == "i"
            node, shape = trace.node(x, None if is_letter else FLOAT64), x.shape[-2:]
            if node.window.strides[-2:] != dense_window(shape).strides:
                node = graph.dense(node)
            position = len(args)
            args.append(graph.reshape(graph.broadcast(node, batch + shape), (count, *shape)))
        if isinstance(parameter, tuple):  # as an _Over is
            blocks.append(Block(position, end, math.prod(shape)))
            results.append((batch + shape, end))
            end += count * math.prod(shape)
        elif type(x) is list:
            blocks.append(Block(0, work, 0))
            work += x[0]
        else:
            blocks.append(Block(position, None, 0) if position else ord(x) if type(x) is str else x)
    node = graph.add(Routine, tuple(args), (end,), FLOAT64, tuple(blocks), work, name)
    views = [graph.view(node, shape, dense_window(shape).strides, at) for shape, at in results]
    done, *found = [Tracer(trace, np.ones(view.shape), view) for view in views]
    return [done > 0, *found]


def _as_it_lies(trace: Recorder, a: Any) -> tuple[Any, bool]:
    """`a`, or its transpose if that is what lies in rows, and whether it is the transpose."""
    rows, columns = trace.node(a).window.strides[-2:]
    return (a.mT, True) if rows < columns else (a, False)


def substituted(trace: Recorder, a: Any, b: Any, lower: Any, when: Any = True) -> Any:
    """`lower` may be traced. Where `when` is false, it gives `b`."""
    (a, is_turned), (n, k) = _as_it_lies(trace, a.astype(FLOAT64)), b.shape[-2:]
    side = np.where(lower != is_turned, ord("U"), ord("L"))[..., None, None]
    how = side, "TN"[is_turned], "N", n, k
    done, x = _call(trace, "dtrtrs", when, *how, a, n, _Over(b.mT), n)
    trace.expect(done == when)
    return x.mT


class Factors:
    """One factorization for all the uses of a matrix and of its transpose, as equal nodes merge.

    It is Cholesky's where the matrix turns out to allow that. A triangular one needs none.
    """

    def __init__(self, trace: Recorder, a: Any) -> None:
        self.trace, self.a, n = trace, a, a.shape[-1]
        if a.dtype.kind == "f":  # each factorization has its own answer to a NaN or an infinity
            trace.expect(np.isfinite(a))
        a, self.is_turned = _as_it_lies(trace, a)
        self.below, axes = np.tri(n, dtype=bool), (-2, -1)
        lower, upper = (np.all(kept | (a == 0), axes) for kept in (self.below, self.below.T))
        self.is_lower, self.is_triangle = lower != self.is_turned, lower | upper
        may_have_root = np.all(a == a.mT, axes) & ~self.is_triangle
        self.has_root, self.root = _call(trace, "dpotrf", may_have_root, "L", n, _Over(a), n)
        self.by_lu = ~(self.is_triangle | self.has_root)
        self.done, self.lu, self.swaps = _call(
            trace, "dgetrf", self.by_lu, n, n, _Over(a), n, (1, n)
        )

    def solve(self, b: Any, by_root: bool = True) -> Any:
        trace, (n, k) = self.trace, b.shape[-2:]
        trace.expect(self.done == self.by_lu)
        x = substituted(trace, self.a, b, self.is_lower, self.is_triangle).mT
        if by_root:
            _, x = _call(trace, "dpotrs", self.has_root, "L", n, k, self.root, n, _Over(x), n)
        how = "TN"[self.is_turned], n, k
        return _call(trace, "dgetrs", self.by_lu, *how, self.lu, n, self.swaps, _Over(x), n)[1].mT

    def inv(self) -> Any:
        n = self.a.shape[-1]
        _, half = _call(self.trace, "dpotri", self.has_root, "L", n, _Over(self.root), n)
        whole = np.where(self.below, half.mT, half)
        return np.where(self.has_root[..., None, None], whole, self.solve(np.eye(n), False))

    def pivots(self) -> Any:
        """Rows whose products are the determinants."""
        n, has_root = self.a.shape[-1], self.has_root[..., None]
        places = _Over(np.arange(n)[None])
        _, order = _call(self.trace, "dlaswp", self.by_lu, 1, places, n, 1, n, self.swaps, 1)
        crossings = np.sum(self.below & (order.mT < order), axis=-1)
        pivots = np.diagonal(self.lu, 0, -2, -1) * (1 - 2 * (crossings & 1))
        return np.where(has_root, np.diagonal(self.root, 0, -2, -1) ** 2, pivots)


def cholesky(trace: Recorder, a: Any, upper: bool) -> Any:
    n = a.shape[-1]
    done, root = _call(trace, "dpotrf", True, "UL"[upper], n, _Over(a), n)
    trace.expect(done[..., None] & (np.diagonal(root, 0, -2, -1) > 0))
    return np.triu(root) if upper else np.tril(root)


def _iterated(trace: Recorder, name: str, a: Any, *parameters: Any) -> list[Any]:
    """The results of a routine that might never end if `a` were not finite."""
    trace.require(a := a.astype(FLOAT64), np.finfo(FLOAT64).min, np.finfo(FLOAT64).max)
    done, *results = _call(trace, name, np.all(np.isfinite(a), (-2, -1)), *parameters)
    trace.expect(done)
    return results


def eigh(trace: Recorder, a: Any, UPLO: str = "L", job: str = "V") -> Any:
    """The job "N" gives the eigenvalues alone."""
    n = a.shape[-1]
    work, integers = 2 * n * n + 80 * n, 5 * n + 3
    rest = (n,), [work], work, [integers], integers
    vectors, values = _iterated(trace, "dsyevd", a, job, UPLO.upper(), n, _Over(a.mT), n, *rest)
    return (values, vectors.mT) if job == "V" else values


def svd(trace: Recorder, a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    job, columns, rows = ("A", m, n) if full_matrices and compute_uv else ("S", k, k)
    job = job if compute_uv else "N"
    work = 4 * k * k + 100 * (columns + rows) + m + n
    rest = (k,), (columns, m), m, (n, rows), rows, [work], work, [8 * k]
    _, values, u, vt = _iterated(trace, "dgesdd", a, job, m, n, _Over(a.mT), m, *rest)
    return (u.mT, values, vt.mT) if compute_uv else values


def pinv(trace: Recorder, a: Any, rcond: Any = 1e-15) -> Any:
    if type(rcond) is not float:
        return None
    u, values, vt = svd(trace, a, full_matrices=False)
    return vt.mT @ (np.where(values > rcond * values[..., :1], 1 / values, 0)[..., None] * u.mT)


def lstsq(trace: Recorder, a: Any, b: Any, rcond: Any = None) -> Any:
    """For a well-conditioned matrix. Any other would magnify the ways this differs from NumPy's."""
    (m, n), limits = np.shape(a), np.finfo(FLOAT64)
    rcond = max(m, n) * float(limits.eps) if rcond is None else rcond
    if type(rcond) is not float or not 0 < rcond < 1:
        return None
    rcond = max(rcond, 1e-4)
    a, b = (Tracer(trace, np.asarray(actual_of(x)), trace.node(x)) for x in (a, b))
    trace.require(b := b.astype(FLOAT64), limits.min, limits.max)
    if np.linalg.matrix_rank(actual_of(a).astype(FLOAT64), rtol=rcond) < min(m, n):
        return None
    u, values, vt = svd(trace, a, full_matrices=False)
    trace.expect(values[-1] > rcond * values[0])
    parts = u.mT @ b
    squares = np.sum(np.square(b - u @ parts).reshape(m, -1), axis=0) if m > n else np.zeros(0)
    return (vt.mT / values) @ parts, squares, min(m, n), values


def qr(trace: Recorder, a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        return None
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    columns = m if mode == "complete" else k
    work = [64 * max(n, columns)], 64 * max(n, columns)
    _, packed, scales = _call(trace, "dgeqrf", True, m, n, _Over(a.mT), m, (1, k), *work)
    start = packed[..., :columns, :] if columns <= n else packed[..., np.arange(m) % n, :]
    _, q = _call(trace, "dorgqr", True, m, columns, k, _Over(start), m, scales, *work)
    return q.mT, np.triu(packed.mT[..., :columns, :])
