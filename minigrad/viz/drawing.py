"""`draw`: the graph as a picture, written in the DOT language and laid out by Graphviz."""

import os

import numpy as np

from ..core.extras import require
from ..core.standin import Array
from ..engine.accumulate import Scratch
from ..engine.graph import Node
from ..engine.value import Value
from .walk import Labels, inputs_of, maker_of, node_of

_LONGEST_LABEL = 120
_FEW_ENTRIES = 4  # a larger array is shown by its shape
_PARAMETER, _RESULT, _CONSTANT = "#d6e8fa", "#ffffff", "#eeeeee"
_SIGNS = {
    "add": "+",
    "multiply": "×",
    "subtract": "a − b",
    "divide": "a / b",
    "power": "a ** b",
    "matmul": "a @ b",
}
_ESCAPES = {ord("\\"): "\\\\", **{ord(c): f"&#{ord(c)};" for c in "&<>]"}}
_STYLE = """\
graph [rankdir=LR, nodesep=0.2, ranksep=0.3, fontname=Helvetica, fontsize=12, labelloc=t]
node [shape=box, style="rounded,filled", color="#555555", fontname=Helvetica, fontsize=11,
      width=0.3, height=0.3]
edge [color="#555555", arrowsize=0.6, fontname=Helvetica, fontsize=10]"""


class Drawing:
    """A picture of a graph. Jupyter shows it inline, and `dot` is its Graphviz source.

    >>> mg.draw(Value(2.0, label="x") * 3).dot.startswith("digraph")
    True
    """

    def __init__(self, dot: str) -> None:
        self.dot = dot

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to a file whose name ends in .svg, .png or .dot."""
        kind = os.path.splitext(path)[1].lower()[1:]
        if kind not in ("svg", "png", "dot"):
            raise ValueError(f"cannot save {str(path)!r}: end the name in .svg, .png or .dot")
        picture = self.dot.encode() if kind == "dot" else self._rendered(kind)
        with open(path, "wb") as file:
            file.write(picture)

    def _rendered(self, kind: str) -> bytes:
        return require("pygraphviz").AGraph(string=self.dot).draw(format=kind, prog="dot")

    def _repr_svg_(self) -> str:
        return self._rendered("svg").decode()


def draw(value: Value, *, max_nodes: int = 300) -> Drawing:
    """The graph behind a Value, with its labels, ops, data or shapes, and gradients so far.

    Parameters are blue and constants grey. A larger graph than `max_nodes` is cut to the nodes
    nearest the output, and the picture says so. A module's parameters go by their keys.

    >>> x = Value(3.0, label="x")
    >>> y = x * x
    >>> y.backward()
    >>> "grad 6" in mg.draw(y).dot
    True
    """
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}")
    root = node_of(value)
    boxes = [(root, value.snapshot(), not value.requires_grad)]
    numbers = {root: 0}
    lines, cut, label_of = [], False, Labels()
    for number, (node, data, constant) in enumerate(boxes):  # it grows, breadth first
        lines.append(f"value{number} [{_box(node, label_of(node, data), data, constant)}]")
        if node is None or node.op is None:
            continue
        op = maker_of(node).op
        sign = _SIGNS.get(op.name, op.name)
        arrows, whole = [], True
        for position, box in enumerate(inputs_of(node)):
            source = box[0]
            if source is None or source not in numbers:
                if len(boxes) >= max_nodes:
                    cut, whole = True, False
                    continue
                numbers[source] = len(boxes)
                boxes.append(box)
            letter = "ab"[position] if sign.startswith("a ") else ""
            arrows.append(f'value{numbers[source]} -> op{number} [label="{letter}"]')
        style = "filled" if whole else "filled,dashed"
        lines.append(
            f'op{number} [label=<{_text(sign)}>, shape=ellipse, margin=0.03, style="{style}", '
            'fillcolor="#fdf0d5"]'
        )
        lines.append(f"op{number} -> value{number}")
        lines += dict.fromkeys(arrows) if op.joint else arrows
    if cut:
        lines.append(
            f'label="Cut to the last {max_nodes} nodes. A dashed op has inputs that are not shown."'
        )
    return Drawing("\n".join(["digraph minigrad {", _STYLE, *lines, "}\n"]))


def _box(node: Node | None, label: str, data: Array, constant: bool) -> str:
    rows = [f"<b>{_text(label)}</b>"] if label.strip() else []
    rows.append(_numbers(data) if np.size(data) <= _FEW_ENTRIES else f"shape {data.shape}")
    grad = None if node is None or type(node.grad) is Scratch else node.grad  # since overwritten
    if grad is not None and np.size(grad) <= _FEW_ENTRIES:
        rows.append(f'<font color="#b3261e">grad {_numbers(grad)}</font>')
    elif grad is not None:
        rows.append(f'<font color="#b3261e">grad {grad.min():.4g} to {grad.max():.4g}</font>')
    colour = _CONSTANT if constant or node is None else _RESULT if node.op else _PARAMETER
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    table = f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'
    return f'label=<{table}>, fillcolor="{colour}"'


def _numbers(data: Array) -> str:
    if not np.ndim(data):
        return f"{data:.5g}"
    return f"[{', '.join(map(_numbers, data))}]" if data.size else f"shape {data.shape}"


def _text(text: str) -> str:
    """A user's text, made to mean nothing to Graphviz or to a browser."""
    if len(text) > _LONGEST_LABEL:
        text = text[:_LONGEST_LABEL] + "…"
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return visible.translate(_ESCAPES)
