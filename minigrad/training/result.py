"""What `fit` gives back."""

from dataclasses import dataclass, field
from typing import Any

from .plots import plot_losses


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
    """Whether `tol`, `step_tol` or `LBFGS` itself stopped the run, and it is near a minimum."""
    reason: str
    """Why it stopped, in words."""
    compiled: bool
    """Whether the steps went through the compiler."""
    why_eager: str = field(repr=False)
    """If they did not, what stood in the way."""
    validation_losses: list[float] = field(repr=False)
    """The loss on the validation data after each epoch."""
    metrics: dict[str, list[float]] = field(default_factory=dict, repr=False)
    """Each metric's figure after each epoch, by name."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss curves and any metrics on Matplotlib axes, and return the axes."""
        return plot_losses(self, ax)
