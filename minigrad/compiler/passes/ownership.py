"""Gives each `place` a base that it may overwrite."""

from collections import Counter

from ..ir import Expr


def own_bases(nodes: list[Expr], outputs: list[Expr]) -> list[Expr]:
    """The same nodes, with a copy put under each `place` whose base has another use."""
    uses = Counter([arg for node in nodes for arg in node.args] + outputs)
    result = []
    for node in nodes:
        if node.op == "place":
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
