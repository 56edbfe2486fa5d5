"""The loss over all the rows and its derivatives, with no trace left of having asked."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.arrays import FLOAT64, as_floats, unboxed
from ..engine.graph import outputs_first
from ..engine.snapshot import borrowed
from ..engine.value import Value
from ..optim import LBFGS, AdamW, Optimizer
from ..optim.curvature import Problem
from ..optim.landscape import Finding, Landscape, examine
from ..optim.lbfgs import as_vector
from ..optim.surface import Graph
from .aside import aside
from .data import Columns
from .epochs import Epochs
from .snapshot import Snapshot
from .steps import STALE, scalar_of

_MOST_ROWS, _MOST_ENTRIES = 4096, 2**18  # at once, where training is in mini-batches
_MANY_BATCHES = 100  # whose graphs would take longer to make than one takes to compile


class _NoDerivative(Exception):
    pass


def sign_of(optimizer: Optimizer) -> int:
    """-1 if the optimizer climbs."""
    return -1 if optimizer.param_groups[0].get("maximize") else 1


class Objective:
    """What a run's optimizer descends, as a `Surface` over its parameters laid end to end."""

    def __init__(self, run: Epochs) -> None:
        self.run, self.sign, optimizer = run, sign_of(run.optimizer), run.optimizer
        groups = [g for g in optimizer.param_groups if g["lr"]] or optimizer.param_groups
        states = dict(zip(optimizer.params, optimizer.state))
        decays = {
            param: _decay(optimizer, group, states[param]) * np.ones(param.shape)
            for group in groups
            for param in group["params"]
            if param.requires_grad and bool(group.get("maximize")) == (self.sign < 0)
        }
        self.params, self.decay = list(decays), as_vector(decays.values())
        if run.is_total:  # each step of an epoch has added its own penalty
            self.decay *= run.steps_in_an_epoch
        self.place = as_vector(param.raw for param in self.params)
        self.epsilon = max([float(np.finfo(param.dtype).eps) for param in self.params], default=0)
        self.leaves = {param.node for param in self.params}
        self.has_kinks = self.is_random = self.is_stale = (
            False  # known once the loss has been called
        )
        self.graph: Graph | None = None  # kept, if all the rows go into one call
        self.found: Landscape | None = None

    def place_in(self, snapshot: Snapshot) -> np.ndarray:
        return as_vector(snapshot.data.get(param, param.raw) for param in self.params)

    def examined(self, most: int) -> Landscape | None:
        """The landscape where the run stands, or None if the loss has no second derivative."""
        self.parts, self.native = list(self._parts()), None
        is_large = len(self.parts) > (1 if len(self.place) > most else _MANY_BATCHES)
        if self.run.steps.models.has_loops or is_large:
            self.native = self.run.runner.compiled(self.run.steps.product, tuple(self.params))
        optimizer, far = self.run.optimizer, np.full(len(self.place), math.inf)
        problem = Problem(None, -far, far, self.epsilon)  # type: ignore[arg-type]
        if isinstance(optimizer, LBFGS):
            problem = optimizer._problem(problem.measure, self.params)
        try:
            with self._borrowed():
                for param in self.params:  # the same numbers, with the digits to judge them by
                    param.assign(unboxed(as_floats(param.raw, FLOAT64)))
                found = self.found = examine(self, problem, self.place, most)
                if found.finding is Finding.BOWL and self.has_kinks:
                    if self._first_graph().is_on_a_kink(found.units < math.inf):
                        found.finding, found.fall = Finding.UNCLEAR, math.inf
        except _NoDerivative:
            self.found = None
        self.graph, self.parts = None, []
        if self.is_stale:
            raise RuntimeError(STALE)
        return self.found

    def level_at(self, snapshot: Snapshot | None = None) -> float:
        """The loss now, or at the parameters of a snapshot, as an epoch would report it."""
        with self._borrowed():
            for param in self.params if snapshot else ():
                param.assign(snapshot.data.get(param, param.raw))  # type: ignore[union-attr]
            return sum(share * float(scalar_of(self._loss(part))) for share, part in self._parts())

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        with borrowed(self.run.optimizer.params), np.errstate(all="ignore"):
            yield

    def _parts(self) -> Iterator[tuple[float, Columns]]:
        """The rows in batches, each with its weight. They are large if their size is no matter."""
        run, entries = self.run, sum(column.size for column in self.run.columns)
        if not run.orders:
            yield 1.0, run.columns
            return
        size, rows = run.batch_size, run.rows_used
        order = np.random.default_rng(0).permutation(run.rows)
        if abs(run.weighing.power(order[:64]) - run.is_total) < 1e-5:  # as a penalty would spoil
            most = min(_MOST_ENTRIES * run.rows // max(1, entries), _MOST_ROWS)
            rows, size = run.rows, max(size, most)
        for start in range(0, rows, size):
            chosen = order[start : min(start + size, rows)]
            share = run.rows / rows if run.is_total else len(chosen) / rows
            yield share, tuple(column[chosen] for column in run.columns)

    def _loss(self, batch: Columns) -> Value:
        with aside(self.run.steps.models) as has_drawn:
            loss = self.run.steps.loss_fn(*batch)
            self.is_random |= has_drawn()
        # The parameters have been lent new leaves, so only an earlier graph can reach the old.
        if loss.node and not self.leaves.isdisjoint(outputs_first(loss.node)):
            self.is_stale = True
        return loss

    def _summed(self, name: str, rows: np.ndarray, *step: np.ndarray) -> Any:
        """The products that the `Surface` method of this name gives, over all the batches."""
        try:
            return self.sign * sum(
                share * self._products(name, rows, step, batch) for share, batch in self.parts
            )
        except Exception as error:  # a rule of the user's may fail in any way when given Values
            raise _NoDerivative from error

    def _products(self, name: str, rows: np.ndarray, step: Any, batch: Columns) -> Any:
        if self.native:
            with aside(self.run.steps.models) as has_drawn:
                products, kinks = zip(*[self.native(name, row, step, *batch) for row in rows])
                self.is_random |= has_drawn()
        else:
            graph = self.graph or Graph(self._loss(batch), self.params)
            self.graph = graph if len(self.parts) == 1 else None
            products, kinks = getattr(graph, name)(rows, *step), (graph.has_kinks,)
        self.has_kinks |= kinks[0]
        if self.is_random:
            raise _NoDerivative  # each call is of another function
        return np.array(products)

    def is_saturated(self) -> bool:
        return self._first_graph().is_saturated()

    def _first_graph(self) -> Graph:
        return self.graph or Graph(self._loss(self.parts[0][1]), self.params)

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        return self._summed("slopes", rows) + rows * (self.decay * self.place)

    def bends(self, rows: np.ndarray) -> np.ndarray:
        return self._summed("bends", rows) + rows * self.decay

    def twists(self, rows: np.ndarray, *steps: np.ndarray) -> np.ndarray:
        try:
            return self._summed("twists", rows, *steps)
        except _NoDerivative:
            return np.full_like(rows, math.nan)


def _decay(optimizer: Optimizer, group: dict[str, Any], state: dict[str, Any]) -> Any:
    """The strength of the penalty on a parameter's square that `weight_decay` comes to."""
    decay = group.get("weight_decay", 0)
    if isinstance(optimizer, AdamW) and state:  # it does not divide the decay as it does the slope
        square = state.get("max_exp_avg_sq", state["exp_avg_sq"])
        return decay * (np.sqrt(square / (1 - group["betas"][1] ** state["step"])) + group["eps"])
    return decay
