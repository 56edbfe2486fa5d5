"""Keeps only the nodes that the results depend on."""

from collections.abc import Iterable

from ..body import may_fail
from ..ir import Expr

_RISKY = {"check", "call", "scan"}


def needed_for(roots: Iterable[Expr]) -> set[Expr]:
    found = set(roots)
    pending = list(found)
    while pending:
        for arg in pending.pop().args:
            if arg not in found:
                found.add(arg)
                pending.append(arg)
    return found


def live_nodes(nodes: list[Expr], outputs: list[Expr], state: set[Expr]) -> list[Expr]:
    """The live nodes in order. All that may fail is moved before the first new piece of `state`."""
    risky = needed_for(node for node in nodes if node.op in _RISKY and may_fail(node))
    live = risky | needed_for(outputs)  # an unused call stays too, since it might raise
    nodes = [node for node in nodes if node in live]
    first = next((i for i, node in enumerate(nodes) if node in state), len(nodes))
    return nodes[:first] + sorted(nodes[first:], key=lambda node: node not in risky)
