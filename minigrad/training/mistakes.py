"""The mistakes that are commonly made in a call of `fit`, each with its remedy."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.modes import differentiating
from ..nn import Module
from ..optim import LBFGS, Optimizer
from .data import column_names
from .models import Models
from .steps import A_LOSS_FUNCTION


def check_parts(loss_fn: Any, optimizer: Any, callback: Any, schedule: Any) -> None:
    if differentiating.get():
        raise RuntimeError(
            "no gradient flows through fit, which changes its parameters in place: call it outside "
            "mg.grad, or write the steps as w = w - lr * mg.grad(loss)(w)"
        )
    if not callable(loss_fn):
        kind = type(loss_fn).__name__
        raise TypeError(f"fit needs a function that computes the loss, not a {kind}")
    if not isinstance(optimizer, Optimizer):
        example = "optim.GD(params, lr=0.01)"
        raise TypeError(f"fit needs an optimizer, such as {example}, not {optimizer!r}")
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of (epoch, loss), not {callback!r}")
    if not (schedule is None or hasattr(schedule, "step")):
        raise TypeError(f"schedule must be one such as optim.StepLR, not {schedule!r}")
    scheduled = getattr(schedule, "optimizer", optimizer)
    if scheduled is not optimizer:
        raise ValueError(
            "the schedule sets the rate of another optimizer: make one for this one, or if you "
            "mean that, step it in a callback"
        )


def check_arguments(loss_fn: Any, count: int) -> None:
    is_model = isinstance(loss_fn, Module)  # which may be a loss, if its forward gives one
    loss_fn = getattr(loss_fn, "forward", None) if is_model else loss_fn
    if not inspect.isfunction(getattr(loss_fn, "__func__", loss_fn)):
        return  # other callables need not have a signature
    signature = inspect.signature(loss_fn, follow_wrapped=False)
    try:
        signature.bind(*range(count))
    except TypeError:
        if is_model:
            raise TypeError(f"fit takes the loss, and not the model: {A_LOSS_FUNCTION}") from None
        raise TypeError(
            f"the loss function takes {signature}, but the data has {count} columns. Each item of "
            "a tuple or a list is a column: pass (x, y), or (rows,) for one list of rows"
        ) from None


def check_limits(epochs: Any, tol: Any, step_tol: Any, patience: Any, validation: Any) -> None:
    whole("epochs", epochs, 0)
    for name, limit in (("tol", tol), ("step_tol", step_tol)):
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be zero or more, not {limit!r}")
    if patience is not None:
        whole("patience", patience)
        if validation is None:
            raise ValueError("patience counts epochs on validation data: pass validation=(x, y)")


def check_mode(models: Models, optimizer: Optimizer) -> None:
    """Warn of a model that was left in eval mode. `LBFGS` needs that, to switch dropout off."""
    if not isinstance(optimizer, LBFGS) and (layer := models.forgotten_in_eval(optimizer.params)):
        warnings.warn(
            f"the model is in eval mode, so its {type(layer).__name__} does not work as in "
            "training: call model.train() first. If you mean that, call .eval() on those layers "
            "alone, and not on the whole model",
            stacklevel=4,
        )


@contextlib.contextmanager
def explaining_columns(data: Any) -> Iterator[None]:
    """A block in which NumPy's error for a column that is picked by name gives way to ours."""
    try:
        yield
    except (IndexError, AttributeError) as error:
        frames = column_names(data)
        if isinstance(error, IndexError):
            is_by_name = str(error).startswith("only integers, slices")
        else:
            is_by_name = isinstance(error.obj, np.ndarray)
            is_by_name &= any(error.name in (*names, "loc", "iloc", "columns") for names in frames)
        if not (frames and is_by_name):
            raise
        example = ", ".join(f"frame[{name!r}]" for name in frames[0][:2])
        raise TypeError(
            "fit gives the loss NumPy arrays, whose columns have no names: pass each column that "
            f"the loss needs, as in data=({example},), or pick it by position with x[:, 0]"
        ) from error
