"""`fit`: epochs of steps, until a rule says to stop.

`fit` asks `Epochs` for some epochs, which has the `Runner` repeat one of the `Steps`. Between
epochs come the `Monitor`, the schedule and the callback, and at the end the verdict.
"""

import math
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
from ..optim import LBFGS, OneCycleLR, Optimizer, ReduceLROnPlateau, Schedule
from .data import Batching, explaining_columns
from .epochs import Epochs
from .iterations import Iterations
from .mistakes import check_arguments, check_limits, check_mode, check_parts
from .models import Backup
from .monitor import Metrics, Monitor
from .result import FitResult
from .steps import Steps
from .uncertainty import Estimates
from .verdict import ConvergenceWarning, Verdict, judged, no_progress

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
    metrics: Metrics | None = None,
    drop_last: bool = False,
    keep_path: bool = False,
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
        metrics: Metrics by name, which take the same columns as the loss and give a number.
            Each is taken after each epoch, on the validation data or else the training data.
        drop_last: Leave out each epoch's short last batch.
        keep_path: Keep the parameters at the start and after every step, as `result.path`.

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
    batch_size = optimizer.batch_size if batch_size is None else batch_size
    batching = Batching(data, batch_size, seed, drop_last)
    check_arguments(loss_fn, len(batching.columns))
    steps = Steps.of(loss_fn, optimizer, jit is True, step_tol is not None, bool(keep_path))
    if model is not None:
        steps.models.note(model)
    check_mode(steps.models, optimizer)
    sure_epochs = 2 if tol or step_tol else min(epochs, 5 * (patience or epochs))
    kind = Iterations if isinstance(optimizer, LBFGS) else Epochs
    run = kind(steps, batching, jit, (tol or 0, step_tol or 0), (sure_epochs, epochs), keep_path)
    monitor = Monitor(run, validation, patience, metrics)
    with _bar(progress, epochs) as bar, switched(recording, True), explaining_columns(data):
        try:
            verdict = _train(run, monitor, epochs, schedule, callback, bar, jit is None)
        except BaseException:  # Ctrl-C too, even if it came as the weights were to be restored
            monitor.restore_best()
            raise
        said = [verdict or Verdict(f"ran out of epochs after {epochs}")]
        if monitor.best:
            said.append(Verdict(f"the weights are those of epoch {monitor.best_epoch}"))
        if fault := monitor.fault():
            said.append(Verdict(fault, warns=True))
        if not said[0].converged and (remark := no_progress(run)):
            said.append(remark)
    if verdict is None and isinstance(schedule, OneCycleLR):  # which may have counted batches
        if (made := int(schedule.state["count"])) < (total := schedule.total_steps):
            said.append(Verdict(f"the cycle has made {made} of its {total} steps, one an epoch"))
    if verdict is None and must_converge:
        remedy = "give more epochs, or check that it has a minimum"
        said.append(Verdict(f"the loss is still falling: {remedy}", warns=True))
    run.runner.end(len(run.losses) * len(batching.starts))
    reason = "; ".join(each.reason for each in said)
    if any(each.warns for each in said):
        warnings.warn(reason, ConvergenceWarning, stacklevel=3)
    obstacle = run.runner.why_eager or (run.runner.obstacle if run.runner.untried else "")
    outcome = len(run.losses), said[0].converged, reason, obstacle
    path = run.path.by_parameter() if run.path else None
    stop = run.stop() if said[0].converged else None
    estimates = Estimates(run, stop) if stop else None
    return FitResult(run.losses, *outcome, monitor.losses, monitor.figures, path, estimates)


def _train(
    run: Epochs, monitor: Monitor, epochs: int, schedule: Any, callback: Any, bar: Any, warns: bool
) -> Verdict | None:
    """Make the epochs, and say why they ended early if they did. It `warns` of a long eager run."""
    parts = callback, schedule, monitor.validation, monitor.metrics or None
    acts_between_epochs = any(part is not None for part in parts)
    say_eager_at = time.perf_counter() + SECONDS_BEFORE_SAYING_EAGER if warns else math.inf
    is_steered = not run.optimizer._is_ours()  # whether more than the gradient moves it
    verdict, stop = None, None
    while verdict is None and (done := len(run.losses)) < epochs:
        with switched(on_call, run.models.note):
            run.advance(1 if acts_between_epochs else epochs - done)
            if stop := run.stop():
                verdict = judged(run, stop, is_steered)
            monitor.measure()
        if monitor.epochs_since_best == monitor.patience:
            ending = f"stopped early: no better validation loss for {monitor.patience} epochs"
            verdict = verdict or Verdict(ending)
        if isinstance(schedule, ReduceLROnPlateau):
            schedule.step((monitor.losses or run.losses)[-1])
        elif schedule is not None:
            schedule.step()
        if callback is not None:
            before = Backup(run.optimizer.params if stop or any(run.limits) else ())
            answer = callback(done, run.losses[-1])
            if answer is True or answer is np.True_:  # and not the 1 that `write` gives
                verdict = verdict or Verdict("stopped by the callback")
            if not all([np.array_equal(x.snapshot(), old) for x, old in before.data.items()]):
                is_steered = True
                verdict = judged(run, stop, is_steered, afresh=True) if stop else verdict
        if bar is not None:
            figures = "".join(f", {name} {each[-1]:.4g}" for name, each in monitor.figures.items())
            bar.set_postfix_str(f"loss {run.losses[-1]:.6g}{figures}", refresh=False)
            bar.update(len(run.losses) - done)
        if time.perf_counter() > say_eager_at and not is_disabled():
            say_eager_at = math.inf
            if why := run.runner.obstacle():
                message = f"fit is running eagerly, which is slower (jit=False hides this): {why}"
                warnings.warn(message, RuntimeWarning, stacklevel=4)
    monitor.restore_best()
    if stop and monitor.best and monitor.epochs_since_best:  # the verdict was on other weights
        # To end short of the minimum is what `patience` is for, so that is no fault.
        verdict = judged(run, stop, False, afresh=True)
        return verdict if verdict.converged else Verdict(f"stopped: {stop.rule}")
    return verdict


def _bar(progress: bool | None, epochs: int) -> Any:
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress is None else progress):
        return nullcontext()
    from tqdm import tqdm

    return tqdm(total=epochs, unit="epoch", delay=0 if progress else SECONDS_BEFORE_A_BAR)
