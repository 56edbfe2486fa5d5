"""`formula`: a derivative as a SymPy expression, from the ops' own rules run on symbols."""

import itertools
from typing import Any

import numpy as np

from ..core.arrays import shape_of
from ..core.extras import require
from ..core.standin import Array
from ..engine.accumulate import unbroadcast
from ..engine.graph import Node, birth
from ..engine.value import Value
from .walk import Labels, inputs_of, maker_of, node_of

MOST_NODES = 2000


def formula(output: Value, wrt: Value) -> Any:
    """The derivative of a scalar `output` by `wrt`, as a SymPy expression in the Values' labels.

    It covers elementwise ops, sums, means, `@`, softmax and cross-entropy. Entry i of a vector
    labelled x is `x[i]`, and a scalar with no label appears as its number. A module's parameters
    go by their keys.

    >>> slope, intercept = Value(0.0, label="slope"), Value(0.0, label="intercept")
    >>> x = Value([0.5, 2.0, 1.0], label="x", requires_grad=False)
    >>> y = Value([0.8, 1.0, 1.5], label="y", requires_grad=False)
    >>> mg.formula(((y - (slope * x + intercept)) ** 2).sum(), slope)
    -2*Sum((-(intercept + slope*x[i]) + y[i])*x[i], (i, 0, 2))
    """
    root, target = node_of(output), node_of(wrt)
    if output.shape:
        raise ValueError(
            f"formula needs a scalar output, not shape {output.shape}: use .sum() or .mean()"
        )
    if root is None or target is None or not (output.requires_grad and wrt.requires_grad):
        raise ValueError(
            f"{'wrt' if output.requires_grad else 'the output'} is a constant, with no gradient: "
            "it was made with requires_grad=False, from constants, or under no_grad"
        )
    label_of = Labels()
    if not label_of(target):
        raise ValueError('wrt has no label to go by: set one, as in `w.label = "w"`')
    sympy = require("sympy")
    from . import symbolic

    order, ends = _inputs_first(root, output.snapshot(), target, label_of)
    with sympy.core.parameters.distribute(False):  # keeps 2*(a + b) as it was written
        symbols = {node: symbolic.named(label_of(node), data) for node, data in ends.items()}
        labels = {label_of(node) for node in ends}
        return symbolic.finished(_derivative(order, symbols, target, labels), labels)


def _inputs_first(
    root: Node, data: Array, target: Node, label_of: Labels
) -> tuple[list[Node], dict[Node, Array]]:
    """The ops behind `root`, each after its inputs, and the numbers at the graph's ends."""
    ops: list[Node] = []
    ends: dict[Node, Array] = {}
    labelled: dict[str, tuple[Array, bool]] = {}
    seen: set[Node] = set()
    found: list[Any] = [(root, data, False)]
    for node, data, constant in found:  # it grows as we go
        if node is None or node in seen:
            continue
        seen.add(node)
        if len(seen) > MOST_NODES:
            raise ValueError(f"formula takes at most {MOST_NODES} nodes: ask about a part of this")
        label = label_of(node)
        if node.op and node is not target and not (constant and label):
            ops.append(node)
            found += inputs_of(node)
            continue
        if label in labelled:
            other, other_constant = labelled[label]
            if not (constant and other_constant and np.array_equal(data, other)):
                raise ValueError(f"two Values are labelled {label!r}: give each its own label")
        if label:
            labelled[label] = data, constant
            ends[node] = data
    return sorted(ops, key=birth), ends


def _derivative(
    order: list[Node], symbols: dict[Node, Array], target: Node, labels: set[str]
) -> Array:
    """A forward and a backward pass, on symbols."""
    from .logistic import in_terms_of_sigmoid
    from .symbolic import RULES, lifted, one_hot, refusing

    calls, moving = {}, {target}
    firsts: dict[Any, Node] = {}
    same: dict[Any, Node] = {}  # what is computed twice gathers its gradient in the first place
    classes: dict[bytes, str] = {}
    for node in order:
        maker = maker_of(node)
        with refusing(maker.op.name):
            args = [
                symbols[source] if source in symbols else lifted(arg)
                for source, arg, _ in inputs_of(node)
            ]
            settings = dict(maker.settings)
            if maker.op.name == "cross_entropy":  # whose class numbers are not on the graph
                names = ("target" + "_" * n for n in itertools.count())
                unused = next(x for x in names if x not in labels and x not in classes.values())
                name = classes.setdefault(settings["chosen"].tobytes(), unused)
                settings["chosen"] = one_hot(settings["chosen"], name)
            out = maker.op(*args, **settings)
        calls[node] = (out, *args), settings
        symbols[node] = out if maker is node else out[node.settings["position"]]
        parents = tuple(same.get(parent, parent) for parent in maker.parents)
        forms = [(x.expr, x.shape) for x in map(lifted, (symbols[node], *args))]
        same[node] = firsts.setdefault((maker.op.name, parents, *forms), node)
        if moving.intersection(maker.parents):
            moving.add(node)

    grads = {same[order[-1]]: lifted(1)} if order else {node: lifted(1) for node in symbols}
    for node in reversed(order):
        maker, (given, settings) = maker_of(node), calls[node]
        if node in grads:
            grads[node] = in_terms_of_sigmoid(grads[node], symbols[node])
        for position, parent in enumerate(same.get(x, x) for x in maker.parents):
            if parent in moving and node in grads:
                with refusing(maker.op.name):
                    rule = RULES.get(maker.op.name, maker.op.rules)[position]
                    g = grads[node]
                    if maker is not node:
                        g = node.op.rules[0](g, None, None, **node.settings).whole()
                    part = lifted(rule(g, *given, **settings))
                    part = unbroadcast(part, shape_of(maker.args[position]))
                    grads[parent] = grads[parent] + part if parent in grads else part
    return in_terms_of_sigmoid(grads[target], symbols[target]) if target in grads else lifted(0)
