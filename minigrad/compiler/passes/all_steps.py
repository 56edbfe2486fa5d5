"""Moves work that need not wait for a carry out of a loop, to be done for all steps at once.

There a lone logarithm shares a vector with those of other steps, and many thin products are one.
What depends on the rows alone goes before the loop. What is only stacked or added up goes after.
"""

from collections import Counter
from dataclasses import replace

from ..graph import Graph, Rule, Twins, needed_for, rewritten
from ..ir import SLOW, Constant, Expr, Map, Matmul, Reduce, Scan, ScanResult, Transposed, View
from .scans import cut, read_rows, spare_entries, sums_behind

Terms = list[tuple[str, Expr]]  # each to "add" or to "subtract"


def lean_loops() -> Rule:
    """A rule for one graph, which leaves in its loops only what must be done step by step."""
    results: dict[Expr, list[Expr]] = {}

    def rule(graph: Graph, node: Expr) -> Expr | None:
        if isinstance(node, Scan):
            _scatter_into_totals(node)
            results[node] = _spread(graph, node) if node.gate is None else graph.scan(node)
            return node
        return results[node.args[0]][node.index] if isinstance(node, ScanResult) else None

    return rule


def _spread(graph: Graph, scan: Scan) -> list[Expr]:
    """Add a loop to a graph, with such work outside it. Gives its results."""
    _hoist(graph, scan)
    sums, count = _sums(scan), scan.carries
    roots = [x for i, x in enumerate(scan.outputs[:count]) if i not in sums]
    stays = needed_for(roots + [x for x in scan.nodes if not _moves(x, scan)])
    stays = {x for x in stays if not isinstance(x, (View, Constant))} | {*scan.inputs[:count]}

    def gains(ends: list[Expr]) -> bool:
        return any(map(_gains, needed_for(ends, stays) - stays))

    rows = [i for i, x in enumerate(scan.outputs) if i >= count and gains([x])]
    stays |= sums_behind(x for i, x in enumerate(scan.outputs) if i >= count and i not in rows)
    added = {i: [x for _, x in terms] for i, terms in sums.items()}
    ends = [x for xs in added.values() if gains(xs) for x in xs] + [scan.outputs[i] for i in rows]
    read_later = needed_for(ends, stays) & stays
    # Any other sum goes too, if all that it reads is stacked in any case.
    sums = {i: sums[i] for i in sums if ends and needed_for(added[i], stays) & stays <= read_later}
    stacked = [x for x in (*scan.inputs[:count], *scan.nodes) if x in read_later]
    if sum(x.size for x in stacked) > spare_entries(scan):
        return graph.scan(scan)
    results = graph.scan(replace(scan, outputs=(*scan.outputs, *stacked)))
    steps = _for_all_steps(graph, scan)
    steps.update(zip(stacked, results[len(scan.outputs) :]))
    for i in rows:
        results[i] = steps[scan.outputs[i]]
    for i, terms in sums.items():
        results[i] = scan.args[i]
        for name, term in terms:
            results[i] = graph.map(name, results[i], _total(steps, term))
    return [graph.dense(x) for x in results]


def _moves(node: Expr, scan: Scan) -> bool:
    is_product = isinstance(node, Matmul) and len(node.shape) == 2
    return node.batches and (is_product or node.size <= spare_entries(scan))


def _gains(node: Expr) -> bool:
    if isinstance(node, Matmul):
        return len(node.shape) == 2 and node.size >= 128
    return node.name in SLOW and node.size < 4


def _hoist(graph: Graph, scan: Scan) -> None:
    """Compute before a loop what depends on no carry, and change the loop to read it."""
    free, gaining, spare = set(scan.inputs[scan.carries :]), set[Expr](), spare_entries(scan)
    for node in scan.nodes:
        if node.batches and node.size <= spare and free.issuperset(node.args):
            free.add(node)
            if _gains(node) or not gaining.isdisjoint(node.args):
                gaining.add(node)
    gaining |= sums_behind(gaining)
    early = cut(scan, lambda node: node in gaining and not isinstance(node, View))
    if early and sum(node.size for node in early) <= spare:
        steps = _for_all_steps(graph, scan)
        read_rows(scan, {node: graph.dense(steps[node]) for node in early})


def _sums(scan: Scan) -> dict[int, Terms]:
    """The carries that nothing reads but the chain of additions which gives the next."""
    uses = Counter([*(arg for node in scan.nodes for arg in node.args), *scan.outputs])
    user = {arg: node for node in scan.nodes for arg in node.args}
    found = {}
    for i, (link, last) in enumerate(zip(scan.inputs[: scan.carries], scan.outputs)):
        terms: Terms = []
        while uses[link] == 1 and link in user and link.dtype.kind == "f":
            node = user[link]
            if not (node.name == "add" or (node.name == "subtract" and node.args[0] is link)):
                break
            terms.append((node.name, node.args[node.args[0] is link]))
            link = node
        if terms and link is last and uses[link] == 1:
            found[i] = terms
    # In `a + b`, where both are carries, neither is a term like any other.
    inputs = {scan.inputs[i] for i in found}
    return {i: t for i, t in found.items() if inputs.isdisjoint(needed_for(x for _, x in t))}


def _scatter_into_totals(scan: Scan) -> None:
    """Add the gradient of `table[i]` straight to its total, and not first to a table of zeros."""

    def rule(graph: Graph, node: Expr) -> Expr | None:
        for total, term in (node.args, node.args[::-1]) if node.name == "add" else ():
            if found := graph.added_in_place(total, term, scatters=True):
                return found
        return None

    graph, scan.outputs = rewritten(scan.nodes, scan.outputs, rule)
    needed = needed_for([*scan.outputs, *(node for node in graph.nodes if node.is_kept)])
    scan.nodes = tuple(node for node in graph.nodes if node in needed)


def _for_all_steps(graph: Graph, scan: Scan) -> Twins:
    """Copies a body's nodes to the graph outside, where each has a first axis for the steps."""
    steps = (scan.length or 0,)

    def rule(graph: Graph, node: Expr) -> Expr:
        match node:
            case Constant():
                return graph.broadcast(graph.constant(node.contents), steps + node.shape)
            case View(args=[base], where=(strides, offset)):
                (step, *_), start = base.window
                return graph.view(base, steps + node.shape, (step, *strides), start + offset)
            case Reduce(args=[terms]):
                return graph.reduce(node.how, terms, [axis + 1 for axis in node.axes])
            case Transposed() | Map(name="copy"):
                return graph.dense(node.args[0])
            case Matmul(args=[a, b]) if len(node.shape) == 2 and not b.window.strides[0]:
                product = graph.matmul(graph.as_matrix(a), graph.first(b))  # all steps share B
                return graph.reshape(product, steps + node.shape)
            case Matmul():
                return graph.matmul(*node.args)
        return graph.map(node.name, *node.args, dtype=node.dtype)

    given = list(zip(scan.inputs, scan.args))[scan.carries :]
    return Twins(graph, {x: graph.broadcast(arg, steps + x.shape) for x, arg in given}, [rule])


def _total(steps: Twins, node: Expr) -> Expr:
    """A node's sum over the steps. That of a product is one product, which is deeper."""
    graph = steps.graph
    if node not in steps and isinstance(node, Transposed):
        (view,) = node.args
        return graph.view(graph.dense(_total(steps, view.base)), view.shape, *view.window)
    if node not in steps and isinstance(node, Matmul) and _gains(node):
        a, b = (steps[arg] for arg in node.args)
        return graph.matmul(graph.flipped(graph.as_matrix(graph.flipped(a))), graph.as_matrix(b))
    return graph.reshape(graph.reduce("add", steps[node], [0]), node.shape)
