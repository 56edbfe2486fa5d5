"""Advice for a function that took long to trace."""

import warnings

from ..compiler.ir import Expr
from ..compiler.tracing.trace import Trace
from .sandbox import Attempt

# A long chain of ops, each waiting for the last, comes from a Python loop.
MANY_NODES, LONG_CHAIN = 30_000, 3_000


def suggest_scan(trace: Trace, attempt: Attempt) -> None:
    nodes = trace.graph.nodes
    if len(nodes) < MANY_NODES:
        return
    depths: dict[Expr, int] = {}
    for node in nodes:
        depths[node] = 1 + max([depths.get(arg, 0) for arg in node.args], default=0)
    if attempt.unrolls:
        advice = f"Its loops were unrolled, since one cannot be compiled whole: {attempt.unrolls}"
    elif max(depths.values()) > LONG_CHAIN:
        advice = "Write its Python loop as mg.scan, whose body is traced just once."
    else:
        return
    assert attempt.root.site
    message = f"`{attempt.root.name}` is slow to trace, at {len(nodes):,} operations. {advice}"
    warnings.warn_explicit(message, UserWarning, *attempt.root.site)
