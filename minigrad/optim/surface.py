"""A loss round one point, as a function of one vector: its derivatives there."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.standin import Array
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Result
from ..engine.value import Value
from ..transforms.looping.solvers import SOLVE
from ..transforms.tape import Tape, as_value
from ..transforms.vmap import vmap
from .curvature import Point, Problem


class Surface:
    """Each method multiplies every row of `rows` into a derivative, and gives a row for each."""

    has_solvers = False  # each further derivative through one takes several times as long

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        """The gradient, where each row is one number."""
        raise NotImplementedError

    def bends(self, rows: np.ndarray) -> np.ndarray:
        """The Hessian."""
        raise NotImplementedError

    def twists(self, rows: np.ndarray, *steps: np.ndarray) -> np.ndarray:
        """The Hessian's own derivative along each of `steps` in turn. NaN if it is not known."""
        return np.full_like(rows, math.nan)

    def is_saturated(self) -> bool:
        """Whether most entries of some function lie so far out on its tail that they are lost."""
        return False


class Graph:
    """The exact derivatives, all from one graph of the loss."""

    def __init__(self, loss: Value, params: Sequence[Value]) -> None:
        self.params, self.first = params, Tape(loss.reshape(1), params, independent=False)

    def _after(self, tape: Tape, vector: Array) -> Tape:
        product = as_value(_in_a_row(tape.pull(vector, record=True)))
        return Tape(product, self.params, independent=False)

    @functools.cached_property
    def second(self) -> Tape:
        return self._after(self.first, self.first.output.ones())

    def tape(self, order: int, steps: Sequence[Array]) -> Tape:
        """The tape whose Jacobian is the first or second derivative, then taken along `steps`."""
        return functools.reduce(self._after, steps, self.first if order == 1 else self.second)

    def products(self, order: int, rows: np.ndarray, steps: Sequence[Array]) -> Any:
        """Each row times that Jacobian."""
        tape = self.tape(order, steps)
        count = 1 if order == 1 else tape.rows_at_once()
        if min(count, len(rows)) < 3:  # too few to pay for a batch
            return np.stack([product(tape, row) for row in rows])
        together = vmap(functools.partial(product, tape))
        return np.concatenate([together(rows[i : i + count]) for i in range(0, len(rows), count)])

    @functools.cached_property
    def has_kinks(self) -> bool:
        return any([node.op.kinked for node in self.first.order if node.op])

    @functools.cached_property
    def has_solvers(self) -> bool:
        return any([node.op is SOLVE for node in self.first.order])

    def is_on_a_kink(self, free: np.ndarray) -> bool:
        """Whether the slope of a free entry jumps here, as it does by `relu(w * x)` at w = 0."""
        ones, slopes = self.first.output.ones(), []
        for side in (1, -1):
            rule = functools.partial(_beside_kinks, side, np.random.default_rng(0))
            grads: Any = backpropagate(self.first.order, ones, rule, self.first.ends)
            slopes.append(_in_a_row([grads.get(x.node, x.snapshot() * 0) for x in self.params]))
        return bool(np.any(free & (abs(slopes[0] - slopes[1]) > 1e-9 * np.abs(slopes).max(axis=0))))

    def is_saturated(self) -> bool:
        for node in self.first.order:
            if node.op and node.op.pointwise and not node.op.kinked and len(node.args) == 1:
                x, out = np.asarray(node.args[0]), np.asarray(node.out)
                slopes = abs(node.op.rules[0](np.ones_like(out), out, x, **node.settings))
                if np.mean((slopes < 1e-12 * np.max(slopes, initial=0)) & (x != 0)) > 0.75:
                    return True
        return False


def _beside_kinks(side: int, random: Any, node: Any, g: Array, wanted: Any) -> Any:
    """The chain rule, with any argument that is exactly on a kink taken as just to one side."""
    if node.op.kinked:
        args = [
            np.nextafter(x, side * random.choice([-np.inf, np.inf], np.shape(x))) if parent else x
            for x, parent in zip(node.args, node.parents)
        ]
        out = node.op.forward(*args, **node.settings)
        node = Result(node.op, node.parents, args, node.settings, out)
    return chain_rule(node, g, wanted)


def _in_a_row(parts: Sequence[Array]) -> Array:
    return np.concatenate([np.reshape(part, -1) for part in parts])


def product(tape: Tape, row: Array) -> Array:
    """One row times the tape's Jacobian, as one vector."""
    return _in_a_row(tape.pull(row.astype(tape.output.dtype), record=False))


class Differences(Surface):
    """Derivatives from gradients nearby, for a loss whose graph has no second derivative."""

    def __init__(self, problem: Problem, here: Point, units: np.ndarray) -> None:
        self.problem, self.here, self.units = problem, here, units
        size = float(np.linalg.norm(here.place / units)) or math.sqrt(abs(here.level)) or 1.0
        self.nudge = problem.epsilon ** (1 / 2) * size

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        """Each row is taken a rounding error further on, so that each rounds in its own way."""
        places = self.here.place * (1 + 2 * self.problem.epsilon * np.arange(len(rows))[:, None])
        return rows * [self.problem.nearest(place).gradient for place in places]

    def bends(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._bend(row) for row in rows])

    def _bend(self, row: np.ndarray) -> Any:
        length = self.nudge / 2.0 ** np.frexp(np.linalg.norm(row / self.units))[1]
        ahead, behind = (
            self.problem.nearest(self.here.place + side * length * row) for side in (1, -1)
        )
        if max(ahead.level, behind.level) == math.inf:
            return np.full_like(row, math.nan)
        taken = (ahead.place - behind.place) / self.units  # less than asked for, at a bound
        unit = row / self.units
        return (ahead.gradient - behind.gradient) * (unit @ unit) / (taken @ unit)
