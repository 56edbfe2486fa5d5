"""Forward mode: how fast each node changes, from the inputs to the output.

No derivative is written for it. An entry-by-entry op's rule multiplies by a slope, whichever way
it is used, and a linear op is its own derivative. Any other rule is linear in its gradient, so
differentiating the rule turns it round.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import dtype_of, numpy_float, shape_of
from ..core.op import Kind, Op
from ..core.standin import Array, new_level
from ..core.trees import leaves, mapped
from ..engine.accumulate import OUTPUT, Deferred, fitted
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Leaf, Node, outputs_first
from ..engine.masks import depends_on, near_steep
from ..engine.nested import is_at, value_at
from ..engine.safeguards import after_pass
from ..ops.registry import OPS
from .batching import below

TANGENTS: dict[Op, Callable[..., Any]] = {}  # for an op that has a better way, as a loop does


@np.errstate(all="ignore")
def push_forward(
    order: list[Node],
    tangents: dict[Node, Array],
    seen_as: Callable[[Node], Node],
    moving: dict[Node, Array],
    is_recorded: bool,
) -> Array | None:
    """The tangent of the first node, from those of the inputs. None stands for zeros.

    `moving` marks the entries whose tangent is not zero by construction, where that is known.
    Those that are meet an infinite slope without making a NaN.
    """
    last_user = {parent: node for node in reversed(order) for parent in node.parents}
    has_masks = bool(near_steep(order))
    for node in reversed(order):
        given = [tangents.get(parent) for parent in node.parents]  # type: ignore[arg-type]
        if node in tangents or all(tangent is None for tangent in given):
            continue
        masks = _masks(node, given, moving, is_recorded) if has_masks else [None] * len(given)
        tangents[node] = _tangent(seen_as(node), given, masks)
        for parent in node.parents:
            if last_user[parent] is node:
                tangents.pop(parent, None)  # type: ignore[arg-type]
    if (found := tangents.get(order[0])) is not None and type(found) is not list:
        after_pass(order, [found])
    return found


def _tangent(node: Node, given: list[Array | None], masks: list[Array | None]) -> Any:
    op, settings = node.op, node.settings
    if op is OUTPUT:
        return given[0][settings["position"]]  # type: ignore[index]
    if op in TANGENTS:
        return TANGENTS[op](given, *node.args, **settings)
    if op.pointwise and not op.joint and type(node.out) is not tuple:
        numbers, parts = list(map(numpy_float, (node.out, *node.args))), []
        for rule, tangent, mask in zip(op.rules, given, masks):
            if tangent is not None:
                part = rule(fitted(tangent, node.out), *numbers, **settings)
                parts.append(part if mask is None else np.where(mask, part, 0))
    elif op.linear:
        return _linear(node, given)
    elif op is OPS["matmul"]:
        (x, y), (by_x, by_y) = node.args, given
        parts = [
            left @ right
            for left, right in ((by_x, y), (x, by_y))
            if left is not None and right is not None
        ]
    else:
        return _turned_round(node, given)
    return fitted(sum(parts[1:], parts[0]), node.out)


def _zeros(like: Array) -> Array:
    return np.zeros(shape_of(like), dtype_of(like))


def _linear(node: Node, given: list[Array | None]) -> Array:
    settings = {name: setting for name, setting in node.settings.items() if name != "in_place"}
    parts = (_zeros(arg) if part is None else part for part, arg in zip(given, node.args))
    return fitted(below(node.op)(*parts, **settings), node.out)


def _turned_round(node: Node, given: list[Array | None]) -> Any:
    level = new_level()
    g = mapped(lambda out: value_at(level, _zeros(out) + 1, Leaf()), node.out)
    wanted = {parent for parent, tangent in zip(node.parents, given) if tangent is not None}
    totals: dict[Node, Array] = {x.node: None for x in leaves(g)}
    for i, part in chain_rule(node, g, wanted):
        part = part.whole() if isinstance(part, Deferred) else part
        if is_at(level, part) and part.node:
            order = outputs_first(fitted(part, node.args[i]).node)
            found = backpropagate(order, given[i], chain_rule, totals, recorded=True)
            for end, grad in found.items():
                totals[end] = grad if totals[end] is None else totals[end] + grad
    return mapped(lambda x: _zeros(x) if totals[x.node] is None else totals[x.node], g)


def _masks(node: Node, given: list[Any], moving: dict[Any, Array], is_recorded: bool) -> list[Any]:
    """For each argument, where it moves the result. It notes in `moving` where any does."""
    op, args = node.op, list(map(numpy_float, node.args))
    ones = [
        None
        if tangent is None
        else moving.get(parent, np.broadcast_to(True, shape_of(arg))).astype("f4")
        for parent, tangent, arg in zip(node.parents, given, args)
    ]
    masks: list[Any] = [None] * len(given)
    if op.pointwise and not op.joint and type(node.out) is not tuple:
        for position, one in enumerate(ones):
            if one is not None:
                one = np.broadcast_to(one, shape_of(node.out))
                if op.kind is Kind.SELECTS:
                    one = op.rules[position](one, numpy_float(node.out), *args, **node.settings)
                depends = depends_on(node, position, is_recorded)
                masks[position] = mask = one != 0 if depends is None else (one != 0) & depends
                moving[node] = moving[node] | mask if node in moving else mask
    elif op.linear:
        moving[node] = _linear(node, ones) != 0
    elif op is OPS["matmul"] and None in node.parents:
        left, right = (
            (arg != 0).astype("f4") if one is None else one for one, arg in zip(ones, args)
        )
        moving[node] = left @ right != 0
    return masks
