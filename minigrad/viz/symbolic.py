"""A stand-in that holds a SymPy expression, so that NumPy code run on it writes a formula."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy
from numpy.lib.array_utils import normalize_axis_tuple
from sympy.core.function import AppliedUndef

from ..core import overridables
from ..core.arrays import FLOAT64, shape_of
from ..core.op import Op
from ..core.standin import Array, StandIn
from ..ops.registry import COMPOSITES, OPS
from .indices import Unwritable, index_of, indices, picks, summed

MOST_TERMS, MOST_DEPTH = 20_000, 80  # a shared node is written out at each use, which can explode


@contextlib.contextmanager
def refusing(name: str) -> Iterator[None]:
    """Put the op's name to whatever stops it from running on symbols."""
    try:
        yield
    except (Unwritable, TypeError, AttributeError) as error:
        raise ValueError(
            f"formula cannot write `{name}`: {error}. It covers elementwise ops, sums, means, `@` "
            "and softmax, over scalars and labelled arrays."
        ) from error


class Symbolic(StandIn):
    """A scalar, or an array given by the formula for any one entry."""

    level = 1
    dtype = FLOAT64
    shape: tuple[int, ...] = ()

    def __init__(self, expr: Any, shape: tuple[int, ...] = ()) -> None:
        terms, depth, _ = extent(expr)
        if terms > MOST_TERMS or depth > MOST_DEPTH:
            raise Unwritable(f"it would pass {MOST_TERMS} terms or {MOST_DEPTH} levels of nesting")
        self.expr, self.shape = expr, shape

    def process(self, op: Op, operands: Any, settings: dict[str, Any]) -> Array:
        if op.name == "where":
            raise Unwritable("its condition is plain booleans, true only of the present numbers")
        if op.joint or op.name == "setitem":
            raise Unwritable("it moves entries")
        if op.name in _SPECIAL:
            return _entrywise(_SPECIAL[op.name], *operands, *settings.values())
        return _TEXTBOOK.get(op.name, op.forward)(*operands, **settings)

    def moved(self, move: Callable[[np.ndarray], Any]) -> "Symbolic":
        new, shape = picks(self.shape, move)
        renamed = {old: index for old, index in new.items() if old != index}
        return Symbolic(self.expr.xreplace(renamed), shape)

    def __getitem__(self, index: Any) -> "Symbolic":
        return self.moved(lambda x: x[index])

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.reshape, np.transpose):
            return self.moved(lambda x: function(x, *args[1:], **kwargs))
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
        symbol = sympy.IndexedBase(symbol)[tuple(indices(shape))]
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
    letters = sympy.symbols(list(itertools.islice(free_names, 2 * MOST_DEPTH)))

    @functools.cache
    def rebuilt(expr: Any, in_scope: tuple[Any, ...]) -> Any:
        if expr in in_scope:
            return letters[in_scope.index(expr)]
        if not expr.args:
            return expr
        if isinstance(expr, sympy.Sum):
            in_scope += tuple(reversed(expr.variables))
        make = getattr(sympy, expr.name) if isinstance(expr, AppliedUndef) else expr.func
        return make(*(rebuilt(arg, in_scope) for arg in expr.args))

    # SymPy's functions can loop on an undistributed -(a + b), so only bare arithmetic keeps it.
    nesting = extent(result.expr)[2]
    with sympy.evaluate(nesting <= 2), sympy.core.parameters.distribute(nesting > 0):
        return rebuilt(result.expr, tuple(index for index in indices(result.shape) if index != 0))


@functools.lru_cache(MOST_TERMS)
def extent(expr: Any) -> tuple[int, int, int]:
    """How many terms an expression has when written out, how deep they nest, and its functions."""
    if isinstance(expr, sympy.Rational):
        return 1 + (expr.p * expr.q).bit_length() // 8, 1, 0
    terms, depths, calls = zip((0, 0, 0), *map(extent, expr.args))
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
    axes, expr = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim), x.expr
    for each in reversed(axes):
        expr = summed(expr, index_of(each - x.ndim), x.shape[each])
    total = Symbolic(expr, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return total if keepdims else total.moved(lambda x: x.squeeze(tuple(axes)))


def _matmul(x: Array, y: Array) -> Symbolic:
    x, y = lifted(x), lifted(y)
    if y.ndim == 1:
        return _sum(x * y, -1)
    return _sum(x[..., None] * (y if x.ndim == 1 else y[..., None, :, :]), -2)


def _put_back(g: Symbolic, out: Symbolic, x: Symbolic, index: Any) -> Symbolic:
    """The rule for `x[index]`, whose own deals in real arrays."""
    pairs = picks(x.shape, lambda x: x[index])[0].items()
    picked = sympy.Mul(*(sympy.KroneckerDelta(old, new) for old, new in pairs if new.is_Integer))
    back = {new: old for old, new in pairs if not new.is_Integer}
    return Symbolic(g.expr.xreplace(back) * picked, x.shape)


def one_hot(chosen: np.ndarray, name: str) -> Symbolic:
    """The classes of `cross_entropy`: a number for one row, and otherwise `name[i]`."""
    axis = min(1, chosen.ndim - 1)
    if not chosen.any(axis).all():
        raise Unwritable("some rows are ignored")
    rows = indices(chosen.shape)
    along = rows.pop(axis)
    is_one = chosen.size == chosen.shape[axis]
    target = int(chosen.argmax()) if is_one else sympy.IndexedBase(sympy.Symbol(name))[tuple(rows)]
    return Symbolic(sympy.KroneckerDelta(along, target), chosen.shape)


def _softmax(x: Array, axis: Any = -1) -> Array:
    return np.exp(x) / _sum(np.exp(x), axis, keepdims=True)


def _cross_entropy(x: Symbolic, chosen: Symbolic, count: Array, known: Any) -> Array:
    return -_sum(chosen * np.log(_softmax(x, min(1, x.ndim - 1)))) / count


_SHAPING: dict[Any, Callable[..., Any]] = {
    np.sum: _sum,
    np.add.reduce: _sum,
    np.matmul: _matmul,
    np.broadcast_to: lambda x, shape: Symbolic(x.expr, np.broadcast_shapes(shape)),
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
    np.exp: lambda x: x.args[0] if x.func == sympy.Function("log") else _exp(x),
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
    overridables.erf: _inert("erf"),
    **{  # NumPy's arcsin is SymPy's asin, and so on
        getattr(np, name): _inert(name.replace("arc", "a"))
        for name in (
            *("log", "sqrt", "sign", "floor", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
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
_gamma, _polygamma, _besseli = map(_inert, ["gamma", "polygamma", "besseli"])
_erfc, _erfinv, _ROOT_2 = _inert("erfc"), _inert("erfinv"), sympy.sqrt(2)
_SPECIAL: dict[str, Callable[..., Any]] = {
    "gamma": _gamma,
    "gammaln": lambda x: _log(_abs(_gamma(x))),
    "betaln": lambda a, b: _log(_abs(_gamma(a) * _gamma(b) / _gamma(a + b))),
    "digamma": lambda x: _polygamma(0, x),
    "polygamma": lambda x, n: _polygamma(n, x),
    "bessel": lambda x, n: _besseli(n, x) * _exp(-_abs(x)),
    "erfc": _erfc,
    "erfinv": _erfinv,
    "ndtr": lambda x: _erfc(-x / _ROOT_2) / 2,
    "log_ndtr": lambda x: _log(_erfc(-x / _ROOT_2) / 2),
    "log_ndtr_slope": lambda x: _sqrt(2 / sympy.pi) * _exp(-(x**2) / 2) / _erfc(-x / _ROOT_2),
    "ndtri": lambda x: _ROOT_2 * _erfinv(2 * x - 1),
    "logit": lambda x: _log(x / (1 - x)),
}
# Ops whose forward function is arranged against overflow, which would only clutter a formula.
_TEXTBOOK: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "binary_cross_entropy": lambda p, y: -(y * np.log(p) + (1 - y) * np.log(1 - p)),
    "logistic_loss": lambda x, a, b: a * np.log(1 + np.exp(-x)) + b * np.log(1 + np.exp(x)),
    "softmax": _softmax,
    "log_softmax": lambda x, axis=-1: np.log(_softmax(x, axis)),
    "logsumexp": lambda x, axis=None, keepdims=False: np.log(_sum(np.exp(x), axis, keepdims)),
    "cross_entropy": _cross_entropy,
    "getitem": lambda x, index: x[index],
}


def _betaln_back(g: Symbolic, out: Symbolic, a: Symbolic, b: Symbolic) -> Symbolic:
    return g * _entrywise(lambda a, b: _polygamma(0, a) - _polygamma(0, a + b), a, b)


def _bessel_back(g: Symbolic, out: Symbolic, x: Symbolic, n: int) -> Symbolic:
    below, above = (_entrywise(_SPECIAL["bessel"], x, order) for order in (abs(n - 1), n + 1))
    return g * ((below + above) / 2 - np.sign(x) * out)


# In place of rules that need real arrays, or that go a longer way where digits would be lost.
RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "power": (lambda g, out, x, y: g * y * x ** (y - 1), OPS["power"].rules[1]),
    "getitem": (_put_back,),
    "betaln": (_betaln_back, lambda g, out, a, b: _betaln_back(g, out, b, a)),
    "bessel": (_bessel_back,),
    "binary_cross_entropy": (
        lambda g, out, p, y: g * (p - y) / (p * (1 - p)),
        lambda g, out, p, y: g * (np.log(1 - p) - np.log(p)),
    ),
}
