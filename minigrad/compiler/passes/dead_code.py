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


def live_nodes(nodes: list[Node], outputs: list[Node], check: Node | None) -> list[Node]:
    """The live nodes in order, with all that may fail put first, before any state is written."""
    live = needed_for([*outputs, *([check] if check else [])])
    risky = needed_for(node for node in live if node.op in ("check", "call"))
    return [node for node in nodes if node in risky] + [
        node for node in nodes if node in live and node not in risky
    ]
