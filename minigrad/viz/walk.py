"""The graph as a reader wants it: with the labelled constants that backward passes by."""

import contextlib
import functools
import gc
from typing import Any

import numpy as np

from ..core.standin import Array
from ..engine.accumulate import OUTPUT
from ..engine.graph import Node
from ..engine.value import Value
from ..nn import Module


def node_of(value: Any) -> Node | None:
    """A Value's place in the graph, or None for a constant that owes nothing to a label."""
    if not isinstance(value, Value):
        raise TypeError(
            f"expected a Value but got {type(value).__name__}: pass v and not v.data, its label or "
            "the function that makes it"
        )
    return value.node or getattr(value, "pictured", None)


def parameter_names() -> dict[Value, str]:
    """Each parameter's key in the largest module that holds it, such as "layers.0.weight".

    A Value does not know its module, and training should not pay to tell it. So a picture looks
    through the modules that are alive.
    """
    keyed: list[list[Any]] = []
    for module in [thing for thing in gc.get_objects() if issubclass(type(thing), Module)]:
        with contextlib.suppress(Exception):  # someone else's module may be half made
            keyed.append([member for member in module._members() if member.role != "result"])
    return {
        item: name
        for members in sorted(keyed, key=len)
        for name, item, _ in reversed(members)  # so that a tied weight has its first key
        if isinstance(item, Value)
    }


class Labels:
    """Gives a node's label, or for a module's parameter that has none, its key."""

    @functools.cached_property
    def keys(self) -> dict[Any, str]:
        """By node, or for a frozen parameter, which has none, by the id of its numbers."""
        return {x.node or id(x.snapshot()): key for x, key in parameter_names().items()}

    def __call__(self, node: Node | None, numbers: Array = None) -> str:
        label = str(getattr(node, "label", ""))
        if label or (node.op if node else type(numbers) is not np.ndarray):
            return label
        return self.keys.get(node or id(numbers), "")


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
