"""The slopes of a vector function along one entry, by finite differences, and a verdict on them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Line = Callable[[float], np.ndarray]  # the results, as one entry of one argument varies


class Slopes(NamedTuple):
    """What one step to each side shows, for each entry of the result."""

    left: np.ndarray
    right: np.ndarray
    noise: np.ndarray  # how much of either could be rounding
    step: float

    @property
    def central(self) -> np.ndarray:
        return (self.left + self.right) / 2

    @property
    def bend(self) -> np.ndarray:
        return np.abs(self.right - self.left)


def _slopes(line: Line, x: float, here: np.ndarray, step: float, epsilon: float) -> Slopes:
    if math.isfinite(x):
        step = (x + step) - x  # the step that the floats really take
    before, after = line(x - step), line(x + step)
    noise = epsilon * (np.abs(here) + np.fmax(np.abs(before), np.abs(after))) / step
    return Slopes((here - before) / step, (after - here) / step, noise, step)


def judged(
    line: Line,
    x: float,
    here: np.ndarray,
    claimed: np.ndarray,
    epsilon: float,
    rtol: float,
    atol: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Slopes]:
    """Compare claimed slopes at `x` with measured ones. `epsilon` is the results' precision.

    For each entry of the result it gives the measured slope, whether the claim is wrong, whether
    there is a kink, and the slopes to each side.
    """
    scale = max(abs(x), 1.0) if math.isfinite(x) else 1.0
    first = _slopes(line, x, here, 1e-5 * scale, epsilon)

    def confirms(slopes: Slopes) -> np.ndarray:
        allowed = atol + rtol * np.abs(slopes.central)
        close = (np.abs(claimed - slopes.central) <= allowed) & (slopes.noise <= allowed + 1e-7)
        return (close & np.isfinite(allowed)) | np.isinf(here)  # a masked class has no slope

    if np.all(confirms(first) & ~(first.bend > 1e-2 * np.abs(first.central) + atol + first.noise)):
        return first.central, np.zeros(len(here), bool), np.zeros(len(here), bool), first

    # No one step suits every function, so take the one that its neighbour best agrees with.
    steps = [scale * 10.0**-power for power in range(1, 9)]
    if 0 < abs(x) < 1e-3:
        steps += [abs(x) * 10.0**-power for power in range(3, 7)]
    ladder = [_slopes(line, x, here, step, epsilon) for step in sorted(steps, reverse=True)]
    centrals, noises = np.array([s.central for s in ladder]), np.array([s.noise for s in ladder])
    doubts = np.nan_to_num(np.abs(np.diff(centrals, axis=0)) + noises[1:], nan=np.inf)
    relative = np.nan_to_num(doubts / np.abs(centrals[1:]), nan=np.inf)
    settles = relative.min(axis=0) < 1e-3  # which a slope of 0 never does
    best = np.where(settles, relative, doubts).argmin(axis=0), np.arange(len(here))
    numeric = centrals[1:][best]
    # The error as a multiple of what is allowed, so that over 1 is a mistake.
    excess = np.abs(claimed - numeric) / (atol + rtol * np.abs(numeric) + 4 * doubts[best])

    near = ladder[-3 if epsilon < 1e-10 else 3]
    corner, broken = _corners(ladder[-4:-1] if epsilon < 1e-10 else ladder[1:4], atol)
    broken |= ~np.isfinite(ladder[-1].central)  # the edge of the function's domain
    slack = atol + 1e-3 * near.bend + near.noise
    low, high = np.minimum(near.left, near.right), np.maximum(near.left, near.right)
    outside = np.maximum(low - claimed, claimed - high) / slack
    excess = np.nan_to_num(np.where(corner, outside, excess), nan=np.inf)
    kinked = (corner | broken) & np.isfinite(here)
    excused = broken | confirms(first) | confirms(ladder[-2])
    return numeric, (excess > 1) & ~excused, kinked, near


def _corners(ladder: list[Slopes], atol: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the slope jumps, and where the value does: gaps that smaller steps do not close."""

    def stays(gaps: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return (gaps.min(axis=0) > gaps.max(axis=0) / 2) & (gaps[-1] > floor)

    last = ladder[-1]
    rises = np.array([np.fmax(np.abs(s.left), np.abs(s.right)) * s.step for s in ladder])
    return (
        stays(np.array([s.bend for s in ladder]), 10 * last.noise + 100 * atol),
        stays(rises, 1e3 * last.noise * last.step + atol),
    )


def likeness(claimed: np.ndarray, measured: np.ndarray, shape: tuple[int, ...]) -> str:
    """The simple slip, if any, that turns the measured Jacobian by an array into the claimed."""
    if not claimed.any():
        return "It is all zeros: look for a term that is missing or detached"
    forms = {"": measured}
    if len(shape) > 1 and shape[-1] == shape[-2]:
        forms[" transposed"] = measured.reshape(-1, *shape).swapaxes(-1, -2).reshape(claimed.shape)
    for how, right in forms.items():
        factor, slack = np.vdot(claimed, right) / np.vdot(right, right), 1e-5 * abs(claimed).max()
        if not (factor and np.allclose(claimed, factor * right, rtol=0, atol=slack)):
            continue
        ratio = max(abs(factor), 1 / abs(factor))
        if np.isclose(factor, -1, rtol=1e-4):
            return f"It is the right gradient{how and how + ' and'} negated: look for a lost sign"
        if np.isclose(factor, 1, rtol=1e-4):
            return how and "It is the right gradient transposed"
        # Any one number is a multiple of any other, so there only a whole ratio means something.
        if np.sum(abs(claimed) > slack) > 1 or abs(ratio - np.round(ratio)) < 1e-5 < 1 / ratio:
            return f"It is the right gradient{how} times {factor:.5g}: look for a constant factor"
    return ""
