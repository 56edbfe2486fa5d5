"""Schedules: the learning rate as a formula of how many times `step` has been called."""

import math
from typing import Any

import numpy as np

from ..core.interrupts import completely
from ..core.standin import Array
from .optimizer import Optimizer, check_kind, checked_rate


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

    def __init__(self, optimizer: Optimizer, *, warmup: int = 0) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an optimizer, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self.warmup = _at_least(0, warmup=warmup)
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


class StepLR(Schedule):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.StepLR(optimizer, step_size=1, gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, warmup: int = 0
    ) -> None:
        self.step_size, self.gamma = _at_least(1, step_size=step_size), _at_least(0, gamma=gamma)
        super().__init__(optimizer, warmup=warmup)

    def rate(self, initial: float, count: float) -> Array:
        return initial * self.gamma ** np.floor(count / self.step_size)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.ExponentialLR(optimizer, gamma=0.9).step()
    >>> optimizer.lr
    0.9
    """

    def __init__(self, optimizer: Optimizer, gamma: float, *, warmup: int = 0) -> None:
        super().__init__(optimizer, 1, gamma, warmup=warmup)


class CosineAnnealingLR(Schedule):
    """Lowers the rate along half a cosine, to `eta_min` after `T_max` steps.

    Past that it rises again, as PyTorch's does.

    >>> optimizer = mg.optim.GD([Value(1.0)], lr=1.0)
    >>> mg.optim.CosineAnnealingLR(optimizer, T_max=2).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup: int = 0
    ) -> None:
        self.T_max, self.eta_min = _at_least(1, T_max=T_max), _at_least(0, eta_min=eta_min)
        super().__init__(optimizer, warmup=warmup)

    def rate(self, initial: float, count: float) -> Array:
        height = (1 + np.cos(math.pi * count / self.T_max)) / 2
        return self.eta_min + (initial - self.eta_min) * height


def _at_least(least: int, **setting: Any) -> Any:
    ((name, number),) = setting.items()
    if not (isinstance(number, (int, float, np.number)) and least <= number < math.inf):
        raise ValueError(f"{name} must be a number from {least} up, not {number!r}")
    return number
