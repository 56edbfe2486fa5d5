"""Gives each `place` a base that it may overwrite."""

from collections import Counter

from ..ir import Expr
from .dead_code import needed_for


def own_bases(nodes: list[Expr], outputs: list[Expr], carries: dict[Expr, Expr]) -> list[Expr]:
    """The same nodes, with a copy put under each `place` whose base has another use.

    In a loop's body, `carries` says which input each output is to replace.
    """
    uses = Counter([arg for node in nodes for arg in node.args] + outputs)
    in_place = {_writes_into(carry, output, uses) for output, carry in carries.items()}
    result = []
    for node in nodes:
        if node.op == "place" and node not in in_place:
            base, *rest = node.args
            if base.op == "empty":
                base = Expr("empty", (), base.shape, base.dtype)
            elif base.op in ("input", "constant", "view") or uses[base] > 1:
                base = Expr("copy", (base,), base.shape, base.dtype)
            if base is not node.args[0]:
                result.append(base)
                node.args = (base, *rest)
        result.append(node)
    return result


def _writes_into(carry: Expr, node: Expr, uses: Counter[Expr]) -> Expr | None:
    """The first `place` of a chain that may change a carry where it is, and so need not copy it."""
    while node.op == "place" and node.args[0].op == "place" and uses[node.args[0]] == 1:
        node = node.args[0]
    if node.op != "place" or node.args[0] is not carry:
        return None
    # What a single entry is computed from has been read by the time that it is written.
    earlier = needed_for([node.args[1]]) if node.args[1].size == 1 else ()
    reads = sum(x.op == "gather" and x.args[0] is carry for x in earlier)
    return node if uses[carry] == 1 + reads else None
