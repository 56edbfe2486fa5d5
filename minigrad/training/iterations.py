"""The epochs of a fit by `LBFGS`, each of which is one iteration over all the rows."""

import math
import time
from typing import Any

import numpy as np

from .. import random
from ..engine.graph import outputs_first
from ..jit import disable_jit
from ..optim import LBFGS
from ..optim.lbfgs import NotFiniteAtTheStart
from .epochs import Epochs
from .snapshot import Snapshot
from .steps import BURST_SECONDS, rules_met
from .verdict import is_near_a_minimum

# Compiling costs about as much as this many gradients of small arrays, and an op on this many
# entries twice as much as one on a few. No clock decides, so a run always gives the same digits.
GRADIENTS_BEFORE_COMPILING, ENTRIES_AN_OP = 1000, 4000
_TOO_SHORT = "the fit ended before compiling would have paid"


class Iterations(Epochs):
    """Most such fits need a few dozen gradients, so they start eagerly."""

    optimizer: LBFGS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.orders:
            raise ValueError("LBFGS needs all the rows at each step: leave out batch_size")
        if not (self.runner.why_eager or self.steps.is_strict):
            self.runner.why_eager = _TOO_SHORT
        self.gradients_left = math.inf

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
        runner, step, draws = self.runner, self.steps.with_gradient, random.stream.get().words
        if runner.why_eager == _TOO_SHORT and self.gradients_left <= 0:
            runner.why_eager = ""
        if runner.why_eager:
            with disable_jit():
                level, grads = step.__wrapped__(*self.columns, look=self._count)
        else:
            level, grads = step(*self.columns)
            if step.refusal:
                runner.why_eager, runner.fell_back = str(step.refusal), True
        if not np.array_equal(draws, random.stream.get().words):
            raise RuntimeError(
                "LBFGS needs the same loss at the same parameters, but this one draws random "
                "numbers: draw them outside it, and call model.eval() to switch dropout off"
            )
        return float(level), grads

    def _count(self, loss: Any) -> None:
        if self.gradients_left == math.inf:
            sizes = [getattr(n.out, "size", 1) for n in outputs_first(loss.node) if n.op] or [1]
            self.gradients_left = GRADIENTS_BEFORE_COMPILING / (1 + np.mean(sizes) / ENTRIES_AN_OP)
        self.gradients_left -= 1

    def judged(self, rule: str, tol: float | None) -> tuple[bool, str]:
        """The verdict, where `rule` names a tolerance of the user's that has been met."""
        end = self.optimizer.state[0]["end"]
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
