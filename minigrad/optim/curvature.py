"""How sharply a loss bends, measured from its gradients. It takes the place of scaling the data."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import FLOAT64
from ..engine.value import Value

_TRIES = 6  # to find a nudge that suits one row of the Hessian
_ROUNDS, _PROBES = 3, 6  # of random nudges, to estimate its diagonal
_BALANCINGS = 16
_VAST = 1e5  # the largest unit, beside the number's own size
_LONGEST = 1e-3  # first nudge, as a share of the number


class Point(NamedTuple):
    place: np.ndarray
    level: float  # infinite where the function or its gradient is not finite
    gradient: np.ndarray


class Bounds:
    """The limits on some parameters that are laid end to end, and the precision of their floats."""

    def __init__(self, params: Sequence[Value], limits: Mapping[Value, Any]) -> None:
        far = {param: np.full(param.shape, math.inf) for param in params}
        self.low = as_vector(limits[x][0] if x in limits else -far[x] for x in params)
        self.high = as_vector(limits[x][1] if x in limits else far[x] for x in params)
        self.epsilon = max([float(np.finfo(param.dtype).eps) for param in params], default=0)

    def held(self, place: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Which numbers are on a bound that this direction would cross."""
        return ((place <= self.low) & (direction < 0)) | ((place >= self.high) & (direction > 0))


class Problem(Bounds):
    """A function of one float64 vector, to minimise between bounds."""

    def __init__(self, measure: Callable[[np.ndarray], Point], *bounds: Any) -> None:
        super().__init__(*bounds)
        self.measure = measure

    def nearest(self, place: np.ndarray) -> Point:
        """The point within the bounds that is nearest to this place."""
        return self.measure(np.clip(place, self.low, self.high))

    def noise(self, here: Point) -> float:
        """A change in the level that may be mere rounding, of which a loss has many."""
        return self.epsilon ** (2 / 3) * abs(here.level)


def as_vector(parts: Any) -> np.ndarray:
    """Numbers and arrays, end to end in float64."""
    return np.concatenate([np.zeros(0), *parts], axis=None, dtype=FLOAT64)


def curvature(
    problem: Problem, here: Point, units: np.ndarray | None, whole: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Units in which the Hessian's diagonal is 1, and if `whole`, the Hessian in them.

    The units of an earlier call, if there was one, are the first guess.
    """
    x, size = here.place, abs(here.level)
    if units is not None:  # a loss of about 0 is still rounded as its terms are
        size += problem.epsilon * float(np.sum((x / units) ** 2))
    size = size or 1.0
    # A nudge should bend the loss by about this much: more is not local, and less is rounding.
    bend = problem.epsilon ** (2 / 3) * size
    guess = np.where(x == 0, 1, abs(x)) / math.sqrt(size) if units is None else units
    hessian, nudges = None, np.minimum(guess * math.sqrt(bend), _LONGEST * np.maximum(abs(x), 1))
    if whole:
        hessian = np.array([_row(problem, here, i, h, bend) for i, h in enumerate(nudges)])
        diagonal = abs(hessian.diagonal())
    else:
        diagonal = _row_sizes(problem, here, bend)
    # Where the loss is almost straight, a step should not promise more than the whole of it.
    diagonal = np.maximum(diagonal, (here.gradient / math.sqrt(4 * size)) ** 2)
    units = np.where((diagonal > 0) & (diagonal < math.inf), diagonal**-0.5, guess)
    # A number that cancels out has a slope and a curvature of pure rounding, and so a vast unit.
    units = np.minimum(units, _VAST * np.maximum(abs(x), 1) / math.sqrt(size))
    if hessian is None:
        return units, None
    hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
    np.fill_diagonal(hessian, np.where(hessian.diagonal() < 0, -1, 1) / units**2)
    units = balanced(hessian, x)
    return units, _convex(hessian * units * units[:, None])


def scales(place: np.ndarray) -> np.ndarray:
    """How large each number is, for want of a better unit. None is far below the largest."""
    return np.maximum(abs(place), 1e-3 * abs(place).max() or 1)


def without_dust(step: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A step less its rounding errors, which on a plateau, where a unit is vast, would go far."""
    sizes = abs(step / units)
    return np.where(sizes > 1e-14 * sizes.max(), step, 0)


def balanced(hessian: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Units in which the largest entry in each row of a Hessian is 1 (Ruiz, 2001).

    At a minimum that is the diagonal. Elsewhere many units will do, and these keep nearest to
    the numbers' own sizes, so that on a plateau none grows huge to do another's work.
    """
    units, entries = scales(place), np.maximum(abs(hessian), abs(hessian.T))
    for _ in range(_BALANCINGS):
        sizes = np.max(entries * units, axis=1) * units
        units = units / np.sqrt(np.where(sizes > 0, sizes, 1))
    return units


def _row(problem: Problem, here: Point, i: int, nudge: float, bend: float) -> np.ndarray:
    """One row of the Hessian, by a difference of gradients over a nudge that suits it."""
    x, row = here.place, np.zeros(len(here.place))
    least = math.sqrt(problem.epsilon) * abs(x[i])
    above, below = problem.high[i] - x[i], x[i] - problem.low[i]
    for _ in range(_TRIES):
        place, nudge = x.copy(), max(nudge, least)
        place[i] += min(nudge, above) if above >= min(nudge, below) else -min(nudge, below)
        there = problem.measure(place)
        if not (step := there.place[i] - x[i]):
            break
        excess = math.inf
        if there.level < math.inf:
            row = (there.gradient - here.gradient) / step
            excess = abs(row[i]) * step * step / bend
        # On a plateau no nudge bends the loss enough, but a short one shows how its slope changes.
        is_seen = abs(row[i] * step) > 1e-6 * abs(here.gradient[i]) and nudge > 100 * least > 0
        if excess < 1e3 and (excess > 1e-3 or is_seen) or (excess > 1 and nudge == least):
            break
        nudge /= math.sqrt(min(max(excess, 1e-8), 1e8))
    return row


def _row_sizes(problem: Problem, here: Point, bend: float) -> np.ndarray:
    """About the Hessian's diagonal, from a few random nudges of all the numbers at once."""
    x, random = here.place, np.random.default_rng(0)
    nudges = np.full(len(x), problem.epsilon ** (1 / 2))
    sizes = np.zeros(len(x))
    for _ in range(_ROUNDS):
        turns = []
        for signs in random.choice([-1.0, 1.0], (_PROBES, len(x))):
            there = problem.nearest(x + signs * nudges)
            turns += [there.gradient - here.gradient] * (there.level < math.inf)
        if not np.any(turns):
            break
        sizes = np.sqrt(np.mean(np.square(turns), axis=0)) / nudges
        # A net's idle weights hardly bend the loss, until a long step wakes them.
        sizes = np.maximum(sizes, np.median(sizes[sizes > 0]))
        nudges = np.sqrt(bend / sizes)
    return sizes


def _convex(hessian: np.ndarray) -> np.ndarray:
    """A positive definite matrix near it, which is the more cautious the less convex it was."""
    hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    # A true Hessian is symmetric, so the rest is error. To trust a curvature that is smaller than
    # its error would send the parameters far along a direction that changes nothing.
    errors = np.minimum(np.linalg.norm((hessian - hessian.T) @ vectors, axis=0), 1)
    return vectors * (abs(values) + errors + max(-values[0], 1e-13)) @ vectors.T
