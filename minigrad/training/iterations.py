"""The epochs of a fit by `LBFGS`, each of which is one iteration over all the rows."""

import time
from typing import Any

import numpy as np

from .. import random
from ..optim import LBFGS
from ..optim.lbfgs import NotFiniteAtTheStart
from .epochs import Epochs
from .snapshot import Snapshot
from .steps import BURST_SECONDS, rules_met
from .verdict import is_near_a_minimum

_LEAST_GRADIENTS, _MOST_AN_EPOCH = 20, 3  # roughly, to judge whether compiling will pay


class Iterations(Epochs):
    """The optimizer takes the steps, and asks for the loss and its gradient wherever it likes."""

    optimizer: LBFGS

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

        try:
            with np.errstate(all="ignore"):
                for before, after in self.optimizer._iterations(evaluate):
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

    def judged(self, rule: str, tol: float | None) -> tuple[bool, str]:
        """The verdict, where `rule` names a tolerance of the user's that has been met."""
        end = self.optimizer._history["end"]
        if end == "edge":
            return False, (
                "stalled: the loss or its gradient is not finite just beyond these parameters. "
                "Give bounds strictly inside its range, and check that it has a minimum"
            )
        if not (end or rule):
            return False, ""
        rule = "no step lowers the loss" if end else rule
        if is_near_a_minimum(self, None if end else tol):
            return True, f"converged: {rule}"
        remedy = "Look in the loss for a kink, a jump or a wrong gradient, or start elsewhere"
        return False, f"stalled: {rule}, but it can still fall. " + (
            remedy if end else "Leave out the tolerance"
        )
