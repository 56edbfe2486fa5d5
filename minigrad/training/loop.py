"""`fit`: epochs of steps, until a rule says to stop."""

import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from ..core.advice import explaining_fit
from ..core.modes import recording, switched
from ..engine.value import Value
from ..jit.function import is_disabled
from ..nn import Module
from ..nn.module import on_call
from ..optim import LBFGS, Optimizer, Schedule
from .data import check_same_names, read_columns
from .epochs import Epochs
from .iterations import Iterations
from .metrics import Functions, Metrics, check_cycle, step_schedule, unfinished_cycle
from .mistakes import check_arguments, check_limits, check_mode, check_parts, explaining_columns
from .objective import sign_of
from .result import FitResult
from .snapshot import Snapshot
from .steps import Steps, rules_met
from .validation import Validation
from .verdict import ConvergenceWarning, Stop, Verdict, judged, no_progress

SECONDS_BEFORE_SAYING_EAGER = 3
SECONDS_BEFORE_A_BAR = 2


@explaining_fit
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

    A run that stalls, or ends far worse than it began, gives a `ConvergenceWarning`.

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
    check_parts(loss_fn, optimizer, callback, schedule)
    must_converge = epochs is None and isinstance(optimizer, LBFGS)
    epochs = optimizer.epochs if epochs is None else epochs
    check_limits(epochs, tol, step_tol, patience, validation)
    columns = () if data is None else read_columns(data)
    check_arguments(loss_fn, len(columns))
    steps = Steps.of(loss_fn, optimizer, jit is True, step_tol is not None)
    steps.look_in_loss(optimizer.params)
    if model is not None:
        steps.models.note(model)
    kind = Iterations if isinstance(optimizer, LBFGS) else Epochs
    run = kind(steps, optimizer, data, columns, batch_size, seed, jit, drop_last)
    check_cycle(schedule)
    check_mode(steps.models, optimizer)
    limits = float(tol or 0), float(step_tol or 0)
    run.plan(2 if any(limits) else min(epochs, 5 * (patience or epochs)), epochs)
    held_out = None
    if validation is not None:
        check_same_names(data, validation)
        sign = sign_of(optimizer)
        measure = (steps.models.has_loops and run.runner.compiled(steps.loss)) or loss_fn
        held_out = Validation(validation, measure, steps.models, optimizer.params, patience, sign)
    scores = Metrics(metrics, held_out.columns if held_out else columns, steps.models)
    acts_between_epochs = any(part is not None for part in (callback, schedule, held_out, metrics))
    say_eager_at = time.perf_counter() + SECONDS_BEFORE_SAYING_EAGER

    ending, verdict = "", Verdict("")
    is_steered = not optimizer._is_ours()
    try:
        with _bar(progress, epochs) as bar, switched(recording, True), explaining_columns(data):
            while not (ending or verdict.reason) and len(run.losses) < epochs:
                done = len(run.losses)
                with switched(on_call, steps.models.note):
                    run.advance(1 if acts_between_epochs else epochs - done, limits)
                    stop, verdict = _stopped(run, tol, step_tol, is_steered)
                    if held_out:
                        held_out.measure()
                    scores.measure()
                if held_out and held_out.out_of_patience:
                    ending = f"stopped early: no better validation loss for {patience} epochs"
                step_schedule(schedule, (held_out or run).losses[-1])
                if callback is not None:
                    before = Snapshot(optimizer.params if stop or any(limits) else ())
                    if _is_true(callback(done, run.losses[-1])):
                        ending = ending or "stopped by the callback"
                    if before.is_stale():
                        is_steered = True
                        verdict = judged(run, stop, is_steered) if stop else verdict
                if bar is not None:
                    bar.set_postfix_str(
                        f"loss {run.losses[-1]:.6g}{scores.latest()}", refresh=False
                    )
                    bar.update(len(run.losses) - done)
                if jit is None and time.perf_counter() > say_eager_at and not is_disabled():
                    say_eager_at = np.inf
                    _say_why_eager(run.runner.obstacle())
            if held_out and held_out.best:
                held_out.restore_best()
                if stop and held_out.best_epoch < len(run.losses) - 1:  # it judged other weights
                    verdict = _after_going_back(run, stop)
            remarks = [Verdict(held_out.fault(), warns=True)] if held_out else []
            remarks += [] if verdict.converged else [no_progress(run)]
    except BaseException:  # Ctrl-C too, even if it came as the weights were being restored
        if held_out:
            held_out.restore_best()
        raise
    finally:
        steps.models.rollback = None

    if not (verdict.reason or ending):
        ending = f"ran out of epochs after {epochs}"
        remarks.append(Verdict(unfinished_cycle(schedule)))
        if must_converge:
            remedy = "give more epochs, or check that it has a minimum"
            remarks.append(Verdict(f"the loss is still falling: {remedy}", warns=True))
    if held_out and held_out.best:
        remarks.insert(0, Verdict(f"the weights are those of epoch {held_out.best_epoch}"))
    said = [
        each for each in (verdict if verdict.reason else Verdict(ending), *remarks) if each.reason
    ]
    reason = "; ".join(each.reason for each in said)
    if any(each.warns for each in said):
        warnings.warn(reason, ConvergenceWarning, stacklevel=3)
    losses, obstacle = run.losses, run.runner.obstacle()
    checked = held_out.losses if held_out else []
    return FitResult(
        losses, len(losses), verdict.converged, reason, obstacle, checked, scores.history
    )


def _stopped(
    run: Epochs, tol: float | None, step_tol: float | None, is_steered: bool
) -> tuple[Stop | None, Verdict]:
    """The rule that stops the run after this epoch, if any does, and the verdict."""
    flat, still = rules_met(run.losses[-1], run.previous, run.moved, tol or 0, step_tol or 0)
    objective = None
    if isinstance(run, Iterations) and (ending := run.ending()):
        stop, objective = Stop("no step lowers the loss", is_at_an_edge=ending[0]), ending[1]
    elif flat:
        stop = Stop(f"the loss changed by less than {tol=}", tol=tol or 0)
    elif still:
        stop = Stop(f"no parameter moved by {step_tol=}", step_tol=step_tol or 0)
    else:
        return None, Verdict("")
    return stop, judged(run, stop, is_steered, objective)


def _after_going_back(run: Epochs, stop: Stop) -> Verdict:
    """To end short of the minimum is what `patience` is for, so that is no fault."""
    verdict = judged(run, stop, False)
    return verdict if verdict.converged else Verdict(f"stopped: {stop.rule}")


def _say_why_eager(obstacle: str | Callable[[], str]) -> None:
    if why := obstacle() if callable(obstacle) else obstacle:
        message = f"fit is running eagerly, which is slower (jit=False hides this): {why}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _is_true(answer: Any) -> bool:
    """A callback may give back anything in passing, such as the 1 that `write` does."""
    return answer is True or answer is np.True_


def _bar(progress: bool | None, epochs: int) -> Any:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        return nullcontext()
    from tqdm import tqdm

    return tqdm(total=epochs, unit="epoch", delay=0 if progress else SECONDS_BEFORE_A_BAR)
