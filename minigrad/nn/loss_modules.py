"""The loss functions as modules, which hold their settings."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar

import numpy as np

from ..core.options import Share, one_of, options_of, with_options
from ..core.reading import as_floats
from ..core.standin import Array
from ..engine.value import Value
from . import losses
from .module import Module


def _kept(name: str, weight: Array | None) -> Array | None:
    """A copy of some weights. It is plain, so that it takes the dtype of the predictions."""
    if weight is None:
        return None
    return np.array(as_floats(weight.data if isinstance(weight, Value) else weight))


Weights = Annotated[Array | None, _kept]
Reduction = Annotated[str, losses.a_reduction]


@with_options
class _Loss(Module):
    _: KW_ONLY
    reduction: Reduction = "mean"

    _function: ClassVar[Callable[..., Array]]
    _buffers = {"weight": True, "pos_weight": True}

    def _refuse(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if len(args) == 2 and not isinstance(args[0], str):
            raise TypeError(
                f"{type(self).__name__} takes its settings by keyword, and then is called: write "
                f"nn.{type(self).__name__}()(prediction, target)"
            )

    def forward(self, input: Array, target: Array) -> Array:
        return type(self)._function(input, target, **options_of(self))


class MSELoss(_Loss):
    """`mse_loss` as a module.

    >>> mg.nn.MSELoss(reduction="sum")(Value([1.0, 2.0]), [0, 0]).data
    5.0
    """

    _function = losses.mse_loss


class L1Loss(_Loss):
    """`l1_loss` as a module.

    >>> mg.nn.L1Loss()(Value([1.0, -2.0]), [0, 0]).data
    1.5
    """

    _function = losses.l1_loss


@with_options
class HuberLoss(_Loss):
    """`huber_loss` as a module.

    >>> mg.nn.HuberLoss(delta=2.0)(Value([3.0]), [0]).data
    4.0
    """

    reduction: Reduction = "mean"
    delta: float = 1.0

    _function = losses.huber_loss


@with_options
class SmoothL1Loss(_Loss):
    """`smooth_l1_loss` as a module.

    >>> mg.nn.SmoothL1Loss(beta=2.0)(Value([3.0]), [0]).data
    2.0
    """

    _: KW_ONLY
    beta: float = 1.0

    _function = losses.smooth_l1_loss


@with_options
class KLDivLoss(_Loss):
    """`kl_div` as a module.

    >>> mg.nn.KLDivLoss(reduction="batchmean")(Value([[-2.0, -1.0]]), [[1, 0]]).data
    2.0
    """

    _: KW_ONLY
    reduction: Annotated[str, one_of("mean", "batchmean", "sum", "none")] = "mean"
    log_target: bool = False

    _function = losses.kl_div


@with_options
class BCELoss(_Loss):
    """`binary_cross_entropy` as a module.

    >>> round(mg.nn.BCELoss()(Value([0.5]), [1]).data, 4)
    0.6931
    """

    weight: Weights = None

    _function = losses.binary_cross_entropy


@with_options
class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` as a module.

    >>> round(mg.nn.BCEWithLogitsLoss()(Value([0.0]), [1]).data, 4)
    0.6931
    """

    weight: Weights = None
    _: KW_ONLY
    pos_weight: Weights = None

    _function = losses.binary_cross_entropy_with_logits


@with_options
class NLLLoss(_Loss):
    """`nll_loss` as a module.

    >>> mg.nn.NLLLoss()(Value([[-0.5, -1.0]]), [1]).data
    1.0
    """

    weight: Weights = None
    _: KW_ONLY
    ignore_index: int = -100

    _function = losses.nll_loss


@with_options
class CrossEntropyLoss(_Loss):
    """`cross_entropy` as a module.

    >>> round(mg.nn.CrossEntropyLoss()(Value([[0.0, 0.0]]), [1]).data, 4)
    0.6931
    """

    weight: Weights = None
    _: KW_ONLY
    ignore_index: int = -100
    label_smoothing: Share = 0.0

    _function = losses.cross_entropy
