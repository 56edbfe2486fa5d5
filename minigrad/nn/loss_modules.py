"""The loss functions as modules, which hold their settings."""

from typing import Any, Self

import numpy as np

from ..core.arrays import as_floats
from ..core.standin import Array
from ..engine.value import Value
from .common import fraction
from .divergences import binary_cross_entropy, kl_div
from .losses import (
    binary_cross_entropy_with_logits,
    checked_reduction,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from .module import Module


class _Loss(Module):
    _buffers = {"weight": True, "pos_weight": True}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if len(args) == 2 and cls.__module__ == __name__ and not isinstance(args[0], str):
            raise TypeError(
                f"{cls.__name__} takes its settings by keyword, and then is called: write "
                f"nn.{cls.__name__}()(prediction, target)"
            )
        return super().__new__(cls)

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = checked_reduction(reduction)


def _kept(weight: Array | None) -> Array | None:
    """A copy of some weights. It is plain, so that it takes the dtype of the predictions."""
    if weight is None:
        return None
    return np.array(as_floats(weight.data if isinstance(weight, Value) else weight))


class MSELoss(_Loss):
    """`mse_loss` as a module.

    >>> mg.nn.MSELoss(reduction="sum")(Value([1.0, 2.0]), [0, 0]).data
    5.0
    """

    def forward(self, input: Array, target: Array) -> Array:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """`l1_loss` as a module.

    >>> mg.nn.L1Loss()(Value([1.0, -2.0]), [0, 0]).data
    1.5
    """

    def forward(self, input: Array, target: Array) -> Array:
        return l1_loss(input, target, reduction=self.reduction)


class HuberLoss(_Loss):
    """`huber_loss` as a module.

    >>> mg.nn.HuberLoss(delta=2.0)(Value([3.0]), [0]).data
    4.0
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.delta = delta

    def forward(self, input: Array, target: Array) -> Array:
        return huber_loss(input, target, self.reduction, self.delta)


class SmoothL1Loss(_Loss):
    """`smooth_l1_loss` as a module.

    >>> mg.nn.SmoothL1Loss(beta=2.0)(Value([3.0]), [0]).data
    2.0
    """

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction)
        self.beta = beta

    def forward(self, input: Array, target: Array) -> Array:
        return smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class KLDivLoss(_Loss):
    """`kl_div` as a module.

    >>> mg.nn.KLDivLoss(reduction="batchmean")(Value([[-2.0, -1.0]]), [[1, 0]]).data
    2.0
    """

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction = reduction if reduction == "batchmean" else checked_reduction(reduction)
        self.log_target = log_target

    def forward(self, input: Array, target: Array) -> Array:
        return kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class BCELoss(_Loss):
    """`binary_cross_entropy` as a module.

    >>> round(mg.nn.BCELoss()(Value([0.5]), [1]).data, 4)
    0.6931
    """

    def __init__(self, weight: Array | None = None, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.weight = _kept(weight)

    def forward(self, input: Array, target: Array) -> Array:
        return binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits` as a module.

    >>> round(mg.nn.BCEWithLogitsLoss()(Value([0.0]), [1]).data, 4)
    0.6931
    """

    def __init__(
        self,
        weight: Array | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Array | None = None,
    ) -> None:
        super().__init__(reduction=reduction)
        self.weight, self.pos_weight = _kept(weight), _kept(pos_weight)

    def forward(self, input: Array, target: Array) -> Array:
        return binary_cross_entropy_with_logits(
            input,
            target,
            self.weight,
            reduction=self.reduction,
            pos_weight=self.pos_weight,
        )


class NLLLoss(_Loss):
    """`nll_loss` as a module.

    >>> mg.nn.NLLLoss()(Value([[-0.5, -1.0]]), [1]).data
    1.0
    """

    def __init__(
        self, weight: Array | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(reduction=reduction)
        self.weight, self.ignore_index = _kept(weight), ignore_index

    def forward(self, input: Array, target: Array) -> Array:
        return nll_loss(
            input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction
        )


class CrossEntropyLoss(_Loss):
    """`cross_entropy` as a module.

    >>> round(mg.nn.CrossEntropyLoss()(Value([[0.0, 0.0]]), [1]).data, 4)
    0.6931
    """

    def __init__(
        self,
        weight: Array | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction=reduction)
        self.weight, self.ignore_index = _kept(weight), ignore_index
        self.label_smoothing = fraction("label_smoothing", label_smoothing)

    def forward(self, input: Array, target: Array) -> Array:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
