"""The derivatives of an ODE's solution, which are the solution of a larger ODE.

If y' = f(t, y, p), then s = dy/dp follows s' = df/dy @ s + df/dp. Solving for `y` and `s` together
controls the error in both, even where `y` is at rest, and keeps no steps. The larger ODE is
differentiated in the same way, which gives every order.
"""

import functools
from typing import Any

import numpy as np

from ...core.overridables import detached
from ...core.standin import Array
from ...transforms.looping.solvers import (
    Closed,
    Function,
    Solver,
    by_rows,
    linearized,
    quickened,
    solved,
)
from ...transforms.tape import cut
from .arguments import doubles
from .steps import Problem, integrate

# The places of the operands. The others are those that the user's function reads.
TIMES, T0, Y0, RTOL, ATOL, MAX_STEP, FIRST_STEP, OTHERS = range(8)


class System:
    """The user's ODE. A state is a matrix, which here has one row."""

    def __init__(self, f: Closed, methods: list[Function]) -> None:
        self.f, self.methods = f, methods
        self.moving: list[int] = []  # the operands by which the state holds derivatives
        self.memory: dict[Any, Any] | None = None
        self.larger: dict[tuple[int, ...], System] = {}  # by the operands that they add to those

    def start(self, operands: list[Array]) -> Array:
        return operands[Y0][None]

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        slope = self.f(t, state[0], self.read_by_f(operands))
        return np.broadcast_to(doubles(slope), state.shape)

    def read_by_f(self, operands: list[Array]) -> list[Array]:
        return operands[OTHERS : OTHERS + len(self.f.operands)]

    def solution(self, operands: list[Array]) -> Array:
        """The state at each of the times."""
        return solved(Solver(self._solve, self._pull, self.memory), operands)[0]

    def _solve(self, operands: list[Array]) -> list[Array]:
        # For `f`, the time has place 0, the state has place 1, and its operands follow.
        places = {1, *(2 + i - OTHERS for i in self.moving if i >= OTHERS)}
        switches = self.f.switches(places) if self.moving else None
        start = operands[T0], self.start(operands)
        field = functools.partial(self.field, operands=operands)
        problem = Problem(
            quickened(field, *start) if self.moving else field,
            lambda t, y: System.field(self, t, y, operands),
            switches and (lambda t, y: switches(t, y[0], self.read_by_f(operands))),
            *operands[RTOL:FIRST_STEP],
        )
        return integrate(problem, self.methods, *start, operands[FIRST_STEP], operands[TIMES])

    def _pull(self, g: Any, results: Any, operands: list[Array], active: list[int]) -> Any:
        (g, used), (ys, slopes), found = g, results, {}
        g = g * np.where(ys == ys, 1.0, np.nan)

        def times_g(x: Array) -> Array:
            return np.where(used[:, None], g[:, None] * x, 0).sum(axis=(2, 3))

        if moving := [i for i in active if i != TIMES]:
            # The derivative by a large number is small, so it is taken by a share of that number.
            sizes = np.concatenate([detached(operands[i]).reshape(-1) for i in moving])
            scales = np.where(np.isfinite(sizes), np.maximum(abs(doubles(sizes)), 1), 1)
            system = self.larger.setdefault(tuple(moving), Enlarged(self, moving, len(operands)))
            larger = system.solution([*operands, scales])
            derivatives = larger.reshape(len(ys), -1, *ys.shape[1:])[:, 1:]
            found = _shared_out(times_g(derivatives).sum(axis=0) / scales, operands, moving)
        if TIMES in active:
            # A stiff field magnifies the error in y, so it gives only the slopes' own derivatives.
            given = [operands[TIMES], ys]
            fields = by_rows(lambda row: self.field(row[0], row[1], operands), given, [True, True])
            found[TIMES] = times_g((detached(slopes) + (fields - detached(fields)))[:, None])[:, 0]
        return found


class Enlarged(System):
    """A system's state, and then its derivative along each entry of the chosen operands.

    The operand at `place` has the length of each of those directions.
    """

    def __init__(self, inner: System, chosen: list[int], place: int) -> None:
        super().__init__(inner.f, inner.methods)
        self.inner, self.chosen, self.place = inner, chosen, place
        self.moving = inner.moving + chosen
        self.memory = {}  # each backward pass through one graph needs the same solution

    def start(self, operands: list[Array]) -> Array:
        def first(_: Array, moved: list[Array]) -> Array:
            y = self.inner.start(moved)
            if T0 not in self.chosen:
                return y
            # To start later is to start from a little further back.
            return y - (moved[T0] - operands[T0]) * self.inner.field(operands[T0], y, operands)

        return self._with_derivatives(first, operands)

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        blocks = state.reshape(1 + len(operands[self.place]), -1)

        def slope(shift: Array, moved: list[Array]) -> Array:
            y = blocks[0] + shift @ blocks[1:]
            return self.inner.field(t, y.reshape(-1, state.shape[1]), moved)

        return self._with_derivatives(slope, operands)

    def _with_derivatives(self, f: Function, operands: list[Array]) -> Array:
        def along(shift: Array) -> Array:
            moves = _shared_out(shift * operands[self.place], operands, self.chosen)
            return f(shift, [x + moves[i] if i in moves else x for i, x in enumerate(operands)])

        value, matrix = linearized(along, np.zeros(operands[self.place].shape))
        return np.concatenate([value, matrix.T.reshape(-1, value.shape[1])])


def _shared_out(vector: Array, operands: list[Array], places: list[int]) -> dict[int, Array]:
    parts = cut(vector, [operands[i] for i in places])
    return {i: part.reshape(operands[i].shape) for i, part in zip(places, parts)}
