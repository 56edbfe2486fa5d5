"""Lays a large B out in panels once, where many products would each copy its panels anew.

They may be the steps of a loop, the products of an unrolled one, or the calls of a program whose
weights stay as they are.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from .. import ir
from ..graph import Graph, Rule, rewritten
from ..ir import Expr, Matmul, Placeholder, Scan
from .memory import ALIGNMENT

PANEL_BYTES = 32 * 1024  # what a product keeps of B in the first-level cache
MOST_ROWS = 256  # with more, the copying is too small a part of a product to be worth the memory
FEWEST_USES = 3


def copies_panels(node: Expr) -> bool:
    """Whether the node is a product that spends some of its time so, or a loop that has one."""
    if isinstance(node, Scan):
        return any(map(copies_panels, node.nodes))
    is_short = isinstance(node, Matmul) and len(node.shape) == 2 and node.shape[0] <= MOST_ROWS
    return is_short and node.args[1].nbytes > PANEL_BYTES


def pack_shared(nodes: Sequence[Expr], steady: Collection[Expr]) -> Rule:
    """A rule for the graph of these nodes. The `steady` inputs serve many calls."""
    operands = (_unturned(x.args[1]) for x in nodes if isinstance(x, Matmul) and copies_panels(x))
    shared = {*steady, *(b.base for b, uses in Counter(operands).items() if uses >= FEWEST_USES)}

    def rule(graph: Graph, node: Expr) -> Expr | None:
        if not copies_panels(node):
            return None
        if isinstance(node, Scan):
            return _with_packed_arguments(graph, node)
        b = node.args[1]
        return _product(graph, node, _packed(graph, b)) if _unturned(b).base in shared else None

    return rule


def _with_packed_arguments(graph: Graph, scan: Scan) -> Expr:
    """Add a loop, with each B that all its steps share packed before it."""
    fixed = dict(list(zip(scan.inputs, scan.args))[scan.carries + scan.sliced :])
    inputs: dict[Expr, Expr] = {}  # for each packed B, what stands for it in the body

    def rule(body: Graph, node: Expr) -> Expr | None:
        if not (isinstance(node, Matmul) and copies_panels(node) and node.args[1].base in fixed):
            return None
        b = node.args[1]
        (strides, offset), given = b.window, fixed[b.base]
        panels = _packed(graph, graph.view(given, b.shape, strides, offset + given.window.offset))
        inside = inputs.setdefault(panels, Placeholder((), panels.shape, panels.dtype))
        return _product(body, node, inside)

    body, scan.outputs = rewritten(scan.nodes, scan.outputs, rule)
    scan.nodes, scan.inputs = tuple(body.nodes), (*scan.inputs, *inputs.values())
    return graph.add(*scan.form((*scan.args, *inputs)))


def _unturned(b: Expr) -> Expr:
    """Packing turns a matrix itself, and needs no copy that has been turned already."""
    return b.args[0] if isinstance(b, ir.Transposed) else b


def _packed(graph: Graph, b: Expr) -> Expr:
    (depth, columns), line = b.shape, ALIGNMENT // b.dtype.itemsize
    return graph.add(ir.Packed, (_unturned(b),), (depth, columns + -columns % line), b.dtype)


def _product(graph: Graph, node: Expr, panels: Expr) -> Expr:
    return graph.add(ir.PackedMatmul, (node.args[0], panels), node.shape, node.dtype)
