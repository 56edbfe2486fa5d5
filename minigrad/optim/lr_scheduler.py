"""Schedules: the learning rate as a formula of how many times `step` has been called."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from ..core.advice import missing_names
from ..core.arrays import FLOAT64, python_float
from ..core.checks import whole
from ..core.interrupts import completely
from ..core.options import NotNegative, Share, not_negative, number_in, one_of, with_options
from ..core.overridables import holds
from ..core.reading import as_floats
from ..core.standin import Array
from ..engine.value import Value
from .optimizer import Optimizer, check_kind, checked_rate

PerGroup = float | Sequence[float]  # one number for all the groups, or one for each
Period = Annotated[int, number_in(1, is_open=True)]
Wait = Annotated[int, lambda name, steps: whole(name, steps, least=0)]


def _an_optimizer(name: str, optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a schedule needs an optimizer, not a {type(optimizer).__name__}")
    return optimizer


@with_options
class Schedule:
    """Sets each group's rate from the one it began with. A subclass overrides `rate`.

    With `warmup=n`, the first n counts rise evenly to the starting rate, and `rate` counts from
    there. The base class holds the rate steady, so by itself it is a plain warm-up.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> schedule = mg.optim.Schedule(optimizer, warmup=3)
    >>> optimizer.lr
    0.25
    >>> schedule.step()
    >>> optimizer.lr
    0.5
    """

    optimizer: Annotated[Optimizer, _an_optimizer]
    _: KW_ONLY
    warmup: Annotated[int, not_negative] = 0

    def __post_init__(self) -> None:
        self.state = {"count": 0.0}  # and "initial_lr.0", "last_lr.0" and so on for each group
        self._set_rates(0.0)

    def rate(self, initial: float, count: float) -> Array:
        """The rate after `count` steps, as a NumPy expression: use `np.where`, and not `if`."""
        return initial

    def step(self) -> None:
        """Move on by one, after the optimizer's step or after an epoch."""
        self._set_rates(self.state["count"] + 1)

    def get_last_lr(self) -> list[float]:
        """The rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, count: float) -> None:
        groups, state = self.optimizer.param_groups, {"count": count}
        warmed = np.minimum((count + 1) / (self.warmup + 1), 1.0)
        for position, group in enumerate(groups):
            now = group["lr"]
            initial = self.state.get(f"initial_lr.{position}", now)
            last = self.state.get(f"last_lr.{position}", now)
            # If someone else has changed the rate since, the rest of the schedule scales with it.
            scaled = np.where(last == 0, now, initial * now / np.where(last == 0, 1.0, last))
            initial = checked_rate(np.where(now == last, initial, scaled))
            state[f"initial_lr.{position}"] = initial
            rate = self.rate(initial, np.maximum(count - self.warmup, 0.0))
            state[f"last_lr.{position}"] = checked_rate(rate * warmed)
        self._become(state)

    def _become(self, state: dict[str, float]) -> None:
        self.state.update(state)
        for position, group in enumerate(self.optimizer.param_groups):
            group["lr"] = state.get(f"last_lr.{position}", group["lr"])

    def _for_each_group(self, option: str) -> list[float]:
        """An option of the type `PerGroup`, as a number for each group."""
        given, count = getattr(self, option), len(self.optimizer.param_groups)
        numbers = given if isinstance(given, (list, tuple)) else [given] * count
        if len(numbers) != count:
            raise ValueError(f"{option} must be a number, or one for each of {count} groups")
        return [float(not_negative(option, number)) for number in numbers]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the count and the rates. The formula's settings are not in it."""
        return {"kind": type(self).__name__, "state": dict(self.state)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carry on from a `state_dict`, and set the optimizer's rates to match."""
        check_kind(self, state_dict, {"kind", "state"})
        saved = {name: float(number) for name, number in state_dict["state"].items()}
        if saved.keys() != self.state.keys():
            raise ValueError(
                f"the schedule's state has the keys {list(saved)}, but this one's has "
                f"{list(self.state)}: the optimizers must have the same groups"
            )
        completely(self._become, saved)


@with_options
class StepLR(Schedule):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.StepLR(optimizer, step_size=1, gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    step_size: Period
    gamma: NotNegative = 0.1

    def rate(self, initial: float, count: float) -> Array:
        return initial * self.gamma ** np.floor(count / self.step_size)


@with_options
class ExponentialLR(Schedule):
    """Multiplies the rate by `gamma` at every step.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.ExponentialLR(optimizer, gamma=0.9).step()
    >>> optimizer.lr
    0.9
    """

    gamma: NotNegative

    def rate(self, initial: float, count: float) -> Array:
        return initial * self.gamma**count


@with_options
class CosineAnnealingLR(Schedule):
    """Lowers the rate along half a cosine, to `eta_min` after `T_max` steps.

    Past that it rises again, as PyTorch's does.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.CosineAnnealingLR(optimizer, T_max=2).step()
    >>> optimizer.lr
    0.5
    """

    T_max: Period
    eta_min: NotNegative = 0.0

    def rate(self, initial: float, count: float) -> Array:
        height = (1 + np.cos(math.pi * count / self.T_max)) / 2
        return self.eta_min + (initial - self.eta_min) * height


@with_options
class OneCycleLR(Schedule):
    """Raises the rate to `max_lr` and then lowers it far, in `total_steps` (Smith and Topin, 2017).

    The momentum, or Adam's first beta, moves the other way. Under `fit`, a step is an epoch.

    >>> optimizer = mg.optim.Adam([Value(1.0)])
    >>> schedule = mg.optim.OneCycleLR(optimizer, max_lr=1.0, total_steps=10)
    >>> optimizer.lr
    0.04
    >>> schedule.step(), schedule.step(), optimizer.lr
    (None, None, 1.0)
    """

    max_lr: PerGroup
    total_steps: Any = None  # a whole number, or None for `epochs * steps_per_epoch`
    epochs: int | None = None
    steps_per_epoch: int | None = None
    pct_start: Share = 0.3
    anneal_strategy: Annotated[str, one_of("cos", "linear")] = "cos"
    cycle_momentum: bool = True
    base_momentum: PerGroup = 0.85
    max_momentum: PerGroup = 0.95
    div_factor: float = 25.0
    final_div_factor: float = 1e4
    three_phase: bool = False
    warmup: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        groups, total = self.optimizer.param_groups, self.total_steps
        if total is None:
            if self.epochs is None or self.steps_per_epoch is None:
                raise ValueError("give total_steps, or both epochs and steps_per_epoch")
            total = whole("epochs", self.epochs) * whole("steps_per_epoch", self.steps_per_epoch)
        self.total_steps = whole("total_steps", total)
        if not (self.div_factor > 0 and self.final_div_factor > 0):
            raise ValueError("div_factor and final_div_factor must be above 0")
        if self.cycle_momentum and not groups[0].keys() & {"momentum", "betas"}:
            name = type(self.optimizer).__name__
            raise ValueError(f"{name} has no momentum to cycle: pass cycle_momentum=False")
        # Where each phase ends: the count, the rate as a multiple of the first, and how much of
        # the way the momentum is from its base to its most.
        peak = self.pct_start * total - 1
        back = ((2 * peak, 1.0, 1.0),) if self.three_phase else ()
        self._ends = (
            (peak, self.div_factor, 0.0),
            *back,
            (total - 1, 1 / self.final_div_factor, 1.0),
        )
        lows, highs = self._for_each_group("base_momentum"), self._for_each_group("max_momentum")
        self._momenta = tuple(zip(lows, highs)) if self.cycle_momentum else ()
        for group, top in zip(groups, self._for_each_group("max_lr")):
            group["lr"] = top / self.div_factor
        super().__post_init__()

    def _levels(self, count: float) -> list[Array]:
        start, *before = 0.0, 1.0, 1.0
        levels: list[Array] = before
        for end, *after in self._ends:
            share = np.minimum((count - start) / max(end - start, 1e-9), 1.0)
            share = (1 - np.cos(math.pi * share)) / 2 if self.anneal_strategy == "cos" else share
            now = [a * (1 - share) + b * share for a, b in zip(before, after)]
            levels = [np.where(count > start, new, old) for new, old in zip(now, levels)]
            start, before = end, after
        return levels

    def rate(self, initial: float, count: float) -> Array:
        if not holds(count <= self.total_steps):
            raise ValueError(f"this cycle is over after {self.total_steps} steps: make a new one")
        return initial * self._levels(count)[0]

    def _become(self, state: dict[str, float]) -> None:
        super()._become(state)
        share = self._levels(state["count"])[1]
        for group, (low, high) in zip(self.optimizer.param_groups, self._momenta):
            momentum = python_float(low + (high - low) * share)
            if "betas" in group:
                group["betas"] = momentum, group["betas"][1]
            else:
                group["momentum"] = momentum


@with_options
class ReduceLROnPlateau(Schedule):
    """Multiplies the rate by `factor` once a figure has not improved for over `patience` steps.

    `fit` gives it the validation loss, or if there is none, the training loss.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> schedule = mg.optim.ReduceLROnPlateau(optimizer, patience=1)
    >>> for loss in [3.0, 2.0, 2.0, 2.0]:
    ...     schedule.step(loss)
    >>> optimizer.lr
    0.1
    """

    mode: Annotated[str, one_of("min", "max")] = "min"
    factor: Annotated[float, number_in(0, 1, is_open=True)] = 0.1
    patience: Wait = 10
    threshold: float = 1e-4
    threshold_mode: Annotated[str, one_of("rel", "abs")] = "rel"
    cooldown: Wait = 0
    min_lr: PerGroup = 0.0
    eps: float = 1e-8
    warmup: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._for_each_group("min_lr")  # raises now, and not at the first step
        self.state.update(best=math.inf if self.mode == "min" else -math.inf, bad=0.0, resting=0.0)

    def step(self, metrics: Array) -> None:  # type: ignore[override]
        """Take the latest figure, such as a validation loss."""
        now = as_floats(metrics.snapshot() if isinstance(metrics, Value) else metrics, FLOAT64)
        bad: Array
        best, bad, resting = (self.state[name] for name in ("best", "bad", "resting"))
        sign = 1 if self.mode == "min" else -1
        gain = sign * self.threshold
        # A share of its size, so that the bar is harder than the best whatever the sign.
        bar = best * (1 - gain * np.sign(best)) if self.threshold_mode == "rel" else best - gain
        is_better = sign * now.reshape(()) < sign * bar
        bad = np.where(is_better | (resting > 0), 0.0, bad + 1)
        is_due = bad > self.patience
        state = {
            "count": self.state["count"] + 1,
            "best": np.where(is_better, now.reshape(()), best),
            "bad": np.where(is_due, 0.0, bad),
            "resting": np.where(is_due, self.cooldown, np.maximum(resting - 1, 0.0)),
        }
        groups = self.optimizer.param_groups
        for position, least in enumerate(self._for_each_group("min_lr")):
            rate = groups[position]["lr"]
            lower = np.maximum(rate * self.factor, least)
            state[f"last_lr.{position}"] = np.where(is_due & (rate - lower > self.eps), lower, rate)
            state[f"initial_lr.{position}"] = self.state.get(f"initial_lr.{position}", rate)
        self._become({name: python_float(number) for name, number in state.items()})


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = missing_names(globals())
