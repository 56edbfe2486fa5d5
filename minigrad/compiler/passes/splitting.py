"""Decides which kernels are worth sharing among threads."""

from ..ir import Expr, Window, squeezed
from .costs import cycles
from .fusion import Kernel

MIN_CYCLES_A_PART = 10_000  # to be worth waking another core


def split(kernels: list[Kernel], threads: int) -> list[Kernel]:
    """Set each kernel's `parts`. They cut its first axis, so each core keeps to the same rows.

    If that axis is reduced, each part gives a partial result and a second kernel combines them.
    """
    costs = [cycles(kernel) if _may_split(kernel) else 0 for kernel in kernels]
    shareable = sum(cost for cost in costs if cost >= 2 * MIN_CYCLES_A_PART)
    if threads == 1 or shareable < sum(costs) / 4:
        return kernels
    result = []
    for kernel, cost in zip(kernels, costs):
        result.append(kernel)
        # With the workers awake anyway, a smaller kernel gains by running where its data is.
        worth = int(4 * cost // MIN_CYCLES_A_PART)
        if worth >= 2:
            kernel.parts = min(worth, threads) if worth < 160 * threads else 4 * threads
            if kernel.reduced and kernel.reduced[0] == 0:
                result += _finishers(kernel)
    return result


def _may_split(kernel: Kernel) -> bool:
    scatters = any(node.op == "place" and len(node.args) > 2 for node in kernel.nodes)
    return kernel.kind in ("loops", "matmul", "transposed") and not scatters  # two might collide


def _finishers(kernel: Kernel) -> list[Kernel]:
    finishers = []
    for position, node in enumerate(kernel.nodes):
        if node.op == "reduce":
            parts, dtype = kernel.parts, node.dtype
            partial = Expr("reduce", node.args, (parts, *node.shape), dtype, node.detail)
            stacked = Expr("view", (partial,), (parts, node.size), dtype, Window((node.size, 1)))
            kernel.nodes[position] = partial
            kernel.stored ^= {node, partial}
            finishers.append(Kernel("loops", squeezed(stacked.shape), [node], {node}, (0,)))
            node.args, node.detail = (stacked,), (node.detail[0], (0,))
    return finishers
