"""Runs the passes on a graph, and on the body of each loop in it."""

from dataclasses import replace

from ..ir import Expr, Graph, dense_strides
from . import (
    all_steps,
    dead_code,
    fusion,
    memory,
    ownership,
    products,
    remembering,
    scans,
    splitting,
    windows,
)


def with_lean_loops(graph: Graph, outputs: list[Expr]) -> tuple[Graph, list[Expr]]:
    """A graph for the same outputs, whose loops do only what must be done step by step."""
    if not any(node.op == "scan" for node in graph.nodes):
        return graph, outputs
    nodes = scans.trimmed(remembering.remembered(scans.trimmed(graph.nodes, outputs)), outputs)
    lean, results = Graph(), {}
    twins: dict[Expr, Expr] = {}

    def twin(node: Expr) -> Expr:
        return twins.get(node, node)  # an input stays itself

    for node in nodes:
        if node.op == "scan":
            results[node] = all_steps.spread(lean, node.detail, tuple(map(twin, node.args)))
        elif node.op == "result":
            twins[node] = results[node.args[0]][node.detail]
        elif node.op != "input":
            twins[node] = lean.repeat(node, twin)
    outputs = list(map(twin, outputs))
    lean.nodes = scans.trimmed(lean.nodes, outputs)
    return lean, outputs


def schedule(
    graph: Graph, targets: dict[Expr, Expr], cells: list[Expr], threads: int, is_body: bool = False
) -> memory.Layout:
    """`targets` says which input each output ends up in. `cells` are inputs kept in the arena."""
    state = {node for node, target in targets.items() if target.op == "input"}
    roots = [*targets, *scans.carries_in(graph.nodes)]
    nodes = dead_code.live_nodes(graph.nodes, roots, state)
    if any(node.op == "matmul" and len(node.shape) == 3 for node in nodes):
        nodes = dead_code.live_nodes(windows.without_stacks(nodes), roots, state)
    if threads > 1 and any(node.op == "matmul" for node in nodes):
        nodes = dead_code.live_nodes(products.by_thread(nodes, threads), roots, state)
    for node in nodes:
        if node.op == "scan" and not scans.fits_in_registers(node.detail):
            _schedule_body(node, threads)
    nodes = ownership.own_bases(nodes, list(targets), targets if is_body else {})
    kernels = splitting.split(fusion.fuse(nodes, list(targets)), threads)
    return memory.plan(kernels, targets, cells)


def _schedule_body(scan: Expr, threads: int) -> None:
    """The body's outputs become the places that its kernels write, and the scan their arena."""
    body, graph = scan.detail.copy()
    graph, outputs = with_lean_loops(graph, body.outputs)
    rows = [Expr("empty", (), x.shape, x.dtype) for x in body.outputs[body.carries :]]
    places = body.inputs[: body.carries] + rows
    targets: dict[Expr, Expr] = {}
    for output, place in zip(outputs, places):
        if output is not place:
            targets[own_node(graph, output, targets)] = place
    layout = schedule(graph, targets, [], threads, is_body=True)
    scan.detail, scan.shape = replace(body, outputs=places, layout=layout), (layout.arena_size,)


def own_node(graph: Graph, node: Expr, taken: dict[Expr, Expr]) -> Expr:
    """A node with the same entries that some kernel computes, and that no other output uses."""
    node = graph.in_rows(node)
    if node.window == (dense_strides(node.shape), 0) and node.size == node.base.size:
        node = node.base  # the same bytes under another shape
    if node.op in fusion.NO_WORK or node in taken or node.size == 1:  # scalars are stored last
        node = Expr("copy", (node,), node.shape, node.dtype)
        graph.nodes.append(node)
    return node
