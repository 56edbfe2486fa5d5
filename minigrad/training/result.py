"""What `fit` gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .plots import plot_losses


@dataclass(repr=False)
class FitResult:
    """How a run of `fit` went.

    >>> w = Value(0.0)
    >>> result = mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=0.25), epochs=3)
    >>> result.losses, result.epochs, result.converged
    ([1.0, 0.25, 0.0625], 3, False)
    """

    _losses: Sequence[float]
    epochs: int
    """How many epochs ran."""
    converged: bool
    """Whether `tol`, `step_tol` or `LBFGS` itself stopped the run, and it is at a minimum."""
    reason: str
    """Why it stopped, in words."""
    _obstacle: str | Callable[[], str] = field(compare=False)
    validation_losses: list[float]
    """The loss on the validation data after each epoch."""
    metrics: dict[str, list[float]] = field(default_factory=dict)
    """Each metric's figure after each epoch, by name."""
    path: list[np.ndarray] | None = field(default=None, compare=False)
    """With `keep_path`, an array for each parameter: its start, and where each step left it."""

    @cached_property
    def losses(self) -> list[float]:
        """Each epoch's loss, taken before each update. Totals add up, and means are averaged."""
        return list(self._losses)

    @property
    def why_eager(self) -> str:
        """What stood in the way of compiling, if anything did."""
        if callable(self._obstacle):  # the run was too short to try, and trying takes time
            self._obstacle = self._obstacle()
        return self._obstacle

    @property
    def compiled(self) -> bool:
        """Whether nothing did. A run too short to gain from compiling still ran eagerly."""
        return not self.why_eager

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_obstacle": self.why_eager}

    def __repr__(self) -> str:
        names = "epochs", "converged", "reason", "compiled"
        return f"FitResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss curves and any metrics on Matplotlib axes, and return the axes."""
        return plot_losses(self, ax)
