"""Whole epochs of steps, the rules that stop them, and the errors for those that diverge."""

import math
import time
from array import array
from typing import Any, NamedTuple

import numpy as np

from .. import random
from ..engine.value import Value
from ..jit.function import Compiled
from ..optim import LBFGS
from .data import Batching, first_non_finite
from .models import Backup
from .path import Path
from .steps import BURST_SECONDS, DivergenceError, NonFinite, Runner, Steps, largest_move
from .weighing import Weighing

_OPENING_ROWS = 32  # enough to show roughly where a run began


class Stop(NamedTuple):
    """The rule that stopped a run, and its tolerance. `LBFGS` may stop with neither."""

    rule: str
    tol: float = 0.0
    step_tol: float = 0.0
    is_at_an_edge: bool = False  # of the range in which the loss is finite


class Epochs:
    """One run of `fit`. It makes epochs, and sees that they leave the parameters finite.

    `limits` has `tol` and `step_tol`, or 0 for either. `planned` has the number of epochs that the
    run is sure to make, and the most that it may.
    """

    def __init__(
        self,
        steps: Steps,
        batching: Batching,
        jit: bool | None,
        limits: tuple[float, float],
        planned: tuple[int, int],
        keeps_path: bool,
    ) -> None:
        self.steps, self.batching, self.limits = steps, batching, limits
        self.optimizer, self.models = steps.optimizer, steps.models
        self.sign = -1 if self.optimizer.param_groups[0].get("maximize") else 1
        shapes = batching.size, *(column.shape for column in batching.columns)
        self.runner = Runner(steps, jit, shapes, self._steps_in(*planned))
        self.weighing = Weighing(steps, batching)
        self.losses = array("d")  # a list would take longer to fill than native code takes to run
        most_steps = planned[1] * len(batching.starts)
        self.path = Path(steps.followed, steps.trail, most_steps) if keeps_path else None
        self.moved = math.inf  # the largest move in the last epoch, if `step_tol` needs that
        self.origin = Backup(self.optimizer.params)
        self.opening: list[float] = []  # the first batches' losses, each as if an epoch's
        self.is_resumed = steps.is_total is not None
        self.one_at_a_time = self.made_a_batch = False

    def _steps_in(self, sure: int, most: int) -> tuple[int, int]:
        return sure * len(self.batching.starts), most * len(self.batching.starts)

    @property
    def is_total(self) -> bool:
        """Whether the losses of an epoch's batches add up, and are not averaged."""
        return bool(self.batching.is_shuffled and self.steps.is_total)

    def stop(self) -> Stop | None:
        """The rule that stops the run after its last epoch, if any does."""
        tol, step_tol = self.limits
        if len(self.losses) > 1 and abs(self.losses[-1] - self.losses[-2]) < tol:
            return Stop(f"the loss changed by less than {tol=}", tol=tol)
        if self.moved < step_tol:
            return Stop(f"no parameter moved by {step_tol=}", step_tol=step_tol)
        return None

    def advance(self, most: int) -> None:
        """Make at least one epoch, and at most this many. They share one backup and one check."""
        params, changed, done = self.optimizer.params, self.steps.changed_values(), len(self.losses)
        is_shuffled, stream = self.batching.is_shuffled, random.stream.get()
        if self.one_at_a_time or (is_shuffled and (not changed or self.limits[1])):
            most = 1
        start = Backup([*params, *changed, self.steps.previous], self.optimizer.state)
        words, shuffles = stream.words, is_shuffled and self.batching.generator.bit_generator.state
        try:
            with self.models.guarded(start), np.errstate(all="ignore"):  # overflow is told below
                if is_shuffled:
                    self._shuffled_epochs(done + most)
                else:
                    self._whole_epochs(most := min(most, self.runner.burst))
        except NonFinite:
            what = "the loss is"
        except KeyboardInterrupt:
            if not _all_finite(params):
                start.restore()
            raise
        else:
            if _all_finite(params) or not all(np.isfinite(start.data[p]).all() for p in params):
                if is_shuffled and self.limits[1]:
                    self.moved = largest_move((start.data[param] for param in params), params)
                return
            what = "a gradient or a parameter is"

        start.restore()
        del self.losses[done:]
        if self.path:
            self.path.count = 1 + done * len(self.batching.starts)
        if most == 1:
            raise self._divergence(what)
        # Go over the same ground again with the same draws, to find the epoch that failed.
        stream.words, self.one_at_a_time = words, True
        if shuffles:
            self.batching.generator.bit_generator.state = shuffles
        self.advance(1)

    def _repeat(self, step: Compiled, log: np.ndarray, *args: Any) -> int:
        """Make a burst of steps on the data, and give how many."""
        log = log[: self.path.trail_length] if self.path else log
        count = self.runner.repeat(step, log, *args, *self.batching.columns)
        if self.path:
            self.path.add(self.steps.trail.snapshot()[-count:])
        return count

    def _whole_epochs(self, most: int) -> None:
        """Each epoch is one step, which checks the stopping rules itself."""
        log, tolerances = np.empty(most), map(float, self.limits)
        count = self._repeat(self.steps.on_all_rows, log, *tolerances)
        self.losses.frombytes(log[:count].data.cast("B"))
        if self.limits[1]:
            self.moved = self.steps.moved.snapshot()

    def _shuffled_epochs(self, goal: int) -> None:
        """Only short, compiled epochs come several at a time."""
        end = time.perf_counter() + BURST_SECONDS
        self.losses.append(self._shuffled_epoch())
        while len(self.losses) < goal and time.perf_counter() < end:
            if self.runner.is_eager or self.stop():
                return
            self.losses.append(self._shuffled_epoch())

    def _shuffled_epoch(self) -> float:
        """Make a step on each batch, and give the epoch's loss."""
        steps, batching, order = self.steps, self.batching, self.batching.next_order()
        rows, size = batching.rows, batching.size
        cut = rows - rows % size
        full, short = order[:cut].reshape(-1, size), order[None, cut : batching.rows_used]
        if steps.is_total is None:
            self.weighing.begin(full[0])
        log = np.empty(len(batching.starts))
        of_full, of_short = log[: len(full)], log[len(full) :]
        parts = (steps.on_next_batch, full, of_full), (steps.on_short_batch, short, of_short)
        for step, batches, left in parts:
            steps.turn.assign(0.0)
            while len(left):
                left = left[self._repeat(step, left, batches) :]
                self.made_a_batch = True
        if steps.is_total is None:
            steps.is_total = self.weighing.is_total([*full, *short], log)
        # A total is scaled up for any rows that `drop_last` left out. A mean counts by its rows.
        share, short_share = (rows, rows) if steps.is_total else (size, short.size)
        if not self.opening:
            self.opening = (of_full[: math.ceil(_OPENING_ROWS / size)] * share / size).tolist()
        last = float(log[-1]) if short.size else 0.0
        return (float(np.add.reduce(of_full)) * share + last * short_share) / batching.rows_used

    def _divergence(self, what: str) -> Exception:
        epoch, data = len(self.losses), self.batching.data
        if not epoch and data is not None and (where := first_non_finite(data)):
            return ValueError(f"the data holds {where}: drop the row, or fill it in")
        remedy = "Lower the rate, or scale the data. optim.LBFGS needs neither."
        if not epoch and not self.made_a_batch:
            remedy = (
                "That is before any update: check the starting values, and look in the loss for a "
                "log or a root at zero or below, a division by zero, or an exp that overflows. "
                "Write mg.sigmoid(-x) for 1 / (1 + exp(x))."
            )
        rate = "" if isinstance(self.optimizer, LBFGS) else f", with lr={self.optimizer.lr}"
        message = f"{what} not finite at epoch {epoch}{rate}. {remedy}"
        return DivergenceError(message, self.losses, self.path and self.path.by_parameter())


def _all_finite(values: list[Value]) -> bool:
    return not any([np.count_nonzero(~np.isfinite(value.snapshot())) for value in values])
