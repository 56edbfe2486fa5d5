"""Walks all that a function can read.

The walk starts from the globals and closure variables in the function's bytecode, and follows the
attributes that any code met so far has named. What it cannot classify, it refuses.
"""

import builtins
import collections
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError
from ..custom import primitive
from ..nn import Module
from ..ops.registry import Op
from ..optim import Optimizer, Schedule
from ..value import Value
from . import trust
from .bytecode import Site, names_in
from .findings import Findings, is_table, refusal
from .guards import ABSENT, Place, contents_of

MAX_GUARDS = 200_000
LONG_LIST = 32  # beyond this, one guard covers all the items
_NEVER_CALLED = {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_HAS_EFFECTS = (
    "has effects that compiled code would not repeat. Call it outside the function, and pass the "
    "result in. For random numbers, use mg.random.uniform."
)


class Reach(Findings):
    def __init__(self, varying: set[str]) -> None:
        super().__init__(varying)
        self.names: dict[str, Site] = {}  # the attributes that some code names, and where
        self.waiting: dict[str, list[tuple[Any, Place]]] = collections.defaultdict(list)
        self.reads_everything = False

    def walk(self) -> None:
        while self.pending:
            thing, place = self.pending.popleft()
            if id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                try:
                    self._explore(thing, place)
                except TraceError:
                    raise
                except Exception as error:  # a proxy may run any code when it is looked at
                    raise refusal(place, f"cannot be inspected ({error!r}).") from error
            if len(self.guards.all) > MAX_GUARDS:
                raise refusal(place, f"leads to over {MAX_GUARDS:,} objects. Keep data in arrays.")
        self._find_effects_by_name()
        self.note_passing_values()

    def _find_effects_by_name(self) -> None:
        places = {name: Place("", name, site) for name, site in self.names.items()}
        if "random" in places:  # NumPy's own generator, however `np` was reached
            self._explore(np.random.random, Place("", "np.random", self.names["random"]))
        if "default_rng" in places:
            raise refusal(places["default_rng"], _HAS_EFFECTS)
        for name in trust.METHODS_WITH_EFFECTS & places.keys():
            if any(hasattr(type(thing), name) for thing, _ in self.outside):
                raise refusal(places[name], _HAS_EFFECTS)

    def _explore(self, thing: Any, place: Place) -> None:
        if isinstance(thing, trust.CONSTANTS) or type(thing) is object:
            pass
        elif isinstance(thing, Value):
            self.note_value(thing, place)
            if type(thing) is not Value:
                self._classes(type(thing), place, set())
                self._attributes(thing, getattr(thing, "__dict__", {}), place, set())
        elif isinstance(thing, Op):
            self._op(thing, place)
        elif isinstance(thing, types.FunctionType) and not trust.is_pure(thing):
            self._function(thing, place)
        elif trust.is_generator(generator := getattr(thing, "__self__", thing)):
            self.generators.append((generator, place))
        elif isinstance(thing, types.ModuleType):
            if not trust.is_pure(thing):
                self._attributes(thing, vars(thing), place, set())
        elif isinstance(thing, type):
            _refuse_effects(thing, place)
            self._classes(thing, place, _CONSTRUCTORS)
        elif (parts := trust.parts_of(thing)) is not None:
            self._wrapper(thing, parts, place)
        elif isinstance(thing, np.ndarray) or is_table(thing):
            self.note(thing, Place(self.guards.name_of(thing), place.name, place.site))
        elif trust.is_transparent(type(thing)):
            self._items(thing, place)
            self._instance(thing, place)
        elif trust.is_library_routine(thing):
            _refuse_effects(thing, place)
        else:
            raise refusal(
                place,
                f"is a {type(thing).__name__}, whose changes compiled code cannot follow. Use it "
                "outside the function, and pass the result in as an argument.",
            )

    def _op(self, op: Op, place: Place) -> None:
        """A user's primitive may do anything, since compiled code calls it afresh each time."""
        if getattr(op.forward, "__module__", "") == primitive.__module__:
            self.primitives.append(op)
        self.pending.extend((rule, place) for rule in op.rules)

    def _wrapper(self, thing: Any, parts: list[Any], place: Place) -> None:
        """Library code needs no guards, but it may hold a user's function or Values."""
        if isinstance(thing, (types.FunctionType, types.BuiltinFunctionType)):
            if isinstance(getattr(thing, "__self__", None), (types.NoneType, types.ModuleType)):
                _refuse_effects(thing, place)
                if not trust.is_pure(thing):
                    problem = "is native code, which may read anything. Wrap it in mg.primitive."
                    raise refusal(place, problem)
            if thing.__name__ in trust.READS_ANY_ATTRIBUTE:
                self._name(thing.__name__, place.site)
        for part in parts:
            is_object = not isinstance(part, (types.FunctionType, types.NoneType, tuple, dict))
            name = type(part).__name__ if is_object else place.name
            self.pending.append((part, Place(place.source, name, place.site)))

    def _function(self, function: types.FunctionType, place: Place) -> None:
        _refuse_effects(function, place)
        guards, code, scope = self.guards, function.__code__, function.__globals__
        names = names_in(code, code.co_filename)
        guards.identical(guards.attribute_place(function, "__code__", place.name, place.site), code)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self.note(defaults, guards.attribute_place(function, name, place.name, place.site))
        for name, site in names.attributes.items():
            self._name(name, site)

        roots: dict[str, Any] = {}
        for name, site in names.globals.items():
            variable = guards.item_place(scope, name, Place("", name, site), name)
            if name in scope:
                self.note(roots.setdefault(name, scope[name]), variable)
                continue
            guards.add(f"{name!r} not in {guards.name_of(scope)}", variable)
            if hasattr(builtins, name):
                self.pending.append((getattr(builtins, name), variable))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            site = names.variables.get(name, (code.co_filename, code.co_firstlineno))
            if contents_of(cell) is ABSENT:
                source = guards.call(contents_of, guards.name_of(cell))
                guards.identical(Place(source, name, site), ABSENT)
            elif name != "__class__":
                variable = guards.attribute_place(cell, "cell_contents", name, site)
                self.note(roots.setdefault(name, cell.cell_contents), variable)
        for name, site in names.imports.items():
            self._import(name, scope.get("__package__"), Place("", name, site))
        for (root, *path), site in names.chains.items():
            self._library_name(roots.get(root), path, Place("", ".".join([root, *path]), site))
        self._attributes(function, vars(function), place, set())

    def _import(self, name: str, package: str | None, place: Place) -> None:
        found = {name, name.partition(".")[0], f"{package}.{name}".rstrip(".")} & sys.modules.keys()
        if not found:
            problem = "is first imported inside the function. Import it at the top of the file."
            raise refusal(place, problem)
        self.pending.extend((sys.modules[each], place) for each in found)

    def _library_name(self, thing: Any, path: list[str], place: Place) -> None:
        """A name such as `np.load` needs no guard, but may be one to refuse."""
        for name in path:
            if not (isinstance(thing, types.ModuleType) and trust.is_pure(thing)):
                return
            thing = getattr(thing, name, None)
        if callable(thing):
            self.pending.append((thing, place))

    def _items(self, container: Any, place: Place) -> None:
        guards = self.guards
        is_list = isinstance(container, (list, collections.deque))
        if isinstance(container, set) or (is_list and len(container) > LONG_LIST):
            guards.same_items(place, container)
        elif is_list or isinstance(container, (dict, types.MappingProxyType)):
            if is_list or len(container) < 2:
                guards.of_length(place, container)
            else:
                guards.same_keys(place, container)
            for key, item in enumerate(container) if is_list else container.items():
                self.pending.append((key, place))
                self.note(item, guards.item_place(container, key, place))
            return
        if is_list or isinstance(container, (tuple, set, frozenset)):
            self.pending.extend((x, place) for x in container if type(x) not in (float, int))

    def _instance(self, thing: Any, place: Place) -> None:
        cls = type(thing)
        self._classes(cls, place, set())
        if isinstance(thing, Module):
            vars(thing).setdefault("training", thing.training)  # so that setting it adds nothing
        attributes = dict(getattr(thing, "__dict__", {}))
        if hasattr(thing, "__dict__"):
            self.guards.of_length(place, vars(thing))
        for base in cls.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if inspect.ismemberdescriptor(member) and hasattr(thing, name):
                    attributes[name] = member.__get__(thing)
        if isinstance(thing, (Optimizer, Schedule)):
            self.note_optimizer(thing, place)
            for name in ("_compiled", "defaults"):  # no result depends on them
                attributes.pop(name, None)
        # A library's methods read what they like. Module's own read only what holds parameters.
        if any(trust.reads_own_attributes(base) and base is not Module for base in cls.__mro__):
            always = set(attributes)
        elif isinstance(thing, Module):
            always = {"training", *(name for name in attributes if _holds_values(attributes[name]))}
        else:
            always = set()
        self._attributes(thing, attributes, place, always)

    def _classes(self, cls: type, place: Place, also: set[str]) -> None:
        """The methods and class attributes that the user wrote."""
        ours = [base for base in cls.__mro__ if trust.package_of(base) == "minigrad"]
        hooks = {name for base in ours for name in (*vars(base), "forward")}  # we may call these
        for base in cls.__mro__:
            key = hash((id(base), bool(also)))
            if trust.is_pure(base) or key in self.seen:
                continue
            self.seen[key], members = base, vars(base)
            self.guards.of_length(Place("", base.__name__, place.site), members)
            for name, member in members.items():
                entry = self.guards.item_place(members, name, place, f"{base.__name__}.{name}")
                if name.startswith(("__", "_abc_")):
                    called = name not in _NEVER_CALLED and name not in _CONSTRUCTORS - also
                    if called and isinstance(member, (types.FunctionType, staticmethod)):
                        self.note(member, entry)
                else:
                    self._once_named(name, member, entry, name in hooks)

    def _attributes(self, thing: Any, attributes: Any, place: Place, always: set[str]) -> None:
        guards, cls = self.guards, type(thing)
        # A module's attributes are taken as items, so that they and its globals are one place.
        plain = cls.__setattr__ is object.__setattr__ and not isinstance(thing, types.ModuleType)
        for name, item in list(attributes.items()):
            shown = f"{place.name}.{name}"
            if name in getattr(thing, "__dict__", ()) and (not plain or _is_descriptor(cls, name)):
                entry = guards.item_place(vars(thing), name, place, shown)
            else:
                entry = guards.attribute_place(thing, name, shown, place.site)
                entry.holder = thing if plain else None
            if not name.startswith("__") or name == "__wrapped__":
                self._once_named(name, item, entry, name in always)

    def _once_named(self, name: str, thing: Any, place: Place, anyway: bool = False) -> None:
        if anyway or self.reads_everything or name in self.names:
            place.site = self.names.get(name, place.site)
            self.note(thing, place)
        else:
            self.waiting[name].append((thing, place))

    def _name(self, name: str, site: Site) -> None:
        self.names.setdefault(name, site)
        self.reads_everything |= name in trust.READS_ANY_ATTRIBUTE
        for each in list(self.waiting) if self.reads_everything else [name]:
            for thing, place in self.waiting.pop(each, ()):
                self._once_named(each, thing, place)


def _refuse_effects(thing: Callable[..., Any], place: Place) -> None:
    if trust.has_effects(thing):
        raise refusal(place, _HAS_EFFECTS)


def _is_descriptor(cls: type, name: str) -> bool:
    return any(inspect.isdatadescriptor(vars(base).get(name)) for base in cls.__mro__)


def _holds_values(item: Any, depth: int = 32) -> bool:
    if depth and isinstance(item, (list, tuple, dict, collections.deque)):
        items = item.values() if isinstance(item, dict) else item
        return any(map(functools.partial(_holds_values, depth=depth - 1), items))
    return isinstance(item, (Value, Module))
