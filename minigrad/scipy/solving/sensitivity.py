"""The derivatives of an ODE's solution, which are the solution of a larger ODE.

If y' = f(t, y, p), then s = dy/dp follows s' = df/dy @ s + df/dp. Solving for `y` and `s` together
controls the error in both, even where `y` is at rest, and keeps no steps. The larger ODE is
differentiated in the same way, which gives every order. For many numbers, see `adjoint.py`.
"""

import functools
from typing import Any

import numpy as np

from ...core.overridables import detached
from ...core.standin import Array
from ...transforms.batching import Batched
from ...transforms.looping.effects import Memory
from ...transforms.looping.solvers import (
    Closed,
    Function,
    Solver,
    by_rows,
    linearized,
    pulled,
    quickened,
    solved,
)
from ...transforms.tape import cut
from .adjoint import weighted_sum
from .arguments import doubles
from .jumps import Moving, direction
from .steps import Problem, State, check, first_slope, first_state, integrate, radau, rk45

# The places of the operands. The others are those that the user's function reads.
TIMES, T0, Y0, RTOL, ATOL, MAX_STEP, FIRST_STEP, OTHERS = range(8)
_LOOSEST = 1e-6  # the `rtol` of a derivative
LEAST_RTOL = 2.3e-14  # rounding allows no less
# Counts of numbers to differentiate by. Past the first, a second derivative by all of them at once
# costs too much, and past the second a first one does.
_FEW, _MANY = 12, 50
_MILD = 100  # the most that a mild ODE's fastest rate comes to, over the time since its start


class System:
    """The user's ODE. A state is a matrix, which here has one row."""

    def __init__(self, f: Closed, methods: list[Function]) -> None:
        self.f, self.methods = f, methods
        self.memory: Memory | None = None
        self.larger: dict[tuple[int, ...], Enlarged] = {}  # by the operands that they follow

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

    def posed(self, operands: list[Array]) -> tuple[Problem, State]:
        problem = Problem(
            self.bound_field(operands),
            lambda t, y: System.field(self, t, y, operands),
            self.moving(operands),
            *operands[RTOL:FIRST_STEP],
        )
        start = operands[T0], self.start(operands), operands[FIRST_STEP], operands[TIMES]
        return problem, first_state(problem, *start)

    def _solve(self, operands: list[Array]) -> list[Array]:
        problem, start = self.posed(operands)
        return [integrate(problem, self.methods, start, operands[TIMES])]

    def _pull(self, g: Any, results: Any, operands: list[Array], active: list[int]) -> Any:
        (g, used), (ys,), found = g, results, {}
        g = g * np.where(ys == ys, 1.0, np.nan)
        if chosen := [i for i in active if i != TIMES]:
            # Each row of a batch of `g`, as for a Jacobian, would need a backward pass of its own.
            is_one = not isinstance(g, Batched) or g.level == getattr(ys, "level", 0)
            is_many = is_one and sum(operands[i].size for i in chosen) > _FEW
            gradient = self._by_many if is_many else self._forwards
            found = _shared_out(gradient(chosen, [*operands, g, used]), operands, chosen)
        if TIMES in active:
            found[TIMES] = np.where(used, g * self._slopes(ys, operands), 0).sum(axis=(1, 2))
        return found

    def _forwards(self, chosen: list[int], given: list[Array]) -> Array:
        """The gradient by the chosen operands, end to end. `g` and its mask come after those."""
        *operands, g, used = given
        scales = _scales(operands, chosen)
        system = self.larger.setdefault(tuple(chosen), Enlarged(self, chosen, len(operands)))
        is_sound = system.can_start([*map(detached, operands), scales])
        larger = system.solution([*_tightened(operands), np.where(is_sound, scales, 0)])
        derivatives = larger.reshape(len(g), -1, *g.shape[1:])[:, 1:]
        total = np.where(used[:, None], g[:, None] * derivatives, 0).sum(axis=(0, 2, 3))
        return total / np.where(is_sound, scales, np.nan)

    def _by_many(self, chosen: list[int], given: list[Array]) -> Array:
        """The same, with derivatives of its own that take one direction at a time."""
        goes_back = sum(given[i].size for i in chosen) > _MANY and rk45 in self.methods
        gradient = self._adjoint if goes_back else self._forwards

        def pull(seed: Any, results: Any, given: list[Array], active: list[int]) -> Any:
            length = abs(detached(seed[0]) / _scales(given, chosen)).max()
            length = np.where(length > 0, length, 1)
            along = functools.partial(self._along, chosen, seed[0] / length)
            return pulled(along, given, active, length)

        return solved(Solver(lambda given: [gradient(chosen, given)], pull), given)[0]

    def _along(self, chosen: list[int], way: Array, given: list[Array]) -> Array:
        """The gradient times one vector."""
        *operands, g, used = given
        larger = Enlarged(self, chosen, len(operands)).solution([*_tightened(operands), way[None]])
        return np.where(used, g * larger[:, g.shape[1] :], 0).sum()

    def _adjoint(self, chosen: list[int], given: list[Array]) -> Array:
        """The same as `_forwards`, from a pass back through the steps."""
        *operands, g, used = given
        sizes, weights = _sizes(operands, chosen), np.where(used, g, 0)
        # Random directions stir every mode. With fewer, all their errors might vanish by chance.
        units = np.stack([direction(sizes), _scales(operands, chosen)] * 2)
        ways = units * np.random.default_rng(0).normal(size=units.shape)
        # At a kink, each step's error is far more than its estimate, and a guide meets them all.
        closer = [x / 100 if i in (RTOL, ATOL) else x for i, x in enumerate(operands)]
        guide = Enlarged(self, chosen, len(operands)).posed([*_tightened(closer), ways])
        ends: list[Any] = []

        def total(moved: list[Array]) -> Array:
            start, field = self.moved_start(moved, operands), System.bound_field(self, moved)
            finite = np.where(np.isfinite(weights), weights, 0)
            found, *ends[:] = weighted_sum(field, start, operands[TIMES], finite, *guide)
            return found

        parts = pulled(total, operands, chosen, np.float64(1))
        is_whole, last = ends
        check(last, self.methods)
        found = np.concatenate([parts[i].reshape(-1) for i in chosen])
        found = np.where(is_whole & np.all(np.isfinite(weights)), found, np.nan)
        if radau not in self.methods:
            return found
        is_stiff = last.strain == np.inf  # if not, the other way takes no steps
        reach = np.where(is_stiff, operands[TIMES], operands[T0])
        return np.where(is_stiff, self._forwards(chosen, [reach, *given[1:]]), found)

    def moved_start(self, moved: list[Array], operands: list[Array]) -> Array:
        """The state at the first time in `operands`, of a solution that follows the `moved`."""
        y = self.start(moved)
        if moved[T0] is operands[T0]:
            return y
        # To start later is to start from a little further back.
        return y - (moved[T0] - operands[T0]) * self.field(operands[T0], y, operands)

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

    The operand at `place` has the length of each of those directions. Or it is a matrix, whose
    rows are the directions.
    """

    def __init__(self, inner: System, chosen: list[int], place: int) -> None:
        super().__init__(inner.f, inner.methods)
        self.inner, self.chosen, self.place = inner, chosen, place
        self.memory = Memory()  # each backward pass through one graph needs the same solution

    def start(self, operands: list[Array]) -> Array:
        def first(shift: Array) -> Array:
            return self.inner.moved_start(self._moved(shift, operands), operands)

        return self._with_derivatives(first, operands)

    def field(self, t: Array, state: Array, operands: list[Array]) -> Array:
        return self._with_derivatives(lambda x: self._shifted(t, state, x, operands), operands)

    def can_start(self, operands: list[Array]) -> Array:
        """Whether each direction has a finite first slope. One that has not would stop them all."""
        is_finite = np.isfinite(start := self.start(operands))
        slope = first_slope(self.bound_field(operands), operands[T0], np.where(is_finite, start, 0))
        blocks = (is_finite & np.isfinite(slope)).reshape(1 + len(operands[self.place]), -1)
        return np.all(blocks[1:], axis=1)

    def bound_field(self, operands: list[Array]) -> Function:
        return quickened(super().bound_field(operands), operands[T0], self.start(operands))

    def moving(self, operands: list[Array]) -> Moving:
        ways = operands[self.place]
        shift = (
            np.eye(len(ways))[0]
            if ways.ndim > 1
            else direction(_sizes(operands, self.chosen)) / np.where(ways > 0, ways, 1)
        )
        return Moving(
            len(self.inner.start(operands)),
            self.inner.bound_field(operands),
            lambda t, state, share: self._shifted(t, state, share * shift, operands),
            self.f.eps,
        )

    def _moved(self, shift: Array, operands: list[Array]) -> list[Array]:
        ways = operands[self.place]
        moves = _shared_out(shift @ ways if ways.ndim > 1 else shift * ways, operands, self.chosen)
        return [x + moves[i] if i in moves else x for i, x in enumerate(operands)]

    def _shifted(self, t: Array, state: Array, shift: Array, operands: list[Array]) -> Array:
        """The inner system's slope, had the operands been moved this far along each direction."""
        blocks = state.reshape(1 + len(shift), -1)
        y = (blocks[0] + shift @ blocks[1:]).reshape(-1, state.shape[1])
        return self.inner.field(t, y, self._moved(shift, operands))

    def _with_derivatives(self, f: Function, operands: list[Array]) -> Array:
        value, matrix = linearized(f, np.zeros(len(operands[self.place])))
        return np.concatenate([value, matrix.T.reshape(-1, value.shape[1])])


def _tightened(operands: list[Array], further: float = 1) -> list[Array]:
    """A derivative that passes through a sharp peak loses more digits than `y` does."""
    rtol = operands[RTOL]
    share = np.maximum(np.minimum(_LOOSEST, rtol) / further, LEAST_RTOL) / rtol
    # A tighter `rtol` must not leave the derivative a looser `atol` than the defaults give it.
    atol = np.minimum(operands[ATOL] * share, np.maximum(operands[ATOL] / 1000, 1e-9))
    return [*operands[:RTOL], rtol * share, atol, *operands[ATOL + 1 :]]


def _sizes(operands: list[Array], places: list[int]) -> Array:
    return abs(doubles(np.concatenate([detached(operands[i]).reshape(-1) for i in places])))


def _scales(operands: list[Array], places: list[int]) -> Array:
    """The derivative by a large number is small, so it is taken by a share of that number."""
    sizes = _sizes(operands, places)
    return np.where(np.isfinite(sizes), np.maximum(sizes, 1), 1)


def _shared_out(vector: Array, operands: list[Array], places: list[int]) -> dict[int, Array]:
    parts = cut(vector, [operands[i] for i in places])
    return {i: part.reshape(operands[i].shape) for i, part in zip(places, parts)}
