"""Initial value problems, as in `scipy.integrate`.

A solution has derivatives of every order by the start, the times, `args` and whatever the function
closes over. They are held to the same tolerances as the solution itself, or to tighter ones.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.loops import Unsolved
from ..core.overridables import detached
from ..core.standin import Array
from ..transforms.looping.solvers import Closed, Function
from ..transforms.looping.staging import require
from .solving import steps
from .solving.arguments import check_method, doubles, refuse_others
from .solving.sensitivity import LEAST_RTOL, System

_METHODS: dict[str, Function] = {"RK45": steps.rk45, "Radau": steps.radau}
_FAILED = (
    "the steps became too short to go on with: the solution may grow without bound, become NaN, "
    "or be held where its slope changes sign at a pole or a jump"
)


@dataclass
class OdeResult:
    """The times `t`, and `y` with a column for each. After a failure the columns are NaN."""

    t: Array
    y: Array
    success: Array

    @property
    def status(self) -> Array:
        """0 after a success, and otherwise -1."""
        return np.where(self.success, 0, -1)[()]

    @property
    def message(self) -> str:
        """Why the solver stopped. For a batch, it speaks of the worst row."""
        return "the solver reached the last time" if np.all(self.success) else _FAILED


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Array,
    method: str = "RK45",
    t_eval: Array | None = None,
    *,
    args: Any = None,
    rtol: Array = 1e-3,
    atol: Array = 1e-6,
    max_step: Array = np.inf,
    first_step: Array | None = None,
    **others: Any,
) -> OdeResult:
    """Solve `y' = fun(t, y, *args)` from `y0`, over the pair of times `t_span`.

    The result is at the times `t_eval`, or else at the two ends. Each step keeps its error within
    `atol + rtol * abs(y)`. A stiff problem needs `method="Radau"`, and under "RK45" it raises.

    >>> def left(rate):
    ...     return mg.scipy.integrate.solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0]).y[0, -1]
    >>> round(mg.grad(left)(0.5), 3)  # -2 / e
    -0.736
    """
    refuse_others("solve_ivp", others)
    check_method("solve_ivp", method, _METHODS)
    if (span := doubles(t_span)).shape != (2,):
        raise ValueError("t_span must be a pair, (first, last): give other times in `t_eval`")
    times = _times("t_eval", span if t_eval is None else t_eval)
    problem = "the times must be finite, and t_eval must lie within t_span and in its order"
    _check_order(np.concatenate([span[:1], times, span[1:]]), problem)

    def f(t: Array, y: Array) -> Array:
        return fun(t, y, *(() if args is None else args))

    methods = [step for name, step in _METHODS.items() if name.lower() == method.lower()]
    later = times[1:] if t_eval is None else times
    # A start that is a constant stays one, so that no derivative by it is solved for.
    t0 = doubles(t_span[0]) if isinstance(t_span, (tuple, list)) else span[0]
    ys = _solution(f, methods, t0, y0, later, rtol, atol, max_step, first_step)
    if t_eval is None:  # which leaves one loop to compile, and not two
        ys = np.concatenate([doubles(y0).reshape(1, -1), ys])
    return OdeResult(np.copy(times), ys.T, np.all(np.isfinite(ys)))


def odeint(
    func: Function,
    y0: Array,
    t: Array,
    args: Any = (),
    *,
    rtol: Array | None = None,
    atol: Array | None = None,
    hmax: float = 0.0,
    tfirst: bool = False,
    **others: Any,
) -> Array:
    """Solve `y' = func(y, t, *args)` from `y0` at `t[0]`. The result has a row for each time.

    It starts with RK45, and changes to Radau if the problem is stiff. Both tolerances are 1.5e-8
    unless they are given. A failure raises RuntimeError.

    >>> mg.scipy.integrate.odeint(lambda y, t: -y, 1.0, [0, 1]).round(6)
    array([[1.      ],
           [0.367879]])
    """
    refuse_others("odeint", others)
    times = _times("t", t)
    _check_order(times, "the times `t` must be finite, and all rise or all fall")

    def f(t: Array, y: Array) -> Array:
        return func(t, y, *args) if tfirst else func(y, t, *args)

    rtol, atol = (1.49012e-8 if x is None else x for x in (rtol, atol))
    ys = _solution(f, [*_METHODS.values()], times[0], y0, times, rtol, atol, hmax or np.inf, None)
    require(np.all(np.isfinite(ys)), Unsolved, f"odeint failed: {_FAILED}")
    return ys


def _times(name: str, times: Any) -> Array:
    if (times := doubles(times)).ndim != 1 or not times.size:
        raise ValueError(f"`{name}` must be a list of one or more times, not shape {times.shape}")
    return times


def _check_order(times: Array, problem: str) -> None:
    later, earlier = times[1:], times[:-1]
    is_ordered = np.all(later >= earlier) | np.all(later <= earlier)
    require(is_ordered & np.all(np.isfinite(times)), ValueError, problem)


def _solution(fun: Function, methods: Any, t0: Array, y0: Any, times: Array, *limits: Any) -> Array:
    """A row for each time. The `limits` are the tolerances, and the longest and first steps."""
    if (y0 := doubles(y0)).ndim > 1 or not y0.size:
        raise ValueError(f"y0 must be a vector, not shape {y0.shape}: pass y0.ravel()")
    y0, first_step = y0.reshape(-1), limits[-1]
    if first_step is None:  # a step may grow tenfold, so a short one costs little
        first_step = np.maximum(1e-4 * abs(times[-1] - t0), 1e-14 * abs(t0) + 1e-280)
    rtol, atol, max_step, first_step = (detached(doubles(x)) for x in (*limits[:-1], first_step))
    if not {rtol.shape, atol.shape} <= {(), y0.shape}:
        raise ValueError(
            f"rtol and atol must be one number, or one for each of the {len(y0)} in y0"
        )
    is_valid = np.all((rtol >= 0) & (atol >= 0)) & (max_step > 0) & (first_step > 0)
    require(is_valid, ValueError, "a tolerance cannot be negative, and a step must be positive")
    f = Closed(fun, t0, y0)
    if f.shape not in (y0.shape, ()):
        raise ValueError(f"the function must return y0's shape {y0.shape}, but gives {f.shape}")
    limits = np.maximum(rtol, LEAST_RTOL), atol, max_step, first_step
    return System(f, methods).solution([times, t0, y0, *limits, *f.operands])[:, 0]
