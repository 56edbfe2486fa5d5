"""Looks for NaN only in the entries of a large array that were written, as an embedding's are.

The whole array then need not exist until all checks have passed, and so is made where it belongs.
"""

from .. import ir
from ..graph import Graph
from ..ir import Expr, Put


def sparse_subject(node: Expr) -> Put | None:
    """If the node is `all(x == x)`, and x is zeros but for a few listed entries, this is x."""
    if not isinstance(node, ir.Reduce) or node.how != "logical_and" or node.size > 1:
        return None
    test = node.args[0]
    if test.name != "equal" or test.args[0] is not test.args[1]:
        return None
    put = test.args[0]
    if not isinstance(put, Put) or not put.offsets or put.args[0].number != 0:
        return None
    return put if 4 * put.args[1].size < put.size else None


def check_touched(graph: Graph, node: Expr) -> Expr | None:
    """The rule. It does make the sums, since two infinities may cancel in one."""
    if (put := sparse_subject(node)) is None:
        return None
    _, piece, offsets = put.args
    blank = graph.add(ir.Empty, (), put.shape, put.dtype)
    zeros = graph.broadcast(graph.constant(0, put.dtype), piece.shape)
    cleared = graph.put(blank, zeros, put.where, "set", offsets)
    sums = graph.put(cleared, piece, put.where, put.mode, offsets)
    entries = graph.add(ir.Gather, (sums, offsets), piece.shape, put.dtype, put.where)
    test = graph.map("equal", entries, entries)
    verdict = graph.reduce("logical_and", test, range(len(test.shape)))
    return graph.dense(graph.reshape(verdict, node.shape))
