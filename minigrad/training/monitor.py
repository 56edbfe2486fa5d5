"""What is measured after each epoch: the loss on held-out rows, and the user's metrics."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import random
from ..core.modes import no_grad, switched
from ..engine.value import Value
from .data import check_same_columns, first_non_finite, read_columns
from .epochs import Epochs
from .models import Backup
from .steps import scalar_of

Metrics = Mapping[str, Callable[..., Any]]


class Monitor:
    """Keeps those figures, and with `patience`, the weights of the best epoch."""

    def __init__(self, run: Epochs, validation: Any, patience: int | None, metrics: Any) -> None:
        self.run, self.validation, self.patience = run, validation, patience
        self.columns = run.batching.columns
        if validation is not None:
            check_same_columns(run.batching.data, validation)
            self.columns = read_columns(validation, "validation")
        self.metrics = {} if metrics is None else metrics
        if not (isinstance(self.metrics, Mapping) and all(map(callable, self.metrics.values()))):
            raise TypeError(
                f'metrics must be a dict of functions, such as {{"accuracy": f}}, not {metrics!r}'
            )
        self.losses: list[float] = []
        self.figures: dict[str, list[float]] = {name: [] for name in self.metrics}
        self.best_epoch, self.best_loss = -1, math.inf
        self.best: Backup | None = None
        native = run.runner.native(run.steps.loss) if run.models.has_loops else None
        self.loss_fn = native or run.steps.loss_fn

    def measure(self) -> None:
        if self.validation is not None:
            self._validate()
        if self.metrics:
            draws = random.Stream(random.stream.get().words)  # a copy, to leave the run's alone
            with self.run.models.evaluating(), no_grad(), switched(random.stream, draws):
                for name, figures in self.figures.items():
                    figures.append(_one_number(name, self.metrics[name](*self.columns)))

    def _validate(self) -> None:
        # All the rows at once: a loss over parts cannot be put together without knowing its form.
        run = self.run
        with run.models.evaluating(), no_grad():
            loss = float(scalar_of(self.loss_fn(*self.columns)))
        if not math.isfinite(loss) and (where := first_non_finite(self.validation)):
            raise ValueError(f"the validation data holds {where}: drop the row, or fill it in")
        if run.sign * loss < self.best_loss:
            self.best = run.models.weights(run.optimizer.params) if self.patience else None
            self.best_epoch, self.best_loss = len(self.losses), run.sign * loss
        self.losses.append(loss)

    @property
    def epochs_since_best(self) -> int:
        return len(self.losses) - 1 - self.best_epoch

    def restore_best(self) -> None:
        if self.best:
            self.best.restore()

    def fault(self) -> str:
        """In words, if the last validation loss is not a number that can be compared."""
        if not self.losses or math.isfinite(self.losses[-1]):
            return ""
        finite = [epoch for epoch, loss in enumerate(self.losses) if math.isfinite(loss)]
        what = "NaN" if math.isnan(self.losses[-1]) else "infinite"
        return (
            f"the validation loss is {what} from epoch {max(finite, default=-1) + 1} on: look for "
            "rows that are outside the range of a log, a root or a division in the loss"
        )


def _one_number(name: str, figure: Any) -> float:
    figure = np.asarray(figure.data if isinstance(figure, Value) else figure)
    if figure.size != 1 or figure.dtype.kind not in "biuf":
        found = f"shape {figure.shape}" if figure.size != 1 else repr(figure.item())
        raise ValueError(
            f"the metric {name!r} must return one number, as from .mean(), not {found}"
        )
    return float(figure.item())
