"""`abs(x) ** 2` is smooth although `abs` is not, so higher derivatives go round the kink."""

from collections.abc import Collection

from .graph import Node, Result


class _Square(Result):
    """Takes a square's place in a pass, as one op on the arguments of the op that was squared."""

    __slots__ = ("replaced",)

    def __init__(self, square: Node, size: Node) -> None:
        self.replaced, self.out, self.op = square, square.out, size.op.square
        self.parents, self.args, self.settings = size.parents, size.args, size.settings

    def __hash__(self) -> int:
        return hash(self.replaced)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.replaced


def smoothed(order: list[Node], ends: Collection[Node]) -> list[Node]:
    """The same nodes, with each square of an op that has a kink as one smooth op."""
    if not any([node.op and node.op.square for node in order]):
        return order
    return [
        _Square(node, size) if (size := _squared(node)) and size not in ends else node
        for node in order
    ]


def _squared(node: Node) -> Node | None:
    """The op with a kink whose square this node is."""
    size = node.parents[0] if node.op else None
    if not (size and size.op and size.op.square):
        return None
    name, other, exponent = node.op.name, node.parents[-1], node.args[-1]
    is_plain = other is None and not getattr(exponent, "level", 0)
    is_two = is_plain and getattr(exponent, "size", 1) == 1 and exponent == 2
    if name == "square" or (name == "multiply" and other is size) or (name == "power" and is_two):
        return size
    return None
