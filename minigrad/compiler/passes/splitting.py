"""Decides which kernels are worth sharing among threads, and keeps each thread to its own rows."""

import functools

from ..graph import Graph
from ..ir import Expr, Matmul, Reduce, Scan, View, Window, squeezed
from .fusion import Kernel

MIN_CYCLES_A_PART = 10_000  # to be worth waking another core
MIN_PRODUCTS_A_THREAD = 2**18


def product_by_thread(threads: int, graph: Graph, node: Expr) -> Expr | None:
    """A rule for a product that sums over rows, as a weight's gradient does: one for each thread.

    Only the threads' partial sums then pass between cores, so it is done where those are few.
    """
    if threads == 1 or not isinstance(node, Matmul) or len(node.shape) != 2:
        return None
    (rows, columns), (a, b) = node.shape, node.args
    depth, rest = divmod(b.shape[0], threads)
    pays = node.size * depth >= MIN_PRODUCTS_A_THREAD and 2 * node.size <= depth * (rows + columns)
    if a.window.strides[0] != 1 or rest or not pays:
        return None
    a = graph.flipped(graph.reshape(graph.flipped(a), (threads, depth, rows)))
    whole = graph.matmul(a, graph.reshape(b, (threads, depth, columns)))
    strides = node.window.strides
    parts = [graph.view(whole, node.shape, strides, i * node.size) for i in range(threads)]
    return functools.reduce(functools.partial(graph.map, "add"), parts)


def split(kernels: list[Kernel], threads: int) -> list[Kernel]:
    """Set each kernel's `parts`. They cut its first axis, so each core keeps to the same rows.

    If that axis is reduced, each part gives a partial result and a second kernel combines them.
    """
    costs = [kernel.cycles() if kernel.may_split() else 0 for kernel in kernels]
    shareable = sum(cost for cost in costs if cost >= 2 * MIN_CYCLES_A_PART)
    if threads == 1 or shareable <= sum(costs) / 4:
        return kernels
    most = max(2, int(4 * max(costs) // MIN_CYCLES_A_PART))
    result, waiting, spread = list[Kernel](), list[Kernel](), set[Expr]()
    for kernel, cost in zip(kernels, costs):
        reads = {arg.base for arg in kernel.reads()}
        if any(finisher.nodes[0] in reads for finisher in waiting):  # as late as can be
            result, waiting = result + waiting, []
        result.append(kernel)
        # With the workers awake anyway, a smaller kernel gains by running where its data is.
        worth = int(4 * cost // MIN_CYCLES_A_PART)
        if worth >= 2 or (cost >= MIN_CYCLES_A_PART / 100 and reads & spread):
            is_huge = worth >= 160 * threads and not isinstance(kernel.nodes[0], Scan)
            kernel.parts = 4 * threads if is_huge else min(threads, most)
            if kernel.reduced and kernel.reduced[0] == 0:
                waiting += _finishers(kernel)
            spread |= kernel.stored
    return result + waiting


def _finishers(kernel: Kernel) -> list[Kernel]:
    finishers = []
    for position, node in enumerate(kernel.nodes):
        if isinstance(node, Reduce):
            parts, dtype = kernel.parts, node.dtype
            partial = Reduce(node.args, (parts, *node.shape), dtype, node.how, node.axes)
            stacked = View((partial,), (parts, node.size), dtype, Window((node.size, 1)))
            kernel.nodes[position] = partial
            kernel.stored ^= {node, partial}
            finishers.append(Kernel("loops", squeezed(stacked.shape), [node], {node}, (0,)))
            node.args, node.axes = (stacked,), (0,)
    return finishers
