"""One factorization for all the uses of a large matrix.

`solve`, `slogdet` and their rules would have NumPy factor the same matrix four times. Compiled code
asks SciPy's LAPACK once, and takes Cholesky's method where the matrix turns out to allow it. One
that turns out to be triangular needs no factors.
"""

from typing import Any

import numpy as np

from ...core import arrays
from ...core.substitution import substituted
from ..ir import FLOAT64
from .tracer import Recorder, Tracer, is_inside

# The factors of the transpose, which is how LAPACK reads our rows, and the swaps or one of these.
_Factors = tuple[np.ndarray, np.ndarray]
_CHOLESKY, _LOWER, _UPPER = -1, -2, -3


def shared(trace: Recorder, function: Any, a: Any, *rest: Any) -> Any:
    """The result of a call of `np.linalg`, or None if it is left to NumPy."""
    if function not in _FROM_FACTORS or type(a) is not Tracer or is_inside.get():
        return None
    operands = [a, *map(arrays.as_array, rest)]
    if a.ndim != 2 or any(x.ndim > 2 or x.dtype != FLOAT64 for x in operands):
        return None
    node = trace.node(a)
    rows, columns = node.window.strides
    is_turned = rows < columns  # so that `a` and `a.T` find the same factors
    key = node.base, node.window.offset, len(a), min(rows, columns), max(rows, columns)
    if key not in trace.factors:
        trace.factors[key] = arrays.opaque(_factored, a.T if is_turned else a)
    return arrays.opaque(_FROM_FACTORS[function], trace.factors[key], is_turned, *operands[1:])


def _factored(a: np.ndarray) -> _Factors:
    from scipy.linalg import lapack

    for kind, turned in (_LOWER, a), (_UPPER, a.T):
        if not (turned[0, -1] or np.triu(turned, 1).any()):
            return a, np.full(len(a), kind, np.int32)
    if np.array_equal(a, a.T):
        packed, failure = lapack.dpotrf(a.T, lower=True)
        if not failure:
            return packed.T, np.full(len(a), _CHOLESKY, np.int32)
    packed, swaps, _ = lapack.dgetrf(a.T)
    return packed.T, swaps


def _solve(factors: _Factors, is_turned: bool, b: np.ndarray) -> np.ndarray:
    from scipy.linalg import lapack

    packed, swaps = factors
    if not packed.diagonal().all():
        raise np.linalg.LinAlgError("Singular matrix")
    if swaps[0] in (_LOWER, _UPPER):
        a, is_lower = packed.T if is_turned else packed, (swaps[0] == _LOWER) != is_turned
        return substituted(a, b.reshape(len(b), -1), is_lower).reshape(b.shape)
    if swaps[0] == _CHOLESKY:
        return lapack.dpotrs(packed.T, b, lower=True)[0]
    return lapack.dgetrs(packed.T, swaps, b, trans=not is_turned)[0]


def _inv(factors: _Factors, is_turned: bool) -> np.ndarray:
    from scipy.linalg import lapack

    packed, swaps = factors
    if swaps[0] != _CHOLESKY:
        return _solve(factors, is_turned, np.eye(len(packed)))
    half = lapack.dpotri(packed.T, lower=True)[0].T  # with zeros in its other triangle
    whole = half + half.T
    np.fill_diagonal(whole, half.diagonal())
    return whole


@np.errstate(divide="ignore", invalid="ignore")
def _slogdet(factors: _Factors, is_turned: bool) -> tuple[Any, Any]:
    pivots, swaps = factors[0].diagonal(), factors[1]
    size = np.log(abs(pivots)).sum()
    if swaps[0] == _CHOLESKY:
        return np.float64(1), 2 * size
    is_swapped = (swaps >= 0) & (swaps != np.arange(len(swaps)))
    return np.where(is_swapped, -np.sign(pivots), np.sign(pivots)).prod(), size


_FROM_FACTORS: dict[Any, Any] = {
    np.linalg.solve: _solve,
    np.linalg.inv: _inv,
    np.linalg.slogdet: _slogdet,
}
