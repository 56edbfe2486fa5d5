"""The loss over all the rows and its derivatives, with no trace left of having asked."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, unboxed
from ..core.reading import as_floats
from ..engine.graph import outputs_first
from ..engine.snapshot import borrowed
from ..engine.value import Value
from ..optim import LBFGS, AdamW, Optimizer
from ..optim.curvature import Bounds, as_vector
from ..optim.landscape import Finding, Landscape, examine
from ..optim.surface import Graph, Surface
from .data import Columns
from .epochs import Epochs
from .steps import STALE, scalar_of

_MOST_ROWS, _MOST_ENTRIES = 4096, 2**18  # at once, where training is in mini-batches
_MANY_BATCHES = 100  # whose graphs would take longer to make than one takes to compile


class _NoDerivative(Exception):
    """The loss has no exact derivative of this order."""


class Objective(Surface):
    """What a run's optimizer descends, as a function of its parameters laid end to end.

    That is the loss, or its negative under `maximize`, and the penalty of any `weight_decay`.
    """

    def __init__(self, run: Epochs) -> None:
        self.run, optimizer = run, run.optimizer
        groups = [g for g in optimizer.param_groups if g["lr"]] or optimizer.param_groups
        states = dict(zip(optimizer.params, optimizer.state))
        decays = {
            param: _decay(optimizer, group, states[param]) * np.ones(param.shape)
            for group in groups
            for param in group["params"]
            if param.requires_grad and bool(group.get("maximize")) == (run.sign < 0)
        }
        self.params, self.decay = list(decays), as_vector(decays.values())
        if run.is_total:  # each step of an epoch has added its own penalty
            self.decay *= len(run.batching.starts)
        self.place = as_vector(param.snapshot() for param in self.params)
        self.bounds = Bounds(self.params, optimizer.bounds if isinstance(optimizer, LBFGS) else {})
        self.origin = as_vector(run.origin.data.get(p, p.snapshot()) for p in self.params)
        self.leaves = {param.node for param in self.params}
        self.has_kinks = self.is_random = self.is_stale = False  # as the calls of the loss show
        self.graph: Graph | None = None  # kept, if all the rows go into one call
        self.found: Landscape | None = None

    def examined(self, most: int) -> Landscape | None:
        """The landscape where the run stands, from about `most` products with the Hessian.

        It is None if the loss has no second derivative.
        """
        try:
            with self.ready(most):
                found = self.found = examine(self, self.bounds, self.place, most)
                if found.finding is Finding.BOWL and self.has_kinks:
                    if self._first_graph().is_on_a_kink(found.units < math.inf):
                        found.finding, found.fall = Finding.UNCLEAR, math.inf
        except _NoDerivative:
            self.found = None
        if self.is_stale:
            raise RuntimeError(STALE)
        return self.found

    @contextlib.contextmanager
    def ready(self, most: int) -> Iterator[None]:
        """A block in which about `most` products with the derivatives can be taken."""
        run = self.run
        self.parts, self.native = list(self._parts()), None
        is_large = len(self.parts) > (1 if len(self.place) > most else _MANY_BATCHES)
        if run.models.has_loops or is_large:
            self.native = run.runner.native(run.steps.product, tuple(self.params))
        try:
            with borrowed(run.optimizer.params), np.errstate(all="ignore"):
                for param in self.params:  # the same numbers, with the digits to judge them by
                    param.assign(unboxed(as_floats(param.snapshot(), FLOAT64)))
                yield
        finally:
            self.graph, self.parts = None, []

    def level(self, numbers: dict[Value, Any]) -> float:
        """The loss as an epoch would report it, with these numbers in place of the parameters'."""
        with borrowed(self.run.optimizer.params):
            for param in numbers.keys() & self.params:
                param.assign(numbers[param])
            return sum(share * float(scalar_of(self.loss(part))) for share, part in self._parts())

    def _parts(self) -> Iterator[tuple[float, Columns]]:
        """The rows in batches, each with its weight. They are large if their size is no matter."""
        run, batching = self.run, self.run.batching
        if not batching.is_shuffled:
            yield 1.0, batching.columns
            return
        size, rows = batching.size, batching.rows_used
        order = np.random.default_rng(0).permutation(batching.rows)
        if abs(run.weighing.power(order[:64]) - run.is_total) < 1e-5:  # as a penalty would spoil
            entries = sum(column.size for column in batching.columns)
            most = min(_MOST_ENTRIES * batching.rows // max(1, entries), _MOST_ROWS)
            rows, size = batching.rows, max(size, most)
        for start in range(0, rows, size):
            chosen = order[start : min(start + size, rows)]
            yield (batching.rows if run.is_total else len(chosen)) / rows, batching.take(chosen)

    def loss(self, batch: Columns) -> Value:
        with self.run.models.aside() as has_drawn:
            loss = self.run.steps.loss_fn(*batch)
            self.is_random |= has_drawn()
        # The parameters have been lent new leaves, so only an earlier graph can reach the old.
        if loss.node and not self.leaves.isdisjoint(outputs_first(loss.node)):
            self.is_stale = True
        return loss

    def _summed(self, order: int, rows: np.ndarray, *steps: np.ndarray) -> Any:
        """`Graph.products`, over all the batches."""
        try:
            parts = (share * self._products(order, rows, steps, x) for share, x in self.parts)
            return self.run.sign * sum(parts)
        except Exception as error:  # a rule of the user's may fail in any way when given Values
            raise _NoDerivative from error

    def _products(self, order: int, rows: np.ndarray, steps: Any, batch: Columns) -> np.ndarray:
        if self.native:
            with self.run.models.aside() as has_drawn:
                products, marks = zip(*[self.native(order, row, steps, *batch) for row in rows])
                self.is_random |= has_drawn()
        else:
            graph = self.graph or Graph(self.loss(batch), self.params)
            self.graph = graph if len(self.parts) == 1 else None
            products = graph.products(order, rows, steps)
            marks = ((graph.has_kinks, graph.has_solvers),)
        self.has_kinks |= marks[0][0]
        self.has_solvers |= marks[0][1]
        if self.is_random:
            raise _NoDerivative  # each call is of another function
        return np.array(products)

    def _first_graph(self) -> Graph:
        return self.graph or Graph(self.loss(self.parts[0][1]), self.params)

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        return self._summed(1, rows) + rows * (self.decay * self.place)

    def bends(self, rows: np.ndarray) -> np.ndarray:
        return self._summed(2, rows) + rows * self.decay

    def twists(self, rows: np.ndarray, *steps: np.ndarray) -> np.ndarray:
        try:
            return self._summed(2, rows, *steps)
        except _NoDerivative:
            return super().twists(rows)

    def is_saturated(self) -> bool:
        return self._first_graph().is_saturated()


def _decay(optimizer: Optimizer, group: dict[str, Any], state: dict[str, Any]) -> Any:
    """The strength of the penalty on a parameter's square that `weight_decay` comes to."""
    decay = group.get("weight_decay", 0)
    if isinstance(optimizer, AdamW) and state:  # it does not divide the decay as it does the slope
        square = state.get("max_exp_avg_sq", state["exp_avg_sq"])
        return decay * (np.sqrt(square / (1 - group["betas"][1] ** state["step"])) + group["eps"])
    return decay
