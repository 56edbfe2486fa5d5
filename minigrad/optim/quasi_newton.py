"""One iteration of L-BFGS between bounds (Nocedal and Wright, Numerical Optimization, ch. 7).

SciPy's L-BFGS-B keeps its history inside one call, so it can neither pause for an epoch nor be
saved. Here the history is a plain dict, which an iteration replaces and never changes.

An iteration takes L-BFGS's own step. Once that gains nothing, it takes a *look*: the test for a
minimum in landscape.py, which either finds a further step or confirms the end.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .curvature import Point, Problem, curvature, without_dust
from .landscape import Finding, Landscape
from .principal import MOST_ENTRIES

History = dict[str, Any]
Look = Callable[[Point, History], Landscape]
_TRIALS = 40  # along one line
_MOST_BLIND = 30  # looks, after which only a fall that the loss itself shows will count
_FEW = 100  # unknowns, whose whole Hessian is worth a gradient each from the start
# Iterations in a row that gain no more than rounding: before it measures again, and gives up.
_IDLE_BEFORE_MEASURING, _IDLE_BEFORE_LOOKING = 2, 5
# What holds for one loss alone.
RESUMED: History = {
    "end": "",  # while it goes on; then "flat", or "edge" if the loss ahead is not finite
    "origin": None,  # the place and the level that it came from
    "is_centred": 0,  # drift is taken back once on the way (1), and once at the end (2)
    "idle": 0,  # steps in a row that have gained no more than rounding
    "promise": None,  # of the last step that was not idle
    "pace": (math.inf, 0),  # the promise when it last fell a hundredfold, and the steps since
    "looks": 0,
    "unlooked": 0,  # steps since the last look
    "fall": math.inf,  # the least that a look has found left, since the last real gain
    "strikes": (0, 0),  # looks in a row that have come to nothing, and that found a runaway
}
NEW: History = RESUMED | {
    "units": None,  # along each of which the loss bends by about 1
    "hessian": None,  # in those units, if the whole of it has been measured
    "root": None,  # which numbers were free, and a square root of the inverse Hessian over them
    "pairs": [],  # the latest steps, each with the change that it made in the gradient
    "age": 0,  # steps since the Hessian was measured
}


@np.errstate(all="ignore")
def iterate(
    problem: Problem, here: Point, history: History, memory: int, look: Look
) -> tuple[Point, History]:
    """A lower point, or the same one with a history that says why it is the end.

    When its own steps gain no more, and now and then besides, it takes an exact `look` round.
    """
    history = history | {"origin": history["origin"] or (here.place, here.level)}
    there, promise, met_an_edge, history = _own_step(problem, here, history)
    is_time = history["hessian"] is not None and history["unlooked"] >= 3 * max(10, len(here.place))
    if there is None or is_time:
        found = look(here, history)
        is_exact = found.is_within_rounding(history["origin"][0], found.unseen)
        stage = 2 if there is None else 1
        is_due = history["is_centred"] < stage
        if is_due and (back := _without_drift(found, problem, here, history)):
            return back, history | {"pairs": [], "is_centred": stage}
        other, at_an_edge = None, False
        if is_exact and found.finding in (Finding.BOWL, Finding.IDLE):
            there = None
        else:
            other, at_an_edge, history = _followed(found, problem, here, history, there is None)
        if there is None and (other := other or _off_a_plateau(found, problem, here)):
            if here.level - other.level > problem.noise(here):  # its history was no guide here
                origin, promise = (history["origin"][0], other.level), math.inf
                history = history | {"units": None, "pairs": [], "origin": origin}
        if (there := _lower(there, other)) is None:
            return here, history | {"end": "edge" if met_an_edge or at_an_edge else "flat"}
    step, turn = there.place - here.place, there.gradient - here.gradient
    news = {name: history[name] + 1 for name in ("idle", "age", "unlooked")}
    is_nearer = promise < (history["promise"] or math.inf) / 4
    if is_nearer or here.level - there.level > problem.noise(here):
        news |= {"idle": 0, "promise": promise}
    best, since = history["pace"]
    news["pace"] = (promise, 0) if promise < best / 100 else (best, since + 1)
    return there, history | news | {"pairs": [*history["pairs"], (step, turn)][-memory:]}


def _own_step(
    problem: Problem, here: Point, history: History
) -> tuple[Point | None, float, bool, History]:
    """Where L-BFGS goes, the fall that it promised, and whether any trial was not finite."""
    is_due = _is_hessian_due(len(here.place), history)
    is_fresh = history["units"] is None or is_due or history["idle"] == _IDLE_BEFORE_MEASURING
    if is_fresh:
        whole = is_due or history["hessian"] is not None
        units, hessian = curvature(problem, here, history["units"], whole)
        history = history | {"units": units, "hessian": hessian, "root": None}
        history |= {"pairs": [], "age": 0} if whole else {}
    direction, history = _direction(problem, here, history)
    promise = -float(here.gradient @ direction)
    fallen = history["origin"][1] - here.level  # the only yardstick, where the least loss is 0
    least = max(problem.noise(here), problem.epsilon**2 * fallen)
    if promise <= least or history["idle"] >= _IDLE_BEFORE_LOOKING:
        return None, promise, False, history
    there, met_an_edge = None, True
    if promise < math.inf:
        there, met_an_edge = _search(problem, here, direction, 0.25 if is_fresh else 0.9)
    if there is None and (history["pairs"] or not is_fresh):  # the history may be at fault
        return _own_step(problem, here, history | {"pairs": [], "idle": _IDLE_BEFORE_MEASURING})
    return there, promise, met_an_edge, history


def _followed(
    found: Landscape, problem: Problem, here: Point, history: History, is_stuck: bool
) -> tuple[Point | None, bool, History]:
    """Where the step that a look has found leads, unless such steps have kept coming to nothing."""
    futile, running = history["strikes"]
    # A little further on, a runaway could no longer be told from a minimum.
    is_running = found.finding is Finding.RUNAWAY and found.fall < history["fall"] / 2
    running = running + is_stuck if is_running else 0
    there, met_an_edge = None, False
    for way in (found.step, found.escape) if futile < 2 and running < 3 else ():
        if way is not None and way.any():
            other, at_an_edge = _search(problem, here, way, 0.25)
            there, met_an_edge = _lower(there, other), met_an_edge or at_an_edge
    is_gain = False
    if there:
        step = there.place - here.place
        gain = -(here.gradient + there.gradient) @ step / 2  # which no added constant can blur
        is_real = found.size(step) > math.sqrt(problem.epsilon) * found.size(here.place)
        is_gain = is_real and gain > 0 and history["looks"] < _MOST_BLIND
        is_gain = is_gain or here.level - there.level > problem.noise(here)
        futile = 0 if is_gain or found.fall < history["fall"] / 2 else futile + is_stuck
    fall = found.fall if is_gain else min(found.fall, history["fall"])
    news = {"looks": history["looks"] + is_stuck, "unlooked": 0, "fall": fall}
    return there, met_an_edge, history | news | {"strikes": (futile, running)}


def _without_drift(
    found: Landscape, problem: Problem, here: Point, history: History
) -> Point | None:
    """The point as low as this that is nearest the start, along the ways that change nothing."""
    if found.level_ways is None or found.escape is not None:
        return None
    ways = found.level_ways / np.linalg.norm(found.level_ways, axis=1, keepdims=True)
    drift = np.linalg.lstsq(ways.T, here.place - history["origin"][0])[0] @ ways
    back = problem.nearest(here.place - drift)
    return back if back.level <= here.level + problem.epsilon**0.85 * abs(here.level) else None


def _off_a_plateau(found: Landscape, problem: Problem, here: Point) -> Point | None:
    """A lower point, where an entry that makes no difference here has another order of size.

    No derivative can show the way, once a decay's rate is so high that its tail rounds to 0.
    """
    best, entries = None, found.culprits if found.finding is Finding.IDLE else found.loose
    for entry, power in itertools.product(entries[:4], (-4, -3, -2, -1, 1, 2)):
        place = here.place.copy()
        place[entry] *= 10.0**power
        if place[entry]:
            best = _lower(best, problem.nearest(place))
    return best if best and best.level < here.level - 1e3 * problem.noise(here) else None


def _lower(one: Point | None, other: Point | None) -> Point | None:
    return other if one is None or (other and other.level < one.level) else one


def _is_hessian_due(unknowns: int, history: History) -> bool:
    """It costs a gradient for each unknown, so it waits until the iterations have cost as much."""
    if history["hessian"] is not None:
        return history["age"] >= max(10, unknowns)
    wait = unknowns - _FEW
    if history["age"] < wait <= 16 * history["pace"][1] and len(history["pairs"]) > 1:
        # The going is slow. If the Hessian hardly changes, it will serve for long, and is due now.
        steps, turns = map(np.array, zip(*history["pairs"][-5:]))
        energies = steps @ turns.T
        sizes = np.sqrt(abs(energies.diagonal()))
        wait *= not np.all(abs(energies - energies.T) <= 0.01 * sizes * sizes[:, None])
    return wait <= history["age"] and unknowns**2 <= MOST_ENTRIES


def _direction(problem: Problem, here: Point, history: History) -> tuple[np.ndarray, History]:
    free = ~problem.held(here.place, -here.gradient) & (problem.low < problem.high)
    while True:
        direction = np.zeros(len(free))
        if free.any():
            history = _factored(history, free)
            direction[free] = -_over_the_hessian(here.gradient, free, history)
        if not (blocked := problem.held(here.place, direction)).any():
            return without_dust(direction, history["units"]), history
        free &= ~blocked


def _factored(history: History, free: np.ndarray) -> History:
    """The same history, with a root of the inverse Hessian over the free numbers."""
    hessian, kept = history["hessian"], history["root"]
    if hessian is None or (kept and np.array_equal(kept[0], free)):
        return history
    values, vectors = np.linalg.eigh(hessian[free][:, free])
    return history | {"root": (free.copy(), vectors / np.sqrt(np.maximum(values, 1e-13)))}


def _over_the_hessian(gradient: np.ndarray, free: np.ndarray, history: History) -> np.ndarray:
    """The two-loop recursion over the free numbers, which starts from the measured curvature."""
    part: Any = slice(None) if free.all() else free
    units, hessian = history["units"][part], history["hessian"]

    def measured(v: np.ndarray) -> np.ndarray:
        if hessian is None:
            return units * units * v
        root = history["root"][1]
        return units * (root @ (units * v @ root))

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
    problem: Problem, here: Point, direction: np.ndarray, flatter: float
) -> tuple[Point | None, bool]:
    """A lower point where the slope is `flatter`, and whether any trial was not finite.

    Where the loss changes by no more than rounding the slope decides, which doubles the digits.
    """
    noise = problem.noise(here)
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
        is_lower = rise < 1e-4 * before or (rise <= noise and after < -0.9 * before)
        met_an_edge |= trial.level == math.inf
        is_downhill = before <= 0 or rise < -(problem.epsilon**0.85) * abs(here.level)
        if is_downhill and is_lower and (best is None or trial.level <= best.level + noise):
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
