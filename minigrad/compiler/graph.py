"""Builds graphs, and rewrites them. Both simplify as they go, and merge repeated work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import ir
from .ir import Expr, Matmul, Shape, View, Window

Fields = ParamSpec("Fields")


class Input(NamedTuple):
    node: Expr
    type: type  # np.ndarray, or the exact type of a scalar
    is_steady: bool = False  # it seldom changes, and never in place while the program holds it


class Output(NamedTuple):
    node: Expr
    type: type
    replaces: Expr | None = None  # an input of the same form, to be overwritten


class Graph:
    """Nodes in the order they were made. Asking for the same node twice gives the first again."""

    def __init__(self) -> None:
        self.nodes: list[Expr] = []
        self.fixed: set[Expr] = set()  # nodes that all the steps of some loop share
        self.known: dict[tuple[Any, ...], Expr] = {}  # by their `form`

    def add(self, op: Callable[Fields, Expr], *fields: Fields.args, **_: Fields.kwargs) -> Expr:
        node = self.known.get(form := (op, *fields))
        if node is None:
            node = self.known[form] = op(*fields, **_)
            self.nodes.append(node)
        return node

    def input(self, shape: Shape, dtype: np.dtype) -> Expr:
        self.nodes.append(ir.Placeholder((), shape, dtype))
        return self.nodes[-1]

    def constant(self, array: Any, dtype: np.dtype | None = None) -> Expr:
        array = np.asarray(array, dtype)
        shape, dtype = array.shape, array.dtype
        if array.size > 1:  # entries that only repeat others are left out
            array = array[tuple(slice(None if step else 1) for step in array.strides)]
            data = array.tobytes()
            if data == data[: dtype.itemsize] * array.size:
                array = array[(slice(1),) * array.ndim]
        return self.broadcast(self.add(ir.Constant, (), array.shape, dtype, array.tobytes()), shape)

    def view(self, node: Expr, shape: Shape, strides: Iterable[int], offset: int) -> Expr:
        """A window on the memory of `node.base`."""
        base = node.base
        window = Window(tuple([0 if n == 1 else step for n, step in zip(shape, strides)]), offset)
        if shape == base.shape and window == base.window:
            return base
        return self.add(View, (base,), shape, base.dtype, window)

    def broadcast(self, node: Expr, shape: Shape) -> Expr:
        if node.shape == shape:
            return node
        strides, offset = node.window
        padded = (0,) * len(shape) + strides
        return self.view(node, shape, padded[len(strides) :], offset)

    def first(self, node: Expr) -> Expr:
        """`node[0]`."""
        return self.view(node, node.shape[1:], node.window.strides[1:], node.window.offset)

    def transpose(self, node: Expr, axes: Iterable[int]) -> Expr:
        (strides, offset), axes = node.window, list(axes)
        shape = tuple(node.shape[axis] for axis in axes)
        return self.view(node, shape, [strides[axis] for axis in axes], offset)

    def flipped(self, node: Expr) -> Expr:
        """The same with the last two axes swapped."""
        return self.transpose(node, [*range(len(node.shape) - 2), -1, -2])

    def reshape(self, node: Expr, shape: Shape) -> Expr:
        if node.shape == shape:
            return node
        strides = reshaped_strides(node, shape) if isinstance(node, View) else None
        if strides is None:
            node, strides = self.dense(node), ir.dense_window(shape).strides
        return self.view(node, shape, strides, node.window.offset)

    def as_matrix(self, node: Expr) -> Expr:
        """A batch of matrices as one tall one."""
        return self.reshape(node, (node.size // node.shape[-1], node.shape[-1]))

    def dense(self, node: Expr) -> Expr:
        """The same entries, in C order in a buffer of their own."""
        node = self.in_rows(node)
        return self.map("copy", node) if isinstance(node, View) else node

    def in_order(self, node: Expr) -> Expr:
        return node if node.is_in_order else self.dense(node)

    def turned(self, view: Expr) -> Expr:
        """The same, but made only if some op cannot work on the view itself."""
        return self.add(ir.Turned, (view,), view.shape, view.dtype)

    def in_rows(self, node: Expr) -> Expr:
        """The same entries, moved if need be so that a row can be read as vectors."""
        if not isinstance(node, View) or len(node.shape) < 2 or abs(node.where.strides[-1]) <= 4:
            return node
        strides = node.where.strides
        is_wide = 1 in strides and min(node.shape[strides.index(1)], node.shape[-1]) >= 4
        if (is_wide and node.dtype.kind == "f") or is_a_turned_product(node):
            return self.add(ir.Transposed, (node,), node.shape, node.dtype)
        return node

    def is_quicker_turned(self, a: Expr, b: Expr) -> bool:
        """Whether `(b.T @ a.T).T` is much quicker than `a @ b`."""
        turning = 4 * a.shape[-2] * b.shape[-1]
        return _cost(self.flipped(b), self.flipped(a)) + turning < 0.8 * _cost(a, b)

    def cast(self, node: Expr, dtype: np.dtype) -> Expr:
        if node.dtype == dtype:
            return node
        if node.number is not None:
            number = np.array(node.number, node.dtype).astype(dtype)
            return self.broadcast(self.constant(number), node.shape)
        return self.add(ir.Map, (node,), node.shape, dtype, "cast")

    def map(self, name: str, *args: Any, dtype: np.dtype | None = None) -> Expr:
        """An elementwise op, with broadcasting. The last argument may be a plain number."""
        if not isinstance(args[-1], Expr):
            args = *args[:-1], self.constant(args[-1], args[-2].dtype)
        if name == "add" and type(args[0]) is ir.Put:
            if total := self.added_in_place(args[0], args[1], scatters=False):
                return total
        shape = args[0].shape
        for arg in args:
            if arg.shape != shape and arg.shape:
                shape = np.broadcast_shapes(shape, arg.shape) if shape else arg.shape
        if shape:
            args = tuple([self.broadcast(self.in_rows(arg), shape) for arg in args])
        dtype = dtype or (ir.BOOL if name in ir.GIVE_BOOLEANS else args[-1].dtype)
        return self.add(ir.Map, args, shape, dtype, name)

    def added_in_place(self, total: Expr, term: Expr, scatters: bool) -> Expr | None:
        """Where `term` is a few pieces among zeros, as a slice's gradient is, add just those.

        Only if it `scatters` may they lie at offsets, as those of `table[i]` do.
        """
        puts = []
        while isinstance(term, ir.Put) and term.mode == "add" and (scatters or not term.offsets):
            puts.append(term)
            term = term.args[0]
        if not puts or term.number != 0 or (term.shape, term.dtype) != (total.shape, total.dtype):
            return None
        for put in reversed(puts):
            total = self.put(total, put.args[1], put.where, "add", put.offsets)
        return total

    def within(self, node: Expr, least: Any, most: Any) -> Expr:
        """Whether each entry is in this range, ends included."""
        bounds = self.map("greater_equal", node, least), self.map("less_equal", node, most)
        return self.map("bitwise_and", *bounds)

    def reduce(self, how: str, node: Expr, axes: Iterable[int]) -> Expr:
        axes = tuple(axis for axis in sorted(axes) if node.shape[axis] != 1)
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(node.shape))
        return self.add(ir.Reduce, (node,), shape, node.dtype, how, axes) if axes else node

    def matmul(self, a: Expr, b: Expr) -> Expr:
        return self.add(Matmul, (a, b), (*a.shape[:-1], b.shape[-1]), a.dtype)

    def put(self, base: Expr, piece: Expr, where: Window, mode: Any, offsets: Any = None) -> Expr:
        args = (base, self.in_rows(piece), *([offsets] if offsets else []))
        return self.add(ir.Put, args, base.shape, base.dtype, where, mode)

    def scan(self, scan: ir.Scan) -> list[Expr]:
        """Add a loop. Gives its results."""
        self.nodes.append(scan)
        results = [scan_result(scan, index) for index in range(len(scan.outputs))]
        self.nodes += results
        return [*results]

    def check(self, conditions: Iterable[Expr]) -> None:
        """Add one node that stops the program unless all these booleans are true."""
        verdict = None
        for each in dict.fromkeys(conditions):
            holds = self.reshape(self.reduce("logical_and", each, range(len(each.shape))), ())
            verdict = holds if verdict is None else self.map("bitwise_and", verdict, holds)
        if verdict:
            self.add(ir.Check, (verdict,), (), ir.BOOL)


def is_a_turned_product(node: Expr) -> bool:
    if not (isinstance(node, View) and isinstance(node.base, Matmul)):
        return False
    turned = Graph().flipped(node.base)
    return (node.shape, node.window) == (turned.shape, turned.window)


def _cost(a: Expr, b: Expr) -> int:
    """Roughly, in multiplications: short rows waste vector lanes, and turning `b` takes time."""
    rows, (depth, columns) = a.shape[-2], b.shape[-2:]
    turning = 0 if b.window.strides[-1] == 1 else 8
    return (rows + turning) * depth * (columns + -columns % (64 // a.dtype.itemsize))


def scan_result(scan: ir.Scan, index: int) -> ir.ScanResult:
    row, steps = scan.outputs[index], (scan.length or 0,) * (index >= scan.carries)
    return ir.ScanResult((scan,), steps + row.shape, row.dtype, index)


def reshaped_strides(node: Expr, shape: Shape) -> Shape | None:
    """The strides that give a node's memory a new shape, or None if that takes a copy."""
    sketch = as_strided(np.empty(0, ir.BYTE), node.shape, node.window.strides)  # never read
    try:
        return sketch.reshape(shape, copy=False).strides
    except ValueError:
        return None


# A rule is given the new graph, and a node whose arguments are already in it. It gives a node to
# use in its place, or None. Unless it replaces every View too, what it gives must not be one.
Rule = Callable[[Graph, Expr], Expr | None]


class Twins(dict[Expr, Expr]):
    """Copies nodes into a graph: `twins[node]` makes the copy, and first those that it needs.

    A Placeholder stays itself, unless it is among the `known`.
    """

    def __init__(self, graph: Graph, known: Mapping[Expr, Expr], rules: Sequence[Rule] = ()):
        super().__init__(known)
        self.graph, self.rules = graph, rules

    def __missing__(self, node: Expr) -> Expr:
        pending = [node]  # not by recursion, as a graph may be deep
        while pending:
            for arg in pending[-1].args:
                if arg not in self:
                    pending.append(arg)
                    break
            else:
                ready = pending.pop()
                self[ready] = ready if isinstance(ready, ir.Placeholder) else self._copy(ready)
        return self[node]

    def _copy(self, node: Expr) -> Expr:
        form = node.form(tuple(map(self.__getitem__, node.args)))
        copy = form[0](*form[1:])
        for rule in self.rules:
            if better := rule(self.graph, copy):
                return better
        if (known := self.graph.known.setdefault(form, copy)) is copy:
            self.graph.nodes.append(copy)
        return known


def rewritten(
    nodes: Sequence[Expr], outputs: Sequence[Expr], *rules: Rule, known: Any = ()
) -> tuple[Graph, tuple[Expr, ...]]:
    """A new graph, in which each node is what the first rule that takes it gives, and its outputs.

    Nodes that are no longer needed are left in it, for `trimmed` to drop.
    """
    twins = Twins(Graph(), known, rules)
    copies = [twins[node] for node in (*nodes, *outputs)]
    return twins.graph, tuple(copies[len(nodes) :])


def needed_for(roots: Iterable[Expr], stops: Any = ()) -> set[Expr]:
    """These nodes and all that they are computed from, going no further back than the `stops`."""
    found = set(roots)
    pending = list(found)
    for node in pending:
        for arg in () if node in stops else node.args:
            if arg not in found:
                found.add(arg)
                pending.append(arg)
    return found
