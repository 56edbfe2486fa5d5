"""What a run may claim: that it converged, that it stalled, or that it got nowhere.

docs/verdict.md gives the thresholds that are used here.
"""

import math
from typing import NamedTuple

import numpy as np

from ..optim import LBFGS
from ..optim.landscape import Finding, Landscape
from .epochs import Epochs, Stop
from .iterations import Iterations
from .objective import Objective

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


@np.errstate(all="ignore")
def judged(run: Epochs, stop: Stop, is_steered: bool, afresh: bool = False) -> Verdict:
    """The verdict on the parameters as they stand, which is `afresh` if they have been changed.

    A run `is_steered` if something besides the gradient moves it, and may hold it on a slope.
    """
    if isinstance(run, Iterations) and not (afresh or stop.tol or stop.step_tol):
        return verdict_on(run.looked, stop, is_steered)  # LBFGS has just examined this very point
    objective = Objective(run)
    if len(objective.place) > _MOST_PRODUCTS:  # a small sample is enough to say no
        objective.examined(_FEW_PRODUCTS)
        if not (verdict := verdict_on(objective, stop, is_steered)).converged:
            return verdict
    objective.examined(_MOST_PRODUCTS)
    return verdict_on(objective, stop, is_steered)


def verdict_on(objective: Objective, stop: Stop, is_steered: bool) -> Verdict:
    """The verdict from what an objective has found."""
    run, found, origin = objective.run, objective.found, objective.origin
    is_lbfgs = isinstance(run.optimizer, LBFGS)

    def unclear(why: str, warns: bool = is_lbfgs) -> Verdict:
        return Verdict(f"stopped: {stop.rule}, but this may not be a minimum: {why}", False, warns)

    def stalled(why: str) -> Verdict:
        return Verdict(f"stalled: {stop.rule}, but {why}", False, True)

    if objective.is_random:
        return unclear("the loss draws random numbers")
    if found is None:
        return unclear("the loss has no second derivative to judge it by")
    is_near = _is_negligible(found, stop, objective, found.unseen)
    if found.finding is Finding.BOWL and is_near:
        has_come_far = found.size(found.place - origin) > found.size(found.step)
        is_resolved = found.fall > max(50 * stop.tol, 1e3 * found.epsilon * abs(run.losses[-1]))
        if stop.tol and is_resolved and not (has_come_far or found.is_within_rounding(origin, 1)):
            # So it is near only beside the parameters' size, which depends on where 0 is.
            return unclear("it has not come half the way, so try a smaller tolerance", warns=False)
        return Verdict(f"converged: {stop.rule}", True)
    names = names_of(objective, found.culprits)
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
    seems_near = _is_negligible(found, stop, objective, 1.0)  # if a sample has missed nothing
    may_be_near = found.fall == math.inf or seems_near
    # While the steps cross a kink, some of the late epochs gain nothing.
    falls_steadily = not is_lbfgs and np.all(run.sign * np.diff(run.losses[-10:]) <= 0)
    may_be_on_a_kink = objective.has_kinks and not falls_steadily
    if may_be_on_a_kink or (found.finding is Finding.UNCLEAR and may_be_near):
        return unclear(
            "check that the loss has a minimum, and is smooth: it may have a kink here, "
            "or be too ill-conditioned to tell"
        )
    if found.finding is Finding.SADDLE and seems_near:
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
    gained = abs(run.losses[0] - run.losses[-1])
    if found.escape is None and found.fall < 100 * stop.tol and gained < 10 * stop.tol:
        return unclear("it began within the tolerance, so try a smaller one", warns=False)
    amount = "" if found.finding is not Finding.BOWL else f" by about {found.fall:.2g}"
    return stalled(f"it can still fall{amount}. {_remedy(run, stop)}")


def _is_negligible(found: Landscape, stop: Stop, objective: Objective, unseen: float) -> bool:
    """Whether the Newton step, were it `unseen` times as long, would be too small to matter."""
    step, fall, epsilon = abs(found.step) * unseen, found.fall * unseen**2, found.epsilon
    size, origin, level = found.size(found.place), objective.origin, objective.run.losses[-1]
    if found.is_within_rounding(origin, unseen):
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


def _remedy(run: Epochs, stop: Stop) -> str:
    if isinstance(run.optimizer, LBFGS):
        if stop.tol or stop.step_tol:
            return "Leave out the tolerance"
        return "Look in the loss for a kink, a jump or a wrong gradient, or start elsewhere"
    remedy = "Standardise the data, or try a smaller tolerance or another rate than "
    remedy += f"lr={run.optimizer.lr:.3g}"
    remedy += (
        f", or a larger batch_size than {run.batching.size}" if run.batching.is_shuffled else ""
    )
    return f"{remedy}. optim.LBFGS needs no rate"


def names_of(objective: Objective, entries: list[int]) -> str:
    """The first few of these entries, by the names that the user knows them by."""
    run = objective.run
    known = run.models.names(run.steps.loss_fn)
    ends, names = np.cumsum([param.size for param in objective.params]), []
    for entry in entries[:4]:
        param = objective.params[position := int(np.searchsorted(ends, entry, "right"))]
        name = param.label or known.get(param)
        name = name or f"parameter {[p is param for p in run.optimizer.params].index(True)}"
        index = np.unravel_index(entry - ends[position] + param.size, param.shape)
        names.append(name + (str(list(map(int, index))) if index else ""))
    return ", ".join(names) + (f" and {len(entries) - 4} more" if entries[4:] else "")


@np.errstate(all="ignore")
def no_progress(run: Epochs) -> Verdict | None:
    """What there is to say, if the run ended no better than it began.

    A run that starts at its minimum jitters there, and that is no fault. So it warns only if the
    parameters have been thrown far, and the loss on all the rows is well above where it began.
    """
    sign, losses = run.sign, run.losses
    settings = f"with lr={run.optimizer.lr:.3g} and batch_size={run.batching.size}"
    if len(losses) > 1 and math.isclose(np.min(losses), np.max(losses), rel_tol=1e-14):
        return Verdict(f"the loss stayed at {losses[0]:.6g} {settings}")
    objective = Objective(run)
    moved = np.linalg.norm(objective.place - objective.origin)
    if not losses or moved <= np.linalg.norm(objective.origin) / 2:
        return None
    # The first epoch's figure may hide the harm that its first steps did, and its opening rows
    # give only a hint. To measure costs two epochs, so a weak hint counts only for a new net.
    opening = run.opening or losses[:1]
    is_new_net = not run.is_resumed and run.models.modules
    hint = opening[0] if is_new_net else np.mean(opening) + sign * abs(np.mean(opening))
    if not (_is_worse(sign, hint, losses[-1]) or _is_worse(sign, losses[0], losses[-1])):
        return None
    began, ended = objective.level(run.origin.data), objective.level({})
    if not _is_worse(sign, began, ended):
        return None
    course = f"{'grew' if sign > 0 else 'fell'} from {began:.6g} to {ended:.6g}"
    remedy = "try a lower rate" + (" or a larger batch" if run.batching.is_shuffled else "")
    return Verdict(f"the loss {course} {settings}, so {remedy}", warns=True)


def _is_worse(sign: int, began: float, ended: float) -> bool:
    return not sign * (ended - began) <= abs(began) / 20
