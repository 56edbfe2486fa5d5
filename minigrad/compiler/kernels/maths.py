"""Each elementwise op as instructions, named as NumPy names it and with NumPy's NaN rules."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import BOOL, Reduce
from . import functions, special
from .code import Val

Table = dict[str, Callable[..., Val]]


def _intrinsic(name: str) -> Callable[..., Val]:
    return lambda x, *others: x.intrinsic(name, *others)


def _sign(x: Val) -> Val:
    return (x > 0).choose(1, (x < 0).choose(-1, (x == 0).choose(0, x)))


def _shift(x: Val, by: Val, shifted: Val, emptied: Any) -> Val:
    """LLVM leaves a shift by the whole width or more undefined, and NumPy does not."""
    return ((by >= 0) & (by < 8 * x.dtype.itemsize)).choose(shifted, emptied)


def _logaddexp(x: Val, y: Val) -> Val:
    extra = functions.log1p(functions.exp(-abs(x - y)))
    return (x == y).choose(x + math.log(2), (x > y).choose(x, y) + extra)


def _divide_integers(x: Val, y: Val) -> tuple[Val, Val]:
    """The quotient, rounded down, and the remainder. As in NumPy, a divisor of 0 gives 0s."""
    if x.dtype.kind == "u":
        divisor = (y == 0).choose(1, y)
        return (y == 0).choose(0, x / divisor), x % divisor
    divisor = ((y == 0) | (y == -1)).choose(1, y)  # the least integer over -1 would trap too
    quotient, rest = x.op("sdiv", divisor), x.op("srem", divisor)
    is_over = (rest != 0) & ((rest ^ y) < 0)
    quotient = (y == 0).choose(0, (y == -1).choose(-x, is_over.choose(quotient - 1, quotient)))
    return quotient, is_over.choose(rest + y, rest)


def _divide_floats(x: Val, y: Val) -> tuple[Val, Val]:
    rest, zero = functions.fmod(x, y), x.like(0)
    is_over = (rest != 0) & ((y < 0) ^ (rest < 0))
    near = (x - rest) / y
    near = is_over.choose(near - 1, near)  # a whole number, but for rounding
    below = near.intrinsic("floor")
    quotient = (near - below > 0.5).choose(below + 1, below)
    quotient = (near == 0).choose(zero.intrinsic("copysign", x / y), quotient)
    rest = (rest == 0).choose(zero.intrinsic("copysign", y), is_over.choose(rest + y, rest))
    return (y == 0).choose(x / y, quotient), rest


_ANY: Table = {
    "copy": lambda x: x,
    "where": lambda condition, x, y: condition.choose(x, y),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "maximum": lambda x, y: (x != x).choose(x, (x > y).choose(x, y)),  # of 0 and -0, the second
    "minimum": lambda x, y: (x != x).choose(x, (x < y).choose(x, y)),
    "logical_and": lambda x, y: cast(x, BOOL) & cast(y, BOOL),
    "logical_or": lambda x, y: cast(x, BOOL) | cast(y, BOOL),
    "logical_xor": lambda x, y: cast(x, BOOL) ^ cast(y, BOOL),
    "logical_not": lambda x: x == 0,
}
_BITS: Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_NUMBERS: Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "sign": _sign,
}
_INTEGERS: Table = {
    "floor_divide": lambda x, y: _divide_integers(x, y)[0],
    "remainder": lambda x, y: _divide_integers(x, y)[1],
    "absolute": lambda x: (x < 0).choose(-x, x),
    "left_shift": lambda x, by: _shift(x, by, x << by, 0),
    "right_shift": lambda x, by: _shift(x, by, x >> by, (x < 0).choose(x.like(-1), 0)),
}
_FLOATS: Table = {
    "divide": operator.truediv,
    "reciprocal": lambda x: x.like(1) / x,
    "absolute": abs,
    "fmax": lambda x, y: ((y != y) | (x > y)).choose(x, y),
    "fmin": lambda x, y: ((y != y) | (x < y)).choose(x, y),
    "copysign": _intrinsic("copysign"),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logaddexp": _logaddexp,
    "sin": lambda x: functions.sine(x, 0),
    "cos": lambda x: functions.sine(x, 1),
    "log2": functools.partial(functions.log_to, 2),
    "log10": functools.partial(functions.log_to, 10),
    "power": functions.power,
    "floor_divide": lambda x, y: _divide_floats(x, y)[0],
    "remainder": lambda x, y: _divide_floats(x, y)[1],
    "arctanh": lambda x: (functions.log1p(2 * abs(x) / (1 - abs(x))) / 2).intrinsic("copysign", x),
    "half_power": functions.half_power,
    "erf": lambda x: functions.erf_single(x) if x.dtype.itemsize == 4 else special.erf(x),
    **special.KERNELS,  # SciPy's ufuncs go by their names too
    **{name: getattr(functions, name) for name in ("exp", "expm1", "log", "log1p", "tanh")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: getattr(functions, name) for name in ("sinh", "cosh", "arcsinh", "arccosh", "hypot")},
    **{name: getattr(functions, name) for name in ("arcsin", "arccos", "arctan", "arctan2")},
    **{name: getattr(functions, name) for name in ("tan", "cbrt", "exp2")},
}
if not np.signbit(np.maximum(0.0, -0.0)):  # on AArch64, NumPy takes -0 to be less than 0
    _FLOATS |= {name: _intrinsic(name) for name in ("maximum", "minimum")}
_BY_KIND: dict[str, Table] = {
    "b": {**_ANY, **_BITS, "add": operator.or_, "multiply": operator.and_},
    "i": {**_ANY, **_BITS, **_NUMBERS, **_INTEGERS},
    "u": {**_ANY, **_BITS, **_NUMBERS, **_INTEGERS},
    "f": {**_ANY, **_NUMBERS, **_FLOATS},
}


def has_kernel(name: str, dtype: np.dtype) -> bool:
    return name in _BY_KIND[dtype.kind]


def apply(name: str, *args: Val) -> Val:
    return _BY_KIND[args[-1].dtype.kind][name](*args)


def evaluate(name: str, dtype: np.dtype, *args: Val) -> Val:
    """What a Map of this name and dtype gives."""
    if name.startswith("**"):  # and then the exponent
        return functions.fixed_power(args[0], float(name[2:]))
    return cast(args[0], dtype) if name == "cast" else apply(name, *args)


def cast(x: Val, dtype: np.dtype) -> Val:
    source, target = x.dtype.kind, dtype.kind
    if x.dtype == dtype:
        return x
    if target == "b":
        return x != 0
    if source == "f" and target == "f":
        return functions.as_float(x, dtype)
    if source == "f":  # out of range a check will fail, and till then `freeze` keeps it harmless
        wide = np.int32 if np.can_cast(dtype, np.int32) else np.int64  # the first is much quicker
        whole = x.convert("fptoui" if dtype == np.uint64 else "fptosi", wide)
        return cast(x.code.emit(f"freeze {whole}", whole.dtype, x.lanes), dtype)
    if target == "f":
        return x.convert("sitofp" if source == "i" else "uitofp", dtype)
    if source == "b" or dtype.itemsize > x.dtype.itemsize:
        return x.convert("sext" if source == "i" else "zext", dtype)
    return x.convert("trunc" if dtype.itemsize < x.dtype.itemsize else "bitcast", dtype)


def neutral(node: Reduce) -> Any:
    """The number that a reduction starts from."""
    name, dtype = node.how, node.dtype
    if name not in ("maximum", "minimum"):
        return int(name in ("multiply", "logical_and"))
    if dtype.kind in "fb":
        return ((0, 1) if dtype == BOOL else (-math.inf, math.inf))[name == "minimum"]
    return np.iinfo(dtype).min if name == "maximum" else np.iinfo(dtype).max
