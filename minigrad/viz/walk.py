"""The graph as a reader wants it: with the labelled constants that backward passes by."""

from typing import Any

from ..core.standin import Array
from ..engine.graph import Node
from ..engine.value import Value


def node_of(value: Any) -> Node | None:
    """A Value's place in the graph, or None for a constant that owes nothing to a label."""
    if not isinstance(value, Value):
        raise TypeError(f"expected a Value but got {type(value).__name__}: pass v and not v.data")
    return value.node or getattr(value, "_named", None)


def label_of(node: Node | None) -> str:
    return str(getattr(node, "label", ""))


def inputs_of(node: Node) -> list[tuple[Node | None, Array, bool]]:
    """For each argument: where it came from, the numbers the op saw, and if it is a constant."""
    if node.op is None:
        return []
    named = getattr(node, "named", {})
    return [
        (parent or named.get(position), arg, parent is None)
        for position, (parent, arg) in enumerate(zip(node.parents, node.args))
    ]
