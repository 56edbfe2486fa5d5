"""Which code is known to depend on its arguments alone, and which objects never change."""

import contextlib
import datetime
import enum
import functools
import numbers
import pathlib
import re
import sys
import types
import weakref
from typing import Any

import numpy as np

from ..optim import Optimizer
from ..value import Value
from .function import Compiled
from .guards import contents_of

_PURE_PACKAGES = {
    *("minigrad", "numpy", "scipy", "pandas", "polars", "builtins", "abc", "bisect", "cmath"),
    *("collections", "contextlib", "copy", "dataclasses", "enum", "fractions", "functools"),
    *("heapq", "itertools", "math", "numbers", "operator", "re", "statistics", "string", "types"),
    *("typing", "warnings", "argparse"),
}
_IMPURE_FUNCTIONS = {
    *("print", "input", "open", "eval", "exec", "globals", "breakpoint", "__import__"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "memmap", "save", "savez", "savetxt"),
    *("read_csv", "read_parquet", "read_json", "read_excel", "default_rng"),
}
METHODS_WITH_EFFECTS = {  # of tables and paths
    *("sample", "shuffle", "to_csv", "to_parquet", "write_csv", "write_parquet"),
    *("open", "exists", "is_file", "stat", "read_text", "read_bytes", "write_text", "write_bytes"),
}
# After any of these, a function may read attributes that its code does not name.
READS_ANY_ATTRIBUTE = {
    *("getattr", "hasattr", "setattr", "vars", "dir", "__dict__", "__getattribute__"),
    *("attrgetter", "methodcaller", "asdict", "astuple"),
}
CONSTANTS = (
    *(type(None), type(...), type(NotImplemented), numbers.Number, str, bytes, range, slice),
    *(np.generic, np.dtype, enum.Enum, pathlib.PurePath, re.Pattern, datetime.date),
    *(datetime.timedelta, types.MemberDescriptorType, types.GetSetDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType),
)
_PLAIN_C_CLASSES = {
    *("object", "list", "tuple", "dict", "set", "frozenset", "deque", "SimpleNamespace"),
    *("defaultdict", "OrderedDict", "Generic", "mappingproxy"),
}
_MERE_HOLDERS = {"builtins", "abc", "typing", "types", "argparse"}  # they read no attributes
_IMMUTABLE_TYPE = 1 << 8  # CPython's flag for a class that is written in C


def package_of(thing: Any) -> str:
    """The top-level package that a module, a function, a class or an object's class is from."""
    if isinstance(thing, types.ModuleType):
        name = thing.__name__
    elif isinstance(thing, types.FunctionType):
        name = thing.__globals__.get("__name__", "")  # `__module__` is copied by decorators
        if getattr(sys.modules.get(name), "__dict__", None) is not thing.__globals__:
            return ""  # made by `exec` or by a doctest, under a borrowed name
    else:
        name = getattr(thing, "__module__", None) or type(thing).__module__
    package = str(name).partition(".")[0]
    return package if package == "__main__" else package.lstrip("_")


def is_pure(thing: Any) -> bool:
    """Whether this comes from a package whose insides need no guarding."""
    return package_of(thing) in _PURE_PACKAGES or isinstance(thing, np.ufunc)


def has_effects(thing: Any) -> bool:
    """Whether this function or class reads or changes the world outside the program."""
    if is_pure(thing):
        makes_generators = isinstance(thing, type) and thing.__module__.startswith("numpy.random")
        return makes_generators or getattr(thing, "__name__", "") in _IMPURE_FUNCTIONS
    module = sys.modules.get(package_of(thing))
    source = getattr(module, "__file__", None) or ""
    is_standard = not source or source.startswith((sys.base_prefix, sys.base_exec_prefix))
    return package_of(thing) in sys.stdlib_module_names and is_standard


def is_transparent(cls: type) -> bool:
    """Whether all that an instance holds is in its attributes and items."""
    return all(base.__name__ in _PLAIN_C_CLASSES or _is_plain_python(base) for base in cls.__mro__)


def _is_plain_python(cls: type) -> bool:
    has_native_constructor = isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return not (cls.__flags__ & _IMMUTABLE_TYPE or has_native_constructor or has_effects(cls))


def is_generator(thing: Any) -> bool:
    """Whether this is a generator of random numbers, Python's or NumPy's."""
    return any(
        base.__name__ in ("Random", "RandomState", "Generator") and "random" in base.__module__
        for base in type(thing).__mro__
    )


def generator_state(generator: Any) -> str:
    if hasattr(generator, "getstate"):
        return repr(generator.getstate())
    import pickle

    return pickle.dumps(generator).hex()


def reads_own_attributes(cls: type) -> bool:
    """Whether this is a library's class, whose methods the walk does not look into."""
    return is_pure(cls) and cls.__module__ not in _MERE_HOLDERS


def is_library_routine(thing: Any) -> bool:
    """A ufunc, a descriptor or the like: native, from a pure package, and with no memory."""
    is_routine = callable(thing) or hasattr(thing, "__get__")
    remembers = hasattr(thing, "cache_info") or isinstance(thing, weakref.ref)
    return is_routine and not remembers and is_pure(thing)


def parts_of(thing: Any) -> list[Any] | None:
    """What a method, a partial or a library's closure is made of. None for anything else."""
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, (types.BuiltinFunctionType, types.MethodWrapperType)):
        return [] if isinstance(thing.__self__, types.ModuleType) else [thing.__self__]
    if isinstance(thing, (functools.partial, functools.partialmethod)):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, (staticmethod, classmethod, Compiled)):
        return [thing.__wrapped__]
    if isinstance(thing, functools.cached_property):
        return [thing.func]
    if isinstance(thing, np.vectorize):
        return [thing.pyfunc]
    if not isinstance(thing, types.FunctionType):
        return None
    held = [contents_of(cell) for cell in thing.__closure__ or ()]
    for container in [item for item in held if type(item) in (list, tuple, dict)]:
        held += container.values() if type(container) is dict else container
    return list(filter(_may_be_the_users, held))


def _may_be_the_users(thing: Any) -> bool:
    if isinstance(thing, (type, contextlib.ContextDecorator, np.errstate)):
        return False
    return callable(thing) or isinstance(thing, (Value, Optimizer))
