"""Forward mode: how fast each node changes, from the inputs to the output.

No derivative is written for it. An entry-by-entry op's rule multiplies by a slope, whichever way
it is used, and a linear op is its own derivative, as a product is for each factor. Any other rule
is linear in its gradient, so differentiating the rule turns it round.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import dtype_of, numpy_float, shape_of
from ..core.op import Op
from ..core.presuming import may_hold_nan
from ..core.standin import Array, new_level
from ..core.trees import leaves, mapped
from ..engine.accumulate import OUTPUT, Deferred, fitted
from ..engine.backward import backpropagate, chain_rule
from ..engine.dependence import ALL, NONE, Dependence, cleaned, either, is_entrywise, linear_map
from ..engine.graph import Leaf, Node, outputs_first
from ..engine.nested import is_at, value_at
from ..engine.safeguards import after_pass
from ..engine.survey import Survey

TANGENTS: dict[Op, Callable[..., Any]] = {}  # for an op that has a better way, as a loop does


@np.errstate(all="ignore")
def push_forward(
    order: list[Node],
    tangents: dict[Any, Array],
    seen_as: Callable[[Node], Node],
    moving: dict[Any, Array],
    is_recorded: bool,
) -> Array | None:
    """The tangent of the first node, from those of the inputs. None stands for zeros.

    `moving` marks the entries whose tangent is not zero by construction, where that is known.
    Those that are meet an infinite slope without making a NaN.
    """
    found, result = Survey(order, is_recorded), None
    needs_masks, can_try = found.has_edges, not found.has_loops and found.is_worth_a_try()
    if can_try or not needs_masks:
        result = _pushed(order, dict(tangents), seen_as, lambda node, given: [ALL] * len(given))
        # A loop's body gives a list, and its choices are not worth masks at every step.
        needs_masks |= can_try and found.has_choices and type(result) is not list
        needs_masks = needs_masks and any(may_hold_nan(x) for x in leaves(result) if x is not None)
    if needs_masks:
        moving = {node: used != 0 for node, used in moving.items()}
        masks = functools.partial(_masks, Dependence(order, is_recorded), moving)
        result = _pushed(order, tangents, seen_as, masks)
    if result is not None and type(result) is not list:
        after_pass(order, [result])
    return result


def _pushed(
    order: list[Node], tangents: dict[Any, Array], seen_as: Callable[[Node], Node], masks: Any
) -> Array | None:
    last_user = {parent: node for node in reversed(order) for parent in node.parents}
    for node in reversed(order):
        given = [tangents.get(parent) for parent in node.parents]
        if node in tangents or all(tangent is None for tangent in given):
            continue
        tangents[node] = _tangent(seen_as(node), given, masks(node, given))
        for parent in node.parents:
            if last_user[parent] is node:
                tangents.pop(parent, None)
    return tangents.get(order[0])


def _masks(depends: Dependence, moving: dict[Any, Array], node: Node, given: list[Any]) -> Any:
    """For each argument, where it moves the result, or for an op that mixes, where it moves."""
    marks = [
        NONE if tangent is None else moving.get(parent, ALL)
        for parent, tangent in zip(node.parents, given)
    ]
    masks = depends.carried(node, marks)
    moving[node] = either(masks)
    return masks if node.op.bilinear or is_entrywise(node) else marks


def _tangent(node: Node, given: list[Array | None], masks: list[Array]) -> Any:
    op, settings = node.op, node.settings
    if op is OUTPUT:
        return given[0][settings["position"]]  # type: ignore[index]
    if op in TANGENTS:
        return TANGENTS[op](given, *node.args, **settings)
    if op.linear and not is_entrywise(node):
        filled = [zeros_like(arg) if part is None else part for part, arg in zip(given, node.args)]
        return fitted(linear_map(node, filled), node.out)
    if op.may_skip:
        pairs = zip(given, node.args)
        given = [x if x is None else np.where(np.isnan(arg), 0, x) for x, arg in pairs]
    if not (op.bilinear or is_entrywise(node)):
        return _turned_round(
            node, [x if x is None else cleaned(x, m) for x, m in zip(given, masks)]
        )
    parts = []
    for position, (tangent, mask) in enumerate(zip(given, masks)):
        if tangent is not None:
            part = _share(node, position, tangent)
            parts.append(part if mask is ALL else np.where(mask | (part == part), part, 0))
    return fitted(sum(parts[1:], parts[0]), node.out)


def _share(node: Node, position: int, tangent: Array) -> Array:
    """What one argument's tangent adds to that of a product, or of an entry-by-entry op."""
    if node.op.pointwise:
        numbers = map(numpy_float, (node.out, *node.args))
        return node.op.rules[position](fitted(tangent, node.out), *numbers, **node.settings)
    if position > 1:
        return tangent
    return linear_map(node, [tangent, node.args[1]] if position == 0 else [node.args[0], tangent])


def zeros_like(like: Array) -> Array:
    """Plain zeros, whatever kind of array `like` is."""
    return np.zeros(shape_of(like), dtype_of(like))


def _turned_round(node: Node, given: list[Array | None]) -> Any:
    level = new_level()
    g = mapped(lambda out: value_at(level, zeros_like(out) + 1, Leaf()), node.out)
    wanted = {parent for parent, tangent in zip(node.parents, given) if tangent is not None}
    totals: dict[Node, Array] = {x.node: None for x in leaves(g)}
    for i, part in chain_rule(node, g, wanted):
        part = part.whole() if isinstance(part, Deferred) else part
        if is_at(level, part) and part.node:
            order = outputs_first(fitted(part, node.args[i]).node)
            found = backpropagate(order, given[i], chain_rule, totals, recorded=True)
            for end, grad in found.items():
                totals[end] = grad if totals[end] is None else totals[end] + grad
    return mapped(lambda x: zeros_like(x) if totals[x.node] is None else totals[x.node], g)
