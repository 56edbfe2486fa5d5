"""Roots and minima of small, smooth problems, as in `scipy.optimize`.

A solution has derivatives of every order, by `args` and by whatever the function closes over.
They come from the solution itself, and not from the steps that found it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.loops import Unsolved
from ..core.overridables import as_integers, detached
from ..core.standin import Array
from ..transforms.looping import while_loop
from ..transforms.looping.solvers import Closed, Function, Solver, linearized, solved
from ..transforms.looping.staging import require
from .solving import newton
from .solving.arguments import check_method, doubles, refuse_others

_SMOOTH = "BFGS", "L-BFGS-B", "CG", "Newton-CG", "dogleg", "trust-ncg", "trust-exact"
_MESSAGES = (
    "the search converged",
    "the search ran out of steps: start nearer, or raise `maxiter`",
    "the search stalled at a kink, a saddle or a flat point: start elsewhere",
    "the function is not finite at x0",
    "the equations do not determine x: replace one that follows from the others",
)


@dataclass
class OptimizeResult:
    """Where a search ended: `x`, and the function's value `fun` and derivatives `jac` there.

    `hess` is the Hessian at a minimum. `status` is 0 after a `success`, and `nit` counts steps.
    """

    x: Array
    fun: Array
    jac: Array
    hess: Array | None
    success: Array
    status: Array
    nit: Array

    @property
    def hess_inv(self) -> Array:
        """The inverse of `hess`. It is exact, where SciPy's is an estimate."""
        return np.linalg.inv(self.hess)  # type: ignore[arg-type]

    @property
    def message(self) -> str:
        """Why the search ended. For a batch, it speaks of the worst row."""
        return _MESSAGES[int(np.max(self.status))]


def root(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str = "hybr",
    *,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    **others: Any,
) -> OptimizeResult:
    """The vector `x` near `x0` at which `fun(x, *args)` is zero, by Newton's method.

    `tol` is the relative error in `x`, and `options` may hold `maxiter`. If the search fails,
    `success` is False and the derivatives of `x` are NaN.

    >>> mg.grad(lambda a: mg.scipy.optimize.root(lambda x: x * x - a, 1.0).x[0])(1.0)
    0.5
    """
    refuse_others("root", others)
    check_method("root", method, ["hybr", "lm"])
    return _optimized("root", fun, x0, args, tol, options)


def minimize(
    fun: Function,
    x0: Array,
    args: Any = (),
    method: str | None = None,
    *,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    **others: Any,
) -> OptimizeResult:
    """The vector `x` near `x0` at which `fun(x, *args)` is least, by Newton's method.

    It takes what `root` takes. `success` means that `fun` curves up in every direction at `x`.

    >>> mg.grad(lambda a: mg.scipy.optimize.minimize(lambda x: np.exp(x) - a * x, 0.0).x[0])(1.0)
    1.0
    """
    refuse_others("minimize", others)
    check_method("minimize", method or "BFGS", _SMOOTH)
    return _optimized("minimize", fun, x0, args, tol, options)


def fixed_point(
    func: Function,
    x0: Array,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Array:
    """The `x`, shaped like `x0`, that `func(x, *args)` leaves as it is. Or else RuntimeError.

    It applies `func` over and over, by default with Aitken's acceleration, and then finds the
    nearest `root` of their difference. `method="iteration"` finds the point that attracts `x0`.

    >>> mg.scipy.optimize.fixed_point(lambda x: (x + 9 / x) / 2, 1.0)
    np.float64(3.0)
    """
    check_method("fixed_point", method, ["del2", "iteration"])
    x0, maxiter = detached(doubles(x0)), whole("maxiter", maxiter)
    f = Closed(lambda x: func(x, *_as_tuple(args)), x0)
    operands, shape = f.operands, f.shape
    if shape != x0.shape:
        raise ValueError(f"fixed_point's func must keep x0's shape {x0.shape}, but gives {shape}")

    def iterate(given: list[Array]) -> list[Array]:
        def goes_on(state: Any) -> Array:
            old, new, count = state
            return (count < maxiter) & np.any(abs(new - old) > xtol * abs(old))

        def step(state: Any) -> Any:
            _, x, count = state
            new = doubles(f(x, given[1:]))
            if method.lower() == "del2":
                bend = f(new, given[1:]) - 2 * new + x
                new = np.where(bend == 0, new, x - np.square(new - x) / bend)
            return x, new, count + 1

        _, x, count = while_loop(goes_on, step, step((None, given[0], 0)))
        has_settled = (count < maxiter) | (method.lower() == "iteration")
        return [np.where(has_settled & np.all(np.isfinite(x)), x, given[0])]

    x0 = solved(Solver(iterate, lambda *_: {}), [x0, *map(detached, operands)])[0]

    def gap(x: Array, operands: list[Array]) -> Array:
        return f(x.reshape(shape), operands).reshape(-1) - x

    found = root(lambda x: gap(x, operands), x0, tol=xtol, options={"maxiter": maxiter})
    is_sharp = newton.is_sharp(gap, detached(found.x), list(map(detached, operands)), f.eps)
    problem = (
        f"fixed_point has not converged within maxiter={maxiter}: start nearer to it, or try "
        'method="iteration". If any multiple of a fixed point is one too, fix the scale, as in '
        "`x @ P / x.sum()`"
    )
    require(found.success & is_sharp, Unsolved, problem)
    return found.x.reshape(shape)[()]


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def _optimized(name: str, fun: Function, x0: Array, args: Any, tol: Any, options: Any) -> Any:
    options, is_minimum = dict(options or {}), name == "minimize"
    x0 = detached(doubles(x0)).reshape(-1)
    maxiter = whole("maxiter", options.pop("maxiter", 200 * (len(x0) + 1)), 0)
    refuse_others(name, options)
    if not len(x0) or not (tol is None or tol >= 0):
        raise ValueError(f"{name} needs at least one number in x0, and a tol that is not negative")
    raw = Closed(lambda x: fun(x, *_as_tuple(args)), x0)
    operands, shape = raw.operands, () if is_minimum else x0.shape
    if np.prod(raw.shape) != np.prod(shape):
        wanted = "one number" if is_minimum else f"a number for each of the {len(x0)} in x0"
        raise ValueError(f"{name}'s function must return {wanted}, but gives shape {raw.shape}")

    def f(x: Array, operands: list[Array]) -> Array:
        return doubles(raw(x, operands)).reshape(shape)[()]

    limits = {"tol": raw.eps**0.5 if tol is None else tol, "maxiter": maxiter, "eps": raw.eps}
    x, status, count = newton.solution(f, is_minimum, x0, operands, **limits)
    with np.errstate(all="ignore"):
        if is_minimum:
            jac, hess = linearized(lambda x: newton.gradient(f, x, operands), x)
            value = f(x, operands)
        else:
            (value, jac), hess = linearized(lambda x: f(x, operands), x), None
    status, count = (as_integers(number, np.int64)[()] for number in (status, count))
    return OptimizeResult(x, value, jac, hess, status == newton.CONVERGED, status, count)
