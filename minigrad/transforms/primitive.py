"""`primitive`: an op of the user's own, from any Python function and its derivative."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import as_floats, holds, numpy_float, opaque, shape_of
from ..core.standin import Array, outermost
from ..core.trees import leaves, mapped
from ..engine.value import Value
from ..ops.registry import Kind, Op, Rule
from .batching import Batched, row_by_row


def primitive(*rules: Rule, elementwise: bool = False) -> Callable[[Rule], Rule]:
    """Make a function into an op, given a derivative rule for each of its leading arguments.

    The function gets real arrays, even under `jit`, and may run any Python. A rule takes
    `(g, out, *arrays, **settings)`, where `g` is the gradient of the result `out` and the
    settings are the function's other arguments, and gives its own argument's gradient. A rule
    that is a NumPy expression works at every order and compiles.

    Say `elementwise=True` if each entry of the result depends only on the same entry of the
    arguments: a NaN slope then cannot leak from a branch that `where` did not take.

    >>> @mg.primitive(lambda g, out, x: g * 3 * x**2)
    ... def cube(x):
    ...     return x * x * x
    >>> mg.grad(mg.grad(cube))(2.0)
    12.0
    """
    if not rules or not all(map(callable, rules)):
        raise TypeError("give a rule for each array: @mg.primitive(lambda g, out, x: ...)")

    def define(forward: Rule) -> Rule:
        if not callable(forward):
            raise TypeError("the rules go first: write @mg.primitive(rule) above the function")
        name = getattr(forward, "__name__", type(forward).__name__)
        op = Op(
            name,
            _on_real_arrays(forward, name),
            [_checked(rule, position, name) for position, rule in enumerate(rules)],
            Kind.ELEMENTWISE if elementwise else Kind.MIXES,
            steep=elementwise,
        )
        signature = inspect.signature(forward) if inspect.isfunction(forward) else None

        @functools.wraps(forward)
        def function(*args: Any, **kwargs: Any) -> Array:
            arrays, settings = _sorted_arguments(signature, len(rules), args, kwargs)
            if len(arrays) != len(rules):
                raise TypeError(
                    f"{name} has rules for {len(rules)} arrays but was given {len(arrays)}: "
                    "pass the other arguments by keyword"
                )
            result = op(*arrays, **mapped(_setting, settings))
            if _is_recorded(result) and outermost([result.raw]) is None:
                result.node.settings = mapped(_as_it_is_now, result.node.settings)
            return result

        return function

    return define


def _sorted_arguments(
    signature: inspect.Signature | None, count: int, args: Any, kwargs: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's first `count` arguments, and all the others by name."""
    if signature is None:
        return args, kwargs
    call = signature.bind(*args, **kwargs)
    call.apply_defaults()
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(names) < len(call.args):
        return call.args, call.kwargs
    return call.args[:count], dict(zip(names[count:], call.args[count:])) | call.kwargs


def _own(x: Any) -> Any:
    """A copy of an array, which the user's code is free to change."""
    return x.copy() if isinstance(x, np.ndarray) else x


def _setting(x: Any) -> Any:
    if isinstance(x, Value):
        x = x._leave_graph("An argument with no rule", "Put it first, and give it a rule.")
    return _own(x)


def _as_it_is_now(setting: Any) -> Any:
    """A copy of a set, a table or an object with attributes, for backward to read."""
    if isinstance(setting, np.ndarray) or callable(setting):
        return setting
    try:
        twin = copy.copy(setting)
    except TypeError:  # such as an open file, which holds no numbers
        return setting
    if twin is not setting and hasattr(twin, "__dict__"):
        vars(twin).update(mapped(_own, vars(twin)))
    return twin


def _on_real_arrays(forward: Rule, name: str) -> Rule:
    def run(arrays: tuple[Array, ...], pairs: list[tuple[str, Any]]) -> Array:
        result = forward(*(_own(numpy_float(x)) for x in arrays), **dict(mapped(_own, pairs)))
        if any(isinstance(x, Value) for x in leaves(result)):
            raise TypeError(f"{name} uses a Value from outside: pass it in, and give it a rule")
        if result is None or isinstance(result, tuple):
            raise TypeError(f"{name} must return one array, not {type(result).__name__}")
        return as_floats(result).copy()[()]

    return lambda *arrays, **settings: opaque(run, arrays, list(settings.items()))


def _checked(rule: Rule, position: int, name: str) -> Rule:
    def checked(g: Array, out: Array, *arrays: Array, **settings: Any) -> Array:
        given = [_own(x if isinstance(x, Value) else numpy_float(x)) for x in (g, out, *arrays)]
        try:
            part = rule(*given, **mapped(_own, settings))
        except (TypeError, ValueError, AttributeError):
            if not isinstance(g, Batched):
                raise
            return row_by_row(checked, (g, out, *arrays), settings)  # it needs a real array
        if part is None:
            raise TypeError(f"{name}'s rule for argument {position} returned None")
        part = as_floats(part)
        if _is_recorded(g) and not _is_recorded(part) and not holds(part == 0):
            raise TypeError(
                f"{name}'s rule for argument {position} cannot be differentiated: keep `g` as it "
                "is, and do not take .item() or .data of it"
            )
        shape = shape_of(arrays[position])
        if not (_broadcasts(part.shape, shape) or _broadcasts(shape, part.shape)):
            raise ValueError(
                f"{name}'s rule for argument {position} gave a gradient of shape {part.shape} "
                f"for an array of shape {shape}"
            )
        return part

    return checked


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1]))


def _is_recorded(x: Array) -> bool:
    return isinstance(x, Value) and x.requires_grad
