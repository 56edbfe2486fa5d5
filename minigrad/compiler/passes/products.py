"""Keeps each thread to its own rows, where a product sums over them as a weight's gradient does."""

import functools

from ..ir import Expr, Graph, rewritten

MIN_PRODUCTS_A_THREAD = 2**18


def by_thread(nodes: list[Expr], threads: int) -> list[Expr]:
    """Only the threads' partial sums then pass between cores, so it is done where those are few."""

    def rule(graph: Graph, node: Expr) -> Expr | None:
        if node.op != "matmul" or len(node.shape) != 2 or node.args[0].window.strides[0] != 1:
            return None
        (rows, columns), (a, b) = node.shape, node.args
        depth, rest = divmod(b.shape[0], threads)
        if (
            rest
            or node.size * depth < MIN_PRODUCTS_A_THREAD
            or 2 * node.size > depth * (rows + columns)
        ):
            return None
        a = graph.flipped(graph.reshape(graph.flipped(a), (threads, depth, rows)))
        b = graph.reshape(b, (threads, depth, columns))
        whole = graph.add("matmul", (a, b), (threads, *node.shape), node.dtype)
        strides = node.window.strides
        parts = [graph.view(whole, node.shape, strides, i * node.size) for i in range(threads)]
        return functools.reduce(functools.partial(graph.map, "add"), parts)

    return rewritten(nodes, rule)
