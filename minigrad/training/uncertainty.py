"""The covariance of a converged fit's estimates, from the shape of its loss at the minimum."""

import math
from typing import Any

import numpy as np

from ..core.modes import recording, switched
from ..engine.snapshot import Snapshot, borrowed
from ..optim.landscape import Landscape
from ..optim.principal import MOST_ENTRIES
from .epochs import Epochs, Stop
from .objective import Objective
from .reading import Reading
from .verdict import names_of, verdict_on


class Estimates:
    """Keeps the parameters that a run ended with, since they may be trained again."""

    def __init__(self, run: Epochs, stop: Stop) -> None:
        self.run, self.stop, self.numbers = run, stop, Snapshot(run.optimizer.params)
        self.params = list(run.optimizer.params)

    @np.errstate(all="ignore")
    def covariance(self, of: str) -> np.ndarray:
        with borrowed(self.params), switched(recording, True):
            self.numbers.put_back()
            objective = Objective(self.run)
            found = self._examined(objective)
            with objective.ready(len(objective.place)):
                root = ROOTS[of](objective, found)
        trained = set(objective.params)  # what is frozen has no spread
        columns = np.concatenate([np.full(x.size, x in trained) for x in self.params])
        whole = np.zeros((len(root), len(columns)))
        whole[:, columns] = root
        return whole.T @ whole

    def _examined(self, objective: Objective) -> Landscape:
        """The landscape from the whole Hessian, if it has one bottom, inside the bounds."""
        if objective.decay.any():
            raise ValueError("weight_decay is no part of the loss: write the penalty in the loss")
        if (size := len(objective.place)) ** 2 > MOST_ENTRIES:
            raise ValueError(f"{size} unknowns are too many for a covariance: freeze some")
        if (found := objective.examined(max(size, 100))) is None:
            raise ValueError("standard errors need a second derivative, which the loss lacks")
        low, high, place = objective.bounds.low, objective.bounds.high, objective.place
        if entries := np.flatnonzero((low < high) & ((place <= low) | (place >= high))).tolist():
            raise ValueError(
                f"{names_of(objective, entries)} ended on a bound, where standard errors do not "
                "hold: widen the bound, or fix the number there with bounds (x, x) and fit again"
            )
        if not (verdict := verdict_on(objective, self.stop, False)).converged:
            raise RuntimeError(
                "the estimates are no longer at a minimum, so the loss, its data or a variable "
                f"that it reads may have changed: fit again. It is now {verdict.reason}"
            )
        if found.level_ways is not None:
            shares = np.max(abs(found.level_ways) / found.units, axis=0)
            names = names_of(objective, np.flatnonzero(shares > shares.max() / 100).tolist())
            raise ValueError(
                f"the data do not determine {names}, which can change together and leave the loss "
                "as it is: drop a redundant column or parameter, or fix one with bounds (x, x)"
            )
        return found


# Each of these gives a matrix R for which the covariance is R.T @ R. To invert the Hessian itself
# would lose twice as many digits, which for a cubic in raw years is all of them.
def _of_total(objective: Objective, found: Landscape) -> np.ndarray:
    """The inverse of the Hessian."""
    ways = found.unit_ways
    # Along these the Hessian is nearly the identity, so taking it again corrects their rounding.
    return np.linalg.solve(np.linalg.cholesky(objective.bends(ways) @ ways.T), ways)


def _of_likelihood(objective: Objective, found: Landscape) -> np.ndarray:
    """The same, for the total of which the loss may be the mean."""
    run, root = objective.run, _of_total(objective, found)
    rows = np.arange(run.batching.rows)
    once, twice, fewer = (run.weighing.loss(x) for x in (rows, np.tile(rows, 2), rows[::2]))
    is_level = math.isclose(once, twice, rel_tol=1e-5) and fewer != once
    loss = objective.loss(run.batching.columns)
    return root / math.sqrt(Reading(loss, objective.params).terms_averaged(is_level))


def _of_squares(objective: Objective, found: Landscape) -> np.ndarray:
    """The residuals' variance times the inverse of J.T @ J, where J is their Jacobian."""
    loss, ways = objective.loss(objective.run.batching.columns), found.unit_ways
    residuals, weights, jacobian = Reading(loss, objective.params).residuals()
    if (spare := len(residuals) - len(ways)) < 1:
        raise ValueError(
            f"{len(residuals)} residuals leave nothing to measure the noise by, after {len(ways)} "
            "unknowns are fitted: use more rows"
        )
    triangle: Any = np.linalg.qr(np.sqrt(weights)[:, None] * jacobian @ ways.T, mode="r")
    return np.linalg.solve(triangle.T, ways) * math.sqrt(weights @ residuals**2 / spare)


ROOTS = {"likelihood": _of_likelihood, "total": _of_total, "squares": _of_squares}
