"""The epochs of a fit by `LBFGS`, each of which is one iteration over all the rows."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import random
from ..optim import LBFGS
from ..optim.landscape import Landscape
from ..optim.lbfgs import NotFiniteAtTheStart
from .epochs import Epochs
from .objective import Objective
from .snapshot import Snapshot
from .steps import BURST_SECONDS, rules_met

_LEAST_GRADIENTS, _MOST_AN_EPOCH = 20, 3  # roughly, to judge whether compiling will pay


class Iterations(Epochs):
    """The optimizer takes the steps, and asks for the loss and its gradient wherever it likes."""

    optimizer: LBFGS
    looked: Objective  # at the last look that the optimizer took

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.orders:
            raise ValueError("LBFGS needs all the rows at each step: leave out batch_size")

    def plan(self, sure: int, most: int) -> None:
        self.runner.planned = _LEAST_GRADIENTS, _LEAST_GRADIENTS + _MOST_AN_EPOCH * most

    def advance(self, most: int, limits: tuple[float, float]) -> None:
        buffers = self.steps.models.guard(Snapshot([]))
        goal, end = len(self.losses) + most, time.perf_counter() + 10 * BURST_SECONDS

        def evaluate() -> tuple[float, list[Any]]:
            buffers.restore()  # a trial must leave nothing in batch norm's running mean
            return self._evaluate()

        def exactly(most: int, differences: Callable[[], Landscape]) -> Landscape:
            buffers.restore()
            self.looked = Objective(self)
            self.looked.found = self.looked.examined(most) or differences()
            return self.looked.found

        try:
            with np.errstate(all="ignore"):
                for before, after in self.optimizer._iterations(evaluate, exactly):
                    self.losses.append(before.level)
                    self.moved = float(np.max(abs(after.place - before.place)))
                    is_met = any(rules_met(before.level, self.previous, self.moved, *limits))
                    if is_met or len(self.losses) == goal or time.perf_counter() > end:
                        break
                if buffers.buffers or self.steps.models.frozen:
                    evaluate()  # so that they are those of the point that was kept
        except BaseException as error:
            buffers.restore()
            if isinstance(error, NotFiniteAtTheStart):
                raise self._error("the loss or its gradient is") from None
            raise

    def _evaluate(self) -> tuple[float, list[Any]]:
        draws = random.stream.get().words
        level, grads = self.runner.call(self.steps.with_gradient, *self.columns)
        if not np.array_equal(draws, random.stream.get().words):
            raise RuntimeError(
                "LBFGS needs the same loss at the same parameters, but this one draws random "
                "numbers: draw them outside it, and call model.eval() to switch dropout off"
            )
        return float(level), grads

    def ending(self) -> tuple[bool, Objective] | None:
        """If the optimizer has ended: whether at an edge of the loss's range, and what it saw."""
        if not (end := self.optimizer._history["end"]):
            return None
        return end == "edge", self.looked
