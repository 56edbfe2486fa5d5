"""Newton's method in a trust region, and the derivative of what it finds.

Each function here takes `f(x, operands)`: the residuals of a root, or the number to minimize.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...core.standin import Array
from ...transforms.looping import scan, while_loop
from ...transforms.looping.solvers import Function, Solver, linearized, pulled, solved

CONVERGED, OUT_OF_STEPS, STALLED, NOT_FINITE, NOT_ALONE = range(5)
_SINGULAR = 1e-13  # a pivot that is no greater a share of its entry may be rounding alone
_FADED = 1e-250  # beside a pivot this small, the residuals may have underflowed


class Point(NamedTuple):
    """What is known at `x` about the merit, which each step must lower."""

    x: Array
    merit: Array
    slope: Array
    curvature: Array
    newton: Array  # the step to the solution of the local model
    is_regular: Array  # that solution is the only one, and for a minimum the model curves up
    pivot: Array  # the geometric mean of those of the model's matrix


class Search(NamedTuple):
    """The best point so far, and what the steps that led to it have shown."""

    at: Point
    scale: Array  # see `units_of`
    radius: Array  # the longest step to trust
    steps: Array
    status: Array
    was_calm: Array  # the last step was tiny and yet did not shrink, so the next one is a test
    was_straight: Array  # it shrank, and the model's matrix did not change


def solution(f: Function, is_minimum: bool, x0: Array, operands: list[Array], **limits: Any) -> Any:
    """A root or a minimum near `x0`, the status of the search, and its count of steps."""
    residuals = functools.partial(gradient, f) if is_minimum else f
    look = functools.partial(_at_minimum if is_minimum else _at_root, f)

    def solve(given: list[Array]) -> list[Array]:
        *operands, x0 = given
        x, status, count = _search(lambda x: look(x, operands), x0, **limits)
        if not is_minimum and len(x0) > 1:  # rounding can make a line of roots look like one
            is_sound = _inverse_jacobian(f, x, operands)[1] | np.all(x == x0)
            status = np.where((status == CONVERGED) & ~is_sound, NOT_ALONE, status)
        return [x, status, count]

    return solved(Solver(solve, functools.partial(_pull, residuals)), [*operands, x0])


def _pull(f: Function, g: Any, results: Any, operands: list[Array], active: list[int]) -> Any:
    """The implicit function theorem: f(x, p) stays 0, so dx/dp is -inv(df/dx) @ df/dp."""
    (g, used), (x, status, _), operands = g, results, operands[:-1]
    inverse, is_regular = _inverse_jacobian(f, x, operands)
    parts = pulled(functools.partial(f, x), operands, active, -g @ inverse)
    # After a failure the NaN depends on x and g, so that it is in every higher derivative too.
    spoiler = np.where(is_regular & (status == CONVERGED), 0.0, np.nan) * ((1 + x * x) @ g)
    return {i: np.where(np.any(used), part + spoiler, 0) for i, part in parts.items()}


def _inverse_jacobian(f: Function, x: Array, operands: list[Array]) -> tuple[Array, Array]:
    """The inverse of df/dx, and whether it is more than rounding."""
    matrix = linearized(lambda x: f(x, operands), x)[1]
    inverse, pivot = solve_safely(matrix, np.eye(len(x)))
    return inverse, (pivot > 0) & np.all(abs(matrix * inverse.T) < 1 / _SINGULAR)


def is_sharp(f: Function, x: Array, operands: list[Array], eps: float) -> Array:
    """Whether a root of `g(x) - x` is more than rounding, as that of `x + exp(-x) - x` is not."""
    doubt = abs(_inverse_jacobian(f, x, operands)[0]) @ (eps * abs(x))
    return ~(doubt.max() > 0.01 * abs(x).max())


def gradient(f: Function, x: Array, operands: list[Array]) -> Array:
    return linearized(lambda x: f(x, operands), x)[1][0]


def solve_safely(a: Array, b: Array) -> tuple[Array, Array]:
    """`solve(a, b)` and the mean size of its pivots, which is 0 unless the first is sound.

    An error from a singular matrix would stop a whole batch.
    """
    if len(a) == 1:
        return b / np.where(a == 0, 1, a)[0, 0], np.where(np.isfinite(a), abs(a), 0)[0, 0]
    log_det = np.linalg.slogdet(a)[1]
    pivot = np.where(np.isfinite(log_det), np.exp(log_det / len(a)), 0)
    return np.linalg.solve(np.where(pivot > 0, a, np.eye(len(a))), b), pivot


def _at_root(f: Function, x: Array, operands: list[Array]) -> Point:
    residuals, jacobian = linearized(lambda x: f(x, operands), x)
    newton, pivot = solve_safely(jacobian, -residuals)
    newton = np.where(pivot > 0, newton, 0)
    is_regular = (pivot > 0) | np.all(residuals == 0)
    model = 0.5 * (residuals @ residuals), residuals @ jacobian, jacobian.T @ jacobian
    return Point(x, *model, newton, is_regular, pivot)


def _at_minimum(f: Function, x: Array, operands: list[Array]) -> Point:
    slope, hessian = linearized(lambda x: gradient(f, x, operands), x)

    def eliminate(rows: Array, unit: Array) -> Any:
        """A step of Gauss and Jordan's. With each pivot made positive, Newton's step descends."""
        column, row = rows[:, :-1] @ unit, unit @ rows
        pivot = column @ unit
        row = row / np.where(pivot == 0, 1, abs(pivot))
        return np.where(unit[:, None] > 0, row, rows - column[:, None] * row), pivot

    start = np.concatenate([hessian, -slope[:, None]], axis=1)
    rows, pivots = scan(eliminate, start, np.eye(len(x)))
    is_definite = np.all(pivots > _SINGULAR * abs(np.diagonal(hessian)))
    pivot = np.exp(np.log(pivots).mean())
    return Point(x, f(x, operands), slope, hessian, rows[:, -1], is_definite, pivot)


def _length(x: Array) -> Array:
    return abs(x[0]) if len(x) == 1 else np.sqrt(x @ x)


def _dogleg(at: Point, units: Array, radius: Array) -> tuple[Array, Array]:
    """Powell's step: downhill, then towards Newton's, within the radius. And whether it is that."""
    has_newton = at.is_regular | np.any(at.newton != 0)
    is_newton = has_newton & (_length(at.newton * units) <= radius)
    if len(units) == 1:  # there is only one way to go
        is_newton &= at.is_regular | (at.curvature[0, 0] != 0)
        return np.where(is_newton, at.newton, -np.sign(at.slope) * radius / units), is_newton
    downhill = -at.slope / units**2
    downhill = downhill / _length(downhill * units)
    bend = downhill @ at.curvature @ downhill
    corner = downhill * np.minimum(-(at.slope @ downhill) / abs(bend), radius)
    a, b = corner * units, (at.newton - corner) * units
    room = np.maximum(radius**2 - a @ a, 0)
    share = room / (a @ b + np.sqrt((a @ b) ** 2 + (b @ b) * room))
    bent = np.where(
        has_newton & (bend != 0) & (share > 0), corner + share * (at.newton - corner), corner
    )
    is_newton &= at.is_regular | (bend != 0)
    return np.where(is_newton, at.newton, bent), is_newton


def _search(look: Function, x0: Array, tol: float, maxiter: int, eps: float) -> list[Array]:
    """`eps` is the rounding in the function, which limits what can be asked of `x`."""
    near = max(tol, eps**0.5)

    def is_within(at: Point, share: float, floor: Array) -> Array:
        return at.is_regular & np.all(abs(at.newton) <= share * np.maximum(abs(at.x), floor))

    def units_of(at: Point, scale: Array) -> tuple[Array, Array]:
        """Each entry of a step is measured by the most that the merit has curved along it."""
        if len(x0) == 1:  # there is no other entry to weigh it against
            return np.ones(1), scale
        scale = np.maximum(scale, np.sqrt(abs(at.curvature * np.eye(len(x0))).sum(axis=1)))
        return np.where(scale > 0, scale, 1), scale

    def step(state: Search) -> Search:
        at, scale, radius, count, _, was_calm, was_straight = state
        units, scale = units_of(at, scale)
        move, is_newton = _dogleg(at, units, radius)
        is_stuck = ~np.any(abs(move) > eps * abs(at.x))  # so the trial goes a little further
        trial = at.x + np.where(is_stuck, 2 * eps * abs(at.x) * np.sign(move), move)
        new, length = look(trial), _length(move * units)
        is_finite = np.isfinite(new.merit + new.newton.sum())
        rest = _length(new.newton * units)
        shrinks = new.is_regular & (rest < 0.5 * length)

        # A short step proves nothing unless the model holds along it, as it does not by a pole or
        # a double root. An entry of x at 0 has no relative error, so it only has to settle.
        change = np.where(np.all(move == 0), 0, len(x0) * abs(new.pivot / at.pivot - 1))
        floor = 0 if len(x0) == 1 else 1e-3 * _length(at.x * units) / units  # others' rounding
        is_near = is_within(new, near, floor)
        is_calm = is_within(new, near, np.maximum(floor, 1)) & (change < 0.01)
        closes_in = (rest <= 0.1 * length) & (change * rest <= eps**0.25 * length)
        has_arrived = closes_in & (is_within(new, tol, 0) | (is_near & (change < tol)))
        is_straight = is_newton & shrinks & (change < tol)  # if twice, what is left is rounding
        has_arrived = has_arrived | (is_straight & was_straight)
        # Steps that do not shrink may be rounding, or leaps over a narrow dip. A shorter one tells.
        # Around 0 they may also be long steps in tiny units, unless a far shorter one is lost too.
        fall, promised = at.merit - new.merit, -(at.slope @ move)
        has_settled = was_calm & (is_near | (abs(fall - promised) >= 0.05 * promised))
        is_done = is_finite & is_calm & (has_settled | (is_newton & (has_arrived | is_stuck)))
        was_calm = is_calm & is_newton & ~shrinks

        # Rounding may hide the merit's fall. Then Newton's step must shrink, and any other grow.
        is_short = is_newton & is_within(at, eps**0.25, 1)
        is_hidden = is_short | (promised <= 8 * eps * abs(at.merit))
        seems_better = is_hidden & np.where(is_newton, shrinks, fall >= 0)
        is_better = is_finite & ((fall > 1e-4 * promised) | seems_better)
        is_good = is_better & ~was_calm & (is_hidden | (fall > 0.25 * promised))
        shorter = length * np.where(was_calm & ~is_near, 1e-3, 1 / 3)
        radius = np.where(is_good, np.maximum(radius, 3 * length), shorter)
        status = np.where(is_done, CONVERGED, np.where(is_stuck, STALLED, OUT_OF_STEPS))
        at = Point(*(np.where(is_better | is_done, x, old) for x, old in zip(new, at)))
        return Search(at, scale, radius, count + 1, status, was_calm, is_straight)

    at = look(x0)
    units, scale = units_of(at, 0)
    status = np.where(np.isfinite(at.merit), OUT_OF_STEPS, NOT_FINITE)
    radius, never = 100 * _length(units * np.maximum(abs(x0), 1)), status < 0
    start = Search(at, scale, radius, 0.0, status, never, never)
    at, _, _, count, status, *_ = while_loop(
        lambda state: (state.status == OUT_OF_STEPS) & (state.steps < maxiter), step, start
    )
    has_faded = ~(at.pivot > _FADED) & (count > 1)  # to 0, as `tanh(x) - 1` does
    status = np.where((status == CONVERGED) & has_faded, STALLED, status)
    return [np.where(status == CONVERGED, at.x + at.newton, at.x), status * np.float64(1), count]
