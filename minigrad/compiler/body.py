"""The graph inside a `scan` node. It shares no node with the graph outside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .ir import BYTE, Expr, Graph

MAY_FAIL = ("check", "call")
LONG_RUN = 10**8  # entries; a loop that computes more looks out for Ctrl-C


@dataclass(frozen=True, eq=False)
class Body:
    """One step of a loop. Its counts, direction and gate are those of `core.loops.Loop`."""

    nodes: list[Expr]
    inputs: list[Expr]  # one for each argument of the scan node; for the sliced, a row
    outputs: list[Expr]  # the next carries, and then a row of each stacked result
    carries: int
    sliced: int
    length: int | None
    reverse: bool
    gate: int | None
    layout: Any = None  # once it is scheduled, unless it stays in registers

    @property
    def entries_a_step(self) -> int:
        return 1 + sum(map(entries, self.nodes))

    @property
    def is_long(self) -> bool:
        return self.length is None or self.length * self.entries_a_step > LONG_RUN

    def copy(self, instead: dict[Expr, Expr] | None = None) -> "tuple[Body, Graph]":
        """One whose nodes the passes may rewrite, and the graph that holds them."""
        graph, twins = Graph(), {x: x for x in self.inputs} | (instead or {})
        for node in self.nodes:
            if node not in twins:
                twins[node] = graph.repeat(node, twins.__getitem__)
        return replace(self, nodes=graph.nodes, outputs=[twins[x] for x in self.outputs]), graph

    def reading(
        self, inputs: dict[Expr, Expr], args: Sequence[Expr], rows: Sequence[Expr]
    ) -> "tuple[Body, tuple[Expr, ...]]":
        """One with inputs in place of some nodes, and its arguments, with `rows` for those."""
        at = self.carries + self.sliced
        new = [*self.inputs[:at], *inputs.values(), *self.inputs[at:]]
        body = replace(self.copy(inputs)[0], inputs=new, sliced=self.sliced + len(rows))
        return body, (*args[:at], *rows, *args[at:])


def add_scan(graph: Graph, body: Body, args: Sequence[Expr]) -> list[Expr]:
    """Add a loop to a graph. Gives its results."""
    scan = graph.add("scan", tuple(args), (0,), BYTE, body)
    return [
        graph.add("result", (scan,), (body.length,) * (i >= body.carries) + x.shape, x.dtype, i)  # type: ignore[arg-type]
        for i, x in enumerate(body.outputs)
    ]


def parameter(like: Expr, shape: tuple[int, ...] | None = None) -> Expr:
    """An input for a body."""
    return Expr("input", (), like.shape if shape is None else shape, like.dtype)


def entries(node: Expr) -> int:
    """How many entries a node computes. A loop with no limit counts as a long one."""
    if node.op == "scan":
        return (node.detail.length or LONG_RUN) * node.detail.entries_a_step
    return 0 if node.op in ("constant", "view", "result") else node.size


def holds_any(node: Expr, ops: Iterable[str]) -> bool:
    """Whether this is one of those ops, or a loop with one inside."""
    return node.op in ops or (
        node.op == "scan" and any(holds_any(inner, ops) for inner in node.detail.nodes)
    )


def may_fail(node: Expr) -> bool:
    return holds_any(node, MAY_FAIL) or (node.op == "scan" and node.detail.is_long)


def enclosed(nodes: Iterable[Expr], inputs: list[Expr], outputs: list[Expr]) -> tuple[Any, ...]:
    """Cut out the nodes that depend on these inputs. The rest need not be in the loop.

    Gives those nodes, their twins in a graph of their own, the twins of the outputs, and the
    input that stands for each node from outside.
    """
    inside, twins = set(inputs), {x: x for x in inputs}
    graph, shared = Graph(), {}

    def twin(node: Expr) -> Expr:
        if node not in twins:
            if node in inside or node.op in ("view", "empty") or node.number is not None:
                twins[node] = graph.repeat(node, twin)
            else:
                twins[node] = shared[node] = parameter(node)
        return twins[node]

    for node in nodes:
        if not inside.isdisjoint(node.args):
            inside.add(node)
            twin(node)
    return inside, graph.nodes, list(map(twin, outputs)), shared
