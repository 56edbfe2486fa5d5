"""The loss on held-out rows, and early stopping."""

import math
from collections.abc import Callable
from typing import Any

from ..core.modes import no_grad
from ..engine.value import Value
from .data import first_non_finite, read_columns
from .models import Models
from .snapshot import Snapshot
from .steps import scalar_of


class Validation:
    def __init__(
        self,
        data: Any,
        loss_fn: Callable[..., Value],
        models: Models,
        params: list[Value],
        patience: int | None,
        sign: int,
    ) -> None:
        self.data, self.columns = data, read_columns(data, "validation")
        self.loss_fn, self.models, self.params = loss_fn, models, params
        self.patience, self.sign = patience, sign
        self.losses: list[float] = []
        self.best_epoch, self.best_loss = -1, math.inf
        self.best: Snapshot | None = None

    def measure(self) -> None:
        # All the rows at once: a loss over parts cannot be put together without knowing its form.
        with self.models.evaluating(), no_grad():
            loss = float(scalar_of(self.loss_fn(*self.columns)))
        if not math.isfinite(loss) and (where := first_non_finite(self.data)):
            raise ValueError(f"the validation data holds {where}: drop the row, or fill it in")
        if self.sign * loss < self.best_loss:
            self.best = self.models.weights(self.params) if self.patience else None
            self.best_epoch, self.best_loss = len(self.losses), self.sign * loss
        self.losses.append(loss)

    @property
    def out_of_patience(self) -> bool:
        return self.patience is not None and len(self.losses) - 1 - self.best_epoch >= self.patience

    def restore_best(self) -> None:
        if self.best:
            self.best.restore()

    def fault(self) -> str:
        """In words, if the last loss is not a number that can be compared."""
        if not self.losses or math.isfinite(self.losses[-1]):
            return ""
        finite = [epoch for epoch, loss in enumerate(self.losses) if math.isfinite(loss)]
        what = "NaN" if math.isnan(self.losses[-1]) else "infinite"
        return (
            f"the validation loss is {what} from epoch {max(finite, default=-1) + 1} on: look for "
            "rows that are outside the range of a log, a root or a division in the loss"
        )
