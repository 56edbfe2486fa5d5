"""The IR: a list of nodes, each an array of fixed shape and dtype.

| op | args | detail |
| --- | --- | --- |
| input, empty | | |
| constant | | the bytes |
| view | a node that is not a view | its Window |
| a name in `maths`, cast, copy | all of the node's own shape | |
| reduce | the operand; the node keeps its axes, with length 1 | how to combine, and the axes |
| matmul | two operands with the same batch axes | |
| gather_matmul | A's source, B, and where in the source A's rows and its columns lie | |
| scatter_matmul | A, a stack of Bs, where each row is added, and each B's shift of that | |
| transposed | a view to copy, whose rows are columns in memory | |
| gather | a source, and for each entry an offset | the Window that the offsets shift |
| place | a base, a piece to write into it, and offsets if it scatters | a Window and a mode |
| factor | matrices, each with any columns to solve for on its right | "eliminate" or "cholesky" |
| scan | first carries, arrays with a row a step, and shared arrays | its Body |
| result | a scan | which of its results |
| check | a boolean that must be true for the program to go on | |
| call | the arrays to pass | a Python function |

Every node but a view is laid out in C order.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT64, BYTE = np.dtype(np.float64), np.dtype(np.uint8)
NATIVE_DTYPES = {np.dtype(code) for code in "?bBhHiIqQfd"}


class Window(NamedTuple):
    """Where an array's entries lie in a buffer, counted in entries."""

    strides: Shape
    offset: int = 0


class Expr:
    __slots__ = ("args", "detail", "dtype", "op", "shape")

    def __init__(
        self,
        op: str,
        args: tuple["Expr", ...],
        shape: Shape,
        dtype: np.dtype,
        detail: Any = None,
    ) -> None:
        self.op, self.args, self.shape, self.dtype, self.detail = op, args, shape, dtype, detail

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def base(self) -> "Expr":
        """The node whose memory holds this one's entries."""
        return self.args[0] if self.op == "view" else self

    @property
    def window(self) -> Window:
        return self.detail if self.op == "view" else Window(dense_strides(self.shape))

    @property
    def number(self) -> Any:
        """The one number that fills this node, if it is such a constant, and otherwise None."""
        base = self.base
        return base.contents.item() if base.op == "constant" and base.size == 1 else None

    @property
    def contents(self) -> np.ndarray:
        """A constant's entries."""
        return np.frombuffer(self.detail, self.dtype).reshape(self.shape)


@functools.lru_cache(1024)
def dense_strides(shape: Shape) -> Shape:
    """The strides of C order. Here, as in every Window, an axis of length 1 has stride 0."""
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(step if length != 1 else 0)
        step *= length
    return tuple(reversed(strides))


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) if 1 in shape else shape


@functools.cache
def canonical_dtype(dtype: np.dtype) -> np.dtype:
    """NumPy's own object for a dtype. Native code compares addresses, and equal ones can differ."""
    return np.dtype(dtype.name)


def cell_dtype(dtype: np.dtype) -> np.dtype:
    """How a scalar passes between Python and a program."""
    return FLOAT64 if dtype.kind == "f" else INT64


class Graph:
    """Nodes in the order they were made. Asking for the same node twice gives the first again."""

    def __init__(self) -> None:
        self.nodes: list[Expr] = []
        self.fixed: set[Expr] = set()  # nodes that all the steps of some loop share
        self._known: dict[tuple[Any, ...], Expr] = {}

    def add(
        self,
        op: str,
        args: tuple[Expr, ...],
        shape: Shape,
        dtype: np.dtype,
        detail: Any = None,
    ) -> Expr:
        key = (op, args, shape, dtype, detail)
        node = self._known.get(key)
        if node is None:
            node = self._known[key] = Expr(op, args, shape, dtype, detail)
            self.nodes.append(node)
        return node

    def repeat(self, node: Expr, twin: Callable[[Expr], Expr]) -> Expr:
        """The same op as a node of another graph, on the twins of its arguments."""
        return self.add(node.op, tuple(map(twin, node.args)), node.shape, node.dtype, node.detail)

    def input(self, shape: Shape, dtype: np.dtype) -> Expr:
        return self.add("input", (), shape, dtype, len(self.nodes))

    def constant(self, array: Any, dtype: np.dtype | None = None) -> Expr:
        array = np.asarray(array, dtype)
        shape, dtype = array.shape, array.dtype
        if array.size > 1:
            array = array[tuple(slice(None if step else 1) for step in array.strides)]
            data = array.tobytes()
            if data == data[: dtype.itemsize] * array.size:
                array = array[(slice(1),) * array.ndim]
        node = self.add("constant", (), array.shape, dtype, array.tobytes())
        return self.broadcast(node, shape)

    def view(self, node: Expr, shape: Shape, strides: Iterable[int], offset: int) -> Expr:
        """A window on the memory of `node.base`."""
        base = node.base
        window = Window(tuple([0 if n == 1 else step for n, step in zip(shape, strides)]), offset)
        if shape == base.shape and window == base.window:
            return base
        return self.add("view", (base,), shape, base.dtype, window)

    def broadcast(self, node: Expr, shape: Shape) -> Expr:
        if node.shape == shape:
            return node
        if not node.shape and node.op != "view":
            return self.add("view", (node,), shape, node.dtype, Window((0,) * len(shape)))
        strides, offset = node.window
        padded = (0,) * len(shape) + strides
        return self.view(node, shape, padded[len(padded) - len(shape) :], offset)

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
        strides = reshaped_strides(node, shape)
        if strides is None:
            node, strides = self.dense(node), dense_strides(shape)
        return self.view(node, shape, strides, node.window.offset)

    def dense(self, node: Expr) -> Expr:
        """The same entries, in C order in a buffer of their own."""
        node = self.in_rows(node)
        return self.add("copy", (node,), node.shape, node.dtype) if node.op == "view" else node

    def in_rows(self, node: Expr) -> Expr:
        """The same entries, moved if need be so that a row can be read as vectors."""
        if node.op != "view" or len(node.shape) < 2 or abs(node.detail.strides[-1]) <= 4:
            return node
        base, strides = node.base, node.detail.strides
        if base.op == "matmul" and len(base.shape) == 2 and node is self.flipped(base):
            operands = tuple(map(self.flipped, reversed(base.args)))
            return self.add("matmul", operands, node.shape, node.dtype)
        if 1 in strides and min(node.shape[strides.index(1)], node.shape[-1]) >= 4:
            if node.dtype.kind == "f":
                return self.add("transposed", (node,), node.shape, node.dtype)
        return node

    def cast(self, node: Expr, dtype: np.dtype) -> Expr:
        if node.dtype == dtype:
            return node
        if node.number is not None:
            return self.broadcast(self.constant(node.base.contents.astype(dtype)), node.shape)
        return self.add("cast", (node,), node.shape, dtype)

    def map(self, op: str, *args: Expr, dtype: np.dtype | None = None) -> Expr:
        """An elementwise op, with broadcasting. Its dtype is the last argument's unless given."""
        shape = args[0].shape
        for arg in args:
            if arg.shape != shape and arg.shape:
                shape = np.broadcast_shapes(shape, arg.shape) if shape else arg.shape
        if shape:
            args = tuple([self.broadcast(self.in_rows(arg), shape) for arg in args])
        return self.add(op, args, shape, dtype or args[-1].dtype)

    def reduce(self, op: str, node: Expr, axes: Iterable[int]) -> Expr:
        axes = tuple(axis for axis in sorted(axes) if node.shape[axis] != 1)
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(node.shape))
        return self.add("reduce", (node,), shape, node.dtype, (op, axes)) if axes else node

    def place(
        self,
        base: Expr,
        window: Window,
        piece: Expr,
        mode: str,
        offsets: Expr | None = None,
    ) -> Expr:
        """`base` with a window changed. The mode is "add", "set", or "fill" if it held nothing."""
        args = (base, self.in_rows(piece), *([offsets] if offsets else []))
        return self.add("place", args, base.shape, base.dtype, (window, mode))

    def check(self, conditions: Iterable[Expr]) -> None:
        """Add one node that stops the program unless all these booleans are true."""
        verdict = None
        for each in dict.fromkeys(conditions):
            holds = self.reshape(self.reduce("logical_and", each, range(len(each.shape))), ())
            verdict = holds if verdict is None else self.map("bitwise_and", verdict, holds)
        if verdict:
            self.add("check", (verdict,), (), BOOL)


def rewritten(nodes: list[Expr], rule: Callable[[Graph, Expr], Expr | None]) -> list[Expr]:
    """Each node becomes what the rule gives for it, if anything. Unused ones are not dropped."""
    graph, result = Graph(), list[Expr]()
    for node in nodes:
        if new := rule(graph, node):
            node.op, node.args, node.detail = new.op, new.args, new.detail
            result += graph.nodes
            graph.nodes = []
        result.append(node)
    return result


def reshaped_strides(node: Expr, shape: Shape) -> Shape | None:
    """The strides that give a node's memory a new shape, or None if that takes a copy."""
    old = [(n, step) for n, step in zip(node.shape, node.window.strides) if n != 1]
    strides, left, step = [], 1, 0  # `left` entries, `step` apart, are not yet given to an axis
    for length in reversed(shape):
        while left % length:
            more, stride = old.pop()
            if left == 1:
                step = stride
            elif stride != step * left:
                return None
            left *= more
        strides.append(step)
        left, step = left // length, step * length
    return tuple(reversed(strides))
