"""`fit`: epochs of steps, until a rule says to stop."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..nn import Module
from ..optim import Optimizer, Schedule
from ..switches import recording, switched
from ..value import Value
from .data import check_count, read_columns
from .epochs import Epochs
from .steps import Steps, rules_met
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
    _check_parts(loss_fn, optimizer, callback, schedule)
    _check_limits(epochs, tol, step_tol, patience, validation)
    columns = () if data is None else read_columns(data)
    _check_arguments(loss_fn, len(columns))
    buffers = [] if model is None else model.buffers()
    values = optimizer.params + [buffer for buffer in buffers if isinstance(buffer, Value)]
    steps = Steps.of(loss_fn, optimizer, jit is True, step_tol is not None)
    run = Epochs(steps, optimizer, values, columns, batch_size, seed, jit)
    limits = float(tol or 0), float(step_tol or 0)
    held_out = None
    if validation is not None:
        held_out = Validation(validation, loss_fn, model, values, patience, bool(run.orders))
    acts_between_epochs = any(part is not None for part in (callback, schedule, held_out))

    reason, converged = "", False
    with _bar(progress, epochs) as bar, switched(recording, True):
        while not reason and len(run.losses) < epochs:
            done = len(run.losses)
            run.advance(1 if acts_between_epochs else epochs - done, limits)
            flat, still = rules_met(run.losses[-1], run.previous, run.moved, *limits)
            converged = bool(flat or still)
            if flat:
                reason = f"converged: the loss changed by less than tol={tol}"
            elif still:
                reason = f"converged: no parameter moved by step_tol={step_tol}"
            if held_out:
                held_out.measure()
                if held_out.out_of_patience and not reason:
                    reason = f"stopped early: no better validation loss for {patience} epochs"
            if schedule is not None:
                schedule.step()
            if callback is not None and _is_true(callback(done, run.losses[-1])):
                reason = reason or "stopped by the callback"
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
    checked = held_out.losses if held_out else []
    return FitResult(losses, len(losses), converged, reason, not why_eager, why_eager, checked)


def _is_true(answer: Any) -> bool:
    """A callback may give back anything in passing, such as the 1 that `write` does."""
    return answer is True or answer is np.True_


def _check_parts(loss_fn: Any, optimizer: Any, callback: Any, schedule: Any) -> None:
    if not callable(loss_fn):
        kind = type(loss_fn).__name__
        raise TypeError(f"fit needs a function that computes the loss, not a {kind}")
    if not isinstance(optimizer, Optimizer):
        example = "optim.GD(params, lr=0.01)"
        raise TypeError(f"fit needs an optimizer, such as {example}, not {optimizer!r}")
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of (epoch, loss), not {callback!r}")
    if not (schedule is None or hasattr(schedule, "step")):
        raise TypeError(f"schedule must be one such as optim.StepLR, not {schedule!r}")


def _check_arguments(loss_fn: Any, count: int) -> None:
    if not inspect.isfunction(getattr(loss_fn, "__func__", loss_fn)):
        return  # other callables need not have a signature
    signature = inspect.signature(loss_fn, follow_wrapped=False)
    try:
        signature.bind(*range(count))
    except TypeError:
        raise TypeError(
            f"the loss function takes {signature}, but the data has {count} columns. Each item of "
            "a tuple or a list is a column: pass (x, y), or (rows,) for one list of rows"
        ) from None


def _check_limits(epochs: Any, tol: Any, step_tol: Any, patience: Any, validation: Any) -> None:
    check_count(0, epochs=epochs)
    for name, limit in (("tol", tol), ("step_tol", step_tol)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be zero or more, not {limit!r}")
    if patience is not None:
        check_count(1, patience=patience)
        if validation is None:
            raise ValueError("patience counts epochs on validation data: pass validation=(x, y)")


def _bar(progress: bool | None, epochs: int) -> Any:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        return nullcontext()
    from tqdm import tqdm

    return tqdm(total=epochs, unit="epoch", delay=0 if progress else SECONDS_BEFORE_A_BAR)
