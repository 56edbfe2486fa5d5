"""The loss on held-out rows, and early stopping."""

import math
from collections.abc import Callable
from typing import Any

from ..nn import Module
from ..switches import no_grad
from ..value import Value
from .data import first_non_finite, read_columns
from .snapshot import Snapshot
from .steps import scalar_of

ROWS_AT_ONCE = 1024  # where training is in mini-batches, and so all the rows may not fit in memory


class Validation:
    def __init__(
        self,
        data: Any,
        loss_fn: Callable[..., Value],
        model: Module | None,
        values: list[Value],
        patience: int | None,
        in_batches: bool,
    ) -> None:
        self.columns = read_columns(data, "validation")
        self.batch_size = ROWS_AT_ONCE if in_batches else len(self.columns[0])
        self.loss_fn, self.values, self.patience = loss_fn, values, patience
        self.modules = model.modules() if model is not None else []
        self.losses: list[float] = []
        self.best_epoch, self.best_loss = -1, math.inf
        self.best: Snapshot | None = None

    def measure(self) -> None:
        loss = self._loss()
        if not math.isfinite(loss) and (where := first_non_finite(self.columns)):
            raise ValueError(f"the validation data holds {where}: drop the row, or fill it in")
        if loss < self.best_loss:
            self.best_epoch, self.best_loss = len(self.losses), loss
            self.best = Snapshot(self.values) if self.patience else None
        self.losses.append(loss)

    @property
    def out_of_patience(self) -> bool:
        return self.patience is not None and len(self.losses) - 1 - self.best_epoch >= self.patience

    def _loss(self) -> float:
        modes, rows, total = [module.training for module in self.modules], len(self.columns[0]), 0.0
        try:
            for module in self.modules:
                module.training = False
            for start in range(0, rows, self.batch_size):
                batch = [column[start : start + self.batch_size] for column in self.columns]
                with no_grad():
                    total += len(batch[0]) / rows * float(scalar_of(self.loss_fn(*batch)))
        finally:
            for module, mode in zip(self.modules, modes):
                module.training = mode
        return total
