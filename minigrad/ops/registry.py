"""How an op is defined. One entry feeds `mg.f`, the method, `np.f` and the property tests."""

import copy
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ..core.advice import Function, explaining_keywords
from ..core.arrays import as_array
from ..core.standin import Array, StandIn

Rule = Callable[..., Array]
VALUE_LAYER = 2  # stand-ins from this layer up want to see an op whole, not its NumPy calls


class Kind(enum.Enum):
    """How an op passes on the news that some entries of its result were never used."""

    ELEMENTWISE = enum.auto()  # entry by entry, with slopes that may be infinite or NaN
    MOVES = enum.auto()  # only moves, adds or negates entries
    SELECTS = enum.auto()  # moves some entries and drops the others
    MIXES = enum.auto()  # anything else: every entry of its arguments counts as used


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """A primitive: its forward function, and a derivative rule for each array argument.

    A rule takes `(g, out, *arrays, **settings)`, where `g` is the gradient of the result `out`,
    and gives that argument's gradient. The engine undoes any broadcasting. An op over any number
    of arrays has `variadic` set and a single rule, which gives all their gradients at once.
    """

    name: str
    forward: Callable[..., Array]
    rules: Sequence[Rule]
    kind: Kind = Kind.MIXES
    scalar: Callable[..., float] | None = None  # the same on Python floats, for the light path
    view: bool = False  # NumPy's result would share memory with the argument
    variadic: bool = False
    steep: bool = False  # its slope may be infinite where its result is finite, as at sqrt(0)
    square: "Op | None" = None  # for an op with a kink: its square, as one op that has none

    def __call__(self, *arrays: Array, **settings: Any) -> Array:
        return self.on(arrays, settings)

    def on(self, arrays: tuple[Array, ...], settings: dict[str, Any]) -> Array:
        """Hand the op to the outermost stand-in that wants it whole, or else run it."""
        taker, layer = None, VALUE_LAYER - 1
        for array in arrays:
            if isinstance(array, StandIn):
                if array.layer > layer:
                    taker, layer = array, array.layer
            elif type(array) is list or type(array) is tuple:
                return self.on(tuple(map(as_array, arrays)), settings)
        if taker is not None:
            return taker._apply(self, arrays, settings)
        return self.forward(*map(as_array, arrays), **settings)


FUNCTIONS: dict[str, Callable[..., Array]] = {}  # every public op, by name
OPS: dict[str, Op] = {}
FROM_NUMPY: dict[Any, Callable[..., Array]] = {}  # NumPy's function -> ours
COMPOSITES: dict[Any, Callable[..., Array]] = {}  # the part of FROM_NUMPY written over other ops
METHODS: dict[str, Callable[..., Array]] = {}


def _positional_names(function: Callable[..., Array]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


def _kept(setting: Any) -> Any:
    """A setting that the caller cannot change before backward reads it."""
    if type(setting) is tuple:
        return tuple(map(_kept, setting))
    if setting is None or isinstance(setting, (int, float, StandIn)):
        return setting
    return copy.deepcopy(setting)


def _register(function: Function, numpy: Sequence[Any], method: bool) -> Function:
    FROM_NUMPY.update(dict.fromkeys(numpy, function))
    if "axis" in _positional_names(getattr(function, "__wrapped__", function)):
        function = explaining_keywords(function)
    if not function.__name__.startswith("_"):
        FUNCTIONS[function.__name__] = function
    if method:
        METHODS[function.__name__] = function
    return function


def bare(name: str, forward: Callable[..., Array], *rules: Rule, **traits: Any) -> Op:
    """Define an op with no public name, which takes arrays by position and settings by keyword."""
    op = OPS[name] = Op(name, forward, rules, **traits)
    return op


def defop(
    *rules: Rule, numpy: Sequence[Any] = (), method: bool = False, **traits: Any
) -> Callable[[Function], Function]:
    """Define an op by its forward function. Its leading arguments, one per rule, are arrays."""

    def define(forward: Function) -> Function:
        op = bare(forward.__name__.lstrip("_"), forward, *rules, **traits)
        names = _positional_names(forward)
        count, is_public = len(rules), not forward.__name__.startswith("_")

        @functools.wraps(forward)
        def function(*args: Any, **settings: Any) -> Array:
            if len(args) != count and not op.variadic:
                if len(args) > len(names) or not settings.keys().isdisjoint(names[: len(args)]):
                    raise TypeError(f"{op.name} takes only {names} by position, and each once")
                settings.update(zip(names[count:], args[count:]))
                named = [
                    settings.pop(name) for name in names[len(args) : count] if name in settings
                ]
                args = (*args[:count], *named)
            if settings and is_public:
                settings = {name: _kept(setting) for name, setting in settings.items()}
            return op.on(args, settings)

        return cast(Function, _register(function, numpy, method))

    return define


def composite(*numpy: Any, method: bool = False) -> Callable[[Function], Function]:
    """Define an op over other ops, so that it needs no rule. It answers for NumPy's `numpy`."""

    def define(function: Function) -> Function:
        COMPOSITES.update(dict.fromkeys(numpy, function))
        return _register(function, numpy, method)

    return define
