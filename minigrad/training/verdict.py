"""What a run may claim: that it converged, that it stalled, or that it got nowhere."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..optim import LBFGS
from ..optim.landscape import Finding, Landscape
from .epochs import Epochs
from .objective import Objective, sign_of

_FEW_PRODUCTS, _MOST_PRODUCTS = 24, 100  # with the Hessian


class ConvergenceWarning(UserWarning):
    """A run of `fit` stopped away from a minimum, or ended far worse than it began.

    >>> import warnings
    >>> w = Value(0.0)
    >>> with warnings.catch_warnings(action="ignore", category=mg.ConvergenceWarning):
    ...     mg.fit(lambda: (w - 1) ** 2, mg.optim.GD([w], lr=1e-9), tol=1e-6).reason
    'stalled: the loss changed by less than tol=1e-06, but it can still fall by about 1...'
    """

    __module__ = "minigrad"


class Verdict(NamedTuple):
    reason: str
    converged: bool = False
    warns: bool = False


class Stop(NamedTuple):
    """The rule that stopped a run, and its tolerance. `LBFGS` may stop with neither."""

    rule: str
    tol: float = 0.0
    step_tol: float = 0.0
    is_at_an_edge: bool = False


@np.errstate(all="ignore")
def judged(
    run: Epochs, stop: Stop, is_steered: bool, objective: Objective | None = None
) -> Verdict:
    """The verdict on the parameters as they stand, where `objective` may have examined them.

    A run `is_steered` if something besides the gradient moves it, and may hold it on a slope.
    """
    if objective is None:
        objective = Objective(run)
        if len(objective.place) > _MOST_PRODUCTS:  # a small sample is enough to say no
            objective.examined(_FEW_PRODUCTS)
            if not (verdict := judged(run, stop, is_steered, objective)).converged:
                return verdict
        objective.examined(_MOST_PRODUCTS)
    found, is_lbfgs = objective.found, isinstance(run.optimizer, LBFGS)
    origin = objective.place_in(run.origin)

    def unclear(why: str, warns: bool = is_lbfgs) -> Verdict:
        return Verdict(f"stopped: {stop.rule}, but this may not be a minimum: {why}", False, warns)

    def stalled(why: str) -> Verdict:
        return Verdict(f"stalled: {stop.rule}, but {why}", False, True)

    if objective.is_random:
        return unclear("the loss draws random numbers")
    if found is None:
        return unclear("the loss has no second derivative to judge it by")
    is_negligible = functools.partial(
        _is_negligible, found, stop, origin, objective, run.losses[-1]
    )
    is_near = is_negligible(found.unseen)
    if found.finding is Finding.BOWL and is_near:
        has_come_far = found.size(found.place - origin) > found.size(found.step)
        is_resolved = found.fall > max(50 * stop.tol, 1e3 * objective.epsilon * abs(run.losses[-1]))
        if (
            stop.tol
            and is_resolved
            and not (has_come_far or found.is_within_rounding(origin, objective.epsilon, 1))
        ):
            # So it is near only beside the parameters' size, which depends on where 0 is.
            return unclear("it has not come half the way, so try a smaller tolerance", warns=False)
        return Verdict(f"converged: {stop.rule}", True)
    names = _names(run, objective, found.culprits)
    if found.finding is Finding.IDLE and is_near and not stop.is_at_an_edge:
        return stalled(
            f"the loss does not depend on {names} here. Start nearer to the data, or leave out "
            "what the loss does not use"
        )
    if stop.is_at_an_edge:
        return stalled(
            "the loss or its gradient is not finite just beyond these parameters. Give bounds "
            "strictly inside its range, and check that it has a minimum"
        )
    if is_steered:
        return unclear("a callback or the optimizer's own rule may hold it on a slope")
    may_be_near = found.fall == math.inf or is_negligible(1.0)
    if (found.finding is Finding.UNCLEAR and may_be_near) or (
        objective.has_kinks and not _falls_steadily(run)
    ):
        return unclear(
            "check that the loss has a minimum, and is smooth: it may have a kink here, "
            "or be too ill-conditioned to tell"
        )
    if found.finding is Finding.SADDLE and is_negligible(1.0):
        return stalled(
            "it can still fall, since it bends down as on a saddle. Start from other values, "
            "with no two alike" + ("" if is_lbfgs else ", or use optim.LBFGS")
        )
    if found.finding is Finding.RUNAWAY and (may_be_near or not objective.has_kinks):
        return stalled(
            f"it can still fall, ever more slowly, and {names} may be running away. Check that "
            "the loss has a minimum, start nearer to it, or add a penalty or a bound"
        )
    if may_be_near and found.finding is Finding.BOWL:
        return unclear("the loss has too many unknowns, and is too ill-conditioned, to tell")
    if (
        found.escape is None
        and found.fall < 100 * stop.tol
        and abs(run.losses[0] - run.losses[-1]) < 10 * stop.tol
    ):
        return unclear("it began within the tolerance, so try a smaller one", warns=False)
    amount = "" if found.finding is not Finding.BOWL else f" by about {found.fall:.2g}"
    return stalled(f"it can still fall{amount}. {_remedy(run, stop)}")


def _is_negligible(
    found: Landscape,
    stop: Stop,
    origin: np.ndarray,
    objective: Objective,
    level: float,
    unseen: float,
) -> bool:
    """Whether the Newton step, were it `unseen` times as long, would be too small to matter."""
    step, fall, epsilon = abs(found.step) * unseen, found.fall * unseen**2, objective.epsilon
    size = found.size(found.place)
    if found.is_within_rounding(origin, epsilon, unseen):
        return True
    # As a share of the parameters: of them all, and of the one for which that is largest.
    share = np.divide(found.size(step), max(size, found.size(origin)))
    least = np.minimum(abs(found.place), abs(found.place + found.step))
    worst = np.nanmax(step / (least + 1e-3 * size * found.units), initial=0)
    if not (stop.tol or stop.step_tol):  # LBFGS has tried this very step, and it gained nothing
        return worst <= max(30 * math.sqrt(epsilon), 0 if objective.has_kinks else 1e-4)
    if fall <= 1e3 * epsilon * abs(level) and found.size(step) <= 30 * math.sqrt(epsilon) * size:
        return True  # the loss had stopped changing for want of digits

    def times_the_tolerance(fall: float, step: np.ndarray) -> float:
        return fall / stop.tol if stop.tol else step.max() / stop.step_tol

    # A large parameter must not hide a small one that is still far from its goal.
    goal = abs(found.place + found.step)
    lag = np.nan_to_num(np.minimum(step, goal) * np.minimum(step / goal, 1))  # 0 if its goal is 0
    if times_the_tolerance(found.size(lag) ** 2 / 2, lag) > 2:
        share = math.inf
    times = times_the_tolerance(fall, step)
    return (times <= 1e3 and share <= 0.03) or (times <= 1e6 and worst <= 1e-3)


def _falls_steadily(run: Epochs) -> bool:
    """Whether every late epoch gained, which they do not while the steps cross a kink."""
    changes = sign_of(run.optimizer) * np.diff(run.losses[-10:])
    return not isinstance(run.optimizer, LBFGS) and bool(np.all(changes <= 0))


def _remedy(run: Epochs, stop: Stop) -> str:
    if isinstance(run.optimizer, LBFGS):
        if stop.tol or stop.step_tol:
            return "Leave out the tolerance"
        return "Look in the loss for a kink, a jump or a wrong gradient, or start elsewhere"
    remedy = "Standardise the data, or try a smaller tolerance or another rate than "
    remedy += f"lr={run.optimizer.lr:.3g}"
    remedy += f", or a larger batch_size than {run.batch_size}" if run.orders else ""
    return f"{remedy}. optim.LBFGS needs no rate"


def _names(run: Epochs, objective: Objective, entries: list[int]) -> str:
    """The first few of these entries, by the names that the user knows them by."""
    known = run.steps.models.names(run.steps.loss_fn)
    ends, names = np.cumsum([param.size for param in objective.params]), []
    for entry in entries[:4]:
        param = objective.params[position := int(np.searchsorted(ends, entry, "right"))]
        name = param.label or known.get(param)
        name = name or f"parameter {[p is param for p in run.optimizer.params].index(True)}"
        index = np.unravel_index(entry - ends[position] + param.size, param.shape)
        names.append(name + (str(list(map(int, index))) if index else ""))
    return ", ".join(names) + (f" and {len(entries) - 4} more" if entries[4:] else "")


@np.errstate(all="ignore")
def no_progress(run: Epochs) -> Verdict:
    """What there is to say, if the run ended no better than it began.

    A run that starts at its minimum jitters there, and that is no fault. So it warns only if the
    parameters have been thrown far, and the loss on all the rows is well above where it began.
    """
    sign, losses = sign_of(run.optimizer), run.losses
    settings = f"with lr={run.optimizer.lr:.3g} and batch_size={run.batch_size}"
    if len(losses) > 1 and math.isclose(min(losses), max(losses), rel_tol=1e-14):
        return Verdict(f"the loss stayed at {losses[0]:.6g} {settings}")
    if not losses:
        return Verdict("")
    objective = Objective(run)
    origin = objective.place_in(run.origin)
    if np.linalg.norm(objective.place - origin) <= np.linalg.norm(origin) / 2:
        return Verdict("")
    # The first epoch's figure may hide the harm that its first steps did, and its opening rows
    # give only a hint. To measure costs two epochs, so a weak hint counts only for a new net.
    opening = run.opening or losses[:1]
    is_new_net = not run.is_resumed and run.steps.models.modules
    hint = opening[0] if is_new_net else np.mean(opening) + sign * abs(np.mean(opening))
    if not (_is_worse(sign, hint, losses[-1]) or _is_worse(sign, losses[0], losses[-1])):
        return Verdict("")
    began, ended = objective.level_at(run.origin), objective.level_at()
    if not _is_worse(sign, began, ended):
        return Verdict("")
    course = f"{'grew' if sign > 0 else 'fell'} from {began:.6g} to {ended:.6g}"
    remedy = "try a lower rate" + (" or a larger batch" if run.orders else "")
    return Verdict(f"the loss {course} {settings}, so {remedy}", warns=True)


def _is_worse(sign: int, began: float, ended: float) -> bool:
    return not sign * (ended - began) <= abs(began) / 20
