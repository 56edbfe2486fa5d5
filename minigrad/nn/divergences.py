"""Losses between probabilities, where those in losses.py start from logits."""

import numpy as np

from ..core.op import Kind
from ..core.standin import Array
from ..ops.registry import bare
from .losses import check_fractions, maker, paired, reduced, share_of, weighted


def _logs(p: Array) -> tuple[Array, Array]:
    """Of `p` and of `1 - p`. The floor is PyTorch's, and keeps a sure mistake finite."""
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(p), -100), np.maximum(np.log1p(-p), -100)


def _binary_loss(p: Array, target: Array) -> Array:
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


# An op, so that a prediction at the floor still has a slope to learn by.
_binary_op = bare(
    "binary_cross_entropy",
    _binary_loss,
    lambda g, out, p, target: g * (p - target) / np.maximum(p * (1 - p), 1e-12),
    lambda g, out, p, target: -g * np.subtract(*_logs(p)),
    kind=Kind.ELEMENTWISE,
)


def binary_cross_entropy(
    input: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean"
) -> Array:
    """The logistic loss of probabilities. The one that takes logits is more accurate near 0 and 1.

    >>> round(mg.nn.functional.binary_cross_entropy(Value([0.5]), [1]).data, 4)
    0.6931
    """
    input, target = paired(input, target)
    remedy = ": apply a sigmoid, or use binary_cross_entropy_with_logits"
    # A NaN passes, so that `fit` can report a run that has diverged as one.
    check_fractions("predictions", np.where(input == input, input, 0), remedy, slack=0)
    check_fractions("targets", target)
    return reduced(weighted(_binary_op(input, target), weight, input), reduction)


def kl_div(
    input: Array, target: Array, *, reduction: str = "mean", log_target: bool = False
) -> Array:
    """`target * (log(target) - input)`, where the input holds the logarithms of probabilities.

    For the mean Kullback-Leibler divergence of the rows, pass `reduction="batchmean"`. As in
    PyTorch, "mean" divides by the number of entries.

    >>> log_q = Value(np.log([[0.5, 0.5]]))
    >>> round(mg.nn.functional.kl_div(log_q, [[1, 0]], reduction="batchmean").data, 4)
    0.6931
    """
    log_q, target = paired(input, target)
    if maker(log_q) == "softmax":
        raise ValueError("kl_div takes the logarithms of probabilities: use log_softmax")
    if log_target:
        p, log_p = np.exp(target), np.where(target == -np.inf, 0, target)
    else:
        check_fractions("targets", target, ": for logarithms, pass log_target=True")
        p, log_p = target, np.log(np.where(target == 0, 1, target))
    losses = share_of(p, log_p - log_q)
    if reduction == "batchmean":
        return losses.sum() / (len(losses) if losses.ndim else 1)
    return reduced(losses, reduction)
