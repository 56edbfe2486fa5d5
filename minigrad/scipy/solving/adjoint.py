"""A gradient by many numbers, from one pass back through the steps of RK45.

The lengths of the steps are constants to that pass. They come from a guide that runs a step ahead,
and whose state has a few derivatives beside `y`, so that they suit a derivative too.
"""

import functools
from typing import Any

import numpy as np

from ...core.overridables import gather
from ...core.standin import Array
from ...transforms.looping import while_loop
from ...transforms.looping.solvers import Function
from .steps import Problem, State, attempt, goes_on, rk45, stages

_ENDLESS = 2**40  # steps. Compiled code sets memory aside only for about as many as are taken


def weighted_sum(
    field: Function, y0: Array, times: Array, weights: Array, guide: Problem, start: State
) -> tuple[Array, Array, State]:
    """The sum of the states at the times, each by its weights, whether all that have any weight
    were reached, and the guide's last state.
    """
    count = np.max(np.any(weights != 0, axis=(1, 2)) * np.arange(1, len(times) + 1))

    def ahead(at: State, time: Array) -> State:
        step = functools.partial(attempt, guide, rk45, time, (start.t, times[-1]))
        return while_loop(lambda now: goes_on(rk45, time, now) & (now.t == at.t), step, at)

    def follow(carry: Any) -> Any:
        t, y, total, row, at = carry
        y = stages(field, t, y, field(t, y), at.t - t)[0][-1]
        lands = at.t == gather(times, row)
        total = total + np.where(lands, (gather(weights, row) * y).sum(), 0)
        row = row + lands
        return at.t, y, total, row, ahead(at, gather(times, np.minimum(row, count - 1)))

    def is_due(carry: Any) -> Array:
        return (carry[3] < count) & goes_on(rk45, np.nan, carry[4])

    first = start.t, y0, 0 * y0[0, 0], 0 * count, start
    _, _, total, row, last = while_loop(is_due, follow, first, _ENDLESS)
    return total, row == count, last
