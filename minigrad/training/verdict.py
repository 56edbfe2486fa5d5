"""What a run may claim: that it converged, that it stalled, or that it got nowhere."""

import math

import numpy as np

from .epochs import Epochs
from .objective import Objective, sign_of
from .search import can_fall

# A little under 1% and 1,000 times `tol`, since the search may miss part of the fall.
SHARE, TIMES_TOL = 0.008, 800
_MANY_STEPS = 16  # in an epoch, whose average then says little about how the run began


class ConvergenceWarning(UserWarning):
    """A run of `fit` stalled away from a minimum, or ended no better than it began.

    >>> import warnings
    >>> w = Value(0.0)
    >>> with warnings.catch_warnings(action="ignore", category=mg.ConvergenceWarning):
    ...     mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=1e-9), tol=1e-6).reason
    'stalled: the loss changed by less than tol=1e-06, but it can still fall...'
    """

    __module__ = "minigrad"


def is_near_a_minimum(run: Epochs, tol: float | None) -> bool:
    """Whether a short search finds no loss that is much lower. It changes nothing."""
    objective, losses = Objective(run), run.losses
    epsilon = max([float(np.finfo(param.dtype).eps) for param in objective.params], default=0)
    with objective.tried() as here:
        if here.level == math.inf:
            return False
        # A summed loss grows with its batch, so the run's figures are scaled to match.
        growth = math.ceil(run.rows / run.batch_size) / len(objective.batches)
        units = growth if abs(here.level) > math.sqrt(growth) * abs(losses[-1]) else 1
        first, last = (objective.sign * units * loss for loss in (losses[0], losses[-1]))
        change = max(abs(last - here.level), units * np.ptp(losses[-2:]))
        change = change if tol is None else units * tol
        blank = abs(objective(0 * here.place).level - here.level)  # how far it is from all zeros
        blank = blank if blank < math.inf else 0.0
        # Where the least loss is about 0, a share of it says nothing. Then the rest of the way
        # must be small beside the last steps and beside the way come, or be lost in rounding.
        rest = min(TIMES_TOL * change, SHARE * max(first - here.level, blank))
        amount = max(SHARE * abs(here.level), rest, (100 * epsilon) ** 2 * blank, 1e-300)
        return not can_fall(objective, here, amount)


def no_progress(run: Epochs) -> str:
    """In words, if the run ended no better than it began."""
    if not run.losses:
        return ""
    sign = sign_of(run.optimizer)
    began, ended, first = (sign * x for x in (run.losses[0], run.losses[-1], run.first_batch_loss))
    origin = run.steps.first_loss = max(run.steps.first_loss, began, first)
    left_off, run.steps.last_loss = run.steps.last_loss, ended
    if ended < began or len(run.losses) == 1:
        if run.rows < _MANY_STEPS * run.batch_size or ended < first - abs(first) / 2:
            return ""
        if run.is_resumed and ended < left_off + abs(left_off) / 2:  # measuring costs two epochs
            return ""
        began, ended = _measured_ends(run)
    # A run that carries on from an earlier one may do no more than hold its ground.
    holds_ground = run.is_resumed and ended < min(began + abs(began), (began + origin) / 2)
    if not ended >= began or holds_ground:
        return ""
    settings = f"with lr={run.optimizer.lr:.3g} and batch_size={run.batch_size}"
    if ended == began:
        return f"the loss stayed at {sign * ended:.6g} {settings}: check the rate and the gradients"
    course = f"{'grew' if sign > 0 else 'fell'} from {sign * began:.6g} to {sign * ended:.6g}"
    return f"the loss {course} {settings}, so try a lower rate" + " or a larger batch" * bool(
        run.orders
    )


def _measured_ends(run: Epochs) -> tuple[float, float]:
    """The loss on all the rows before the run and after it, in the units of the run's own."""
    objective = Objective(run, with_slopes=False)
    with objective.tried() as here:
        units = abs(np.divide(run.losses[-1], here.level)) if here.level else 1.0
        return units * objective(objective.place_in(run.origin)).level, units * here.level
