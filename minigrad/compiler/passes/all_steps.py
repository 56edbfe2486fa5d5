"""Moves work that need not wait for a carry out of a loop, to be done for all steps at once.

There a lone logarithm shares a vector with those of other steps, and many thin products are one.
What depends on the rows alone goes before the loop. What is only stacked or added up goes after.
"""

from collections import Counter
from dataclasses import replace

from ..body import Body, add_scan, may_fail, parameter
from ..ir import Expr, Graph
from .dead_code import needed_for
from .scans import SLOW, cut, spare_entries

_STAYS = {"gather", "place", "empty", "factor", "scan", "result", "check", "call", "input"}
Terms = list[tuple[str, Expr]]  # each to "add" or to "subtract"


def spread(graph: Graph, body: Body, args: tuple[Expr, ...]) -> list[Expr]:
    """Add a loop to a graph, with such work outside it. Gives its results."""
    body = _scattering(body)
    if body.gate is not None:
        return add_scan(graph, body, args)
    body, args = _hoisted(graph, body, args)
    sums = _sums(body)
    roots = [x for i, x in enumerate(body.outputs[: body.carries]) if i not in sums]
    stays = needed_for(roots + [x for x in body.nodes if may_fail(x) or not _moves(x, body)])
    stays = {x for x in stays if x.op not in ("view", "constant")} | {*body.inputs[: body.carries]}

    def gains(ends: list[Expr]) -> bool:
        return any(map(_gains, _between(ends, stays) - stays))

    sums = {i: terms for i, terms in sums.items() if gains([x for _, x in terms])}
    rows = [i for i, x in enumerate(body.outputs) if i >= body.carries and gains([x])]
    ends = [*(x for terms in sums.values() for _, x in terms), *(body.outputs[i] for i in rows)]
    outside, later = set(body.inputs[body.carries :]), _between(ends, stays)
    needed = [x for x in (*body.inputs, *body.nodes) if x in later & stays and x not in outside]
    if sum(x.size for x in needed) > spare_entries(body):
        return add_scan(graph, body, args)
    results = add_scan(graph, replace(body, outputs=body.outputs + needed), args)
    steps = _AllSteps(graph, body, args)
    steps.twins.update(zip(needed, results[len(body.outputs) :]))
    for i in rows:
        results[i] = steps.of(body.outputs[i])
    for i, terms in sums.items():
        results[i] = args[i]
        for op, term in terms:
            results[i] = graph.map(op, results[i], steps.total(term))
    return [graph.dense(x) for x in results]


def _moves(node: Expr, body: Body) -> bool:
    is_product = node.op == "matmul" and len(node.shape) == 2
    return node.op not in _STAYS and (is_product or node.size <= spare_entries(body))


def _gains(node: Expr) -> bool:
    if node.op == "matmul":
        return len(node.shape) == 2 and node.size >= 128
    return node.op in SLOW and node.size < 4


def _between(ends: list[Expr], starts: set[Expr]) -> set[Expr]:
    found, pending = set(ends), list(ends)
    for node in pending:
        new = set() if node in starts else set(node.args) - found
        found |= new
        pending += new
    return found


def _hoisted(graph: Graph, body: Body, args: tuple[Expr, ...]) -> tuple[Body, tuple[Expr, ...]]:
    free = set(body.inputs[body.carries :])
    gaining: set[Expr] = set()
    for node in body.nodes:
        if _moves(node, body) and node.size <= spare_entries(body) and free.issuperset(node.args):
            free.add(node)
            if _gains(node) or not gaining.isdisjoint(node.args):
                gaining.add(node)
    early = cut(body, lambda node: node in gaining and node.op != "view")
    if not early or sum(node.size for node in early) > spare_entries(body):
        return body, args
    steps = _AllSteps(graph, body, args)
    rows = [graph.dense(steps.of(node)) for node in early]
    return body.reading({node: parameter(node) for node in early}, args, rows)


def _sums(body: Body) -> dict[int, Terms]:
    """The carries that nothing reads but the chain of additions which gives the next."""
    uses = Counter([arg for node in body.nodes for arg in node.args] + body.outputs)
    user = {arg: node for node in body.nodes for arg in node.args}
    found = {}
    for i, (link, last) in enumerate(zip(body.inputs[: body.carries], body.outputs)):
        terms: Terms = []
        while uses[link] == 1 and link in user and link.dtype.kind == "f":
            node = user[link]
            if not (node.op == "add" or (node.op == "subtract" and node.args[0] is link)):
                break
            terms.append((node.op, node.args[node.args[0] is link]))
            link = node
        if terms and link is last and uses[link] == 1:
            found[i] = terms
    # In `a + b`, where both are carries, neither is a term like any other.
    inputs = {body.inputs[i] for i in found}
    return {i: t for i, t in found.items() if inputs.isdisjoint(needed_for(x for _, x in t))}


def _scattering(body: Body) -> Body:
    """Add the gradient of `table[i]` straight to its total, and not first to a table of zeros."""
    body, graph = body.copy()

    def onto(total: Expr, term: Expr) -> Expr | None:
        if term.op != "place" or term.detail[1] != "add":
            return total if term.number == 0 else None
        base = onto(total, term.args[0])
        return base and graph.add(
            "place", (base, *term.args[1:]), term.shape, term.dtype, term.detail
        )

    for i, terms in _sums(body).items():
        total = body.inputs[i]
        for op, term in terms:
            total = (onto(total, term) if op == "add" else None) or graph.map(op, total, term)
        body.outputs[i] = total
    return body


class _AllSteps:
    """Gives a body's nodes a first axis for the steps, in the graph outside."""

    def __init__(self, graph: Graph, body: Body, args: tuple[Expr, ...]) -> None:
        assert body.length
        self.graph, self.length = graph, body.length
        pairs = list(zip(body.inputs, args))[body.carries :]
        self.twins = dict(pairs[: body.sliced])
        self.twins.update({x: self._repeated(arg) for x, arg in pairs[body.sliced :]})

    def _repeated(self, node: Expr) -> Expr:
        return self.graph.broadcast(node, (self.length, *node.shape))

    def of(self, node: Expr) -> Expr:
        if node not in self.twins:
            self.twins[node] = self._made(node, *map(self.of, node.args))
        return self.twins[node]

    def _made(self, node: Expr, *args: Expr) -> Expr:
        graph, shape = self.graph, (self.length, *node.shape)
        if node.op == "constant":
            return self._repeated(graph.constant(node.contents))
        if node.op == "view":
            (step, *_), start = args[0].window
            return graph.view(
                args[0], shape, (step, *node.detail.strides), start + node.detail.offset
            )
        if node.op == "reduce":
            return graph.reduce(node.detail[0], args[0], [axis + 1 for axis in node.detail[1]])
        if node.op in ("transposed", "copy"):
            return graph.dense(args[0])
        if node.op != "matmul":
            return graph.map(node.op, *args, dtype=node.dtype)
        a, b = args
        if len(shape) > 3 or b.window.strides[0]:
            return graph.add("matmul", args, shape, node.dtype)
        a = graph.reshape(a, (a.size // a.shape[-1], a.shape[-1]))
        b = graph.view(b, b.shape[1:], b.window.strides[1:], b.window.offset)
        return graph.reshape(graph.add("matmul", (a, b), (a.shape[0], shape[-1]), a.dtype), shape)

    def total(self, node: Expr) -> Expr:
        """A node's sum over the steps. That of a product is one product, which is deeper."""
        graph = self.graph
        if node in self.twins or not (
            node.op == "transposed" or _gains(node) and node.op == "matmul"
        ):
            return graph.reshape(graph.reduce("add", self.of(node), [0]), node.shape)
        if node.op == "transposed":
            (view,) = node.args
            return graph.view(graph.dense(self.total(view.base)), view.shape, *view.window)
        a, b = map(self.of, node.args)
        depth = self.length * a.shape[-1]
        a = graph.flipped(graph.reshape(graph.flipped(a), (depth, node.shape[0])))
        return graph.add(
            "matmul", (a, graph.reshape(b, (depth, node.shape[1]))), node.shape, a.dtype
        )
