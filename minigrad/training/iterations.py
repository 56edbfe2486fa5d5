"""The epochs of a fit by `LBFGS`, each of which is one iteration over all the rows."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import random
from ..optim import LBFGS
from ..optim.landscape import Landscape
from ..optim.lbfgs import NotFiniteAtTheStart
from .epochs import Epochs, Stop
from .models import Backup
from .objective import Objective
from .path import place_of
from .steps import BURST_SECONDS

_LEAST_GRADIENTS, _MOST_AN_EPOCH = 20, 3  # roughly, to judge whether compiling will pay


class Iterations(Epochs):
    """The optimizer takes the steps, and asks for the loss and its gradient wherever it likes."""

    optimizer: LBFGS
    looked: Objective  # at the last look that the optimizer took

    def _steps_in(self, sure: int, most: int) -> tuple[int, int]:
        if self.batching.is_shuffled:
            raise ValueError("LBFGS needs all the rows at each step: leave out batch_size")
        return _LEAST_GRADIENTS, _LEAST_GRADIENTS + _MOST_AN_EPOCH * most

    def stop(self) -> Stop | None:
        if end := self.optimizer._history["end"]:
            return Stop("no step lowers the loss", is_at_an_edge=end == "edge")
        return super().stop()

    def advance(self, most: int) -> None:
        goal, end = len(self.losses) + most, time.perf_counter() + 10 * BURST_SECONDS
        buffers = Backup()  # a trial must leave nothing in batch norm's running mean

        def evaluate() -> tuple[float, list[Any]]:
            buffers.restore()
            draws = random.stream.get().words
            level, grads = self.runner.call(self.steps.with_gradient, *self.batching.columns)
            if not np.array_equal(draws, random.stream.get().words):
                raise RuntimeError(
                    "LBFGS needs the same loss at the same parameters, but this one draws random "
                    "numbers: draw them outside it, and call model.eval() to switch dropout off"
                )
            return float(level), grads

        def look(products: int, by_differences: Callable[[], Landscape]) -> Landscape:
            buffers.restore()
            self.looked = Objective(self)
            self.looked.found = self.looked.examined(products) or by_differences()
            return self.looked.found

        try:
            with self.models.guarded(buffers), np.errstate(all="ignore"):
                for before, after in self.optimizer._iterations(evaluate, look):
                    self.losses.append(before.level)
                    if self.path:
                        self.path.add(place_of(self.path.params))
                    self.moved = float(np.max(abs(after.place - before.place)))
                    if self.stop() or len(self.losses) == goal or time.perf_counter() > end:
                        break
                if buffers.buffers or self.models.frozen:
                    evaluate()  # so that they are those of the point that was kept
        except BaseException as error:
            buffers.restore()
            if isinstance(error, NotFiniteAtTheStart):
                raise self._divergence("the loss or its gradient is") from None
            raise
