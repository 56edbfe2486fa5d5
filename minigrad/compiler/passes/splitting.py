"""Decides which kernels are worth sharing among threads."""

import math

from ..ir import Node
from .fusion import Kernel

MIN_CYCLES_A_PART = 10_000  # handing a part to another core costs about a tenth of this
_CYCLES = {"exp": 8, "log": 12, "tanh": 14, "erf": 20, "divide": 4, "sqrt": 6, "power": 300}


def split(kernels: list[Kernel], threads: int) -> list[Kernel]:
    """Set each kernel's `parts`. A reduction to one number gets a second kernel to finish it."""
    result = []
    for kernel in kernels:
        result.append(kernel)
        worth = int(_cycles(kernel) // MIN_CYCLES_A_PART)
        if threads == 1 or worth < 2:
            continue
        kernel.parts = min(worth, threads) if worth < 40 * threads else 4 * threads
        if kernel.reduced and len(kernel.reduced) == len(kernel.domain):
            result.append(_finisher(kernel))
    return result


def _cycles(kernel: Kernel) -> float:
    """A rough cost, for a processor that handles 64 bytes at a time."""
    node = kernel.nodes[-1]
    vectors = node.dtype.itemsize / 64
    if kernel.kind == "matmul":
        return node.size * node.args[0].shape[-1] * vectors / 2
    if kernel.kind == "transposed":
        return node.size * vectors * 6
    scatters = any(node.op == "place" and len(node.args) > 2 for node in kernel.nodes)
    if kernel.kind != "loops" or scatters:  # two threads might scatter to one entry
        return 0
    each = sum(_CYCLES.get(node.op, 0.5) for node in kernel.nodes)
    each += len(set(kernel.reads())) + 2 * len(kernel.stored)
    return math.prod(kernel.domain) * max(vectors, 1 / 16) * each


def _finisher(kernel: Kernel) -> Kernel:
    finisher = Kernel("loops", (kernel.parts,), reduced=(0,))
    for position, node in enumerate(kernel.nodes):
        if node.op == "reduce":
            partial = Node("reduce", node.args, (kernel.parts,), node.dtype, node.detail)
            node.args, node.detail = (partial,), (node.detail[0], (0,))
            kernel.nodes[position] = partial
            kernel.stored ^= {node, partial}
            finisher.nodes.append(node)
            finisher.stored.add(node)
    return finisher
