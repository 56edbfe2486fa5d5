"""`fit`: epochs of steps, until a rule says to stop."""

import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..graph import recording, switched
from ..nn import Module
from ..optim import Optimizer, Schedule
from ..value import Value
from .data import Columns, check_count, first_non_finite, read_columns, shuffles
from .snapshot import Snapshot, all_finite
from .steps import DivergenceError, NonFinite, Runner, Steps, largest_move, rules_met
from .validation import Validation

SECONDS_BEFORE_A_BAR = 2


@dataclass
class FitResult:
    """How a run of `fit` went.

    >>> w = Value(0.0)
    >>> result = mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=0.25), epochs=3)
    >>> result.losses, result.epochs, result.converged
    ([1.0, 0.25, 0.0625], 3, False)
    """

    losses: list[float] = field(repr=False)
    """Each epoch's loss, taken before each update and averaged over its batches by rows."""
    epochs: int
    """How many epochs ran."""
    converged: bool
    """Whether `tol` or `step_tol` stopped the run."""
    reason: str
    """Why it stopped, in words."""
    compiled: bool
    """Whether the steps went through the compiler."""
    why_eager: str = field(repr=False)
    """If they did not, what stood in the way."""
    validation_losses: list[float] = field(repr=False)
    """The loss on the validation data after each epoch."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss curves on Matplotlib axes, and return the axes."""
        from ..viz.plots import plot_losses

        return plot_losses(self, ax)


def fit(
    loss_fn: Callable[..., Value],
    optimizer: Optimizer,
    data: Any = None,
    *,
    epochs: int = 100,
    batch_size: int | None = None,
    tol: float | None = None,
    step_tol: float | None = None,
    seed: int | None = None,
    callback: Callable[[int, float], Any] | None = None,
    progress: bool | None = None,
    jit: bool | None = None,
    schedule: Schedule | None = None,
    validation: Any = None,
    patience: int | None = None,
    model: Module | None = None,
) -> FitResult:
    """Minimise `loss_fn(*batch)`, or `loss_fn()` if there is no data.

    Args:
        loss_fn: Gives a scalar Value for a batch of NumPy arrays.
        optimizer: Holds the parameters.
        data: A tuple of columns with equally many rows: arrays, lists, or pandas or Polars data.
        epochs: The most passes to make over the data.
        batch_size: Rows for each step. The default is the optimizer's.
        tol: Stop once an epoch's loss differs from the one before by less than this.
        step_tol: Stop once no parameter moves by as much in an epoch.
        seed: Fixes the shuffles, which otherwise follow `mg.seed`.
        callback: Called as `callback(epoch, loss)` after each epoch. It stops the run with True.
        progress: Whether to show a bar. By default, only on long interactive runs.
        jit: True compiles or raises, and False never compiles. The default compiles if it can.
        schedule: Stepped after each epoch.
        validation: Held-out data, whose loss is taken after each epoch.
        patience: Stop after this many epochs with no better validation loss. However the run
            ends, the best weights are then restored.
        model: Put in eval mode for validation. Its buffers are restored with the weights.

    >>> slope = Value(0.0)
    >>> def ssr(x, y):
    ...     return ((y - slope * x) ** 2).sum()
    >>> result = mg.fit(ssr, mg.optim.GD([slope], lr=0.05), data=([1, 2], [3, 6]), tol=1e-12)
    >>> round(slope.data, 4), result.converged
    (3.0, True)
    """
    _check(loss_fn, optimizer, epochs, tol, step_tol, patience, validation)
    columns = () if data is None else read_columns(data)
    buffers = (
        [buffer for buffer in model.buffers() if isinstance(buffer, Value)]
        if model is not None
        else []
    )
    values = optimizer.params + buffers
    held_out = (
        None if validation is None else Validation(validation, loss_fn, model, values, patience)
    )
    steps = Steps.of(loss_fn, optimizer, jit is True, step_tol is not None)
    run = _Run(steps, optimizer, values, columns, batch_size, seed, jit)
    limits = float(tol or 0), float(step_tol or 0)

    reason, converged = "", False
    with _bar(progress, epochs) as bar, switched(recording, True):
        while not reason and len(run.losses) < epochs:
            done = len(run.losses)
            run.advance(1 if callback or schedule or held_out else epochs - done, limits)
            flat, still = rules_met(run.losses[-1], run.previous, run.moved, *limits)
            if converged := bool(flat or still):
                reason = "converged: " + (
                    f"the loss changed by less than tol={tol}"
                    if flat
                    else f"no parameter moved by step_tol={step_tol}"
                )
            if held_out:
                held_out.measure()
                if held_out.out_of_patience and not reason:
                    reason = f"stopped early: no better validation loss for {patience} epochs"
            if schedule:
                schedule.step()
            if callback and callback(done, run.losses[-1]) in (True,) and not reason:
                reason = "stopped by the callback"
            if bar is not None:
                bar.set_postfix_str(f"loss {run.losses[-1]:.6g}", refresh=False)
                bar.update(len(run.losses) - done)

    losses, reason = run.losses, reason or f"ran out of epochs after {epochs}"
    if held_out and held_out.best:
        held_out.best.restore()
        reason += f"; the weights are those of epoch {held_out.best_epoch}"
    if losses and losses[-1] > losses[0]:
        reason += f"; the loss grew from {losses[0]:.6g} to {losses[-1]:.6g}, so try a lower rate"
    why_eager = run.runner.why_eager
    return FitResult(
        losses,
        len(losses),
        converged,
        reason,
        not why_eager,
        why_eager,
        held_out.losses if held_out else [],
    )


class _Run:
    """Makes epochs, and sees that they leave the parameters finite."""

    def __init__(
        self,
        steps: Steps,
        optimizer: Optimizer,
        values: list[Value],
        columns: Columns,
        batch_size: int | None,
        seed: int | None,
        jit: bool | None,
    ) -> None:
        self.steps, self.optimizer, self.values, self.columns = steps, optimizer, values, columns
        self.rows = len(columns[0]) if columns else 1
        if batch_size is not None:
            check_count(1, batch_size=batch_size)
        self.batch_size = min(batch_size or optimizer.batch_size or self.rows, self.rows)
        self.orders = shuffles(self.rows, seed) if self.batch_size < self.rows else None
        self.runner = Runner(steps.on_next_batch if self.orders else steps.on_all_rows, jit)
        self.losses: list[float] = []
        self.moved = math.inf
        self.one_at_a_time = False
        steps.previous._data, steps.moved._data = np.float64(math.nan), np.float64(math.inf)

    @property
    def previous(self) -> float:
        return self.losses[-2] if len(self.losses) > 1 else math.nan

    def advance(self, most: int, limits: tuple[float, float]) -> None:
        """Make at least one epoch, and at most this many."""
        params = self.optimizer.params
        start = Snapshot([*self.values, self.steps.previous], self.optimizer.state)
        try:
            with np.errstate(all="ignore"):  # an overflow is reported below, and better
                new = self._shuffled_epoch() if self.orders else self._whole_epochs(most, limits)
        except NonFinite:
            start.restore()
            raise self._error("the loss is") from None
        except KeyboardInterrupt:
            if not all_finite(params):
                start.restore()
            raise
        if not all_finite(params) and all(
            np.isfinite(data).all() for data in start.data[: len(params)]
        ):
            start.restore()
            if len(new) == 1:
                raise self._error("a gradient or a parameter is")
            self.one_at_a_time = True  # go over the same ground again, to find the epoch
            return self.advance(most, limits)
        self.losses += new
        if limits[1]:
            self.moved = largest_move(start.data, params) if self.orders else self.steps.moved._data

    def _whole_epochs(self, most: int, limits: tuple[float, float]) -> list[float]:
        log = np.empty(1 if self.one_at_a_time else min(most, self.runner.burst))
        count, _ = self.runner.run(log, *limits, *self.columns)
        return log[:count].tolist()

    def _shuffled_epoch(self) -> list[float]:
        assert self.orders is not None
        order, total = next(self.orders), 0.0
        cut = self.rows - self.rows % self.batch_size
        for rows in (order[:cut].reshape(-1, self.batch_size), order[None, cut:]):
            if rows.size:
                log, done = np.empty(len(rows)), 0
                self.steps.turn._data = 0.0
                while done < len(rows):
                    done += self.runner.run(log[done:], rows, *self.columns)[0]
                total += float(log.sum()) * (rows.shape[1] / self.rows)
        return [total]

    def _error(self, what: str) -> Exception:
        epoch = len(self.losses)
        if not epoch and (where := first_non_finite(self.columns)):
            return ValueError(f"the data holds {where}: drop the row, or fill it in")
        remedy = "Lower the rate, or scale the data."
        if not epoch and not (self.orders and self.steps.turn._data):
            remedy = (
                "That is before any update: check the starting values, and look in the loss for a "
                "log or a root at zero or below, or a division by zero."
            )
        return DivergenceError(
            f"{what} not finite at epoch {epoch}, with lr={self.optimizer.lr}. {remedy}"
        )


def _check(
    loss_fn: Any,
    optimizer: Any,
    epochs: Any,
    tol: Any,
    step_tol: Any,
    patience: Any,
    validation: Any,
) -> None:
    if not callable(loss_fn):
        raise TypeError(
            f"fit needs a function that computes the loss, not a {type(loss_fn).__name__}"
        )
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"fit needs an optimizer, such as optim.GD(params, lr=0.01), not {optimizer!r}"
        )
    check_count(0, epochs=epochs)
    for name, limit in (("tol", tol), ("step_tol", step_tol)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be zero or more, not {limit!r}")
    if patience is not None:
        check_count(1, patience=patience)
        if validation is None:
            raise ValueError(
                "patience counts epochs on validation data: pass validation=(x, y) too"
            )


def _bar(progress: bool | None, epochs: int) -> Any:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        return nullcontext()
    from tqdm import tqdm

    return tqdm(total=epochs, unit="epoch", delay=0 if progress else SECONDS_BEFORE_A_BAR)
