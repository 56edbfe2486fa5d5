"""The mistakes that are commonly made in a call of `fit`, each with its remedy."""

import inspect
import warnings
from typing import Any

from ..core.checks import whole
from ..core.modes import differentiating
from ..nn import Dropout, Module
from ..optim import LBFGS, OneCycleLR, Optimizer
from .models import Models, parameters_of
from .steps import A_LOSS_FUNCTION


def check_parts(loss_fn: Any, optimizer: Any, callback: Any, schedule: Any) -> None:
    if differentiating.get():
        raise RuntimeError(
            "no gradient flows through fit, which changes its parameters in place: call it outside "
            "mg.grad, use minigrad.scipy.optimize.minimize, whose solution has derivatives, or "
            "write the steps as w = w - lr * mg.grad(loss)(w)"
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
    if getattr(schedule, "optimizer", optimizer) is not optimizer:
        raise ValueError(
            "the schedule sets the rate of another optimizer: make one for this one, or if you "
            "mean that, step it in a callback"
        )
    # A cycle that counts batches, as is usual in PyTorch, would never leave its warm-up.
    if isinstance(schedule, OneCycleLR) and (each := schedule.steps_per_epoch or 1) > 1:
        raise ValueError(
            f"fit steps a schedule after each epoch, but this cycle has {each} steps in each: "
            f"pass total_steps={schedule.total_steps // each}"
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
    """Warn of a model that is wholly trained, and was left wholly in eval mode."""
    trained = {param for param in optimizer.params if param.requires_grad}
    for model in () if isinstance(optimizer, LBFGS) else models.outermost():  # it needs no dropout
        layers, own = model.modules(), set(parameters_of(model).values())
        if any(layer.training for layer in layers) or not (own and own <= trained):
            continue
        for layer in layers:
            drops = isinstance(layer, Dropout) and layer.p
            if drops or getattr(layer, "running_mean", None) is not None:
                return warnings.warn(
                    f"the model is in eval mode, so its {type(layer).__name__} does not work as in "
                    "training: call model.train() first. If you mean that, call .eval() on those "
                    "layers alone, and not on the whole model",
                    stacklevel=4,
                )
