"""Linear algebra, running totals, sorting and correlation, in nodes that do not call NumPy.

Each function takes tracers and gives tracers. NumPy has already run the call, and vetted it.
"""

import functools
import math
from typing import Any

import numpy as np

from ...core import overridables, reading
from ...core.loops import Loop
from ...core.substitution import exponential, substituted
from ...core.trees import leaves, rebuilt
from ..ir import FLOAT64, Factor
from . import lapack, scans
from .tracer import Recorder, Tracer, actual_of

MOST_ROWS, MOST_COLUMNS = 48, 128  # beyond these LAPACK is quicker
MOST_SUBSTITUTED = 256  # the same for the rows of a triangular solve with many columns
MOST_PRODUCTS = 2**22  # of a correlation, all of which its trace must hold
MOST_PAIRS = 2**13  # that a sort compares, in the time that a call to NumPy would take


def natively(trace: Recorder, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
    """The result of a call that is written here, or None if it is not."""
    if function is overridables.opaque:
        function, *args = args
    written = next((_FUNCTIONS[known] for known in _FUNCTIONS if known is function), None)
    if simpler := getattr(function, "when_regular", None):
        written = functools.partial(_simpler, simpler)
    if not written or any(np.iscomplexobj(x) or not np.size(x) for x in leaves(actual_of(args))):
        return None
    with np.errstate(all="ignore"):
        found = written(trace, *args, **kwargs)
    if found is None:
        return None
    pairs = zip(leaves(found), leaves(actual))
    return rebuilt(actual, [Tracer(trace, x, trace.node(ours, x.dtype)) for ours, x in pairs])


def _simpler(function: Any, trace: Recorder, *args: Any, **kwargs: Any) -> Any:
    """What an opaque function comes to, unless that is None or one of its matrices is singular."""
    try:
        function(*actual_of(args), **kwargs)
    except np.linalg.LinAlgError:
        return None
    return function(*args, **kwargs)


def _factored(trace: Recorder, method: str, *blocks: Any) -> Any:
    """Matrices side by side, factored in float64 as NumPy does. Its numbers are placeholders."""
    rows, columns = blocks[0].shape[-1], sum(block.shape[-1] for block in blocks)
    most_rows = MOST_SUBSTITUTED if "substitute" in method and columns - rows >= 32 else MOST_ROWS
    if rows > most_rows or (method == "eliminate" and columns > MOST_COLUMNS):
        return None
    batch = np.broadcast_shapes(*(block.shape[:-2] for block in blocks))
    parts = [np.broadcast_to(x.astype(FLOAT64), batch + x.shape[-2:]) for x in blocks]
    whole = np.concatenate(parts, axis=-1) if len(parts) > 1 else parts[0]
    node = trace.graph.dense(trace.node(whole))
    node = trace.graph.add(Factor, (node,), node.shape, FLOAT64, method)
    return Tracer(trace, np.ones(node.shape), node)


def _pivots(trace: Recorder, factored: Tracer) -> Tracer:
    *batch, rows, columns = factored.shape
    strides = (*factored.node.window.strides[:-2], columns + 1)
    node = trace.graph.view(factored.node, (*batch, rows), strides, 0)
    return Tracer(trace, np.ones(node.shape), node)


def _solve(trace: Recorder, a: Any, b: Any, lower: bool | None = None) -> Any:
    """Given `lower`, only that triangle is read."""
    a, b = reading.as_array(a), reading.as_array(b)
    if b.ndim == 1:
        return _solve(trace, a, b[:, None], lower)[..., 0]
    method = "eliminate" if lower is None else "substitute_down" if lower else "substitute_up"
    if (factored := _factored(trace, method, a, b)) is not None:
        trace.expect(_pivots(trace, factored))  # or it is singular
        return factored[..., a.shape[-1] :]
    if lower is None:
        return lapack.Factors(trace, a).solve(b)
    return lapack.substituted(trace, a, b, lower)


def _inv(trace: Recorder, a: Any) -> Any:
    n = a.shape[-1]
    return lapack.Factors(trace, a).inv() if n > MOST_ROWS else _solve(trace, a, np.eye(n))


def _slogdet(trace: Recorder, a: Any) -> Any:
    factored = _factored(trace, "eliminate", a)
    pivots = lapack.Factors(trace, a).pivots() if factored is None else _pivots(trace, factored)
    return np.prod(np.sign(pivots), axis=-1) + 0.0, np.sum(np.log(np.abs(pivots)), axis=-1)


def _det(trace: Recorder, a: Any) -> Any:
    if a.shape[-1] in (2, 3):
        return _small_det(a.astype(FLOAT64))
    sign, size = _slogdet(trace, a)
    return sign * np.exp(size)  # as NumPy does, so that no product overflows


def _small_det(a: Any) -> Any:
    """Elimination written out for two or three rows, so that vectors run along the batch."""
    side, pivots = a.shape[-1], []
    rows = [[a[..., i, j] for j in range(side)] for i in range(side)]
    while rows:
        top, *rows = rows
        for i, row in enumerate(rows):  # of two rows that swap, one changes sign
            swaps, pairs = abs(row[0]) > abs(top[0]), list(zip(top, row))
            top = [np.where(swaps, y, x) for x, y in pairs]
            rows[i] = [np.where(swaps, -x, y) for x, y in pairs]
        pivots.append(top[0])
        times = [row[0] / np.where(top[0] == 0, 1, top[0]) for row in rows]
        rows = [[x - k * y for x, y in zip(row[1:], top[1:])] for k, row in zip(times, rows)]
    first, second, third = (*pivots, 1.0)[:3]
    is_in_range = (abs(pair := first * second) > 1e-300) & (abs(pair) < math.inf)
    return np.where(is_in_range, pair * third, first * (second * third)) + 0.0


def _cholesky(trace: Recorder, a: Any, *, upper: bool = False) -> Any:
    if (factored := _factored(trace, "cholesky", a if upper else a.mT)) is None:
        return lapack.cholesky(trace, a, bool(upper))
    trace.expect(_pivots(trace, factored) > 0)
    triangle = np.where(np.tri(a.shape[-1], dtype=bool).T, factored, 0.0)
    return triangle if upper else triangle.mT


def _expm(trace: Recorder, a: Any) -> Any:
    """Taylor's series for a halving of `a`, which is then squared once for each halving."""
    trace.require(a, -1e9, 1e9)
    powers = [np.eye(a.shape[-1], dtype=a.dtype), a, square := a @ a, square @ a, square @ square]
    # The norms of high powers bound the series' error, and may be far less than that of `a`.
    norms = [abs(powers[k]).sum(-2, keepdims=True).max(-1, keepdims=True) for k in (3, 4)]
    size = np.maximum(np.maximum(np.log(norms[0]) / 3, np.log(norms[1]) / 4), 0)
    scale = 0.5 ** (halvings := np.ceil(size / math.log(2)))
    powers = [x * scale**k if k else x for k, x in enumerate(powers)]
    series: Any = None  # four terms at a time, and without the first
    for first in range(16 if a.dtype == FLOAT64 else 8, -1, -4):
        terms = sum(powers[k] * (1 / math.factorial(first + k)) for k in range(not first, 4))
        series = terms if series is None else terms + powers[4] @ series

    def squared(given: list[Any]) -> list[Any]:
        """Each 1 of the diagonal is kept apart, lest it swamp the rest, until that cancels it."""
        _, left, rest, ones = given
        cancelled = np.where(rest < -0.5, ones, 0)
        rest, ones = rest + cancelled, ones - cancelled
        new = rest @ rest + rest * (ones.sum(-1, keepdims=True) + ones.sum(-2, keepdims=True))
        return [np.any(left > 1), left - 1, np.where(left > 0, new, rest), ones]

    start = [np.any(halvings > 0), halvings, series, np.broadcast_to(powers[0], a.shape)]
    *_, rest, ones = scans.record(trace, Loop(squared, 4, 0, 48, gate=0), start, runs=False)
    trace.expect(np.isfinite(rest))
    return rest + ones


def _running(ufunc: np.ufunc, trace: Recorder, x: Any, axis: int | None = None) -> Any:
    dtype = ufunc.accumulate(np.zeros(1, x.dtype)).dtype
    terms = np.reshape(x, -1) if axis is None or not x.ndim else np.swapaxes(x, 0, axis)
    start = np.full(terms.shape[1:], ufunc.identity or -0.0, dtype)[()]
    loop = Loop(lambda given: [ufunc(given[0], given[1])] * 2, 1, 1, len(terms))
    sums = scans.record(trace, loop, [start, terms.astype(dtype)], runs=False)[1]
    return np.swapaxes(sums, 0, axis) if axis and x.ndim else sums


def _argsort(trace: Recorder, a: Any, axis: Any = -1, kind: Any = None, **others: Any) -> Any:
    """A small, stable sort. An entry's place is the count of those that come before it."""
    if kind != "stable" or others or axis is None or not a.ndim:
        return None
    if a.size * len(rows := np.moveaxis(a, axis, 0)) > MOST_PAIRS:
        return None
    turn = np.arange(len(rows), dtype=FLOAT64).reshape(-1, *[1] * (a.ndim - 1))
    x, y = rows[:, None], rows
    is_less = (x < y) | ((y != y) & (x == x))  # a NaN comes last
    is_level = (x == y) | ((y != y) & (x != x))
    places = np.where(is_less | (is_level & (turn[:, None] < turn)), 1.0, 0.0).sum(axis=0)
    order = np.where(places[:, None] == turn, turn[:, None], 0.0).sum(axis=0)
    return np.moveaxis(order, 0, axis).astype(np.intp)


def _sort(trace: Recorder, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    order = _argsort(trace, a, axis, "stable")
    return None if order is None else np.take_along_axis(a, order, axis)


def _correlate(trace: Recorder, a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = reading.as_array(a), reading.as_array(v)
    if mode != "valid" or not a.ndim == v.ndim == 1 or len(v) > len(a) or a.dtype.kind != "f":
        return None
    node, shape = trace.node(a), (len(a) - len(v) + 1, len(v))
    windows = trace.graph.view(node, shape, node.window.strides * 2, node.window.offset)
    rows = Tracer(trace, np.lib.stride_tricks.sliding_window_view(actual_of(a), len(v)), windows)
    if rows.size > MOST_PRODUCTS:
        return None
    return np.sum(rows.T * v[:, None], axis=0) if shape[0] > shape[1] else np.sum(rows * v, axis=1)


_FUNCTIONS: dict[Any, Any] = {
    np.linalg.solve: _solve,
    substituted: _solve,
    exponential: _expm,
    np.linalg.inv: _inv,
    np.linalg.det: _det,
    np.linalg.slogdet: _slogdet,
    np.linalg.cholesky: _cholesky,
    np.linalg.eigh: lapack.eigh,
    np.linalg.eigvalsh: functools.partial(lapack.eigh, job="N"),
    np.linalg.svd: lapack.svd,
    np.linalg.svdvals: functools.partial(lapack.svd, compute_uv=False),
    np.linalg.pinv: lapack.pinv,
    np.linalg.lstsq: lapack.lstsq,
    np.linalg.qr: lapack.qr,
    np.cumsum: functools.partial(_running, np.add),
    np.cumprod: functools.partial(_running, np.multiply),
    np.correlate: _correlate,
    np.argsort: _argsort,
    np.sort: _sort,
}
