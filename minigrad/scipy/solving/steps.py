"""Adaptive steps of an ODE, from one requested time to the next.

A state is a matrix. Its first row is the user's `y`, and any others are derivatives of `y`. The
methods are from Hairer and Wanner's "Solving Ordinary Differential Equations", II.5 and IV.8.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...core.loops import Unsolved
from ...core.standin import Array
from ...transforms.looping import scan, while_loop
from ...transforms.looping.solvers import Function, by_rows, linearized
from ...transforms.looping.staging import require
from .jumps import Chord, Moving, overlooked
from .newton import solve_safely

# Dormand and Prince's weights for each stage, and for the difference of their two solutions.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_TIMES = 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40

# Radau IIA fits a cubic whose slope is right at these shares of a step.
_NODES, _POWERS = np.array([0.4 - 0.06**0.5, 0.4 + 0.06**0.5, 1]), np.arange(1, 4)
_MOST_NEWTON_STEPS = 8

# RK45 gives up once stability has limited this many steps, if this many more are still to come.
_STIFF_STEPS, _TOO_MANY = 200, 10_000
# Any method gives up after this many steps that are each under these shares of the time that has
# gone and of the time that is left. It would go on at that pace for ever, or nearly.
_CRAWLING_STEPS, _OF_THE_PAST, _OF_THE_REST = 10_000, 1e-5, 1e-8
_IS_STIFF = 'this ODE is stiff, so RK45 would need a vast number of steps: pass method="Radau"'
_HAS_JUMPED = (
    "the ODE's slope jumps at a time that depends on the state or on a parameter, which a "
    "derivative would miss. For a second derivative a kink, as in np.maximum, is such a jump. "
    "For a derivative by the times of a stiff ODE, so is one at a fixed time. "
    "Solve up to that time and then on from it, or smooth it with expit or np.logaddexp"
)


@dataclass
class Problem:
    field: Function  # the slope of a whole state, from the time and that state
    own_field: Function  # the same for its first row alone
    moving: Moving | None  # if the state holds derivatives
    rtol: Array
    atol: Array
    max_step: Array
    at: Any = None  # the State that a step starts from
    is_least: Array = False  # that step is so short that only a jump can have made it so

    def allowed(self, y: Array, new: Array) -> Array:
        """The tolerance for each entry. `atol` shrinks with a tiny row, or would hide all of it."""
        size = np.maximum(abs(y), abs(new))
        peaks = np.maximum(self.at.peaks, size.max(axis=1))[:, None]
        most, least = np.maximum(self.rtol, 1e-6) * peaks, 0
        if self.moving:  # a derivative may be all rounding, and may jump far higher than y does
            most, least = np.maximum(most, 100 * self.moving.eps * peaks[0]), 1e-6 * peaks[0]
        atol = np.where(self.is_least, np.maximum(self.atol, least), np.minimum(self.atol, most))
        return np.maximum(atol + self.rtol * size, 1e-300)

    def size(self, change: Array, y: Array, new: Array) -> Array:
        """A change between two states over its tolerance, in the row where that is greatest."""
        shares = change / self.allowed(y, new)
        return np.sqrt((shares * shares).sum(axis=-1).max() / y.shape[-1])


class State(NamedTuple):
    t: Array
    y: Array
    slope: Array
    h: Array  # the length of the next step, which is NaN after a failure
    strain: Array  # roughly how many recent steps stability has limited. Infinite: RK45 gave up
    crawl: Array  # roughly how many recent steps have been a crawl
    peaks: Array  # for each row, the greatest size that an entry has had
    has_jumped: Array


def stages(field: Function, t: Array, y: Array, slope: Array, h: Array) -> tuple[list[Array], ...]:
    """The states and the slopes within a step of RK45. The last of each is at its end."""
    ys, slopes = [], [slope]
    for weights, share in zip(_STAGES, _TIMES):
        ys.append(y + h * _weighted(weights, slopes))
        slopes.append(field(t + share * h, ys[-1]))
    return ys, slopes


def rk45(problem: Problem, at: State, h: Array) -> tuple[Array, ...]:
    """The next state and slope, the error over its tolerance, and whether stability limits `h`."""
    ys, slopes = stages(problem.field, at.t, at.y, at.slope, h)
    size = functools.partial(problem.size, y=at.y, new=ys[-1])
    # The last two stages are at one time, so they show how fast the slope changes with the state.
    is_stiff = size(h * (slopes[-1] - slopes[-2])) > 2 * size(ys[-1] - ys[-2])
    return ys[-1], slopes[-1], size(h * _weighted(_ERROR, slopes)), is_stiff


def _weighted(weights: Sequence[float], slopes: list[Array]) -> Array:
    terms = [weight * slope for weight, slope in zip(weights, slopes) if weight]
    return sum(terms[1:], terms[0])


@functools.cache
def _radau_tables() -> tuple[Array, ...]:
    """The stages' weights, those for the last slope and the error, and a real eigenvector."""
    nodes = _NODES[:, None]
    weights = (nodes**_POWERS / _POWERS) @ np.linalg.inv(nodes ** (_POWERS - 1))
    values, vectors = np.linalg.eig(weights)
    real = np.argmin(abs(values.imag))
    error = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
    vector = (vectors[:, real] / vectors[-1, real]).real
    return weights, np.linalg.inv(weights)[-1], error, values[real].real * vector


def radau(problem: Problem, at: State, h: Array) -> tuple[Array, ...]:
    """The same by an implicit step. Every row of the state has the first row's Jacobian."""
    weights, for_slope, for_error, eigenvector = _radau_tables()
    (rows, n), times = at.y.shape, at.t + h * _NODES
    jacobian = linearized(lambda y: problem.own_field(at.t, y), at.y[:1])[1]
    jacobian = np.where(np.isfinite(jacobian), jacobian, 0)
    blocks = (weights[:, None, :, None] * jacobian[:, None]).reshape(3 * n, 3 * n)
    inverse, pivot = solve_safely(np.eye(3 * n) - h * blocks, np.eye(3 * n))

    def solve(stages: Array) -> Array:
        return (stages.reshape(rows, 3 * n) @ inverse.T).reshape(rows, 3, n)

    def improve(carry: Any) -> Any:
        """A step of Newton's for the stages' changes, whose axes are row, stage and entry."""
        changes, _, count = carry
        stages = at.y + changes.swapaxes(0, 1)
        slopes = by_rows(lambda stage: problem.field(*stage), [times, stages], [True, True])
        more = solve(h * (weights @ slopes.swapaxes(0, 1)) - changes)
        changes = changes + more
        return changes, problem.size(more.swapaxes(0, 1), at.y, at.y + changes[:, 2]), count + 1

    start = h * _NODES[:, None] * at.slope[:, None], np.inf * abs(h), 0
    changes, left, _ = while_loop(
        lambda carry: (carry[1] > 0.01) & (carry[2] < _MOST_NEWTON_STEPS), improve, start
    )
    new = at.y + changes[:, 2]
    # A solve along the eigenvector damps the stiff part of the estimate, which is no real error.
    error = solve(eigenvector[:, None] * (h * at.slope + for_error @ changes)[:, None])[:, 2]
    size = np.where((pivot > 0) & (left <= 0.01), problem.size(error, at.y, new), np.nan)
    return new, for_slope @ changes / h, size, False


_ORDERS = {rk45: 5, radau: 4}  # of the estimate of the error


def attempt(problem: Problem, method: Function, time: Array, ends: Any, at: State) -> State:
    """Try one step towards `time`, and choose the length of the next."""
    left, end, span = time - at.t, ends[1], abs(ends[1] - ends[0])
    lands = abs(left) <= at.h
    h = np.where(lands, left, np.where(left > 0, at.h, -at.h))
    t = np.where(lands, time, at.t + h)
    is_least = at.h <= 1e-12 * np.maximum(abs(at.t), abs(end - at.t))
    problem = replace(problem, at=at, is_least=is_least)
    y, slope, error, is_stiff = method(problem, at, h)
    is_taken, jumps = (error <= 1) & np.all(np.isfinite(y)), False
    if problem.moving:
        chord = Chord(at.t, at.y, t, y, problem.allowed(at.y, y), at.peaks[0], span)
        pulse, jumps = overlooked(problem.field, problem.moving, chord, is_taken)
        is_taken, error = is_taken & (pulse <= 1), np.where(pulse > 1, np.inf, error)
    factor = 0.9 * np.exp(np.log(error) / -_ORDERS[method])
    factor = np.where(is_taken, np.minimum(factor, 10), np.where(error > 1, factor, 0.4))
    length = abs(h) * np.maximum(factor, 0.2)
    length = np.where(lands & is_taken, np.maximum(length, at.h), length)  # it was cut short
    is_a_crawl = length < np.minimum(_OF_THE_PAST * abs(t - ends[0]), _OF_THE_REST * abs(end - t))
    crawl = np.maximum(at.crawl + np.where(is_a_crawl, 1, -0.5), 0)
    is_lost = (length <= np.maximum(1e-15 * abs(at.t), 1e-290)) | (crawl > _CRAWLING_STEPS)
    strain = np.maximum(at.strain + np.where(is_stiff, 1, -0.5), 0)
    strain = np.where(
        (strain > _STIFF_STEPS) & (abs(end - at.t) > _TOO_MANY * at.h), np.inf, strain
    )
    t, y, slope = (np.where(is_taken, new, old) for new, old in zip((t, y, slope), at))
    length = np.where(is_lost, np.nan, np.minimum(length, problem.max_step))
    peaks = np.maximum(at.peaks, abs(y).max(axis=1))
    return State(t, y, slope, length, strain, crawl, peaks, at.has_jumped | jumps)


def goes_on(method: Function, time: Array, at: State) -> Array:
    """Whether this method is to try another step towards `time`."""
    is_due = (at.t != time) & (at.h > 0) & ~at.has_jumped
    return is_due & (at.strain < np.inf) if method is rk45 else is_due


def first_slope(field: Function, t0: Array, y0: Array) -> Array:
    """A derivative that starts at 0 may meet an infinite slope there, as by `sqrt(y)` from 0.

    That gives NaN at one instant. Any number does in its place, if the first step is short enough.
    """
    slope, is_derivative = field(t0, y0), np.arange(len(y0))[:, None] > 0
    return np.where(is_derivative & (y0 == 0) & np.isnan(slope), 0, slope)


def first_state(problem: Problem, t0: Array, y0: Array, h: Array, times: Array) -> State:
    """Each part is of the kind that later steps will make it, which spares tracing them again."""
    slope = first_slope(problem.field, t0, y0)
    is_sound = np.all(np.isfinite(slope)) & np.isfinite(times[-1] + h)
    h, zero = np.minimum(h, problem.max_step), np.float64(0)
    parts = t0, y0, slope, h, zero, zero, abs(y0).max(axis=1)
    return State._make([*(np.where(is_sound, x, np.nan) for x in parts), is_sound & False])


def check(last: State, methods: Any) -> None:
    """Raise if the steps ended for a reason that the user can mend."""
    require(~last.has_jumped, RuntimeError, _HAS_JUMPED)
    if radau not in methods:
        require(last.strain != np.inf, Unsolved, _IS_STIFF)


def integrate(problem: Problem, methods: Any, start: State, times: Array) -> Array:
    """The states at these times, which are NaN from a failure on.

    A step ends on each time, so nothing is interpolated. Radau may follow RK45 in `methods`, to
    take over when that gives up.
    """

    def advance(at: State, time: Array) -> Any:
        for method in methods:
            step = functools.partial(attempt, problem, method, time, (start.t, times[-1]))
            at = while_loop(functools.partial(goes_on, method, time), step, at)
        return at, np.where(at.t == time, at.y, np.nan)

    last, found = scan(advance, start, times)
    check(last, methods)
    return found
