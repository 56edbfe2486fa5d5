"""How an op is defined. One entry feeds `mg.f`, the method, `np.f` and the property tests."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from ..core.advice import Function, explaining_keywords
from ..core.op import Op, Rule, bind
from ..core.standin import Array, outermost

FUNCTIONS: dict[str, Callable[..., Array]] = {}  # every public op, by name
OPS: dict[str, Op] = {}
FROM_NUMPY: dict[Any, Callable[..., Array]] = {}  # NumPy's function -> ours
COMPOSITES: dict[Any, Callable[..., Array]] = {}  # the part of FROM_NUMPY written over other ops
FROM_SCIPY: dict[str, Callable[..., Array]] = {}  # by name, since SciPy may not be loaded
METHODS: dict[str, Callable[..., Array]] = {}


def _positional_names(function: Callable[..., Array]) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


_UNCHANGING = {type(None), bool, int, float, str, type}


def _keep(settings: dict[str, Any]) -> None:
    """Copy each setting that the caller could change before backward reads it."""
    for name, setting in settings.items():
        parts = setting if type(setting) is tuple else (setting,)
        if not _UNCHANGING.issuperset(map(type, parts)) and outermost(parts) is None:
            settings[name] = copy.deepcopy(setting)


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
            if count < len(args) <= len(names) and not settings:
                args, settings = args[:count], dict(zip(names[count:], args[count:]))
            elif len(args) != count and names:
                if len(args) > len(names) or not settings.keys().isdisjoint(names[: len(args)]):
                    raise TypeError(f"{op.name} takes only {names} by position, and each once")
                settings.update(zip(names[count:], args[count:]))
                named = [
                    settings.pop(name) for name in names[len(args) : count] if name in settings
                ]
                args = (*args[:count], *named)
            if settings and is_public:
                _keep(settings)
            return bind(op, args, settings)

        return cast(Function, _register(function, numpy, method))

    return define


def composite(*numpy: Any, method: bool = False) -> Callable[[Function], Function]:
    """Define an op over other ops, so that it needs no rule. It answers for NumPy's `numpy`."""

    def define(function: Function) -> Function:
        COMPOSITES.update(dict.fromkeys(numpy, function))
        return _register(function, numpy, method)

    return define


def for_values(*numpy: Any) -> Callable[[Function], Function]:
    """A `composite` whose edges may differ from NumPy's, so compiled plain arrays do not use it."""
    return lambda function: _register(function, numpy, method=False)
