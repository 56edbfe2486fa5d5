"""A stand-in that holds a SymPy expression, so that NumPy code run on it writes a formula."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from ..core import arrays
from ..core.arrays import FLOAT64, shape_of
from ..core.op import Op
from ..core.standin import Array, StandIn
from ..ops.registry import COMPOSITES

MOST_TERMS, MOST_DEPTH = 20_000, 80  # a shared node is written out at each use, which can explode
ENTRY = sympy.Dummy("i", integer=True)  # stands for the index of any one entry of a vector


class Unwritable(Exception):
    """Says why an op has no formula."""


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    """Put the op's name to whatever stops it from running on symbols."""
    try:
        yield
    except (Unwritable, TypeError, AttributeError) as error:
        raise ValueError(
            f"formula cannot write `{name}`: {error}. It covers scalars, and elementwise ops with "
            "sums and means over labelled vectors."
        ) from error


class Symbolic(StandIn):
    """A scalar, or a vector given by the formula for its entry number `ENTRY`."""

    level = 1
    dtype = FLOAT64
    shape: tuple[int, ...] = ()

    def __init__(self, expr: Any, shape: tuple[int, ...] = ()) -> None:
        terms, depth, _ = _extent(expr)
        if terms > MOST_TERMS or depth > MOST_DEPTH:
            raise Unwritable(f"it would pass {MOST_TERMS} terms or {MOST_DEPTH} levels of nesting")
        self.expr, self.shape = expr, shape

    def process(self, op: Op, operands: Any, settings: dict[str, Any]) -> Array:
        if op.name == "where":
            raise Unwritable("its condition is plain booleans, true only of the present numbers")
        if op.joint or op.name in ("getitem", "setitem"):
            raise Unwritable("it moves entries")
        if any(operand.ndim > 1 for operand in operands if isinstance(operand, Symbolic)):
            raise Unwritable("it is given a matrix")
        if op.name in _TEXTBOOK:
            return _entrywise(_TEXTBOOK[op.name], *operands)
        return op.forward(*operands, **settings)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in _SHAPING:
            return _SHAPING[function](*args, **kwargs)
        if function in (np.equal, np.not_equal) and _is_guard(*args):
            return Symbolic(sympy.Integer(int(function is np.not_equal)), self.shape)
        if function in _ENTRYWISE:
            return _entrywise(_ENTRYWISE[function], *args)
        if function in COMPOSITES:
            return COMPOSITES[function](*args, **kwargs)
        raise Unwritable("it is not elementwise, or SymPy has no name for it")

    def __bool__(self) -> bool:
        raise Unwritable("it branches on its data")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise Unwritable("it needs real numbers")


def named(label: str, data: Array) -> Symbolic:
    """The symbol for a labelled Value. The label is only ever a name, and is never parsed."""
    symbol, shape = sympy.Symbol(label), shape_of(data)
    if shape:
        symbol = sympy.IndexedBase(symbol)[0 if shape == (1,) else ENTRY]
    return Symbolic(symbol, shape)


def lifted(x: Array) -> Symbolic:
    """A number as a Symbolic."""
    if isinstance(x, Symbolic):
        return x
    if np.size(x) != 1:
        raise Unwritable(
            f"an array of shape {np.shape(x)} has no label to go by, such as "
            '`Value(x, label="x", requires_grad=False)` would give it'
        )
    number = float(np.ravel(x)[0])
    whole = abs(number) <= 1e6 and number == int(number)  # SymPy takes exact powers of integers
    return Symbolic(sympy.Integer(int(number)) if whole else sympy.Float(number), np.shape(x))


def finished(result: Symbolic, labels: set[str]) -> Any:
    """The expression, with SymPy's real functions and an index for each level of nested sums."""
    names = itertools.chain("ijk", (f"i{n}" for n in itertools.count(1)))
    free_names = (name for name in names if name not in labels)
    indices = sympy.symbols(list(itertools.islice(free_names, MOST_DEPTH)))

    @functools.cache
    def rebuilt(expr: Any, level: int) -> Any:
        if expr == ENTRY:
            return indices[level]
        if not expr.args:
            return expr
        level += isinstance(expr, sympy.Sum)
        make = getattr(sympy, expr.name) if isinstance(expr, AppliedUndef) else expr.func
        return make(*(rebuilt(arg, level) for arg in expr.args))

    # SymPy's functions can loop on an undistributed -(a + b), so only bare arithmetic keeps it.
    nesting = _extent(result.expr)[2]
    with sympy.evaluate(nesting <= 2), sympy.core.parameters.distribute(nesting > 0):
        return rebuilt(result.expr, 0 if result.size > 1 else -1)


@functools.lru_cache(MOST_TERMS)
def _extent(expr: Any) -> tuple[int, int, int]:
    """How many terms an expression has when written out, how deep they nest, and its functions."""
    if isinstance(expr, sympy.Rational):
        return 1 + (expr.p * expr.q).bit_length() // 8, 1, 0
    terms, depths, calls = zip((0, 0, 0), *map(_extent, expr.args))
    return 1 + sum(terms), 1 + max(depths), isinstance(expr, AppliedUndef) + max(calls)


def _inert(name: str) -> Callable[..., Any]:
    """One of SymPy's functions as a bare name, until `finished`.

    SymPy's time to reason about nested functions, such as tanh of tanh, explodes with their depth.
    """
    bare, real = sympy.Function(name), getattr(sympy, name)
    return lambda *args: (real if all(_is_number(arg) for arg in args) else bare)(*args)


def _is_number(expr: Any) -> bool:
    return sympy.sympify(expr, strict=True).is_number


_exp, _log, _sqrt, _pow = map(_inert, ["exp", "log", "sqrt", "Pow"])
_FLAT_IN_PLACES = ("Abs", "sign", "floor", "ceiling", "Max", "Min", "Heaviside")
_abs, _sign, _floor, _ceiling, _max, _min, _heaviside = map(_inert, _FLAT_IN_PLACES)


def _is_guard(x: Array, y: Array) -> bool:
    """Whether `x == y` is a rule's test for a lone singular point, which a formula leaves out."""
    if not isinstance(x, Symbolic) or type(y) not in (int, float) or x.expr.is_number:
        return False
    calls = {call.name for call in x.expr.atoms(AppliedUndef)}
    return np.isinf(y) or calls.isdisjoint(_FLAT_IN_PLACES)


def _entrywise(function: Callable[..., Any], *operands: Array) -> Symbolic:
    items = [lifted(operand) for operand in operands]
    shape = np.broadcast_shapes(*(item.shape for item in items))
    return Symbolic(function(*(item.expr for item in items)), shape)


# A condition is 1 where it holds and 0 elsewhere, written with the step function.
def _greater(x: Any, y: Any, at_tie: int = 0) -> Any:
    return _heaviside(sympy.S.Zero if x == y else x - y, at_tie)


def _not(condition: Any) -> Any:
    return sympy.Add(1, *(-term for term in sympy.Add.make_args(condition)))


def _equal(x: Any, y: Any) -> Any:
    if isinstance(y, AppliedUndef) and y.name in ("Max", "Min") and x in y.args:  # x was chosen
        other = y.args[1 - y.args.index(x)]
        return _greater(x, other, 1) if y.name == "Max" else _greater(other, x, 1)
    return _greater(x, y, 1) - _greater(x, y, 0)


def _not_equal(x: Any, y: Any) -> Any:
    if isinstance(x, AppliedUndef) and x.name == "Max" and y in x.args:  # the other was chosen
        return _greater(x.args[1 - x.args.index(y)], y)
    return _not(_equal(x, y))


def _where(condition: Any, x: Any, y: Any) -> Any:
    if condition.is_number:
        return x if condition else y
    return condition * x + _not(condition) * y


def _sum(x: Symbolic, axis: Any = None, keepdims: bool = False) -> Symbolic:
    if not x.shape or axis == ():
        return x
    factor, term = x.expr.as_independent(ENTRY, as_Add=False)
    total = x.size if term == 1 else sympy.Sum(term, (ENTRY, 0, x.size - 1))
    return Symbolic(factor * total, (1,) if keepdims else ())


def _reshape(x: Symbolic, shape: Any) -> Symbolic:
    return _broadcast_to(x, np.broadcast_to(0, x.shape).reshape(shape).shape)


def _broadcast_to(x: Symbolic, shape: Any) -> Symbolic:
    if np.size(shape) > 1:
        raise Unwritable("it makes a matrix")
    return Symbolic(x.expr, np.broadcast_shapes(shape))


_SHAPING: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.add.reduce: _sum,
    np.reshape: _reshape,
    np.broadcast_to: _broadcast_to,
    np.copy: lambda x: x,
    np.astype: lambda x, dtype: x,
}
_ENTRYWISE: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.power: lambda x, y: x**y if y.is_Integer else _pow(x, y),
    np.square: lambda x: x**2,
    np.expm1: lambda x: _exp(x) - 1,
    np.log1p: lambda x: _log(1 + x),
    np.log2: lambda x: _log(x) / _log(2),
    np.log10: lambda x: _log(x) / _log(10),
    np.hypot: lambda x, y: _sqrt(x**2 + y**2),
    np.logaddexp: lambda x, y: _log(_exp(x) + _exp(y)),
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: _pow(2, x),
    np.cbrt: lambda x: _sign(x) * _pow(_abs(x), sympy.Rational(1, 3)),
    np.absolute: _abs,
    np.maximum: _max,
    np.minimum: _min,
    np.ceil: _ceiling,
    np.trunc: lambda x: _sign(x) * _floor(_abs(x)),
    np.floor_divide: lambda x, y: _floor(x / y),
    np.remainder: lambda x, y: x - y * _floor(x / y),
    arrays.erf: _inert("erf"),
    **{  # NumPy's arcsin is SymPy's asin, and so on
        getattr(np, name): _inert(name.replace("arc", "a"))
        for name in (
            *("exp", "log", "sqrt", "sign", "floor", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh"),
        )
    },
    np.greater: _greater,
    np.greater_equal: lambda x, y: _greater(x, y, 1),
    np.less: lambda x, y: _not(_greater(x, y, 1)),
    np.less_equal: lambda x, y: _not(_greater(x, y)),
    np.equal: _equal,
    np.not_equal: _not_equal,
    np.bitwise_and: operator.mul,
    np.bitwise_or: lambda p, q: _not(_not(p) * _not(q)),
    np.invert: _not,
    np.where: _where,
}
# Ops whose forward function is arranged against overflow, which would only clutter a formula.
_TEXTBOOK: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "softplus": lambda x: _log(1 + _exp(x)),
}
