"""What standard errors need to know of a loss, and read from its graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import shape_of
from ..engine.value import Value
from ..transforms.tape import Tape

_LINEAR = {"sum", "add", "subtract", "negative", "getitem", "where", "concatenate", "stack", "copy"}
_NOT_SQUARES = (
    'of="squares" needs a loss that adds up squared residuals, such as (weights * residuals**2)'
    '.sum(), with the squares outside any mg.scan. For a negative log-likelihood, use "likelihood"'
)


def residuals_in(loss: Value, params: Sequence[Value]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The residuals that a sum of squares adds up, the weight of each, and their Jacobian."""
    squares: list[Any] = []
    reached = {loss.node}
    live = set(order := Tape(loss, params, independent=False).order)
    for node in order:
        if node in reached and node.op and _squares(node):
            squares.append(node)
        elif node in reached:
            if not (node.op and _keeps_squares(node, [x in live for x in node.parents])):
                raise ValueError(_NOT_SQUARES)
            reached.update(node.parents)
    parts = []
    for node, weight in zip(squares, _slopes(loss, squares)):
        weight = weight / (2 * node.out) if node.op.name == "length" else weight
        while node.parents[0].op and node.parents[0].op.name == "abs":  # which has no slope at 0
            node = node.parents[0]
        tape = Tape(loss.wrap(node.args[0], node.parents[0]), params, independent=False)
        weight = np.broadcast_to(weight, shape_of(node.args[0]))
        parts.append((np.ravel(node.args[0]), weight.ravel(), np.hstack(tape.jacobian(False))))
    residuals, weights, jacobian = map(np.concatenate, zip(*parts))
    if weights.min() < 0 < weights.max():
        raise ValueError(_NOT_SQUARES)
    return residuals[weights != 0], abs(weights[weights != 0]), jacobian[weights != 0]


def _squares(node: Any) -> bool:
    """Whether it gives the square of each entry of its first argument, or their sum or its root."""
    name, (x, *others), is_one = node.op.name, node.args, np.size(node.out) == 1
    if name == "power":
        maker = node.parents[0] and node.parents[0].op
        is_of_a_length = maker and maker.name == "length"  # which has done the squaring
        return node.parents[1] is None and bool(np.all(others[0] == 2)) and not is_of_a_length
    if name == "multiply" or (name == "matmul" and is_one):
        is_spread = np.size(node.out) > np.size(x)
        is_twice = np.array_equal(np.ravel(x), np.ravel(others[0]))
        return all(node.parents) and is_twice and not is_spread
    return name == "square" or (name == "length" and is_one)


def _keeps_squares(node: Any, moving: list[bool]) -> bool:
    """Whether it only weighs and adds, or takes a root or a power of the total."""
    name = node.op.name
    if name in ("multiply", "matmul"):
        return not all(moving)
    if name in ("divide", "sqrt", "power"):
        return not any(moving[1:]) and (name == "divide" or np.size(node.out) == 1)
    return name in _LINEAR or bool(node.op.view)


def terms_averaged(loss: Value, params: Sequence[Value], rows: int, is_level: bool) -> int:
    """By how many a negative log-likelihood has been divided, which is 1 for a total.

    It `is_level` if repeating its rows left it as it was. That alone does not make it a mean, since
    it may have been multiplied by a fixed number of rows. With no data, `rows` is 1.
    """
    tail = [x for x in Tape(loss, params, independent=False).order if x.op and _entries(x.out) == 1]
    most = max((_entries(x.args[0]) for x in tail), default=1)
    sums = [x for x in tail if _entries(x.args[0]) == most > 2]  # those that may be over the rows
    counts, shares, are_squares = {rows}, [], False
    for node, slope in zip(sums, _slopes(loss, sums)):
        share = slope.item() * (_factor(node) or 1)  # what one term counts for in the loss
        counts |= {most, len(node.args[0])}
        while (inner := next(filter(None, node.parents))) and (factor := _factor(inner)):
            node, share = inner, share * factor
            counts |= {_entries(node.args[0]), *shape_of(node.args[0])[:1]}
        shares.append(abs(share))
        # Squares over n are also a total, if the variance of the noise happens to be n / 2.
        are_squares |= any(x and x.op and _squares(x) for x in (node, inner))

    def counts_among(numbers: list[float]) -> set[int]:
        return {n for n in counts for x in numbers if n > 2 and math.isclose(x, n, rel_tol=1e-6)}

    factors = [abs(factor) for node in tail if (factor := _factor(node))]
    exact = counts_among([1 / share for share in shares if share])
    divided = exact or counts_among([1 / x for x in factors])
    multiplied = counts_among([*factors, *(2 * x for x in factors)])
    if is_level and not multiplied:
        return max(divided or {rows})
    if any(math.isclose(share, 1) or math.isclose(share, 0.5) for share in shares):
        return 1
    if exact and not are_squares:
        return max(exact)
    may_divide = rows == 1 and not sums and min(factors[:2], default=1) < 0.5  # as after a loop
    if is_level or divided or may_divide:
        raise ValueError(
            "it is not clear whether the loss is a total or a mean, which changes the errors: "
            "write it as a plain sum, such as -logpdfs.sum() or 0.5 * ((r / sigma) ** 2).sum()"
        )
    return 1


def _factor(node: Any) -> float | None:
    """The one number that it multiplies its terms by, if it only scales or adds them."""
    name = node.op and node.op.name
    if name in ("sum", "negative"):
        return 1.0
    if name == "cross_entropy":
        return 1 / float(node.settings["count"])
    if name == "multiply" or (name == "divide" and node.parents[1] is None):
        for x, parent in zip(node.args, node.parents):
            if parent is None and np.size(x) == 1 and (number := np.ravel(x)[0]):
                return float(number if name == "multiply" else 1 / number)
    return None


def _entries(x: Any) -> int:
    return 0 if type(x) is tuple else math.prod(shape_of(x))


def _slopes(loss: Value, nodes: list[Any]) -> list[np.ndarray]:
    """The gradient of the loss by the result of each node."""
    tape = Tape(loss, [loss.wrap(node.out, node) for node in nodes], independent=False)
    return [np.asarray(slope) for slope in tape.pull(loss.ones(), record=False)]
