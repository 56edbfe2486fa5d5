"""NumPy's functions in terms of the IR.

Each translation takes the trace, the real result and then the call's own arguments. NumPy has
already run the call, so shapes and dtypes are known and bad arguments have been refused.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core import arrays, overridables
from ...core.presuming import presumed
from ...core.reading import as_array
from ..graph import Graph, reshaped_strides
from ..ir import (
    BOOL,
    FLOAT64,
    INT64,
    NATIVE_DTYPES,
    Constant,
    Empty,
    Expr,
    Matmul,
    Transposed,
    Window,
)
from ..kernels.maths import has_kernel
from .errors import NoKernel
from .tracer import Recorder, Tracer, actual_of, dtype_of

Translation = Callable[..., Expr]
TRANSLATIONS: dict[Any, Translation] = {}


def translates(*functions: Any) -> Callable[[Any], Any]:
    def register(translation: Any) -> Any:
        TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


@functools.cache
def _loop(ufunc: Any, kinds: tuple[Any, ...]) -> tuple[np.dtype, np.dtype] | None:
    """The dtype that NumPy computes in and the one it gives, if we have a kernel for that."""
    *taken, given = ufunc.resolve_dtypes((*kinds, None))
    same = all(dtype == taken[0] for dtype in taken) and taken[0] in NATIVE_DTYPES
    return (taken[0], given) if same and has_kernel(ufunc.__name__, taken[0]) else None


def elementwise(trace: Recorder, actual: Any, function: Any, ufunc: Any, *operands: Any) -> Expr:
    """`function` is the ufunc, or its operator."""
    if ufunc.__name__ == "betaln":
        return _betaln(trace, actual, operands)
    kinds: list[Any] = []
    for operand in operands:
        value = operand.actual if type(operand) is Tracer else operand
        kind = type(value)  # a Python number adapts to the other operand's dtype
        kinds.append(kind if kind is float or kind is int else _operand_dtype(value))
    exponent = operands[-1] if ufunc is np.power and type(operands[-1]) in (int, float) else None
    loop = _loop(np.multiply if exponent in (1, 2, 3, 4) else ufunc, tuple(kinds))
    if loop is None or loop[1] != dtype_of(actual):
        raise NoKernel
    graph, name = trace.graph, ufunc.__name__
    nodes = [trace.node(operand, loop[0]) for operand in operands]
    if exponent in _POWERS:
        return _POWERS[exponent](graph, nodes[0])
    if name == "power" and (products := _by_products(graph, *nodes)):
        return graph.broadcast(products, np.shape(actual))
    if name == "power" and nodes[1].number in (0.5, None):
        return _power_near_a_root(graph, _takes_square_root(function, operands), *nodes)
    if name == "multiply":  # a backward pass starts by multiplying with ones
        for one, other in (nodes, nodes[::-1]):
            if one.kernel == "none" and one.number == 1:
                return graph.broadcast(other, np.shape(actual))
    return graph.map(name, *nodes, dtype=loop[1])


def _betaln(trace: Recorder, actual: Any, operands: tuple[Any, ...]) -> Expr:
    """Three logarithms, as SciPy takes it for all but very large or small arguments."""
    graph, (a, b) = trace.graph, (trace.node(x, FLOAT64) for x in operands)
    if not all(presumed((x >= 1e-30) & (x <= 1e6), in_loops=True) for x in map(as_array, operands)):
        raise NoKernel
    first, second, both = (graph.map("gammaln", x) for x in (a, b, graph.map("add", a, b)))
    return graph.cast(graph.map("add", first, graph.map("subtract", second, both)), actual.dtype)


def _operand_dtype(value: Any) -> np.dtype:
    return value.dtype if hasattr(value, "dtype") else np.asarray(actual_of(value)).dtype


_POWERS: dict[Any, Callable[[Graph, Expr], Expr]] = {
    1: lambda graph, x: x,
    2: lambda graph, x: graph.map("square", x),
    3: lambda graph, x: graph.map("multiply", graph.map("square", x), x),
    4: lambda graph, x: graph.map("square", graph.map("square", x)),
    -0.5: lambda graph, x: graph.map("reciprocal", graph.map("half_power", x)),
    -1: lambda graph, x: graph.map("reciprocal", x),
    -2: lambda graph, x: graph.map("square", graph.map("reciprocal", x)),
}


def _by_products(graph: Graph, x: Expr, y: Expr) -> Expr | None:
    """`x ** y`, if `y` is a constant that holds a few whole or half numbers."""
    exponents = np.unique(y.base.contents).tolist() if isinstance(y.base, Constant) else [0.5]
    if len(exponents) > 16 or any(n % 0.5 or abs(n) > 1024 or abs(n) == 0.5 for n in exponents):
        return None
    result = graph.constant(1, x.dtype)
    for n in filter(None, exponents):
        each = graph.map(f"**{n:g}", x)
        result = each if y.number else graph.map("where", graph.map("equal", y, n), each, result)
    return result


def _takes_square_root(function: Any, operands: tuple[Any, ...]) -> bool:
    """Whether a power of 0.5 is `sqrt` for such operands, which differs from `pow` at -inf and -0.

    That depends on their types and shapes and on the version of NumPy, so NumPy is asked.
    """
    samples = []
    for value, number in zip(actual_of(operands), (-math.inf, 0.5)):
        if _operand_dtype(value).kind != "f":
            return False
        is_scalar = isinstance(value, (float, np.generic))
        samples.append(type(value)(number) if is_scalar else np.full_like(value, number))
    with np.errstate(invalid="ignore"):
        return bool(np.isnan(function(*samples)).all())


def _power_near_a_root(graph: Graph, is_sqrt: bool, x: Expr, y: Expr) -> Expr:
    """`x ** y`, where `y` is 0.5 or may be."""
    if y.number is not None:
        root = graph.map("sqrt" if is_sqrt else "half_power", x)
        return graph.broadcast(root, np.broadcast_shapes(x.shape, y.shape))
    power = graph.map("power", x, y)
    if not is_sqrt:
        return power
    is_half = graph.map("equal", y, 0.5)
    return graph.map("where", is_half, graph.map("sqrt", x), power)


@translates(np.where)
def _where(trace: Recorder, actual: Any, condition: Any, x: Any, y: Any) -> Expr:
    x, y = trace.node(x, actual.dtype), trace.node(y, actual.dtype)
    return trace.graph.map("where", trace.node(condition, BOOL), x, y)


@translates(np.round, np.around)
def _round(trace: Recorder, actual: Any, x: Any, decimals: Any = 0) -> Expr:
    graph, node = trace.graph, trace.node(x)
    if node.dtype.kind != "f" or type(decimals) is not int or abs(decimals) > 15:
        raise NoKernel
    if not decimals:
        return graph.map("rint", node)
    there, back = ("multiply", "divide") if decimals > 0 else ("divide", "multiply")
    scale = 10.0 ** abs(decimals)
    return graph.map(back, graph.map("rint", graph.map(there, node, scale)), scale)


@translates(overridables.erf)
def _erf(trace: Recorder, actual: Any, x: Any) -> Expr:
    return trace.graph.map("erf", trace.node(x, actual.dtype))


@translates(np.astype, np.copy, arrays.python_float)
def _converted(trace: Recorder, actual: Any, x: Any, dtype: Any = None, **_: Any) -> Expr:
    return trace.node(x, dtype_of(actual))


@translates(np.zeros_like, np.ones_like, np.empty_like)
def _constant_like(trace: Recorder, actual: Any, *_: Any, **__: Any) -> Expr:
    return trace.graph.constant(actual)


def _reduce(
    op: str, trace: Recorder, actual: Any, x: Any, axis: Any = None, *, keepdims: bool = False
) -> Expr:
    node = trace.node(x, actual.dtype)
    if not node.size:
        return trace.graph.constant(actual)
    rank = len(node.shape)
    axes = range(rank) if axis is None or not rank else normalize_axis_tuple(axis, rank)
    total = trace.graph.reduce(op, node, axes)
    if total is node and op == "add":
        total = _sum_of_one(trace.graph, node)
    return trace.graph.reshape(total, actual.shape)


def _sum_of_one(graph: Graph, term: Expr) -> Expr:
    """A sum starts from 0, so it is never -0."""
    return graph.map("add", term, 0) if term.dtype.kind == "f" else term


for _ufunc, *_functions in [
    (np.add, np.sum),
    (np.multiply, np.prod),
    (np.maximum, np.max, np.amax),
    (np.minimum, np.min, np.amin),
    (np.logical_and, np.all),
    (np.logical_or, np.any),
]:
    translates(*_functions)(functools.partial(_reduce, _ufunc.__name__))
    translates(_ufunc.reduce)(  # type: ignore[union-attr]
        lambda trace, actual, x, axis=0, keepdims=False, op=_ufunc.__name__: _reduce(
            op, trace, actual, x, axis, keepdims=keepdims
        )
    )


def _position_of(
    op: str, trace: Recorder, actual: Any, x: Any, axis: Any = None, *, keepdims: bool = False
) -> Expr:
    graph, node = trace.graph, trace.node(x)
    if axis is None or not node.shape:
        node, axis = graph.reshape(node, (node.size,)), 0
    axis %= len(node.shape)
    length, later = node.shape[axis], len(node.shape) - axis - 1
    best = graph.map("equal", node, graph.reduce(op, node, [axis]))
    best = graph.map("bitwise_or", best, graph.map("not_equal", node, node))
    positions = graph.constant(np.arange(length).reshape(-1, *[1] * later), INT64)
    found = graph.map("where", best, positions, length)
    return graph.reshape(graph.reduce("minimum", found, [axis]), actual.shape)


translates(np.argmax)(functools.partial(_position_of, "maximum"))
translates(np.argmin)(functools.partial(_position_of, "minimum"))


@translates(np.matmul)
def _matmul(trace: Recorder, actual: Any, x: Any, y: Any) -> Expr:
    graph, a, b = trace.graph, trace.node(x, actual.dtype), trace.node(y, actual.dtype)
    if not a.size:
        return graph.constant(actual)
    a = graph.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = graph.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    depth = b.shape[-2]
    if len(b.shape) == 2 and reshaped_strides(a, (a.size // depth, depth)):
        a = graph.as_matrix(a)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (graph.broadcast(node, batch + node.shape[-2:]) for node in (a, b))
    return graph.reshape(_product(graph, a, b), actual.shape)


def _product(graph: Graph, a: Expr, b: Expr) -> Expr:
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    if depth == 1:
        return _sum_of_one(graph, graph.map("multiply", a, b))
    if columns == 1 and rows > 1:  # (a @ b).T has the same layout, and its one row is long
        return _product(graph, graph.flipped(b), graph.flipped(a))
    if rows == 1 and (columns == 1 or b.window.strides[-2] == 1):  # dot products of whole rows
        return graph.reduce("add", graph.map("multiply", a, graph.flipped(b)), [len(batch) + 1])
    if a.dtype.kind != "f":
        raise NoKernel
    if b.base in graph.fixed:  # it is turned just once, before the loop
        b = graph.in_rows(b)
    if graph.is_quicker_turned(a, b):
        turned = graph.flipped(graph.matmul(graph.flipped(b), graph.flipped(a)))
        return graph.add(Transposed, (turned,), turned.shape, a.dtype)
    if not batch and b.size <= 8192:  # turn a small one apart, so that all its uses share that
        b = graph.in_rows(b) if not isinstance(b.base, Matmul) else b
    return graph.matmul(a, b)


@translates(np.reshape)
def _reshape(trace: Recorder, actual: Any, x: Any, shape: Any) -> Expr:
    return trace.graph.reshape(trace.node(x), actual.shape)


@translates(np.transpose)
def _transpose(trace: Recorder, actual: Any, x: Any, axes: Any = None) -> Expr:
    rank = actual.ndim
    order = reversed(range(rank)) if axes is None else normalize_axis_tuple(axes, rank)
    return trace.graph.transpose(trace.node(x), order)


@translates(np.broadcast_to)
def _broadcast(trace: Recorder, actual: Any, x: Any, shape: Any) -> Expr:
    return trace.graph.broadcast(trace.node(x), actual.shape)


@translates(np.concatenate)
def _concatenate(trace: Recorder, actual: Any, parts: Any, axis: Any = 0) -> Expr:
    if axis is None:
        raise NoKernel
    joined = trace.graph.add(Empty, (), actual.shape, actual.dtype)
    strides, start = joined.window.strides, 0
    for part in parts:
        piece = trace.node(part, actual.dtype)
        if piece.size:
            joined = trace.graph.put(joined, piece, Window(strides, start * strides[axis]), "fill")
            start += piece.shape[axis]
    return joined
