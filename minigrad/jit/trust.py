"""What a sandbox may share with the real program: pure code, and objects that never change."""

import enum
import functools
import inspect
import re
import sys
import types
from typing import Any

import numpy as np

from ..core.op import Op
from ..nn import Module
from ..ops.registry import OPS
from ..transforms.looping.running import RecordedLoop
from . import allowed

NUMBERS = (float, int, *(np.dtype(code).type for code in "dflqihbLQIHB"))
KERNEL_DTYPES = "?bBhHiIlLqQfd"
# Equal ones are as good as the same one.
_PLAIN_VALUES = {float, int, complex, str, bytes, range, re.Pattern}
_EXACT_NUMBERS = {("fractions", "Fraction"), ("decimal", "Decimal")}  # by name, to spare imports
_UNCHANGING = {
    *(object, type(...), type(NotImplemented), types.CodeType, types.GenericAlias, types.UnionType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, np.finfo, np.iinfo, np.errstate),
    RecordedLoop,
}
_NATIVE_METHODS = (
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)
_DESCRIBE_CODE = ("typing", "dataclasses", "inspect", "numpy._globals")
_OURS_WITH_EFFECTS = ("estimators", "training.checkpoint", "training.loop", "training.plots", "viz")


def is_array(thing: Any) -> bool:
    return type(thing) is np.ndarray and thing.dtype.isnative and thing.dtype.char in KERNEL_DTYPES


def is_plain_value(thing: Any) -> bool:
    kind = type(thing)
    if kind in _PLAIN_VALUES:
        return True
    if kind is slice:
        return all(x is None or type(x) is int for x in (thing.start, thing.stop, thing.step))
    is_numpys = issubclass(kind, (np.generic, np.dtype)) and kind.__module__.startswith("numpy")
    is_exact = (kind.__module__, kind.__name__) in _EXACT_NUMBERS
    return is_exact or (is_numpys and kind is not np.void)


def is_constant(thing: Any) -> bool:
    return is_plain_value(thing) or (type(thing) is tuple and all(map(is_plain_value, thing)))


def is_record(thing: Any) -> bool:
    """Whether it is a dataclass or a namespace, which is taken apart and rebuilt as a dict is."""
    kind = type(thing)
    if issubclass(kind, types.SimpleNamespace):
        return kind.__name__ == "SimpleNamespace"
    has_fields = any("__dataclass_fields__" in vars(base) for base in kind.__mro__)
    return has_fields and bool(kind.__dictoffset__) and not issubclass(kind, Module)


def record(kind: Any, fields: dict[str, Any]) -> Any:
    """An instance with these attributes. No constructor runs."""
    thing = kind.__new__(kind)
    vars(thing).update(fields)
    return thing


def is_shared(thing: Any) -> bool:
    """Whether a sandbox can use this very object."""
    kind = type(thing)
    if thing is None or kind is bool or kind in _UNCHANGING or is_plain_value(thing):
        return True
    if kind in _NATIVE_METHODS:
        return is_pure(thing.__objclass__)
    if issubclass(kind, type):
        return is_pure(thing)
    if kind is np.ufunc:
        return "(vectorized)" not in thing.__name__  # `frompyfunc` hides a function in it
    if kind is types.BuiltinFunctionType:
        owner = thing.__self__
        is_method = owner is not None and type(owner) is not types.ModuleType
        return is_shared(owner) if is_method else is_pure(thing)
    is_function = kind is types.FunctionType
    if is_function and is_pure(thing):
        return not thing.__closure__ or _is_published(thing)
    if home_of(thing if is_function else kind).startswith(("scipy._lib", "uarray")):
        return _is_published(thing)  # SciPy's own decorators
    if kind is type(np.sum):
        return is_pure(inspect.unwrap(thing))
    is_inert = issubclass(kind, enum.Enum) or kind.__module__ in _DESCRIBE_CODE
    is_inert |= "never_changes" in vars(kind)
    return (is_inert and is_pure(kind)) or kind.__name__ == "_tuplegetter"


def is_our_op(op: Op) -> bool:
    """Whether an op is the library's, and not a user's primitive."""
    return OPS.get(op.name) is op or all(map(is_shared, (op.forward, *op.rules)))


def _is_published(function: Any) -> bool:
    """Whether a library made this function for all, and not around something of the user's."""
    home = getattr(function, "__module__", "")
    return _is_in_module(function, home) and _is_allowed(home, function.__name__)


def _is_in_module(thing: Any, home: str) -> bool:
    found: Any = sys.modules.get(home)
    for name in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is thing


def home_of(thing: Any) -> str:
    """The name of the module that defines a function or a class."""
    if type(thing) is not types.FunctionType:
        return str(getattr(thing, "__module__", None) or "")
    name = thing.__globals__.get("__name__", "")  # `__module__` is copied by decorators
    is_at_home = getattr(sys.modules.get(name), "__dict__", None) is thing.__globals__
    return name if is_at_home else ""  # or made by `exec` or a doctest, under a borrowed name


def is_pure(thing: Any) -> bool:
    """Whether a function or a class is library code that depends on its arguments alone."""
    home = home_of(thing)
    if issubclass(type(thing), type):
        if not is_native(thing):  # `namedtuple` and its kin may name their own module
            is_theirs = home.startswith(("minigrad", "numpy", "scipy"))
            is_theirs |= _is_in_module(thing, home)
            return is_theirs and _is_allowed(home, thing.__name__)
        if issubclass(thing, (BaseException, np.number, np.bool_, np.character)):
            return True
    if type(thing) is types.FunctionType:  # a method counts as its class does
        return _is_allowed(home, thing.__code__.co_qualname.partition(".")[0])
    return _is_allowed(home, getattr(thing, "__name__", ""))


@functools.lru_cache(maxsize=4096)
def _is_allowed(home: str, name: str) -> bool:
    package = home.partition(".")[0]
    if package == "minigrad":
        return not home.removeprefix("minigrad.").startswith(_OURS_WITH_EFFECTS)
    if package != "__main__":  # the native half of `operator` is `_operator`
        home, package = home.removeprefix("_"), package.removeprefix("_")
    return _within(home, allowed.MODULES) or name in allowed.NAMES.get(package, ())


@functools.lru_cache(maxsize=4096)
def _within(home: str, modules: frozenset[str]) -> bool:
    parts = home.split(".")
    return any(".".join(parts[:length]) in modules for length in range(1, len(parts) + 1))


def is_native(cls: type) -> bool:
    """Whether a class is written in C, so that its instances may hold more than attributes."""
    is_immutable = cls.__flags__ & (1 << 8)
    constructor = vars(cls).get("__new__")
    return bool(is_immutable) or getattr(constructor, "__self__", None) is cls


def is_mixed(thing: Any) -> bool:
    """Whether this is from a package of which only some members are allowed."""
    kind = type(thing)
    if issubclass(kind, types.ModuleType):
        return _within(vars(thing).get("__name__", ""), allowed.MIXED)
    is_code = kind is types.FunctionType or issubclass(kind, type)
    return _within(home_of(thing if is_code else kind), allowed.MIXED)


def is_frame_or_series(thing: Any) -> bool:
    kind = type(thing)
    return is_mixed(kind) and hasattr(kind, "equals") and hasattr(kind, "to_numpy")
