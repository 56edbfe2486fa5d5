"""`stack`: many models of one shape as one module, for `vmap`."""

import copy
import functools
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..core.reach import ATOMS
from ..core.trees import children
from ..engine.value import Value
from .module import Hook, Module, Parameter, numbers_of


def stack(modules: Iterable[Module]) -> Module:
    """One module whose parameters and buffers hold those of several alike, for `mg.vmap`.

    >>> nets = mg.nn.stack(mg.nn.Linear(2, 1) for _ in range(5))
    >>> mg.vmap(lambda net: net([1.0, 2.0]))(nets).shape
    (5, 1)
    """
    modules = list(modules)
    members = [dict(each.named_parameters() + each.named_buffers()) for each in modules]
    if len({tuple((name, x.shape) for name, x in each.items()) for each in members}) != 1:
        raise ValueError("stack needs one or more modules with the same keys and shapes")
    ours, *others = (_settings(each, ()) for each in modules)
    for other in others:
        if differing := [key for key in ours | other if ours.get(key) != other.get(key)]:
            raise ValueError(
                f"these modules differ in `model{differing[0]}`, but a stack runs them all as the "
                "first. Make them alike, or keep numbers that differ with register_buffer"
            )
    twins: dict[int, Any] = {}
    for name, first in members[0].items():
        numbers = np.stack([numbers_of(each[name]) for each in members])
        is_value = isinstance(first, Value)
        twins[id(first)] = Parameter(numbers, first.requires_grad) if is_value else numbers
    return copy.deepcopy(modules[0], twins)


def _settings(item: Any, above: tuple[int, ...]) -> dict[str, Any]:
    """All that a module holds but its Values and buffers, by where it is, in a form to compare."""
    item = item.function if isinstance(item, Hook) else item
    if isinstance(item, Value) or id(item) in above:
        return {}
    if isinstance(item, np.ndarray):
        return {"": (item.shape, item.dtype, item.tobytes())}
    if isinstance(item, MethodType):
        return {"": item.__func__} | _settings(item.__self__, above)
    if isinstance(item, FunctionType):  # a copy shares it, with all that it has captured
        captured = [*(x.cell_contents for x in item.__closure__ or ()), *(item.__defaults__ or ())]
        return {"": (item.__code__, [x if type(x) in ATOMS else id(x) for x in captured])}
    if isinstance(item, functools.partial):
        item = item.func, item.args, item.keywords
    parts = children(item)
    if parts is None and not isinstance(item, (type, ModuleType, np.ufunc)):
        parts = getattr(item, "__dict__", None)
    if parts is None:
        return {"": [item]}  # in a list, an object is equal to itself whatever its `==` gives
    found: dict[str, Any] = {"": (type(item), getattr(item, "training", None))}
    for name, part in parts.items():
        if name not in ("training", *getattr(item, "_buffers", ())):
            inner = _settings(part, (*above, id(item)))
            found |= {f".{name}{key}": x for key, x in inner.items()}
    return found
