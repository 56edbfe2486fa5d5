"""Keeps only the nodes that the results depend on."""

from collections.abc import Iterable

from ..ir import Node


def needed_for(roots: Iterable[Node]) -> set[Node]:
    found = set(roots)
    pending = list(found)
    while pending:
        for arg in pending.pop().args:
            if arg not in found:
                found.add(arg)
                pending.append(arg)
    return found


def live_nodes(
    nodes: list[Node], outputs: list[Node], state: set[Node], check: Node | None
) -> list[Node]:
    """The live nodes in order. All that may fail is moved before the first new piece of `state`."""
    live = needed_for([*outputs, *([check] if check else [])])
    risky = needed_for(node for node in live if node.op in ("check", "call"))
    nodes = [node for node in nodes if node in live]
    first = next((i for i, node in enumerate(nodes) if node in state), len(nodes))
    return nodes[:first] + sorted(nodes[first:], key=lambda node: node not in risky)
