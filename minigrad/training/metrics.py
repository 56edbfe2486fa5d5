"""What is done with the figures of an epoch: the user's metrics, and a schedule's step."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import random
from ..core.modes import no_grad, switched
from ..engine.value import Value
from ..optim import OneCycleLR, ReduceLROnPlateau
from .data import Columns
from .models import Models

Functions = Mapping[str, Callable[..., Any]]


class Metrics:
    def __init__(self, functions: Functions | None, columns: Columns, models: Models) -> None:
        functions = {} if functions is None else functions
        if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
            raise TypeError(
                f'metrics must be a dict of functions, such as {{"accuracy": f}}, not {functions!r}'
            )
        self.functions, self.columns, self.models = dict(functions), columns, models
        self.history: dict[str, list[float]] = {name: [] for name in functions}

    def measure(self) -> None:
        if not self.functions:
            return
        draws = random.Stream(random.stream.get().words)  # a copy, so that the run is unchanged
        with self.models.evaluating(), no_grad(), switched(random.stream, draws):
            for name, function in self.functions.items():
                figure = function(*self.columns)
                figure = np.asarray(figure.data if isinstance(figure, Value) else figure)
                if figure.size != 1 or figure.dtype.kind not in "biuf":
                    found = f"shape {figure.shape}" if figure.size != 1 else repr(figure.item())
                    raise ValueError(
                        f"the metric {name!r} must return one number, as from .mean(), not {found}"
                    )
                self.history[name].append(float(figure.item()))

    def latest(self) -> str:
        """For the progress bar."""
        return "".join(f", {name} {figures[-1]:.4g}" for name, figures in self.history.items())


def step_schedule(schedule: Any, loss: float) -> None:
    if isinstance(schedule, ReduceLROnPlateau):
        schedule.step(loss)
    elif schedule is not None:
        schedule.step()


def check_cycle(schedule: Any) -> None:
    """A cycle that counts batches, as is usual in PyTorch, would never leave its warm-up."""
    if isinstance(schedule, OneCycleLR) and (each := schedule.steps_per_epoch or 1) > 1:
        raise ValueError(
            f"fit steps a schedule after each epoch, but this cycle has {each} steps in each: "
            f"pass total_steps={schedule.total_steps // each}"
        )


def unfinished_cycle(schedule: Any) -> str:
    """In words, if a cycle has steps left. That may be meant, or it may have counted batches."""
    if (
        isinstance(schedule, OneCycleLR)
        and (made := schedule.state["count"]) < schedule.total_steps
    ):
        return f"the cycle has made {made:.0f} of its {schedule.total_steps} steps, one an epoch"
    return ""
