"""The graph as a reader wants it: with the labelled constants that backward passes by."""

from typing import Any

from ..core.standin import Array
from ..engine.accumulate import OUTPUT
from ..engine.graph import Node
from ..engine.value import Value


def node_of(value: Any) -> Node | None:
    """A Value's place in the graph, or None for a constant that owes nothing to a label."""
    if not isinstance(value, Value):
        raise TypeError(f"expected a Value but got {type(value).__name__}: pass v and not v.data")
    return value.node or getattr(value, "pictured", None)


def label_of(node: Node | None) -> str:
    return str(getattr(node, "label", ""))


def maker_of(node: Node) -> Node:
    """The node itself, or for one of an op's several results, that op's."""
    return (node.op is OUTPUT and node.parents[0]) or node


def inputs_of(node: Node) -> list[tuple[Node | None, Array, bool]]:
    """For each argument: where it came from, the numbers the op saw, and if it is a constant."""
    if node.op is None:
        return []
    node = maker_of(node)
    named = getattr(node, "named", {})
    return [
        (parent or named.get(position), arg, parent is None)
        for position, (parent, arg) in enumerate(zip(node.parents, node.args))
    ]
