"""Loss functions. None broadcasts a prediction against its target."""

import math
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import numpy_float, shape_of
from ..core.op import Kind, bind_with
from ..core.options import fraction, one_of
from ..core.overridables import holds
from ..core.presuming import presumed
from ..core.reading import as_array
from ..core.standin import Array
from ..engine.value import Value
from ..ops.registry import OPS, bare
from ..ops.shortcuts import count_true, masked, sum_where
from .common import first_bad, read

Shape = tuple[int, ...]
_SUM, _EXP, _LOG_SOFTMAX = OPS["sum"], OPS["exp"], OPS["log_softmax"]
_RESHAPING = {"reshape", "transpose", "copy"}
_MAY_BE_SHARES = {"softmax", "sigmoid", "divide", *_RESHAPING}
_ROUNDING = 0.0201  # probabilities may be typed to two places
a_reduction = one_of("mean", "sum", "none")


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction != "mean":
        return losses.sum() if a_reduction("reduction", reduction) == "sum" else losses
    if 0 in losses.shape:
        raise ValueError(f"there is nothing to average: the batch has shape {losses.shape}")
    return losses.mean()


def _paired(input: Array, target: Array) -> tuple[Array, Array]:
    """A prediction and its target, of one shape unless either is a single number."""
    input = read(input, target if isinstance(target, Value) else None)
    target = read(target, input)
    ours, theirs = input.shape, target.shape
    if ours != theirs and ours and theirs:
        fix = f"prediction.reshape({theirs})" if input.size == target.size else "one shape"
        raise ValueError(
            f"predictions of shape {ours} do not match targets of shape {theirs}, and "
            f"broadcasting them would compare the wrong pairs: use {fix}"
        )
    return input, target


def _maker(x: Array, class_axis: int = -1) -> str:
    """Whether a "softmax" or a "sigmoid" made `x`, so that it cannot be logits.

    Reshaping is looked through. A softmax counts only along the class axis, but also when it is
    written out as `exp(x) / exp(x).sum()`.
    """
    node = x.node if isinstance(x, Value) else None
    if not (node and node.op and node.op.name in _MAY_BE_SHARES):
        return ""
    axis = class_axis % x.ndim if x.ndim else None
    while node and node.op and node.op.name in _RESHAPING:
        node, axis = node.parents[0], None if axis is None else _axis_before(node, axis)
    if not (node and node.op):
        return ""
    name, settings = node.op.name, node.settings
    total = node.parents[-1]
    if name == "divide" and total and total.op is _SUM and total.parents[0] is node.parents[0]:
        if node.parents[0] and node.parents[0].op is _EXP:
            name, settings = "softmax", total.settings
    if name == "softmax":
        along, ndim = settings.get("axis", -1), len(shape_of(node.out))
        along = 0 if along is None and ndim == 1 else along
        return name if type(along) is int and ndim and along % ndim == axis else ""
    return name


def _axis_before(node: Any, axis: int) -> int | None:
    """Which axis of a reshape's or a transpose's argument became this one of its result."""
    before, after = shape_of(node.args[0]), shape_of(node.out)
    if node.op.name == "transpose":
        return (node.settings.get("axes") or range(len(before))[::-1])[axis] % len(before)
    for i in range(len(before)):
        if before[i] == after[axis] and math.prod(before[i:]) == math.prod(after[axis:]):
            return i
    return None


def ssr(input: Array, target: Array) -> Array:
    """The sum of squared residuals.

    >>> mg.nn.functional.ssr(Value([1.0, 2.0]), [0, 0]).data
    5.0
    """
    return mse_loss(input, target, reduction="sum")


def mse_loss(input: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean squared error.

    >>> mg.nn.functional.mse_loss(Value([1.0, 2.0]), [0, 0]).data
    2.5
    """
    input, target = _paired(input, target)
    return _reduced((input - target) ** 2, reduction)


def l1_loss(input: Array, target: Array, *, reduction: str = "mean") -> Array:
    """The mean absolute error.

    >>> mg.nn.functional.l1_loss(Value([1.0, -2.0]), [0, 0]).data
    1.5
    """
    input, target = _paired(input, target)
    return _reduced(abs(input - target), reduction)


def huber_loss(input: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared error up to `delta`, and a straight line from there.

    >>> mg.nn.functional.huber_loss(Value([1.0, 3.0]), [0, 0], reduction="none").data
    array([0.5, 2.5])
    """
    if not holds(delta > 0):
        raise ValueError(f"delta must be above 0, not {delta}")
    input, target = _paired(input, target)
    error = input - target
    near = np.clip(error, -delta, delta)
    return _reduced(near * (error - near / 2), reduction)


def smooth_l1_loss(
    input: Array, target: Array, *, reduction: str = "mean", beta: float = 1.0
) -> Array:
    """`huber_loss` divided by `beta`, so that its straight part has slope 1.

    >>> mg.nn.functional.smooth_l1_loss(Value([1.0, 3.0]), [0, 0], reduction="none", beta=2).data
    array([0.25, 2.  ])
    """
    if not holds(beta >= 0):
        raise ValueError(f"beta must be 0 or more, not {beta}")
    if beta == 0:
        return l1_loss(input, target, reduction=reduction)
    return huber_loss(input, target, reduction, beta) / beta


def _check_fractions(name: str, x: Array, remedy: str = "", slack: float = 1e-6) -> None:
    """A target that was computed may be out by a rounding error, which is the `slack`."""
    valid = (x >= -slack) & (x <= 1 + slack)
    if not holds(valid):
        raise ValueError(f"{name} must be from 0 to 1, but one is {first_bad(x, valid)}{remedy}")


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
    input, target = _paired(input, target)
    remedy = ": apply a sigmoid, or use binary_cross_entropy_with_logits"
    # A NaN passes, so that `fit` can report a run that has diverged as one.
    _check_fractions("predictions", np.where(input == input, input, 0), remedy, slack=0)
    _check_fractions("targets", target)
    return _reduced(_weighted(_binary_op(input, target), weight, input), reduction)


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """The logistic loss of logits against targets from 0 to 1, with no overflow.

    `weight` scales each entry's loss, and `pos_weight` the part that is due to a target of 1.

    >>> loss = mg.nn.functional.binary_cross_entropy_with_logits(Value([-1000.0]), [1])
    >>> loss.data
    1000.0
    """
    input, target = _paired(input, target)
    if _maker(input) == "sigmoid":
        raise ValueError("this loss applies the sigmoid itself: leave it out, and pass the logits")
    _check_fractions("targets", target)
    positive = _weighted(target, pos_weight, input)
    return _reduced(_weighted(_logistic_op(input, positive, 1 - target), weight, input), reduction)


def _logistic_loss(x: Array, positive: Array, negative: Array) -> Array:
    """`positive * softplus(-x) + negative * softplus(x)`, where no share of infinity is nothing."""
    size, wrong = np.abs(x), np.where(x > 0, negative, positive)
    return (positive + negative) * np.log1p(np.exp(-size)) + wrong * masked(wrong != 0, size)


_logistic_op = bare(
    "logistic_loss",
    _logistic_loss,
    lambda g, out, x, a, b: g * (b * ops.sigmoid(x) - a * ops.sigmoid(-x)),
    lambda g, out, x, a, b: g * ops.softplus(-x),
    lambda g, out, x, a, b: g * ops.softplus(x),
    kind=Kind.ELEMENTWISE,
)


def _weighted(x: Array, weight: Array | None, input: Array) -> Array:
    if weight is None:
        return x
    weight = read(weight, input)
    if np.broadcast_shapes(weight.shape, input.shape) != input.shape:
        raise ValueError(
            f"weights of shape {weight.shape} do not fit logits of shape {input.shape}"
        )
    return x * weight


def _share_of(share: Array, log: Array) -> Array:
    """`share * log`, where no share of an infinite logarithm is nothing."""
    is_nothing = (share == 0) & np.isinf(log)
    if type(is_nothing) is np.ndarray and not is_nothing.any():  # which `mg.formula` can write
        return share * log
    return share * np.where(is_nothing, 0, log)


def _class_axis(shape: Shape) -> int:
    if not shape or 0 in shape:
        raise ValueError(f"expected scores of shape (rows, classes), not {shape}")
    return 1 if len(shape) > 1 else 0


def _along(axis: int, per_class: Array, shape: Shape) -> Array:
    """Shape a vector with an entry for each class so that it broadcasts against the scores."""
    if per_class.shape != shape[axis : axis + 1]:
        raise ValueError(
            f"there are {shape[axis]} classes, but the weights have shape {per_class.shape}"
        )
    return per_class.reshape(-1, *(1,) * (len(shape) - axis - 1))


def _one_hot(shape: Shape, axis: int, target: Array, ignore_index: int) -> tuple[Array, ...]:
    """Which score each class number picks, which rows count (None if all do), and how many."""
    classes, wanted = shape[axis], shape[:axis] + shape[axis + 1 :]
    labels: Array = np.int64(target) if type(target) is int else numpy_float(target)
    if labels.shape != wanted:
        raise ValueError(
            f"scores of shape {shape}, with {classes} classes along axis {axis}, need class "
            f"numbers of shape {wanted}, not {labels.shape}: pass the scores first, and "
            "reshape either if need be"
        )
    labels = labels[:, None] if axis else labels[None]
    numbers = np.arange(classes)
    chosen = labels == (numbers if len(shape) <= 2 else _along(axis, numbers, shape))
    if 0 <= ignore_index < classes:
        chosen = chosen & (labels != ignore_index)
    found = count_true(chosen)
    # Compiled code presumes that every row counts, and is traced again once one does not.
    if found == labels.size if type(found) is int else presumed(found == labels.size):
        return chosen, None, labels.size
    kept = labels != ignore_index
    count = kept.sum()
    if not holds(found == count):
        bad = first_bad(labels, chosen.any(axis=axis, keepdims=True) | ~kept)
        raise IndexError(
            f"class {bad} is not one of the {classes} classes, which are numbered from 0 to "
            f"{classes - 1}" + ": one logit needs binary_cross_entropy_with_logits" * (classes == 1)
        )
    return chosen, kept, count


def _class_loss(
    log_p: Array, chosen: Array, weight: Array | None, reduction: str, smoothing: float = 0.0
) -> Array:
    axis = _class_axis(log_p.shape)
    if weight is None and not smoothing and reduction == "mean":
        count = np.maximum(count_true(chosen), 1).astype(log_p.dtype)
        return np.where(chosen, log_p, 0).sum() / -count
    weight = 1.0 if weight is None else _along(axis, read(weight, log_p), log_p.shape)
    shares = chosen.astype(log_p.dtype)
    if smoothing:
        even = shares.sum(axis=axis, keepdims=True) / log_p.shape[axis]
        terms = _share_of(weight * ((1 - smoothing) * shares + smoothing * even), log_p)
    else:
        terms = _share_of(weight, np.where(chosen, log_p, 0))
    if reduction != "mean":
        return _reduced(-terms.sum(axis=axis), reduction)
    total = (weight * shares).sum()
    return -terms.sum() / np.where(total == 0, 1, total)


def _log_p(x: Array, known: tuple[Array, Array] | None) -> Array:
    """The log-probabilities of logits. `known` may pair some plain logits with theirs.

    That spares the backward pass the work. A stand-in for `x` must see the work, so it is redone.
    """
    if known and known[0] is x:
        return known[1]
    return _LOG_SOFTMAX(x, axis=min(1, x.ndim - 1))


# The commonest loss as one op: the mean of minus the log-probability of the `chosen` classes.
_mean_surprise = bare(
    "cross_entropy",
    lambda x, chosen, count, known: sum_where(chosen, _log_p(x, known)) / -count,
    lambda g, out, x, chosen, count, known: (np.exp(_log_p(x, known)) - chosen) * (g / count),
)


def nll_loss(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Array:
    """Minus the log-probability of each row's class. The arguments are as for `cross_entropy`.

    >>> mg.nn.functional.nll_loss(Value([[-0.5, -1.0]]), [1]).data
    1.0
    """
    log_p = read(input)
    axis = _class_axis(log_p.shape)
    if _maker(log_p, axis) == "softmax":
        raise ValueError("nll_loss takes the logarithms of probabilities: use log_softmax")
    chosen, *_ = _one_hot(log_p.shape, axis, as_array(target), ignore_index)
    return _class_loss(log_p, chosen, weight, reduction)


def cross_entropy(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The loss of a classifier, from its logits, which have the classes along axis 1.

    The target holds class numbers, or probabilities in the shape of the logits. `weight` has an
    entry for each class. Rows whose class is `ignore_index` do not count, and a mean of none is 0.

    >>> round(mg.nn.functional.cross_entropy(Value([[0.0, 0.0]]), [1]).data, 4)
    0.6931
    """
    logits, target = read(input), as_array(target)
    axis = _class_axis(shape := logits.shape)
    if _maker(logits, axis) == "softmax":
        raise ValueError("cross_entropy applies softmax itself: leave it out, and pass the logits")
    # One row of one class is let through: it is what a last batch leaves of a square matrix.
    if shape[axis] == 1 < math.prod(shape):
        raise ValueError(
            f"logits of shape {shape} have one class, whose loss is always 0: one logit a row "
            "needs binary_cross_entropy_with_logits"
        )
    smoothing = label_smoothing and fraction("label_smoothing", label_smoothing)
    if shape_of(target) != shape:
        chosen, kept, count = _one_hot(shape, axis, target, ignore_index)
        if kept is not None:
            logits = np.where(kept, logits, 0)  # an ignored row may be all -inf
            count = np.maximum(count, 1).astype(logits.dtype)
        if weight is None and reduction == "mean" and not smoothing:
            x = logits.snapshot() if type(logits) is Value else logits
            known = (x, _LOG_SOFTMAX.forward(x, axis)) if type(x) is np.ndarray else None
            settings = {"chosen": chosen, "count": count, "known": known}
            return bind_with(chosen, _mean_surprise, (logits,), settings)
        return _class_loss(ops.log_softmax(logits, axis), chosen, weight, reduction, smoothing)

    if ignore_index >= 0:
        raise ValueError("ignore_index needs class numbers, but the target holds probabilities")
    shares = read(target, logits)
    totals = shares.sum(axis=axis)  # a row of zeros is padding, and counts for nothing
    if not (holds((abs(totals - 1) < _ROUNDING) | (totals == 0)) and holds(shares > -_ROUNDING)):
        raise ValueError(
            f"a target with the logits' shape {logits.shape} holds probabilities, but these do not "
            f"add up to 1 along axis {axis}, or are below 0: class numbers need logits of shape "
            "(rows, classes), and separate yes-or-no targets need binary_cross_entropy_with_logits"
        )
    if smoothing:
        shares = (1 - smoothing) * shares + smoothing / logits.shape[axis]
    if weight is not None:
        shares = shares * _along(axis, read(weight, logits), shape)
    log_p = ops.log_softmax(logits, axis=axis)
    return _reduced(-_share_of(shares, log_p).sum(axis=axis), reduction)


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
    log_q, target = _paired(input, target)
    if _maker(log_q) == "softmax":
        raise ValueError("kl_div takes the logarithms of probabilities: use log_softmax")
    if log_target:
        p, log_p = np.exp(target), np.where(target == -np.inf, 0, target)
    else:
        _check_fractions("targets", target, ": for logarithms, pass log_target=True")
        p, log_p = target, np.log(np.where(target == 0, 1, target))
    losses = _share_of(p, log_p - log_q)
    if reduction == "batchmean":
        return losses.sum() / (len(losses) if losses.ndim else 1)
    return _reduced(losses, reduction)
