"""How each op is written with ONNX's operators.

A rule takes the recording `g`, the result for the example, and the call's own arguments. It gives
the name of a result of `g`, or a Symbol made by other ops, or None to decline. An op that has no
rule is written as the ops that its forward function calls.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.arrays import shape_of
from ..core.standin import Array, StandIn
from ..ops.reductions import axes_of

RULES: dict[str, Callable[..., Any]] = {}  # by the name of the op, NumPy's function or the layer's

# ONNX Runtime has these in float32 alone, so a float64 model is rounded on its way through them.
ONLY_FLOAT32 = {
    *("_convolve", "_spread", "_run", "avg_pool", "group_norm", "erf", "softplus", "leaky_relu"),
    *("tan", "sinh", "cosh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
}
_LAST = np.iinfo(np.int64).max  # as the end of a slice, it means all the rest


def rule(*names: str) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: RULES.update(dict.fromkeys(names, function))


def _entrywise(kind: str) -> Callable[..., Any]:
    """ONNX promotes no dtypes, so each operand is first given the one that NumPy computes in."""

    def write(g: Any, out: Array, *operands: Array) -> Any:
        dtype = out.dtype
        if dtype.kind == "b" and kind not in ("And", "Or", "Xor", "Not"):
            dtype = np.result_type(*map(g.example, operands), np.int8)
        elif kind in ("And", "Or", "Xor", "Not") and dtype.kind != "b":
            return None
        return g.Cast(g.add(kind, *(g.cast(x, dtype) for x in operands)), to=out.dtype)

    return write


_SAME_NAME = "add abs exp log sqrt tanh softplus erf relu sign floor ceil reciprocal"
_SAME_NAME += " sin cos tan sinh cosh equal less greater"
_OTHER_NAME = {
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min", "at_least": "Max", "at_most": "Min"},
    **{"matmul": "MatMul", "isnan": "IsNaN", "isinf": "IsInf"},
    **{"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"},
    **{"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"},
    **{"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"},
    **{f"arc{x}": f"A{x}" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
for _name, _kind in ({x: x.title() for x in _SAME_NAME.split()} | _OTHER_NAME).items():
    RULES[_name] = _entrywise(_kind)


def _over_axes(kind: str) -> Callable[..., Any]:
    def write(g: Any, out: Array, x: Array, axis: Any = None, keepdims: bool = False) -> Any:
        options = {"keepdims": int(keepdims), "noop_with_empty_axes": 1}
        found = g.add(f"Reduce{kind}", g.cast(x, out.dtype), axes_of(x, axis), **options)
        if kind in ("Max", "Min") and out.dtype.kind == "f":  # ONNX Runtime passes over a NaN
            has_nan = np.isnan(x).any(axis=axis, keepdims=keepdims)
            return g.Where(has_nan, g.cast(np.nan, out.dtype), found)
        return found

    return write


def _along_an_axis(kind: str) -> Callable[..., Any]:
    def write(g: Any, out: Array, x: Array, axis: Any = -1) -> Any:
        # ONNX Runtime's LogSoftmax in float64 makes finite numbers of a row that has a NaN.
        is_known = type(axis) is int and out.dtype == np.float32
        return g.add(kind, g.cast(x, out.dtype), axis=axis) if is_known else None

    return write


def _position(kind: str) -> Callable[..., Any]:
    def write(g: Any, out: Array, x: Array, axis: Any = None, keepdims: bool = False) -> Any:
        if x.dtype.kind == "f":  # to NumPy, a NaN is both the largest and the smallest
            marks = np.isnan(x).astype(x.dtype) * (1 if kind == "ArgMax" else -1)
            x = np.where(np.isnan(x).any(axis=axis, keepdims=True), marks, x)
        x = g.cast(x.ravel() if axis is None else x, np.result_type(x.dtype, np.int8))
        return g.reshaped(g.add(kind, x, axis=axis or 0), out.shape)

    return write


# Not ReduceLogSumExp, which in ONNX Runtime makes -inf of a row such as [-inf, -200].
RULES |= {x.lower(): _over_axes(x) for x in ("Sum", "Prod", "Max", "Min")}
RULES |= {"softmax": _along_an_axis("Softmax"), "log_softmax": _along_an_axis("LogSoftmax")}
RULES |= {"argmax": _position("ArgMax"), "argmin": _position("ArgMin")}
RULES |= {
    "reshape": lambda g, out, x, shape: g.reshaped(x, out.shape),
    "transpose": lambda g, out, x, axes=None: g.Transpose(
        x, perm=range(x.ndim)[::-1] if axes is None else [axis % x.ndim for axis in axes]
    ),
    "broadcast_to": lambda g, out, x, shape: g.Expand(x, out.shape),
    "concatenate": lambda g, out, *parts, axis: g.Concat(
        *(g.cast(x, out.dtype) for x in parts), axis=axis
    ),
    "cumsum": lambda g, out, x, axis: g.CumSum(g.cast(x, out.dtype), axis),
    "round": lambda g, out, x, decimals=0: (
        np.round(x * 10.0**decimals) / 10.0**decimals if decimals else g.Round(x)
    ),
    "leaky_relu": lambda g, out, x, slope: g.LeakyRelu(x, alpha=float(slope)),
    "square": lambda g, out, x: x * x,
    "log1p": lambda g, out, x: np.log(1 + x) - np.where(abs(x) < 1, (1 + x - 1 - x) / (1 + x), 0),
    "log2": lambda g, out, x: np.log(x) / math.log(2),
    "log10": lambda g, out, x: np.log(x) / math.log(10),
    "expm1": lambda g, out, x: np.tanh(x / 2) * (np.exp(x) + 1),
    "exp2": lambda g, out, x: 2.0**x,
    "logaddexp": lambda g, out, x, y: (  # equal infinities have no difference
        np.maximum(x, y) + ops.softplus(np.where(np.equal(x, y), 0, -abs(x - y)))
    ),
    "gelu": lambda g, out, x: x * (1 + ops.erf(x * 0.5**0.5)) * 0.5,
    "length": lambda g, out, x, axis, keepdims, count=1: np.sqrt(
        np.sum(x * x, axis=axis, keepdims=keepdims) / count
    ),
    "trunc": lambda g, out, x: np.sign(x) * np.floor(abs(x)),
    "not_equal": lambda g, out, x, y: ~np.equal(x, y),
    "isfinite": lambda g, out, x: abs(x) < math.inf,
    "isposinf": lambda g, out, x: x == math.inf,
    "isneginf": lambda g, out, x: x == -math.inf,
    "any": lambda g, out, x, *axis, **options: np.sum(x != 0, *axis, **options) > 0,
    "all": lambda g, out, x, *axis, **options: np.sum(x == 0, *axis, **options) == 0,
}


@rule("copy", "astype", "as_integers", "detached", "python_float")
def _same_numbers(g: Any, out: Array, x: Array, *args: Any, **options: Any) -> Any:
    return g.cast(x, out.dtype)


@rule("sigmoid", "expit")
def _sigmoid(g: Any, out: Array, x: Array) -> Any:
    return 1 / (1 + np.exp(-x))  # ONNX Runtime's own is 0 too soon, which a logarithm shows


@rule("hypot")
def _hypot(g: Any, out: Array, x: Array, y: Array) -> Any:
    larger = np.maximum(abs(x), abs(y))
    scale = np.where((larger > 0) & (larger < math.inf), larger, 1)  # so the squares stay in range
    length = np.sqrt(np.square(x / scale) + np.square(y / scale)) * scale
    return np.where(np.isinf(x) | np.isinf(y), math.inf, length)  # even beside a NaN


@rule("mod")
def _mod(g: Any, out: Array, x: Array, y: Array) -> Any:
    is_float = out.dtype.kind == "f"
    rest = g.symbol(out, g.Mod(g.cast(x, out.dtype), g.cast(y, out.dtype), fmod=int(is_float)))
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest) if is_float else rest


@rule("floor_divide")
def _floor_divide(g: Any, out: Array, x: Array, y: Array) -> Any:
    whole = g.symbol(out, g.Div(x - (rest := x % y), g.cast(y, out.dtype)))
    if out.dtype.kind != "f":
        return whole
    return np.where(y == 0, x / y, np.where(np.isinf(rest), -1, np.round(whole)))


@rule("where")
def _where(g: Any, out: Array, x: Array, y: Array, condition: Array) -> Any:
    dtype = np.result_type(out.dtype, np.int8)
    return g.Cast(g.Where(condition, g.cast(x, dtype), g.cast(y, dtype)), to=out.dtype)


@rule("argsort")
def _argsort(g: Any, out: Array, x: Array, axis: Any = -1, **options: Any) -> Any:
    return g.TopK(x, [x.shape[axis]], axis=axis, largest=0, results=2)[1]


@rule("getitem")
def _getitem(g: Any, out: Array, x: Array, index: Any) -> Any:
    """Slices are taken first, and then all the entries that integers and arrays pick."""
    items = _item_for_each_axis(index, x.ndim)
    if items is None:
        return None
    x = g.symbol(x).reshape(_with_new_axes(x.shape, items))
    items = [slice(None) if item is None else item for item in items]
    for axis, item in enumerate(items):
        if type(item) is slice and item != slice(None):
            step = item.step or 1
            start = (0 if step > 0 else -1) if item.start is None else item.start
            stop = (_LAST if step > 0 else -_LAST) if item.stop is None else item.stop
            part = x.example[(slice(None),) * axis + (item,)]
            x = g.symbol(part, g.Slice(x, [start], [stop], [axis], [step]))
    axes = [axis for axis, item in enumerate(items) if type(item) is not slice]
    picks = [g.symbol(items[axis]).astype(np.int64) for axis in axes]
    if len(axes) < 2:
        return g.Gather(x, picks[0], axis=axes[0]) if axes else x
    shape = np.broadcast_shapes(*(pick.shape for pick in picks))
    places = np.stack([np.broadcast_to(pick, shape) for pick in picks], axis=-1)
    picked = g.GatherND(np.moveaxis(x, axes, range(len(axes))), places)
    # NumPy leaves the picked axes in front, unless their items stand side by side in the index.
    before, count = axes[0] if axes[-1] - axes[0] < len(axes) else 0, len(shape)
    order = [*range(count, count + before), *range(count), *range(count + before, out.ndim)]
    return g.Transpose(picked, perm=order) if before else picked


def _item_for_each_axis(index: Any, count: int) -> list[Any] | None:
    """An index with no `...` and no mask, unless the input decides how much a mask picks."""
    items: list[Any] = []
    for item in index if type(index) is tuple else (index,):
        is_a_mask = getattr(item, "dtype", type(item)) == np.dtype(bool)
        if is_a_mask and (isinstance(item, StandIn) or not shape_of(item)):
            return None
        items += np.nonzero(item) if is_a_mask else [item]
    rest = [slice(None)] * (count - sum(x is not None and x is not ... for x in items))
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    return items[:gap] + rest + items[gap + 1 :]


def _with_new_axes(shape: tuple[int, ...], items: list[Any]) -> list[int]:
    lengths = iter(shape)
    return [1 if item is None else next(lengths) for item in items]


def _scattered(g: Any, x: Array, index: Any, entries: Array, reduction: str) -> Array:
    """`x` with entries put or added at an index, which is first turned into flat positions."""
    places = g.symbol(np.arange(x.size).reshape(x.shape))[index]
    entries = np.broadcast_to(g.symbol(entries).astype(x.dtype), places.shape)
    written = g.ScatterElements(x.ravel(), places.ravel(), entries.ravel(), reduction=reduction)
    return g.symbol(x.example, g.reshaped(written, x.shape))


@rule("setitem")
def _setitem(g: Any, out: Array, entries: Array, x: Array, index: Any, **_: Any) -> Any:
    return _scattered(g, g.symbol(x), index, entries, "none")


@rule("scatter")
def _scatter(g: Any, out: Array, *pieces: Array, indices: Any, shape: Any) -> Any:
    total = g.symbol(np.zeros_like(out))
    for piece, index in zip(pieces, indices):
        total = _scattered(g, total, index, piece, "add")
    return total


@rule("linear")
def _linear(g: Any, out: Array, x: Array, weight: Array, *bias: Array) -> Any:
    if x.ndim == weight.ndim == 2:
        return g.Gemm(*(g.cast(each, out.dtype) for each in (x, weight, *bias)), transB=1)
    return sum(bias, x @ weight.T)
