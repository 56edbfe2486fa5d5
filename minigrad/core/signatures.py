"""NumPy takes most arguments by position or by keyword. These bring a call to one spelling."""

import functools
import inspect
from typing import Any

# Before NumPy 2.4 a function written in C has no signature. These are its names for arrays.
_OF_C_FUNCTIONS = {"dot": ("a", "b"), "empty_like": ("prototype",)}


@functools.lru_cache(maxsize=1024)
def parameters(function: Any) -> tuple[inspect.Parameter, ...]:
    """A function's parameters, as far as they are known."""
    try:
        return tuple(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        names = _OF_C_FUNCTIONS.get(function.__name__, ())
        return tuple(inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in names)


def by_position(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call, with every argument that has no default given by position."""
    for parameter in parameters(function)[len(args) :]:
        if parameter.default is not parameter.empty or parameter.name not in kwargs:
            break
        kwargs = dict(kwargs)
        args = (*args, kwargs.pop(parameter.name))
    return args, kwargs


def by_keyword(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call, with every argument that has a default given by keyword, if it differs."""
    args, kwargs = by_position(function, args, kwargs)
    known = parameters(function)
    names = [x.name for x in known if x.kind <= x.POSITIONAL_OR_KEYWORD]
    defaults = {x.name: x.default for x in known if x.default is not x.empty}
    if len(args) <= len(names):
        required = sum(name not in defaults for name in names)
        args, kwargs = args[:required], dict(zip(names[required:], args[required:])) | kwargs
    return args, {
        name: x for name, x in kwargs.items() if name not in defaults or not same(x, defaults[name])
    }


def same(given: Any, option: Any) -> bool:
    """Whether an argument, which may be an array, is this plain option."""
    return type(given) is type(option) and bool(given == option)
