"""A rough guess at how long a kernel takes."""

import math

from ..body import entries
from .fusion import Kernel

_CYCLES = {"exp": 8, "log": 12, "tanh": 14, "erf": 20, "divide": 4, "sqrt": 6, "power": 50}
_CYCLES |= {"gammaln": 40, "psi": 30, "remainder": 100, "floor_divide": 100}


def cycles(kernel: Kernel) -> float:
    """On one core, which handles 64 bytes at a time."""
    node = kernel.nodes[-1]
    if kernel.kind == "scan":
        return entries(kernel.nodes[0]) / 4
    if kernel.kind == "factor":
        return node.size * node.shape[-2] / 4
    vectors = node.dtype.itemsize / 64
    if kernel.kind == "matmul":
        a, b = node.args[:2]
        products = a.shape[0] * b.size if node.op == "scatter_matmul" else node.size * b.shape[-2]
        return products * vectors / 2
    if kernel.kind == "transposed":
        return node.size * vectors * 6
    each = sum(_CYCLES.get(node.op, 0.5) for node in kernel.nodes)
    each += len(set(kernel.reads())) + 2 * len(kernel.stored)
    return max(1, math.prod(kernel.domain) * max(vectors, 1 / 16)) * each
