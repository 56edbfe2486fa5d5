"""Catches a loss in which every prediction meets every target, as shapes (n, 1) and (n,) do.

Code that means to take all pairs is let through: it says so with `None` in an index, or pairs a
vector with itself, or does more with the matrix than add it up.
"""

import math
from collections.abc import Sequence

from ..core.arrays import shape_of
from ..core.op import Kind
from ..ops.registry import OPS
from .graph import Leaf, Node, outputs_first

_SUM, _LENGTH, _GETITEM = OPS["sum"], OPS["length"], OPS["getitem"]
_SCALINGS = OPS["multiply"], OPS["divide"]

Shape = tuple[int, ...]


def check_pairing(order: list[Node]) -> None:
    """Raise if the graph crosses rows with rows by accident, and only adds the pairs up."""
    suspects = {
        node: shapes
        for node in order
        if len(node.parents) == 2
        and node.op.pointwise
        and getattr(node.out, "ndim", 0) > 1
        and (shapes := _crossed_shapes(node))
    }
    for node in _only_added_up(order, set(suspects)) if suspects else ():
        if node in suspects and not _is_meant(node):
            tall, flat = suspects[node]
            raise ValueError(
                f"shapes {tall} and {flat} broadcast to {node.out.shape}, so every prediction "
                f"meets every target: give both one shape, as with .reshape({flat}). If you mean "
                "all pairs, write the second as y[None, :]"
            )


def _crossed_shapes(node: Node) -> tuple[Shape, Shape] | None:
    """Two operands' shapes, if they differ only by axes of length 1 and the result is larger."""
    operands, shape = (*node.args, *node.settings.values()), node.out.shape
    for operand in operands:
        if getattr(operand, "shape", None) == shape:
            return None
    for tall in map(shape_of, operands):
        for flat in map(shape_of, operands):
            alike = [n for n in tall if n != 1] == [n for n in flat if n != 1]
            if alike and len(tall) > len(flat) and 1 < math.prod(tall) < node.out.size:
                return (tall, flat) if tall[-len(flat) :] != flat else None
    return None


def _only_added_up(order: list[Node], suspects: set[Node]) -> list[Node]:
    """The nodes whose entries go, through functions of each alone, into totals and nowhere else."""
    crossed = set(suspects)
    for node in reversed(order):
        if not crossed.isdisjoint(node.parents):
            crossed.add(node)
    # For each node: 2 if it is only scaled and summed, 1 if functions are applied first, else 0.
    summed: dict[Node | None, int] = {}
    found = []
    for node in order:
        if node not in crossed:
            continue
        size = _size(node.out)
        if size == 1 and node.op is _GETITEM:
            continue  # one entry, such as `std` measures the others from
        own = 2 if size == 1 else summed.get(node, 0)
        if own and not (own == 2 and _are_leaves(node.parents)):  # a bare sum of a + b is no loss
            found.append(node)
        sizes = [_size(arg) for arg in node.args]
        if node.op is _SUM:
            passed = 2 if own == 2 else 0
        elif node.op is _LENGTH:
            passed = 1 if own == 2 else 0
        elif max(sizes) != size or (node.op.kind is Kind.MIXES):
            passed = 0
        elif any(n == size and p not in crossed for n, p in zip(sizes, node.parents)):
            passed = 0  # another matrix of that shape is waiting for it
        elif node.op.kind is Kind.MOVES or (node.op in _SCALINGS and min(sizes) == 1):
            passed = own
        else:
            passed = min(own, 1)
        for parent in node.parents:
            summed[parent] = min(summed.get(parent, 2), passed)
    return found


def _size(numbers: object) -> int:
    return math.prod(shape_of(numbers))


def _are_leaves(parents: Sequence[Node | None]) -> bool:
    return all(parent is None or isinstance(parent, Leaf) for parent in parents)


def _is_meant(node: Node) -> bool:
    """Whether an operand was just given a new axis, or both come from one variable."""
    parents = [parent for parent in node.parents if parent]
    for parent in parents:
        index = parent.settings["index"] if parent.op is _GETITEM else ()
        if type(index) is tuple and any(item is None for item in index):
            return True
    sides = [parent for parent, x in zip(node.parents, node.args) if parent and shape_of(x)]
    shapes = {shape_of(x) for parent, x in zip(node.parents, node.args) if parent in sides}
    return len(shapes) > 1 and not set(outputs_first(sides[0])).isdisjoint(outputs_first(sides[1]))
