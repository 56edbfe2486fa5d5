"""`primitive`: an op of the user's own, from any Python function and its derivative."""

import copy
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..core.arrays import copied, dtype_of, numpy_float, shape_of
from ..core.checks import whole
from ..core.op import Kind, Op, Rule
from ..core.overridables import holds, opaque
from ..core.reading import as_floats
from ..core.standin import Array, outermost
from ..core.trees import leaves, mapped
from ..engine.nested import is_at
from ..engine.value import Value
from .batching import Batched, below

asker: ContextVar[Any] = ContextVar("asker", default=None)  # set while `jit` tries to make a call


def primitive(
    *rules: Rule,
    elementwise: bool = False,
    arrays: int | None = None,
    saved: int = 0,
    pure: bool = False,
) -> Callable[[Rule], Rule]:
    """Make a function into an op, given a derivative rule for each of its leading arguments.

    The function gets real arrays, even under `jit`, and may run any Python. A rule takes
    `(g, out, *arrays, **settings)`, where `g` is the gradient of the result `out` and the
    settings are the function's other arguments, and gives its own argument's gradient. A rule
    that is a NumPy expression works at every order and compiles.

    Say `elementwise=True` if each entry of the result depends only on the same entry of the
    arguments: a NaN slope then cannot leak from a branch that `where` did not take.

    Say `pure=True` if the result depends on the arguments alone, and extra calls do no harm. A
    compiled `scan` or `while_loop` can then call it, and need not be unrolled.

    If the function returns a tuple, `g` and `out` are tuples too. Its last `saved` items are for
    the rules alone: they are in `out`, but not in `g` or in what the caller gets. With `arrays=n`,
    one rule returns the gradients of the first n arguments.

    >>> @mg.primitive(lambda g, out, x: g * 3 * x**2)
    ... def cube(x):
    ...     return x * x * x
    >>> mg.grad(mg.grad(cube))(2.0)
    12.0
    """
    if not rules or not all(map(callable, rules)):
        raise TypeError("give a rule for each array: @mg.primitive(lambda g, out, x: ...)")

    if arrays is not None and len(rules) > 1:
        raise TypeError("with `arrays=`, give one rule, which returns a gradient for each")
    count = len(rules) if arrays is None else whole("arrays", arrays)
    whole("saved", saved, 0)

    def define(forward: Rule) -> Rule:
        if not callable(forward):
            raise TypeError("the rules go first: write @mg.primitive(rule) above the function")
        name = getattr(forward, "__name__", type(forward).__name__)
        op = Op(
            name,
            _on_real_arrays(forward, name, pure),
            [_checked(rule, None if arrays else i, name, saved) for i, rule in enumerate(rules)],
            Kind.ELEMENTWISE if elementwise else Kind.MIXES,
            joint=bool(arrays),
            steep=elementwise,
        )
        signature = inspect.signature(forward) if inspect.isfunction(forward) else None

        @functools.wraps(forward)
        def function(*args: Any, **kwargs: Any) -> Array:
            operands, settings = _sorted_arguments(signature, count, args, kwargs)
            if len(operands) != count:
                raise TypeError(
                    f"{name} has rules for {count} arrays but was given {len(operands)}: "
                    "pass the other arguments by keyword"
                )
            settings = mapped(_setting, settings)
            result = below(op)(*operands, **settings)
            if _is_recorded(first := leaves(result)[0]) and outermost([first.snapshot()]) is None:
                # The node has these very settings, which the caller may go on to change.
                settings = (first.node.parents[0] if type(result) is tuple else first.node).settings
                settings.update(mapped(_as_it_is_now, settings))
            if not saved:
                return result
            if type(result) is not tuple or len(result) <= saved:
                raise TypeError(
                    f"{name} must return a tuple: its results, and then {saved} to save"
                )
            return result[0] if len(result) == saved + 1 else result[:-saved]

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


def _setting(x: Any) -> Any:
    if isinstance(x, Value):
        x = x.leave_graph("An argument with no rule", "Put it first, and give it a rule.")
    return copied(x)


def _as_it_is_now(setting: Any) -> Any:
    """A copy of a set, a table or an object with attributes, for backward to read."""
    if isinstance(setting, np.ndarray) or callable(setting):
        return setting
    try:
        twin = copy.copy(setting)
    except TypeError:  # such as an open file, which holds no numbers
        return setting
    if twin is not setting and hasattr(twin, "__dict__"):
        vars(twin).update(mapped(copied, vars(twin)))
    return twin


def _on_real_arrays(forward: Rule, name: str, is_pure: bool) -> Rule:
    def run(arrays: tuple[Array, ...], pairs: list[tuple[str, Any]]) -> Array:
        settings = dict(mapped(copied, pairs)) if pairs else {}
        result = forward(*[copied(numpy_float(x)) for x in arrays], **settings)
        if type(result) is np.ndarray:
            return as_floats(result).copy()[()]
        if any(isinstance(x, Value) for x in leaves(result)):
            raise TypeError(f"{name} uses a Value from outside: pass it in, and give it a rule")
        if result is None:
            raise TypeError(f"{name} must return an array or a tuple of them, not NoneType")
        if isinstance(result, tuple):
            return tuple(as_floats(part).copy()[()] for part in result)
        return as_floats(result).copy()[()]

    def run_once(*args: Any) -> Array:
        call = asker.get()
        return run(*args) if call is None or is_pure else call.ask(run, *args)

    def on_arrays(*arrays: Array, **settings: Any) -> Array:
        if not settings and {*map(type, arrays)} == {np.ndarray}:  # no stand-in to look for
            return run_once(arrays, [])
        return opaque(run_once, arrays, list(settings.items()))

    vars(on_arrays)["is_pure"] = is_pure  # for `jit`
    return on_arrays


def _checked(rule: Rule, position: int | None, name: str, saved: int) -> Rule:
    """The user's rule for one argument, or for all if `position` is None."""

    def checked(g: Any, out: Any, *arrays: Array, **settings: Any) -> Any:
        given = _for_the_user(g, out, name, saved), out, *arrays
        given = mapped(lambda x: copied(x if isinstance(x, Value) else numpy_float(x)), given)
        try:
            parts = rule(*given, **mapped(copied, settings))
        except (TypeError, ValueError, AttributeError):
            if not isinstance(batch := outermost(given), Batched):
                raise
            return batch.row_by_row(checked, (g, out, *arrays), settings)  # it needs a real array
        if position is not None:
            return _conformed(parts, g, arrays[position], f"{name}'s rule for argument {position}")
        if not isinstance(parts, (tuple, list)) or len(parts) != len(arrays):
            raise TypeError(f"{name}'s rule must return a tuple of {len(arrays)} gradients")
        return [_conformed(part, g, x, f"{name}'s rule") for part, x in zip(parts, arrays)]

    return checked


def _for_the_user(g: Any, out: Any, name: str, saved: int) -> Any:
    """The gradients of the results that the caller saw, with zeros for any that was not used."""
    if type(g) is not tuple:
        return g
    seen = len(g) - saved
    if any(part is not None for part in g[seen:]):
        raise TypeError(
            f"{name}'s rule reads a saved value, so it cannot be differentiated: make that a "
            "result, and count its gradient in the rule"
        )
    g = tuple(np.zeros(shape_of(y), dtype_of(y)) if x is None else x for x, y in zip(g[:seen], out))
    return g[0] if saved and seen == 1 else g


def _conformed(part: Any, g: Any, array: Array, whose: str) -> Array:
    if part is None:
        raise TypeError(f"{whose} returned None")
    part, shape = as_floats(part), shape_of(array)
    level = max([x.level for x in leaves(g) if _is_recorded(x)], default=0)
    if level and not (is_at(level, part) and part.node) and not holds(part == 0):
        raise TypeError(
            f"{whose} cannot be differentiated: keep `g` as it is, and do not take .item() or "
            ".data of it"
        )
    if not (_broadcasts(part.shape, shape) or _broadcasts(shape, part.shape)):
        raise ValueError(
            f"{whose} gave a gradient of shape {part.shape} for an array of shape {shape}"
        )
    return part


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1]))


def _is_recorded(x: Array) -> bool:
    return isinstance(x, Value) and x.requires_grad
