"""What `fit` gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .plots import plot_losses
from .uncertainty import ROOTS, Estimates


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
    _estimates: Estimates | None = field(default=None, compare=False)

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

    def covariance(self, of: Literal["likelihood", "total", "squares"]) -> np.ndarray:
        """The covariance of the estimates, as one matrix over the parameters' entries in order.

        `of` says what the loss is: a negative log-`"likelihood"`, or `"squares"` of residuals
        whose variance is to be estimated. A likelihood must plainly be a total or a mean, unless
        `"total"` says which it is. It raises unless the fit converged, inside its bounds, to
        parameters that the data determine.

        >>> mean = Value(0.0)
        >>> result = mg.fit(lambda y: ((y - mean) ** 2).sum(), mg.optim.LBFGS([mean]), [1, 5])
        >>> result.covariance("squares").round(9)
        array([[4.]])
        """
        if of not in ROOTS:
            raise ValueError(f'say what the loss is, with of="likelihood" or "squares", not {of!r}')
        if not self.converged:
            raise RuntimeError(
                "standard errors need a fit that has converged, as one by optim.LBFGS should. "
                f"This one has not ({self.reason})"
            )
        if self._estimates is None:
            raise RuntimeError("a copied or pickled result has no loss: ask the original for this")
        return self._estimates.covariance(of)

    def errors(self, of: Literal["likelihood", "total", "squares"]) -> list[Any]:
        """The standard errors from `covariance`: a number or an array for each parameter.

        >>> rate = Value(1.0)
        >>> def cost(counts):
        ...     return (rate - counts * mg.log(rate)).mean()
        >>> (error,) = mg.fit(cost, mg.optim.LBFGS([rate]), [3, 5, 2, 6]).errors("likelihood")
        >>> round(rate.data, 6), round(error, 6)
        (4.0, 1.0)
        """
        errors = np.sqrt(self.covariance(of).diagonal())
        assert self._estimates is not None
        params = self._estimates.params
        parts = np.split(errors, np.cumsum([param.size for param in params]))
        return [x.reshape(p.shape) if p.shape else x.item() for p, x in zip(params, parts)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_obstacle": self.why_eager, "_estimates": None}

    def __repr__(self) -> str:
        names = "epochs", "converged", "reason", "compiled"
        return f"FitResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss curves and any metrics on Matplotlib axes, and return the axes."""
        return plot_losses(self, ax)
