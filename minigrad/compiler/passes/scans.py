"""Drops what a loop computes for nothing, and tells which loops are small."""

from collections.abc import Callable
from dataclasses import replace

from ..body import Body, may_fail
from ..ir import Expr
from .dead_code import needed_for

# A small loop's arrays stay in registers, and each op on them is written out entry by entry.
MOST_ENTRIES, MOST_OPERATIONS = 64, 6000
SLOW = ("exp", "expm1", "log", "log1p", "logaddexp", "tanh", "sin", "cos", "erf", "divide", "sqrt")


def trimmed(nodes: list[Expr], outputs: list[Expr]) -> list[Expr]:
    """The live nodes. Each scan among them is left with just the results that are needed."""
    live, kept = set(outputs), []
    results: dict[Expr, list[Expr]] = {}
    for node in reversed(nodes):
        if node.op == "result":
            results.setdefault(node.args[0], []).insert(0, node)
        elif node.op == "scan":
            own = results.get(node, [])
            if may_fail(node) or not live.isdisjoint(own):
                kept += [*reversed(_trim(node, own, live)), node]
                live.update(node.args)
        elif node in live or may_fail(node):
            kept.append(node)
            live.update(node.args)
    return kept[::-1]


def _trim(scan: Expr, results: list[Expr], live: set[Expr]) -> list[Expr]:
    body: Body = scan.detail
    wanted = {result.detail for result in results if result in live}
    roots = [node for node in body.nodes if may_fail(node)]
    roots += [] if body.gate is None else [body.inputs[body.gate]]
    while True:  # a carry is needed if anything that is needed reads it
        needed = needed_for([*roots, *(body.outputs[i] for i in wanted)])
        carries = {i for i in range(body.carries) if body.inputs[i] in needed or i in wanted}
        if carries <= wanted:
            break
        wanted |= carries
    inputs = [i for i, x in enumerate(body.inputs) if i in carries or x in needed]
    scan.args = tuple(scan.args[i] for i in inputs)
    scan.detail = replace(
        body,
        nodes=[node for node in body.nodes if node in needed],
        inputs=[body.inputs[i] for i in inputs],
        outputs=[body.outputs[i] for i in sorted(wanted)],
        carries=len(carries),
        sliced=sum(body.carries <= i < body.carries + body.sliced for i in inputs),
        gate=None if body.gate is None else inputs.index(body.gate),
    )
    known = {result.detail: result for result in results}  # an outer loop may have dropped some
    results = [
        known.get(i) or Expr("result", (scan,), body.outputs[i].shape, body.outputs[i].dtype)
        for i in sorted(wanted)
    ]
    for position, result in enumerate(results):
        result.detail = position
    return results


def spare_entries(body: Body) -> int:
    """How many more entries a step may keep, with memory still in proportion to what it must."""
    return 6 * sum(x.size for x in body.inputs[: body.carries + body.sliced])


def cut(body: Body, is_wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The wanted nodes that are met first, on the way back from a body's outputs."""
    live, found = set(body.outputs), []
    for node in reversed(body.nodes):
        if node in live and is_wanted(node):
            found.append(node)
        elif node in live or may_fail(node):
            live.update(node.args)
    return found


def carries_in(nodes: list[Expr]) -> list[Expr]:
    """The results that a loop needs for itself, to keep its carries in."""
    return [x for x in nodes if x.op == "result" and x.detail < x.args[0].detail.carries]


def fits_in_registers(body: Body) -> bool:
    operations = 0
    for node in body.nodes:
        if node.op in ("call", "scan"):
            return False
        if node.op != "view":
            depth = node.args[0].shape[-1] if node.op == "matmul" else 1
            size = node.args[1].size if node.op == "place" else node.size
            arguments = node.args[1:] if node.op == "gather" else node.args
            if any(x.size > MOST_ENTRIES for x in (node, *arguments)):
                return False
            operations += size * depth
    return operations <= MOST_OPERATIONS and all(x.size <= MOST_ENTRIES for x in body.outputs)
