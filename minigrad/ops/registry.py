"""How an op is defined. One entry feeds `mg.f`, the method, `np.f` and the property tests."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..core.advice import Function, explain_keywords, explaining_keywords
from ..core.op import Op, Rule, bind
from ..core.standin import Array, outermost

FUNCTIONS: dict[str, Callable[..., Array]] = {}  # every public op, by name
OPS: dict[str, Op] = {}
FROM_NUMPY: dict[Any, Callable[..., Array]] = {}  # NumPy's function -> ours
COMPOSITES: dict[Any, Callable[..., Array]] = {}  # the part of FROM_NUMPY written over other ops
FROM_SCIPY: dict[str, Callable[..., Array]] = {}  # by name, since SciPy may not be loaded
METHODS: dict[str, Callable[..., Array]] = {}

_UNCHANGING = {type(None), bool, int, float, str, type}


def _positional_names(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__wrapped__", function).__code__
    return code.co_varnames[: code.co_argcount]


def _register(function: Function, method: bool) -> Function:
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
    """Define an op by its forward function.

    Its leading arguments, one per rule, are arrays, as are all that a `joint` op gets by position.
    A public op answers for the function of its own name in NumPy, and for any others in `numpy`.
    """

    def define(forward: Function) -> Function:
        op = bare(forward.__name__.lstrip("_"), forward, *rules, **traits)
        names = () if op.joint else _positional_names(forward)
        count, is_public = len(rules), not forward.__name__.startswith("_")

        @functools.wraps(forward)
        def function(*args: Any, **settings: Any) -> Array:
            if len(args) != count and names:  # `bind` wants arrays by position, the rest by name
                if len(args) > len(names) or not settings.keys().isdisjoint(names[: len(args)]):
                    raise TypeError(f"{op.name} takes only {names} by position, and each once")
                settings.update(zip(names[count:], args[count:]))
                args = args[:count]
                for name in filter(settings.__contains__, names[len(args) : count]):
                    args += (settings.pop(name),)
            if settings and is_public:  # the caller could change a list before backward reads it
                for name, setting in settings.items():
                    parts = setting if type(setting) is tuple else (setting,)
                    if not _UNCHANGING.issuperset(map(type, parts)) and outermost(parts) is None:
                        settings[name] = copy.deepcopy(setting)
            try:
                return bind(op, args, settings)
            except TypeError:
                explain_keywords(op.name, settings)
                raise

        namesake = vars(np).get(forward.__name__) or vars(np.linalg).get(forward.__name__)
        FROM_NUMPY.update(dict.fromkeys([namesake, *numpy] if namesake else numpy, function))
        return cast(Function, _register(function, method))

    return define


def for_values(*numpy: Any, method: bool = False) -> Callable[[Function], Function]:
    """Define an op over other ops, so that it needs no rule. It answers for NumPy's `numpy`.

    Compiled code on plain arrays still calls NumPy's function, whose edge cases may differ.
    """

    def define(function: Function) -> Function:
        FROM_NUMPY.update(dict.fromkeys(numpy, function))
        has_axis = "axis" in _positional_names(function)
        return _register(explaining_keywords(function) if has_axis else function, method)

    return define


def composite(
    *numpy: Any, method: bool = False, unless: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """The same, for a formula so true to NumPy's that compiled code uses it on plain arrays too.

    `unless` takes its arguments, and says whether they are some for which it is not that true.
    """

    def define(function: Function) -> Function:
        def checked(*args: Any, **kwargs: Any) -> Any:
            if unless and unless(*args, **kwargs):
                raise NotImplementedError
            return function(*args, **kwargs)

        COMPOSITES.update(dict.fromkeys(numpy, checked if unless else function))
        return for_values(*numpy, method=method)(function)

    return define
