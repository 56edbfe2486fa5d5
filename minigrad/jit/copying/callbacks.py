"""Functions that NumPy calls back. Compiled code keeps them, so they must leave the sandbox."""

import functools
import types
from typing import Any

import numpy as np

from ...compiler.tracing.tracer import Tracer
from ...core.frames import users_site
from ...core.op import Op
from ...core.trees import mapped
from ...engine.value import Value
from ...transforms.primitive import primitive
from .. import changes, trust
from ..guards import ABSENT, Place
from ..sandbox import Sandbox
from .foreign import Foreign
from .long import Long
from .primitives import SHARES_STATE
from .scopes import Scope, contents_of


def for_compiled_code(box: Sandbox, argument: Any) -> Any:
    """What compiled code is to pass for this argument of a call that has no kernel."""
    is_ours = trust.home_of(argument) == primitive.__module__
    if Op in box.kept and (is_ours or id(argument) in box.copies):
        return argument  # a real primitive or its real setting, which `primitives.py` looks after
    made: dict[Any, Any] = {}
    real = _real(box, made, argument)
    if made.get(Scope):  # it is the user's code, which will read the real program
        box.calls_back = True
        for slot in [*box.slots, *box.arrays]:
            is_visible = slot.owner is None or slot.owner in box.values
            if is_visible and changes.is_changed(box, slot):
                box.refuse(Place("", slot.place.name, users_site()), SHARES_STATE)
    return real


def _is_users_code(thing: Any) -> bool:
    return callable(thing) and not (trust.is_shared(thing) or trust.is_pure(thing))


def _real(box: Sandbox, made: dict[Any, Any], thing: Any) -> Any:
    kind, real = type(thing), functools.partial(_real, box, made)
    if kind is Tracer:
        remedy = "Pass it as an argument."
        thing = thing.recorder.untraced(thing, "a primitive or a callback that captures it", remedy)
    if issubclass(type(thing), np.ndarray):
        return thing.copy()
    if issubclass(kind, (Foreign, Long)):
        return real(thing._whole()) if issubclass(kind, Long) else thing._pinned()
    made[Scope] = made.get(Scope) or _is_users_code(box.original(thing))
    if id(thing) in box.originals or trust.is_shared(thing):
        return box.original(thing)
    if kind in (tuple, list, dict):
        return mapped(real, thing)
    if kind is types.CellType:
        if id(thing) not in made:
            made[id(thing)] = types.CellType()
            if contents_of(thing) is not ABSENT:
                made[id(thing)].cell_contents = real(thing.cell_contents)
        return made[id(thing)]
    if kind is types.FunctionType:
        scope = thing.__globals__.get("__builtins__")
        names = scope.real if type(scope) is Scope else thing.__globals__
        parts = real(thing.__defaults__), tuple(map(real, thing.__closure__ or ()))
        function = types.FunctionType(thing.__code__, names, thing.__name__, *parts)
        function.__kwdefaults__ = real(thing.__kwdefaults__)
        return function
    if kind is types.MethodType:
        return kind(real(thing.__func__), real(thing.__self__))
    if kind is functools.partial:
        return kind(real(thing.func), *real(thing.args), **real(thing.keywords))
    if trust.is_pure(kind) and not issubclass(kind, Value):
        return thing
    problem = "is made inside the function, and a callback keeps it. Make it outside."
    box.refuse(Place("", kind.__name__, users_site()), problem)
