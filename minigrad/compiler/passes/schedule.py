"""Runs the passes on a graph, and on the body of each loop in it."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from .. import ir
from ..graph import Graph, Rule, needed_for, rewritten
from ..ir import Empty, Expr, Gather, Matmul, Placeholder, Put, Scan, View, copy_of
from . import all_steps, fusion, layouts, memory, packing, splitting, touched, windows
from .fusion import Kernel
from .scans import remembered, trimmed

# A small loop's arrays stay in registers, and each op on them is written out entry by entry.
MOST_ENTRIES, MOST_OPERATIONS = 64, 6000


def _stages(threads: int) -> list[tuple[Callable[[Expr], bool], list[Rule]]]:
    """The rewrites, in order. Each stage is skipped unless some node passes its test."""
    rules = *windows.RULES, splitting.product_by_thread
    return [
        (lambda node: isinstance(node, Scan), [all_steps.lean_loops()]),
        (lambda node: touched.sparse_subject(node) is not None, [touched.check_touched]),
        (lambda node: isinstance(node, Matmul), [partial(rule, threads) for rule in rules]),
        (lambda x: type(x) is ir.Turned or layouts.long_axis(x) is not None, [layouts.follow]),
        (lambda node: isinstance(node, ir.Turned), [layouts.settle]),
    ]


def schedule(
    graph: Graph,
    goals: dict[Expr, Expr],
    cells: list[Expr],
    threads: int,
    steady: Collection[Expr] = (),
    is_body: bool = False,
) -> memory.Layout:
    """`goals` has the node that is to end up in each place. `cells` are places in the arena.

    Copies of the `steady` inputs, in the order that products want, may be kept from call to call.
    """
    outputs: Sequence[Expr] = [graph.in_order(node) for node in goals.values()]
    nodes = trimmed(remembered(graph.nodes, only_reads=True), outputs)
    if any(isinstance(node, Scan) for node in nodes):
        nodes = trimmed(remembered(nodes), outputs)
    nodes, outputs = layouts.turn_products(nodes, outputs)
    for applies, rules in _stages(threads):
        if any(map(applies, nodes)):
            graph, outputs = rewritten(nodes, outputs, *rules)
            nodes, outputs = layouts.turn_products(trimmed(graph.nodes, outputs), outputs)
    if any(map(packing.copies_panels, nodes)):  # last, as no other rule can read a packed matrix
        graph, outputs = rewritten(nodes, outputs, packing.pack_shared(nodes, steady))
        nodes = trimmed(graph.nodes, outputs)
    for node in nodes:
        if isinstance(node, Scan) and not _fits_in_registers(node):
            _schedule_body(node, threads)

    targets: dict[Expr, Expr] = {}  # the place for each output, which is now a node of its own
    for place, node in zip(goals, outputs):
        if node.is_in_order and node.size == node.base.size:
            node = node.base  # the same bytes under another shape
        if node.kernel == "none" or node in targets or node.size == 1:  # scalars are stored last
            nodes.append(node := copy_of(node))
        targets[node] = place
    nodes = memory.own_bases(_risks_first(nodes, targets), targets, is_body)
    kernels = splitting.split(fusion.fuse(nodes, list(targets)), threads)
    return memory.plan(kernels, targets, cells, _setup(kernels, targets, steady))


def _setup(
    kernels: list[Kernel], targets: Collection[Expr], steady: Collection[Expr]
) -> list[Kernel]:
    """The kernels that only rearrange a steady input, and whose result nothing overwrites."""
    spent = {*targets, *(x.args[0] for k in kernels for x in k.nodes if isinstance(x, Put))}
    moves = (k for k in kernels if isinstance(k.nodes[0], (ir.Packed, ir.Transposed)))
    return [k for k in moves if k.reads()[0].base in steady and k.nodes[0] not in spent]


def _risks_first(nodes: list[Expr], targets: dict[Expr, Expr]) -> list[Expr]:
    """The same nodes, with all that may fail moved before the first that replaces an input."""
    risky = needed_for(node for node in nodes if node.may_fail)
    replacing = (i for i, node in enumerate(nodes) if isinstance(targets.get(node), Placeholder))
    first = next(replacing, len(nodes))
    return nodes[:first] + sorted(nodes[first:], key=lambda node: node not in risky)


def _schedule_body(scan: Scan, threads: int) -> None:
    """The body's outputs become the places that its kernels write, and the scan their arena."""
    graph, outputs = rewritten(scan.nodes, scan.outputs)  # a copy, since passes change nodes
    rows = [Empty((), x.shape, x.dtype) for x in outputs[scan.carries :]]
    scan.outputs = (*scan.inputs[: scan.carries], *rows)
    goals = {place: node for place, node in zip(scan.outputs, outputs) if node is not place}
    scan.layout = schedule(graph, goals, [], threads, is_body=True)
    scan.shape = (scan.layout.arena_size,)


def _fits_in_registers(scan: Scan) -> bool:
    operations, held = 0, list(scan.outputs)
    for node in scan.nodes:
        if isinstance(node, (ir.Call, ir.Routine, Scan)):
            return False
        if not isinstance(node, View):
            held += node, *node.args[isinstance(node, Gather) :]  # whose source stays in memory
            depth = node.args[0].shape[-1] if isinstance(node, Matmul) else 1
            operations += depth * (node.args[1] if isinstance(node, Put) else node).size
    return operations <= MOST_OPERATIONS and all(x.size <= MOST_ENTRIES for x in held)
