"""Catches a loss in which every prediction meets every target, as shapes (n, 1) and (n,) do.

Much correct code takes all pairs, and two lengths may be equal by chance. So this raises only for
what nobody means: a squared or absolute error or a log loss, of all the pairs, simply added up.
"""

import enum
import math

from ..core.arrays import shape_of
from ..core.modes import checks_pairing
from ..core.op import Kind
from ..ops.registry import OPS
from .graph import Node, outputs_first

_SUM, _LENGTH, _GETITEM = OPS["sum"], OPS["length"], OPS["getitem"]
_SHIFTS, _MULTIPLY, _DIVIDE = {OPS["add"], OPS["subtract"]}, OPS["multiply"], OPS["divide"]
_PASSING = {OPS["where"], OPS["astype"]}  # as a density is cut to its range
_LOGS = {OPS["log"], OPS["log1p"]}
_SIZES = {OPS["abs"], OPS["square"], OPS["power"], OPS["cosh"]}

Shape = tuple[int, ...]


class Use(enum.Flag):
    """What becomes of a matrix's entries on their way into one number."""

    ADDED = enum.auto()  # as they are
    SIZED = enum.auto()  # squared, or without their sign
    CURVED = enum.auto()  # through other functions of each alone
    MIXED = enum.auto()  # another array of one row or one column has scaled them
    OTHER = enum.auto()


def check_pairing(order: list[Node]) -> None:
    """Raise if the graph crosses rows with rows by accident."""
    crossings = {
        node: shapes
        for node in order
        if len(node.parents) == 2
        and node.op.pointwise
        and getattr(node.out, "ndim", 0) > 1
        and (shapes := _crossed_shapes(node))
    }
    if not (crossings and checks_pairing.get()) or any(map(_is_meant, crossings)):
        return
    if any(map(_is_an_outer_difference, order)):  # so the loss is about pairs, as a distance is
        return
    uses = _uses(order, set(crossings))
    for node, (tall, flat) in crossings.items():
        if _is_a_loss(node, uses.get(node, Use.OTHER), flat):
            raise ValueError(
                f"shapes {tall} and {flat} broadcast to {node.out.shape}, so every prediction "
                f"meets every target: give both one shape, as with .reshape({flat}). If you mean "
                "all pairs, write v[None, :] or v[:, None] on the Value"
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


def _is_meant(node: Node) -> bool:
    """Whether an operand was just given a new axis, or both come from one variable."""
    for parent in filter(None, node.parents):
        index = parent.settings["index"] if parent.op is _GETITEM else ()
        if type(index) is tuple and any(item is None for item in index):
            return True
    sides = [parent for parent, x in zip(node.parents, node.args) if parent and shape_of(x)]
    shapes = {shape_of(x) for parent, x in zip(node.parents, node.args) if parent in sides}
    return len(shapes) > 1 and not set(outputs_first(sides[0])).isdisjoint(outputs_first(sides[1]))


def _is_an_outer_difference(node: Node) -> bool:
    shapes = sorted(map(shape_of, node.args)) if node.op in _SHIFTS else []
    return (
        shapes != []
        and len(shapes[0]) == 2
        and shapes[0][0] == 1
        and shapes[0][::-1] == shapes[1] != (1, 1)
    )


def _is_a_loss(node: Node, use: Use, flat: Shape) -> bool:
    sides = [(parent, shape_of(x)) for parent, x in zip(node.parents, node.args) if parent]
    if node.op in _SHIFTS:
        if any(shape == flat and not _has_rows(parent, flat[0]) for parent, shape in sides):
            # The vector is of parameters, such as quantiles, or else of targets put in a Value.
            return use == Use.SIZED and any(_has_rows(parent, flat[0]) for parent, _ in sides)
        return Use.SIZED in use and not use & (Use.CURVED | Use.OTHER)
    # Labels times predictions, as in a log loss. With nodes and weights it may be an integral.
    if use & (Use.MIXED | Use.OTHER) or not all(_has_rows(parent, flat[0]) for parent, _ in sides):
        return False
    return len(sides) == 1 or bool(node.settings)


def _has_rows(node: Node, rows: int) -> bool:
    """Whether it was computed row by row from data with this many, and not only from parameters."""
    found = [node]
    for each in found:  # it grows as we go
        for parent, x in zip(each.parents, each.args if each.op else ()):
            if rows in shape_of(x):
                if parent is None:
                    return True
                found += [parent] * (parent not in found)
        index = each.settings.get("index") if each.op else None  # as an embedding is looked up
        if any(rows in shape_of(x) for x in (index if type(index) is tuple else [index])):
            return True
    return False


def _uses(order: list[Node], crossings: set[Node]) -> dict[Node | None, Use]:
    """What becomes of each node that has the crossed rows in it."""
    crossed = set(crossings)
    for node in reversed(order):
        if not crossed.isdisjoint(node.parents):
            crossed.add(node)
    uses: dict[Node | None, Use] = {}
    for node in filter(crossed.__contains__, order):
        if _size(node.out) == 1 and node.op is _GETITEM:
            continue  # one entry, such as `std` measures the others from
        own = Use.ADDED if _size(node.out) == 1 else uses.get(node, Use.OTHER)
        passed = _passed_back(node, own, crossed)
        for parent in node.parents:
            uses[parent] = uses.get(parent, passed) | passed
    return uses


def _passed_back(node: Node, own: Use, crossed: set[Node]) -> Use:
    """What becomes of a node's argument, given what becomes of the node."""
    op, size, is_added = node.op, _size(node.out), own | Use.MIXED == Use.ADDED | Use.MIXED
    others = [_size(x) for x, parent in zip(node.args, node.parents) if parent not in crossed]
    if op is _SUM or op is _LENGTH:
        return (own if op is _SUM else Use.SIZED) if is_added else Use.OTHER
    if max(map(_size, node.args)) != size or not (op.pointwise or op.kind is Kind.MOVES):
        return Use.OTHER
    if size > 1 and size in others:
        return Use.OTHER  # another matrix of that shape is waiting for it
    if max(others, default=1) > 1 and not (op in _SHIFTS and is_added):
        if op in _SHIFTS:  # the target comes here, so the vector before was of something else
            return Use.OTHER
        own |= Use.MIXED
    is_scaled = (op is _MULTIPLY and others) or (op is _DIVIDE and node.parents[1] not in crossed)
    if op.kind is Kind.MOVES or op in _SHIFTS or op in _PASSING or is_scaled:
        return own
    if op in _LOGS and is_added:  # a log-likelihood, such as Student's
        return own
    is_size = op in _SIZES or (op is _MULTIPLY and not others)
    if is_size and own & ~(Use.SIZED | Use.MIXED | Use.ADDED) == Use(0):
        return own & Use.MIXED | Use.SIZED
    return own | Use.CURVED


def _size(numbers: object) -> int:
    return math.prod(shape_of(numbers))
