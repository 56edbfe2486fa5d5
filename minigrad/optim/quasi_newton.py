"""One iteration of L-BFGS between bounds (Nocedal and Wright, Numerical Optimization, ch. 7).

SciPy's L-BFGS-B keeps its history inside one call, so it can neither pause for an epoch nor be
saved. Here the history is a plain dict, which an iteration replaces and never changes.
"""

import math
from typing import Any

import numpy as np

from .curvature import Point, Problem, curvature

History = dict[str, Any]
_TRIALS = 40  # along one line
_IDLE_BEFORE_MEASURING = 2  # iterations in a row that gain no more than rounding
# It ends when a step promises less than this power of epsilon, or after this many idle iterations.
# With no Hessian, digits come slowly and by fits and starts.
_MEASURED, _UNMEASURED = (1.75, 5), (1.35, 100)
RESUMED: History = {"idle": 0, "promise": None, "end": ""}  # what holds for one loss alone


def new_history() -> History:
    """`end` is "" while it goes on, then "flat", or "edge" if the loss ahead is not finite."""
    return {"units": None, "hessian": None, "pairs": [], "age": 0} | RESUMED


@np.errstate(all="ignore")
def iterate(problem: Problem, here: Point, history: History, memory: int) -> tuple[Point, History]:
    """A lower point, or the same one with a history that says why it is the end."""
    noise = problem.epsilon ** (2 / 3) * abs(here.level)  # a loss is the sum of many roundings
    is_old = history["hessian"] is not None and history["age"] >= max(10, len(here.place))
    is_fresh = history["units"] is None or is_old or history["idle"] == _IDLE_BEFORE_MEASURING
    if is_fresh:
        units, hessian = curvature(problem, here, history["units"])
        pairs = history["pairs"] if hessian is None else []
        history = history | {"units": units, "hessian": hessian, "pairs": pairs, "age": 0}
    direction = _direction(problem, here, history)
    promise = -float(here.gradient @ direction)
    there, met_an_edge = None, not promise < math.inf
    least, patience = _MEASURED if history["hessian"] is not None else _UNMEASURED
    if problem.epsilon**least * abs(here.level) < promise < math.inf:
        there, met_an_edge = _search(problem, here, direction, noise, 0.25 if is_fresh else 0.9)
    if there is None and (history["pairs"] or not is_fresh):  # the history may be at fault
        again = history | {"pairs": [], "idle": _IDLE_BEFORE_MEASURING}
        return iterate(problem, here, again, memory)
    if there is None or history["idle"] >= patience:
        return here, history | {"end": "edge" if met_an_edge else "flat"}
    step, turn = there.place - here.place, there.gradient - here.gradient
    pairs = [*history["pairs"], (step, turn)][-memory:]
    news: History = {"idle": history["idle"] + 1}
    if here.level - there.level > noise or promise < (history["promise"] or math.inf) / 4:
        news = {"idle": 0, "promise": promise}
    return there, history | news | {"pairs": pairs, "age": history["age"] + 1}


def held(problem: Problem, place: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Which numbers are on a bound that this direction would cross."""
    return ((place <= problem.low) & (direction < 0)) | ((place >= problem.high) & (direction > 0))


def _direction(problem: Problem, here: Point, history: History) -> np.ndarray:
    free = ~held(problem, here.place, -here.gradient) & (problem.low < problem.high)
    while True:
        direction = np.zeros(len(free))
        if free.any():
            direction[free] = -_over_the_hessian(here.gradient, free, history)
        if not (blocked := held(problem, here.place, direction)).any():
            return direction
        free &= ~blocked


def _over_the_hessian(gradient: np.ndarray, free: np.ndarray, history: History) -> np.ndarray:
    """The two-loop recursion over the free numbers, which starts from the measured curvature."""
    part: Any = slice(None) if free.all() else free
    units, hessian = history["units"][part], history["hessian"]

    def measured(v: np.ndarray) -> np.ndarray:
        if hessian is None:
            return units * units * v
        return units * np.linalg.solve(hessian[part][:, part], units * v)

    pairs = [(step[part], turn[part]) for step, turn in history["pairs"]]
    bent = [(step, turn, energy) for step, turn in pairs if (energy := step @ turn) > 0]
    result, shares = gradient[part], []
    for step, turn, energy in reversed(bent):
        shares.append(step @ result / energy)
        result = result - shares[-1] * turn
    result = measured(result)
    if bent:
        _, turn, energy = bent[-1]
        result *= energy / (turn @ measured(turn))
    for step, turn, energy in bent:
        result += (shares.pop() - turn @ result / energy) * step
    return result


def _search(
    problem: Problem, here: Point, direction: np.ndarray, noise: float, flatter: float
) -> tuple[Point | None, bool]:
    """A lower point where the slope is `flatter`, and whether any trial was not finite.

    Where the loss changes by no more than `noise` the slope decides, which doubles the digits.
    """
    bound = np.where(direction > 0, problem.high, problem.low)
    reach = np.where(direction != 0, (bound - here.place) / direction, math.inf)
    first_bound = float(reach.min())
    best, met_an_edge = None, False
    length, too_short, too_long = 1.0, 0.0, math.inf
    for _ in range(_TRIALS):
        place = np.clip(here.place + length * direction, problem.low, problem.high)
        trial = problem.measure(np.where(length >= reach, bound, place))
        step, rise = trial.place - here.place, trial.level - here.level
        if not step.any():
            break
        before, after = here.gradient @ step, trial.gradient @ step
        is_lower = rise <= 1e-4 * before or (rise <= noise and after <= -0.9 * before)
        met_an_edge |= trial.level == math.inf
        if before < 0 and is_lower and (best is None or trial.level <= best.level + noise):
            best, too_short = trial, length
            if after >= flatter * before or length >= first_bound:
                break
        else:
            too_long = length
        if too_long == math.inf:
            length *= 4
        elif too_short:
            length = (too_short + too_long) / 2
        else:  # to the bottom of a parabola, but not past a bound without trying it
            length *= min(0.5, max(0.1, before / (2 * (before - rise))))
            length = max(length, first_bound) if first_bound < too_long else length
    return best, met_an_edge
