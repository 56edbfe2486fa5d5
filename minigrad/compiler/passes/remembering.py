"""Lets a loop read what an earlier loop has computed, in place of computing it again.

A backward loop runs each step again, from the carries that the forward loop stacked. A product or
an exponential is quicker to stack as well.
"""

from dataclasses import replace

from ..body import Body, parameter
from ..ir import Expr
from .scans import SLOW, cut, spare_entries


def remembered(nodes: list[Expr]) -> list[Expr]:
    """The same nodes, and the results that have been added to some scans."""
    added: dict[Expr, list[Expr]] = {}
    for scan in [node for node in nodes if node.op == "scan"]:
        body = scan.detail
        stacked = [x for x in scan.args[body.carries :][: body.sliced] if x.op == "result"]
        for earlier in dict.fromkeys(x.args[0] for x in stacked):
            if earlier.detail.gate is None and earlier.detail.length == body.length:
                added.setdefault(earlier, []).extend(_share(earlier, scan))
    return [x for node in nodes for x in (node, *added.get(node, ()))]


def _share(earlier: Expr, scan: Expr) -> list[Expr]:
    body, theirs = scan.detail, earlier.detail
    same = _same_nodes(earlier, scan)
    slow = cut(body, lambda node: node in same and node.op in (*SLOW, "matmul", "factor"))
    if sum(node.size for node in slow) > spare_entries(theirs):
        return []
    results = [
        Expr("result", (earlier,), (body.length, *node.shape), node.dtype, position)
        for position, node in enumerate(slow, len(theirs.outputs))
    ]
    earlier.detail = replace(theirs, outputs=theirs.outputs + [same[node] for node in slow])
    scan.detail, scan.args = body.reading({x: parameter(x) for x in slow}, scan.args, results)
    return results


def _same_nodes(earlier: Expr, scan: Expr) -> dict[Expr, Expr]:
    """For the nodes of a loop that have one, the earlier loop's node with the same numbers."""
    ours: Body = scan.detail
    theirs: Body = earlier.detail
    rows = slice(theirs.carries, theirs.carries + theirs.sliced)
    sliced = dict(zip(earlier.args[rows], theirs.inputs[rows]))
    shared = dict(zip(earlier.args[rows.stop :], theirs.inputs[rows.stop :]))
    same: dict[Expr, Expr] = {}
    for i, (node, arg) in list(enumerate(zip(ours.inputs, scan.args)))[ours.carries :]:
        is_sliced = i < ours.carries + ours.sliced
        if is_sliced and arg.args == (earlier,) and arg.detail >= theirs.carries:
            same[node] = theirs.outputs[arg.detail]
        elif arg in (known := sliced if is_sliced else shared):
            same[node] = known[arg]
    by_form = {(x.op, x.args, x.shape, x.dtype, x.detail): x for x in theirs.nodes}
    for node in ours.nodes:
        form = node.op, tuple(map(same.get, node.args)), node.shape, node.dtype, node.detail
        if form in by_form:
            same[node] = by_form[form]
    return same
