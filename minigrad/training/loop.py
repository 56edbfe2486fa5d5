"""`fit`: epochs of steps, until a rule says to stop."""

import inspect
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.modes import recording, switched
from ..engine.value import Value
from ..jit.function import is_disabled
from ..nn import Module
from ..nn.module import on_call
from ..optim import LBFGS, Optimizer, Schedule
from .data import check_same_names, read_columns
from .epochs import Epochs
from .iterations import Iterations
from .metrics import Functions, Metrics, check_cycle, step_schedule
from .objective import sign_of
from .result import FitResult
from .steps import Steps, rules_met
from .validation import Validation
from .verdict import ConvergenceWarning, is_near_a_minimum, no_progress

SECONDS_BEFORE_SAYING_EAGER = 3
SECONDS_BEFORE_A_BAR = 2


def fit(
    loss_fn: Callable[..., Value],
    optimizer: Optimizer,
    data: Any = None,
    *,
    epochs: int | None = None,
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
    metrics: Functions | None = None,
    drop_last: bool = False,
) -> FitResult:
    """Minimise `loss_fn(*batch)`, or `loss_fn()` if there is no data.

    A run that stalls away from a minimum, or gets nowhere, gives a `ConvergenceWarning`.

    Args:
        loss_fn: Gives a scalar Value for a batch of NumPy arrays.
        optimizer: Holds the parameters.
        data: A tuple of columns with equally many rows: arrays, lists, or pandas or Polars data.
        epochs: The most passes to make over the data: by default 100, or 1,000 for `LBFGS`.
        batch_size: Rows for each step. The default is the optimizer's.
        tol: Stop once an epoch's loss differs from the one before by less than this.
        step_tol: Stop once no parameter moves by as much in an epoch.
        seed: Fixes the shuffles, which otherwise follow `mg.seed`.
        callback: Called as `callback(epoch, loss)` after each epoch. It stops the run with True.
        progress: Whether to show a bar. By default, only on long interactive runs.
        jit: True compiles or raises, and False never compiles. The default compiles where it pays.
        schedule: Stepped after each epoch.
        validation: Held-out data, whose loss is taken after each epoch.
        patience: Stop after this many epochs with no better validation loss. However the run
            ends, the best weights are then restored.
        model: A module to treat as one that the loss uses. Those that it does use are found.
        metrics: Functions by name, which take the same columns as the loss and give a number.
            Each is taken after each epoch, on the validation data or else the training data.
        drop_last: Leave out each epoch's short last batch.

    >>> slope = Value(0.0)
    >>> def ssr(x, y):
    ...     return ((y - slope * x) ** 2).sum()
    >>> result = mg.fit(ssr, mg.optim.GD([slope], lr=0.05), data=([1, 2], [3, 6]), tol=1e-12)
    >>> round(slope.data, 4), result.converged
    (3.0, True)
    """
    _check_parts(loss_fn, optimizer, callback, schedule)
    must_converge = epochs is None and isinstance(optimizer, LBFGS)
    epochs = optimizer.epochs if epochs is None else epochs
    _check_limits(epochs, tol, step_tol, patience, validation)
    columns = () if data is None else read_columns(data)
    _check_arguments(loss_fn, len(columns))
    steps = Steps.of(loss_fn, optimizer, jit is True, step_tol is not None)
    steps.look_in_loss(optimizer.params)
    if model is not None:
        steps.models.note(model)
    kind = Iterations if isinstance(optimizer, LBFGS) else Epochs
    run = kind(steps, optimizer, data, columns, batch_size, seed, jit, drop_last)
    check_cycle(schedule, epochs, run.rows / run.batch_size)
    limits = float(tol or 0), float(step_tol or 0)
    run.plan(2 if any(limits) else min(epochs, 5 * (patience or epochs)), epochs)
    held_out = None
    if validation is not None:
        check_same_names(data, validation)
        sign = sign_of(optimizer)
        measure = run.runner.aside(loss_fn)
        held_out = Validation(validation, measure, steps.models, optimizer.params, patience, sign)
    scores = Metrics(metrics, held_out.columns if held_out else columns, steps.models)
    acts_between_epochs = any(part is not None for part in (callback, schedule, held_out, metrics))
    say_eager_at = time.perf_counter() + SECONDS_BEFORE_SAYING_EAGER

    reason, converged = "", False
    try:
        with _bar(progress, epochs) as bar, switched(recording, True):
            while not reason and len(run.losses) < epochs:
                done = len(run.losses)
                with switched(on_call, steps.models.note):
                    run.advance(1 if acts_between_epochs else epochs - done, limits)
                    converged, reason = _judged(run, tol, step_tol)
                    if held_out:
                        held_out.measure()
                    scores.measure()
                if held_out and held_out.out_of_patience and not reason:
                    reason = f"stopped early: no better validation loss for {patience} epochs"
                step_schedule(schedule, (held_out or run).losses[-1])
                if callback is not None and _is_true(callback(done, run.losses[-1])):
                    reason = reason or "stopped by the callback"
                if bar is not None:
                    bar.set_postfix_str(
                        f"loss {run.losses[-1]:.6g}{scores.latest()}", refresh=False
                    )
                    bar.update(len(run.losses) - done)
                if jit is None and time.perf_counter() > say_eager_at and not is_disabled():
                    say_eager_at = np.inf
                    _say_why_eager(run.runner.obstacle())
            faults = [held_out.fault() if held_out else "", "" if converged else no_progress(run)]
        if held_out:
            held_out.restore_best()
    except BaseException:  # Ctrl-C too, even if it came as the weights were being restored
        if held_out:
            held_out.restore_best()
        raise
    finally:
        steps.models.rollback = None

    if must_converge and not reason:
        faults.append("the loss is still falling: give more epochs, or check that it has a minimum")
    reason = reason or f"ran out of epochs after {epochs}"
    if held_out and held_out.best:
        reason += f"; the weights are those of epoch {held_out.best_epoch}"
    reason = "; ".join(filter(None, [reason, *faults]))
    if any(faults) or reason.startswith("stalled"):
        warnings.warn(reason, ConvergenceWarning, stacklevel=2)
    losses, obstacle = run.losses, run.runner.obstacle()
    checked = held_out.losses if held_out else []
    return FitResult(losses, len(losses), converged, reason, obstacle, checked, scores.history)


def _judged(run: Epochs, tol: float | None, step_tol: float | None) -> tuple[bool, str]:
    """Whether the run has converged, and if a tolerance stops it, the reason."""
    flat, still = rules_met(run.losses[-1], run.previous, run.moved, tol or 0, step_tol or 0)
    rule = f"the loss changed by less than {tol=}" if flat else f"no parameter moved by {step_tol=}"
    if isinstance(run, Iterations):
        return run.judged(rule if flat or still else "", tol if flat else None)
    if not (flat or still):
        return False, ""
    if is_near_a_minimum(run, tol if flat else None):
        return True, f"converged: {rule}"
    rate = run.optimizer.lr
    remedy = f"Standardise the data, or try a smaller tolerance or another rate than lr={rate:.3g}"
    if run.orders:
        remedy += f", or a larger batch_size than {run.batch_size}"
    return False, f"stalled: {rule}, but it can still fall. {remedy}. optim.LBFGS needs no rate"


def _say_why_eager(obstacle: str | Callable[[], str]) -> None:
    if why := obstacle() if callable(obstacle) else obstacle:
        message = f"fit is running eagerly, which is slower (jit=False hides this): {why}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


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
    whole("epochs", epochs, 0)
    for name, limit in (("tol", tol), ("step_tol", step_tol)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be zero or more, not {limit!r}")
    if patience is not None:
        whole("patience", patience)
        if validation is None:
            raise ValueError("patience counts epochs on validation data: pass validation=(x, y)")


def _bar(progress: bool | None, epochs: int) -> Any:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        return nullcontext()
    from tqdm import tqdm

    return tqdm(total=epochs, unit="epoch", delay=0 if progress else SECONDS_BEFORE_A_BAR)
