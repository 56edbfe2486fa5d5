"""`abs(x) ** 2` is smooth although `abs` is not, so higher derivatives go round the kink."""

from collections.abc import Collection
from typing import Any

from ..core.op import Op
from ..ops.registry import OPS
from .graph import Node, Result, in_place_of


def smoothed(order: list[Node], ends: Collection[Node]) -> list[Node]:
    """The same nodes, but even powers of an op that has a kink start from its smooth square."""
    if not any([node.op and node.op.square for node in order]):
        return order
    smooth: list[Node] = []
    for node in order:
        way = _power(node, ends) or _product(node, ends) if node.op else None
        smooth += in_place_of(node, way) if way else [node]
    return smooth


def _made(op: Op, parents: Any, args: Any) -> Node:
    return Result(op, parents, args, {}, op(*args))


def _square(size: Node) -> Node:
    return Result(size.op.square, size.parents, size.args, size.settings, size.out * size.out)


def _is_inner(node: Any, ends: Collection[Node]) -> bool:
    return bool(node and node.op) and node not in ends


def _power(node: Node, ends: Collection[Node]) -> list[Node] | None:
    """For `size ** (2 * k)`, the nodes of `square ** k`, newest first."""
    size, *others = node.parents
    if not (node.op.exponent and _is_inner(size, ends) and size.op.square) or any(others):  # type: ignore[union-attr]
        return None
    n = node.op.exponent(*node.args)
    if getattr(n, "level", 0) or getattr(n, "shape", ()) or not (n == 2 or _is_even(n)):
        return None
    square = _square(size)  # type: ignore[arg-type]
    if n == 2:
        return [square]
    return [_made(OPS["power"], [square, None], [square.out, n // 2]), square]


def _is_even(n: Any) -> bool:
    return type(n) in (int, float) and n > 0 and n % 2 == 0


def _product(node: Node, ends: Collection[Node]) -> list[Node] | None:
    """For `(k * size) * size`, however `size` is scaled on the way, those of `k * square`."""
    if len(node.op.scales) == 2:
        for size, scaled in (node.parents, node.parents[::-1]):
            if _is_inner(size, ends) and size.op.square:  # type: ignore[union-attr]
                if way := _with_square(scaled, size, ends, depth=4):
                    return way
    return None


def _with_square(node: Any, size: Any, ends: Collection[Node], depth: int) -> list[Node] | None:
    """If `node` is a multiple of `size`, the nodes of the same multiple of its square."""
    if node is size:
        return [_square(size)]
    for i in node.op.scales if depth and _is_inner(node, ends) else ():
        if way := _with_square(node.parents[i], size, ends, depth - 1):
            parents, args = list(node.parents), list(node.args)
            parents[i], args[i] = way[0], way[0].out
            return [_made(node.op, parents, args), *way]
    return None
