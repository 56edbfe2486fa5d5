"""Can a function still fall by a given amount? A short search that no scaling of its inputs fools.

It goes along conjugate directions, each of which keeps what the earlier ones gained. For a
quadratic in n numbers, n of them reach the minimum however long and narrow its valley is.
"""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from ..optim.curvature import Point

MOST_GRADIENTS = 80
_MOST_REMEMBERED = 2**23  # entries of earlier directions
_TRIALS = 5  # along one line


def can_fall(measure: Callable[[np.ndarray], Point], start: Point, amount: float) -> bool:
    """Whether a point was found that is lower than `start` by `amount`."""
    search = _Search(measure, start.level - amount, amount)
    if search.reaches_target(start):
        return True
    flat = start.gradient == 0  # symmetry may hold these on a saddle, or at a peak
    if not flat.any():
        return False
    nudge = np.where(start.place == 0, 1, start.place) * search.random.normal(0, 0.01, flat.shape)
    search.left = max(search.left, MOST_GRADIENTS // 4)
    return search.reaches_target(measure(start.place + flat * nudge))


class _Search:
    def __init__(
        self, measure: Callable[[np.ndarray], Point], target: float, amount: float
    ) -> None:
        self.measure, self.target, self.amount = measure, target, amount
        self.left, self.random = MOST_GRADIENTS, np.random.default_rng(0)

    def reaches_target(self, point: Point) -> bool:
        before = math.inf
        while self.left > 0 and self.target < point.level < before - self.amount / 100:
            before, point = point.level, self._after_each_direction(point)
        return point.level <= self.target

    def _after_each_direction(self, point: Point) -> Point:
        size = len(point.place)
        earlier: deque[tuple[np.ndarray, np.ndarray]] = deque([], max(2, _MOST_REMEMBERED // size))
        curvature = point.gradient**2 / self.amount  # grows towards the Hessian's diagonal
        for _ in range(size):
            # The jitter keeps a direction apart from the last one if the point did not move.
            direction = point.gradient * self.random.uniform(0.9, 1.1, size)
            direction /= np.where(curvature > 0, curvature, math.inf)
            for step, turn in (*earlier, *earlier):  # twice, against rounding
                direction -= step * (turn @ direction)
            slope = point.gradient @ direction
            if not 0 < abs(slope) < math.inf or self.left <= 0 or point.level <= self.target:
                break
            trials = self._along(point, direction * (-4 * self.amount / slope))
            moves = [(x.place - point.place, x.gradient - point.gradient) for x in trials]
            if bent := [(step, turn) for step, turn in moves if step @ turn > 0]:
                step, turn = min(bent, key=lambda m: abs(np.log(m[0] @ m[1] / self.amount)))
                energy = step @ turn
                earlier.append((step, turn / energy))
                curvature += turn**2 / energy
            point = min([point, *trials], key=lambda x: x.level)
        return point

    def _along(self, point: Point, step: np.ndarray) -> list[Point]:
        """Points on a line. The first would be lower by four times the amount, were it straight."""
        trials: list[Point] = []
        for _ in range(_TRIALS):
            self.left -= 1
            trial, fall = self.measure(point.place + step), -(point.gradient @ step)
            trials += [trial] * (trial.level < math.inf)
            bend = trial.level - (point.level - fall)
            to_the_bottom = fall / (2 * bend) if bend > 0 else math.inf  # of a parabola
            is_futile = trials and fall * to_the_bottom < self.amount * 1e-6 and fall < self.amount
            if trial.level <= self.target or 0.7 < to_the_bottom < 1.4 or is_futile:
                break
            step = step * min(max(to_the_bottom, 1e-3), 10)
        return trials
