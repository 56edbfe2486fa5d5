"""Looks inside a step of an ODE for a sudden change in the slope.

If a parameter moves such a change, the slope of the derivative by it has a tall, narrow pulse
there. A step could pass over that pulse, and at a true jump it has no width at all.
"""

from typing import NamedTuple

import numpy as np

from ...core.standin import Array
from ...transforms.looping import while_loop
from ...transforms.looping.solvers import Function, by_rows

_SHARES = np.linspace(0, 1, 15)  # where a stretch is sampled
_NARROWEST = 1e-14  # a change within this share of a step is a jump
_NUDGE = 1e-6  # the share by which the parameters are moved, to see whether a jump moves too


class Moving(NamedTuple):
    """The slope of a state's first `rows`, whose derivatives are the other rows."""

    rows: int
    field: Function  # from the time and those rows
    nudged: Function  # from the time, the whole state, and a share by which the parameters move
    eps: float  # the rounding within it


class Chord(NamedTuple):
    """The straight line across a step."""

    t: Array
    y: Array
    new_t: Array
    new_y: Array
    allowed: Array  # the tolerance for each entry of the state
    peak: Array  # the greatest size that an entry has had
    span: Array  # of the whole solution

    def points(self, shares: Array, rows: int | None = None) -> list[Array]:
        def between(old: Array, new: Array, shares: Array) -> Array:
            return np.where(shares == 1, new, old + shares * (new - old))

        ys = between(self.y[:rows], self.new_y[:rows], shares[:, None, None])
        return [between(self.t, self.new_t, shares), ys]

    def weighed(self, slopes: Array, least: float = 1e-4) -> Array:
        """What these slopes would add over the step, in units of the tolerance.

        The step counts as at `least` a share of the span, so that a short one hides no jump.
        """
        length = np.maximum(abs(self.new_t - self.t), least * self.span)
        return abs(slopes) * (length / self.allowed[: slopes.shape[-2]])


def overlooked(field: Function, moving: Moving, chord: Chord, matters: Array) -> tuple[Array, ...]:
    """The area of a pulse in `field` over the tolerance, and whether there is a jump that moves."""

    def closer(state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, first, _ = state
        shares = low + (high - low) * _SHARES
        roughness = _roughness(moving, chord, shares)
        worst = roughness.max()
        is_sharp = worst > np.maximum(first / 20, 1e-7)  # a kink fades as we come closer
        is_worst = roughness == worst
        start = np.where(is_worst, shares[:-4], 0).max()
        end = np.where(is_worst, shares[4:], 0).max()
        low, high = np.where(is_sharp, start, low), np.where(is_sharp, end, high)
        return low, high, np.where(first > 0, first, worst), is_sharp

    def judge(state: tuple[Array, ...]) -> tuple[Array, ...]:
        # What does not depend on the state would be moved out of the loop, and so always be run.
        ends = np.where(state[2], np.stack([low, high]), 0)
        slopes = _along(field, chord.points(ends[0] + (high - low) * _SHARES))
        pulse = slopes - slopes[0] - _SHARES[:, None, None] * (slopes[-1] - slopes[0])
        # Even a mere edge counts, since a method's own estimate may be a hundredth of its error.
        area = (4 * (high - low) + 0.05) * chord.weighed(_finite(pulse), least=0).max()
        return area, is_jump & _moves(moving, chord, ends), is_jump & False

    zero = np.where(matters, 0.0, 0.0)
    low, high, _, is_jump = while_loop(
        lambda state: state[3] & (state[1] - state[0] > _NARROWEST),
        closer,
        (zero, zero + 1, zero, matters),
    )
    # A loop of at most one turn, so that a smooth step is spared the work.
    return while_loop(lambda state: state[2], judge, (zero, is_jump & False, high - low < 1))[:2]


def _finite(x: Array, otherwise: Array = 0) -> Array:
    return np.where(np.isfinite(x), x, otherwise)


def _along(f: Function, columns: list[Array]) -> Array:
    return by_rows(lambda row: f(*row), columns, [True] * len(columns))


def _roughness(moving: Moving, chord: Chord, shares: Array) -> Array:
    """For each five points in a row, the greatest fourth difference that no smooth slope has."""
    ts, ys = chord.points(np.concatenate([shares, shares[-1:]]), moving.rows)
    # The last point is a nudged twin, which shows how much rounding there is in the slope.
    nudge = 30 * moving.eps**0.5
    nudges = nudge * (np.arange(len(ts)) == len(shares))
    ys = ys + (abs(ys) + chord.peak) * (nudges[:, None, None] * _uneven(ys.shape[-1]))
    found = _finite(_along(moving.field, [ts * (1 + nudges), ys]))  # x / abs(x) is NaN at its jump
    slopes, rounding = found[:-1], nudge * (abs(found[-1] - found[-2]) + nudge * abs(found[-2]))
    fine, coarse = abs(np.diff(slopes, 4, axis=0)), abs(np.diff(slopes[::2], 4, axis=0))
    # At twice the spacing, the differences of a smooth slope are 16 times as great. Those of a
    # ramp are at most 8 times.
    is_rough = (fine > coarse.max(axis=0) / 10) & (fine > rounding)
    return np.where(is_rough, chord.weighed(fine), 0).max(axis=(1, 2))


def _moves(moving: Moving, chord: Chord, ends: Array) -> Array:
    """Whether the jump between two ends goes elsewhere when the parameters are nudged."""
    nudges = np.repeat([0, _NUDGE, -_NUDGE], 2)
    slopes = _along(moving.nudged, [*chord.points(np.tile(ends, 3)), nudges])
    gap = _finite(slopes[1]) - _finite(slopes[0])
    up, down = _finite(slopes[3::2] - slopes[2::2], gap)
    # The height of a jump that stays may change too, but equally each way.
    return np.any((abs(up + down - 2 * gap) > abs(gap) / 100) & (chord.weighed(gap) > 1e-4))


def _uneven(count: int) -> np.ndarray:
    return np.sin(np.arange(1, count + 1))


def direction(sizes: Array) -> Array:
    """A move of numbers by about their own sizes, in which no two moves are likely to cancel."""
    return _finite(np.where(sizes == 0, 1, sizes), 1) * (2 + _uneven(len(sizes))) / 2
