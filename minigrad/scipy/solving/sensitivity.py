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
from .jumps import Moving, direction
from .steps import Problem, integrate

# The places of the operands. The others are those that the user's function reads.
TIMES, T0, Y0, RTOL, ATOL, MAX_STEP, FIRST_STEP, OTHERS = range(8)
_LOOSEST = 1e-6  # the `rtol` of a derivative
LEAST_RTOL = 2.3e-14  # rounding allows no less
_MILD = 100  # the most that a mild ODE's fastest rate comes to, over the time since its start


class System:
    """The user's ODE. A state is a matrix, which here has one row."""

    def __init__(self, f: Closed, methods: list[Function]) -> None:
        self.f, self.methods = f, methods
        self.memory: dict[Any, Any] | None = None
        self.larger: dict[tuple[int, ...], System] = {}  # by the operands that they add to those

    def start(self, operands: list[Array]) -> Array:
        return operands[Y0][None]

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        slope = self.f(t, state[0], operands[OTHERS : OTHERS + len(self.f.operands)])
        return np.broadcast_to(doubles(slope), state.shape)

    def bound_field(self, operands: list[Array]) -> Function:
        return functools.partial(self.field, operands=operands)

    def moving(self, operands: list[Array]) -> Moving | None:
        return None

    def solution(self, operands: list[Array]) -> Array:
        """The state at each of the times."""
        return solved(Solver(self._solve, self._pull, self.memory), operands)[0]

    def _solve(self, operands: list[Array]) -> list[Array]:
        start = operands[T0], self.start(operands)
        problem = Problem(
            self.bound_field(operands),
            lambda t, y: System.field(self, t, y, operands),
            self.moving(operands),
            *operands[RTOL:FIRST_STEP],
        )
        return [integrate(problem, self.methods, *start, operands[FIRST_STEP], operands[TIMES])]

    def _pull(self, g: Any, results: Any, operands: list[Array], active: list[int]) -> Any:
        (g, used), (ys,), found = g, results, {}
        g = g * np.where(ys == ys, 1.0, np.nan)

        def times_g(x: Array) -> Array:
            return np.where(used[:, None], g[:, None] * x, 0).sum(axis=(2, 3))

        if chosen := [i for i in active if i != TIMES]:
            # The derivative by a large number is small, so it is taken by a share of that number.
            sizes = _sizes(operands, chosen)
            scales = np.where(np.isfinite(sizes), np.maximum(sizes, 1), 1)
            system = self.larger.setdefault(tuple(chosen), Enlarged(self, chosen, len(operands)))
            larger = system.solution([*_tightened(operands), scales])
            derivatives = larger.reshape(len(ys), -1, *ys.shape[1:])[:, 1:]
            found = _shared_out(times_g(derivatives).sum(axis=0) / scales, operands, chosen)
        if TIMES in active:
            found[TIMES] = times_g(self._slopes(ys, operands)[:, None])[:, 0]
        return found

    def _slopes(self, ys: Array, operands: list[Array]) -> Array:
        """The derivative of the state by each time.

        That is the field there, but the field magnifies the error in `y` by its stiffness. Where
        that is great, the slope is solved for, as the derivative by a stretching of time.
        """
        times, t0, plain = operands[TIMES], operands[T0], list(map(detached, operands))

        def fastest_rate(row: list[Array]) -> Array:
            matrix = linearized(lambda y: System.field(self, row[0], y, plain), row[1][:1])[1]
            return np.sqrt(abs(matrix * matrix.T).sum(axis=1).max())  # whatever the units of y

        rates = by_rows(fastest_rate, [plain[TIMES], detached(ys)], [True, True])
        is_stiff = rates * abs(plain[TIMES] - plain[T0]) > _MILD
        closely = [times, self.solution(_tightened(operands, _MILD))]
        fields = by_rows(lambda row: self.field(row[0], row[1], operands), closely, [True, True])

        reach = np.where(np.any(is_stiff), times, t0)  # no steps are taken if none are needed
        place, given = len(operands), [reach, *_tightened(operands)[1:], np.ones(1), np.ones(1)]
        stretched = Enlarged(Stretched(self, place), [place], place + 1).solution(given)
        spans = np.where(is_stiff, times - t0, 1)[:, None, None]
        return np.where(is_stiff[:, None, None], stretched[:, ys.shape[1] :] / spans, fields)


class Stretched(System):
    """A system whose time since the start runs faster, by the factor in the operand at `place`."""

    def __init__(self, inner: System, place: int) -> None:
        super().__init__(inner.f, inner.methods)
        self.inner, self.place = inner, place

    def start(self, operands: list[Array]) -> Array:
        return self.inner.start(operands)

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        factor = operands[self.place][0]
        return factor * self.inner.field(t + (factor - 1) * (t - operands[T0]), state, operands)


class Enlarged(System):
    """A system's state, and then its derivative along each entry of the chosen operands.

    The operand at `place` has the length of each of those directions.
    """

    def __init__(self, inner: System, chosen: list[int], place: int) -> None:
        super().__init__(inner.f, inner.methods)
        self.inner, self.chosen, self.place = inner, chosen, place
        self.memory = {}  # each backward pass through one graph needs the same solution

    def start(self, operands: list[Array]) -> Array:
        def first(shift: Array) -> Array:
            moved = self._moved(shift, operands)
            y = self.inner.start(moved)
            if T0 not in self.chosen:
                return y
            # To start later is to start from a little further back.
            return y - (moved[T0] - operands[T0]) * self.inner.field(operands[T0], y, operands)

        return self._with_derivatives(first, operands)

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        return self._with_derivatives(lambda x: self._shifted(t, state, x, operands), operands)

    def bound_field(self, operands: list[Array]) -> Function:
        return quickened(super().bound_field(operands), operands[T0], self.start(operands))

    def moving(self, operands: list[Array]) -> Moving:
        shift = direction(_sizes(operands, self.chosen)) / operands[self.place]
        return Moving(
            len(self.inner.start(operands)),
            self.inner.bound_field(operands),
            lambda t, state, share: self._shifted(t, state, share * shift, operands),
            self.f.eps,
        )

    def _moved(self, shift: Array, operands: list[Array]) -> list[Array]:
        moves = _shared_out(shift * operands[self.place], operands, self.chosen)
        return [x + moves[i] if i in moves else x for i, x in enumerate(operands)]

    def _shifted(self, t: Array, state: Array, shift: Array, operands: list[Array]) -> Array:
        """The inner system's slope, had the operands been moved this far along each direction."""
        blocks = state.reshape(1 + len(shift), -1)
        y = (blocks[0] + shift @ blocks[1:]).reshape(-1, state.shape[1])
        return self.inner.field(t, y, self._moved(shift, operands))

    def _with_derivatives(self, f: Function, operands: list[Array]) -> Array:
        value, matrix = linearized(f, np.zeros(operands[self.place].shape))
        return np.concatenate([value, matrix.T.reshape(-1, value.shape[1])])


def _tightened(operands: list[Array], further: float = 1) -> list[Array]:
    """A derivative that passes through a sharp peak loses more digits than `y` does."""
    rtol = operands[RTOL]
    share = np.maximum(np.minimum(_LOOSEST, rtol) / further, LEAST_RTOL) / rtol
    return [x * share if i in (RTOL, ATOL) else x for i, x in enumerate(operands)]


def _sizes(operands: list[Array], places: list[int]) -> Array:
    return abs(doubles(np.concatenate([detached(operands[i]).reshape(-1) for i in places])))


def _shared_out(vector: Array, operands: list[Array], places: list[int]) -> dict[int, Array]:
    parts = cut(vector, [operands[i] for i in places])
    return {i: part.reshape(operands[i].shape) for i, part in zip(places, parts)}
