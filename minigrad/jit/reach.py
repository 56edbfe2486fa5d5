"""Walks all that a function can read, and notes a guard or a slot for each thing that it finds.

The walk starts from the globals and closure variables in the function's bytecode, and follows the
attributes that any code met so far has named. What it cannot classify, it refuses.
"""

import builtins
import collections
import functools
import importlib
import inspect
import sys
import types
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError, quoted
from ..graph import Leaf
from ..nn import Module
from ..ops.registry import Op
from ..optim import Optimizer, Schedule
from ..value import Value
from . import trust
from .bytecode import Site, names_in
from .function import Compiled
from .guards import ABSENT, Guards, Place, Slot

MAX_GUARDS = 200_000
LARGE_ARRAY = 4096  # entries; comparing more at each call would cost more than passing them in
NUMBERS = (float, int, np.float64, np.float32, np.int64, np.int32)
_NEVER_CALLED = {"__repr__", "__str__", "__del__", "__getstate__", "__setstate__", "__reduce__"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_SEQUENCES = (list, collections.deque)


def is_array(thing: Any) -> bool:
    return (
        type(thing) is np.ndarray and thing.dtype.isnative and thing.dtype.char in "?bBhHiIlLqQfd"
    )


def is_table(thing: Any) -> bool:
    return trust.package_of(type(thing)) in ("pandas", "polars") and hasattr(thing, "equals")


class Reach:
    """`varying` names the places that changed under earlier traces. They become inputs."""

    def __init__(self, varying: set[str]) -> None:
        self.varying = varying
        self.guards = Guards()
        self.slots: list[Slot] = []
        self.values: dict[Value, Place] = {}
        self.passing_values: list[tuple[Value, Place]] = []  # the next call may bring others
        self.states: list[dict[Any, Any]] = []  # optimizers' and schedules'
        self.generators: list[tuple[Any, Place]] = []
        self.seen: dict[int, Any] = {}
        self.names: dict[str, Site] = {}
        self.pending: collections.deque[tuple[Any, Place]] = collections.deque()
        self.unnamed: dict[str, list[tuple[Any, Place]]] = collections.defaultdict(list)
        self.reads_everything = False

    def refuse(self, place: Place, problem: str) -> None:
        raise TraceError(f"`{place.name}` {problem}{quoted(*place.site)}")

    def finish(self) -> None:
        while self.pending:
            thing, place = self.pending.popleft()
            if id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                self._explore(thing, place)
            if len(self.guards.all) > MAX_GUARDS:
                self.refuse(place, f"leads to over {MAX_GUARDS:,} objects. Keep data in arrays.")
        for value, place in self.passing_values:
            self._passing_value(value, place)

    def found(self, thing: Any, place: Place) -> None:
        """Guard what a place holds, and queue it to be explored."""
        varies = place.source in self.varying and place.holder is not None
        if type(thing) in NUMBERS and varies:
            self.slots.append(Slot(place, thing, traced=True, writable=False, setting=True))
        elif type(thing) is bool and place.holder is not None and not place.is_item:
            self.state(thing, place)
        elif thing is None or type(thing) is bool:
            self.guards.identical(place, thing)
        elif is_array(thing) and place.holder is not None and (varies or thing.size > LARGE_ARRAY):
            self.slots.append(Slot(place, thing, traced=True, writable=False, setting=True))
        elif isinstance(thing, (*trust.CONSTANTS, np.ndarray)) or is_table(thing):
            self.guards.equal(place, thing)
            if isinstance(thing, np.ndarray):
                self._array_extras(thing, place)
        elif isinstance(thing, Value) and varies:
            self.passing_values.append((thing, place))
        else:
            (self.guards.equal if inspect.ismethod(thing) else self.guards.identical)(place, thing)
            self.pending.append((thing, place))

    def _array_extras(self, array: Any, place: Place) -> None:
        if array.dtype == object:
            self.pending.extend((item, place) for item in array.flat)
        if hasattr(array, "mask"):
            self.guards.equal(Place(f"{place.source}.mask", place.name, place.site), array.mask)

    def state(self, thing: Any, place: Place, setting: bool = False) -> None:
        """Note a place that the function may set."""
        traced = is_array(thing) or type(thing) in NUMBERS
        if not traced and thing is not None and type(thing) is not bool:
            self.found(thing, place)
            return
        self.slots.append(Slot(place, thing, traced, writable=True, setting=setting))
        if not traced:
            self.guards.identical(place, thing, on_state=True)

    def attribute(self, holder: Any, name: str, owner: Place, source: str = "") -> Place:
        source = self.guards.attribute(source or self.guards.name_of(holder), name)
        return Place(source, f"{owner.name}.{name}", self.names.get(name, owner.site), holder, name)

    def item(self, holder: Any, key: Any, owner: Place, name: str = "") -> Place:
        source = self.guards.item(self.guards.name_of(holder), key)
        if isinstance(holder, dict) and type(holder) is not dict:  # a defaultdict would grow
            source = self.guards.call(
                dict.get, self.guards.name_of(holder), self.guards.name_of(key)
            )
        name = name or f"{owner.name}[{key if type(key) in (int, str) else '...'!r}]"
        return Place(
            source, name, owner.site, holder if type(holder) in (list, dict) else None, key, True
        )

    def _explore(self, thing: Any, place: Place) -> None:
        if isinstance(thing, trust.CONSTANTS) or type(thing) is object:
            pass
        elif isinstance(thing, Value):
            self._value(thing, place)
        elif isinstance(thing, types.FunctionType) and not trust.is_pure(thing):
            self._function(thing, place)
        elif trust.is_generator(thing) and not isinstance(thing, type):
            self.generators.append((thing, place))
        elif isinstance(thing, types.ModuleType):
            self._module(thing, place)
        elif isinstance(thing, type):
            self._refuse_effects(thing, place)
            self._classes(thing, place, _CONSTRUCTORS)
        elif (parts := _parts_of(thing)) is not None:
            self._wrapper(thing, parts, place)
        elif trust.is_transparent(type(thing)):
            self._items(thing, place)
            self._instance(thing, place)
        elif isinstance(thing, np.ndarray) or is_table(thing):
            self.found(thing, Place(self.guards.name_of(thing), place.name, place.site))
        elif (
            (callable(thing) or hasattr(thing, "__get__"))
            and trust.is_pure(type(thing))
            and not hasattr(thing, "cache_info")
            and trust.is_pure(thing)
        ):
            self._refuse_effects(thing, place)
        else:
            self.refuse(
                place,
                f"is a {type(thing).__name__}, whose changes compiled code cannot follow. Use it "
                "outside the function, and pass the result in as an argument.",
            )

    def _refuse_effects(self, thing: Any, place: Place) -> None:
        if trust.has_effects(thing):
            self.refuse(
                place,
                "has effects that compiled code would not repeat. Call it outside the function, "
                "and pass the result in. For random numbers, use mg.random.uniform.",
            )

    def _wrapper(self, thing: Any, parts: list[Any], place: Place) -> None:
        """Library code needs no guards, but it may hold a user's function or Values."""
        owner = getattr(thing, "__self__", None)
        if trust.is_generator(owner):
            self.pending.append((owner, place))
            return
        if isinstance(thing, (types.FunctionType, types.BuiltinFunctionType)):
            if owner is None or isinstance(owner, types.ModuleType):
                self._refuse_effects(thing, place)
                if not trust.is_pure(thing):
                    self.refuse(place, "is native code. Wrap it with mg.primitive.")
            self._name(thing.__name__, place.site)
        self.pending.extend((part, place) for part in parts)

    def _function(self, function: types.FunctionType, place: Place) -> None:
        self._refuse_effects(function, place)
        code, scope = function.__code__, function.__globals__
        names = names_in(code, code.co_filename)
        self.guards.identical(self.attribute(function, "__code__", place), code)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.found(getattr(function, name), self.attribute(function, name, place))
        for name, site in names.attributes.items():
            self._name(name, site)
        roots = {}
        for name, site in names.globals.items():
            variable = self.item(scope, name, Place("", name, site), name)
            if name in scope:
                roots[name] = scope[name]
                self.found(scope[name], variable)
            elif hasattr(builtins, name):
                self.pending.append((getattr(builtins, name), variable))
            else:
                self.guards.add(f"{name!r} not in {self.guards.name_of(scope)}", variable)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            site = names.variables.get(name, (code.co_filename, code.co_firstlineno))
            variable = Place(
                f"{self.guards.name_of(cell)}.cell_contents", name, site, cell, "cell_contents"
            )
            if (contents := _contents(cell)) is ABSENT:
                is_empty = self.guards.call(_contents, self.guards.name_of(cell))
                self.guards.identical(Place(is_empty, name, site), ABSENT)
            elif name != "__class__":
                roots[name] = contents
                self.found(contents, variable)
        for name, site in names.imports.items():
            self._import(name, function, Place("", name, site))
        for (root, *path), site in filter(lambda chain: chain[0], names.chains.items()):
            if isinstance(roots.get(root), types.ModuleType) and trust.is_pure(roots[root]):
                self._library_name(roots[root], path, Place("", ".".join([root, *path]), site))
        self._attributes(function, vars(function), place, set())

    def _import(self, name: str, function: Any, place: Place) -> None:
        for full_name in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):
            if full_name in sys.modules:
                for each in (full_name, full_name.partition(".")[0]):
                    self.pending.append((importlib.import_module(each), place))
                return
        self.refuse(place, "is imported inside the function. Import it at the top of the file.")

    def _library_name(self, thing: Any, path: list[str], place: Place) -> None:
        for name in path:
            if not isinstance(thing, types.ModuleType):
                return
            thing = getattr(thing, name, None)
        if callable(thing):
            self.pending.append((thing, place))

    def _module(self, module: types.ModuleType, place: Place) -> None:
        if not trust.is_pure(module):
            self._attributes(module, vars(module), place, set())
        elif module.__name__.startswith("numpy"):  # for a function that is handed `np` itself
            for name in ("random", "default_rng"):
                self._once_named(name, _numpy_random(name), Place("", f"np.{name}", place.site))

    def _value(self, value: Value, place: Place, source: str = "") -> None:
        self.values[value] = place
        node, node_place = value._node, self.attribute(value, "_node", place, source)
        node_place.name = f"{place.name}.requires_grad"
        data = self.attribute(value, "_data", place, source)
        data.name = f"{place.name}.data"
        self.state(value._data, data)
        if source:
            self.guards.add(
                f"type({node_place.source}) is {self.guards.name_of(type(node))}", node_place
            )
        else:
            self.guards.identical(node_place, node)
        if type(node) is Leaf:
            for name in ("grad", "unspent"):
                field = self.attribute(node, name, place, source and node_place.source)
                field.name = f"{place.name}.grad"
                self.state(getattr(node, name), field)

    def _passing_value(self, value: Value, place: Place) -> None:
        if value in self.values:
            first = (
                self.values[value].source
                if id(value) not in self.seen
                else self.guards.name_of(value)
            )
            self.guards.add(f"{place.source} is {first}", place)
            return
        self.guards.add(f"type({place.source}) is {self.guards.name_of(type(value))}", place)
        self._value(value, place, place.source)

    def _items(self, container: Any, place: Place) -> None:
        source = self.guards.name_of(container)
        if isinstance(container, (tuple, frozenset)):
            self.pending.extend((item, place) for item in container)
        elif isinstance(container, (dict, types.MappingProxyType)):
            self.guards.add(f"len({source}) == {len(container)}", place)
            for key, item in container.items():
                self.pending.append((key, place))
                self.found(item, self.item(container, key, place))
        elif isinstance(container, set) or (
            isinstance(container, _SEQUENCES) and len(container) > 32
        ):
            self.guards.same_items(place, source, container)
            self.pending.extend((x, place) for x in container if not isinstance(x, trust.CONSTANTS))
        elif isinstance(container, _SEQUENCES):
            self.guards.add(f"len({source}) == {len(container)}", place)
            for index, item in enumerate(container):
                self.found(item, self.item(container, index, place))

    def _instance(self, thing: Any, place: Place) -> None:
        cls = type(thing)
        self._classes(cls, place, set())
        if isinstance(thing, Module):
            vars(thing).setdefault(
                "training", thing.training
            )  # so that setting it adds no attribute
        attributes = dict(getattr(thing, "__dict__", {}))
        if hasattr(thing, "__dict__"):
            self.guards.add(f"len({self.guards.name_of(vars(thing))}) == {len(attributes)}", place)
        for name, member in (
            inspect.getmembers_static(cls, inspect.ismemberdescriptor)
            if hasattr(cls, "__slots__")
            else ()
        ):
            if name not in ("__dict__", "__weakref__") and hasattr(thing, name):
                attributes[name] = member.__get__(thing)
        if isinstance(thing, (Optimizer, Schedule)):
            self._optimizer(thing, attributes, place)
        # A library's methods read what they like. Module's own read only what holds parameters.
        bases = [
            base for base in cls.__mro__ if base.__module__ != "builtins" and base is not Module
        ]
        if any(
            trust.is_pure(base) and base.__module__ not in ("abc", "typing", "types")
            for base in bases
        ):
            always = set(attributes)
        elif isinstance(thing, Module):
            always = {
                "training",
                *(name for name, item in attributes.items() if _holds_values(item)),
            }
        else:
            always = set()
        self._attributes(thing, attributes, place, always)

    def _optimizer(self, thing: Any, attributes: dict[str, Any], place: Place) -> None:
        for name in ("_compiled", "defaults"):  # a step reads neither
            attributes.pop(name, None)
        owner = Place("", f"{place.name}.state", place.site)
        for state in thing.state if isinstance(thing, Optimizer) else [thing.state]:
            self.seen[id(state)] = state
            self.states.append(state)
            self.guards.add(
                f"len({self.guards.name_of(state)}) == {len(state)}", owner, on_state=True
            )
            for key, entry in state.items():
                self.state(entry, self.item(state, key, owner), setting=type(entry) in NUMBERS)
        for group in getattr(thing, "param_groups", ()):
            self.seen[id(group)] = group
            for key, option in group.items():
                entry = self.item(group, key, place, f"{place.name}.{key}")
                self.state(option, entry, setting=True) if key == "lr" else self.found(
                    option, entry
                )

    def _classes(self, cls: type, place: Place, also: set[str]) -> None:
        """The methods and class attributes that the user wrote."""
        hooks = {
            name
            for base in cls.__mro__
            if trust.package_of(base) == "minigrad"
            for name in vars(base)
        }
        for base in cls.__mro__:
            key = hash((id(base), bool(also)))
            if trust.is_pure(base) or key in self.seen:
                continue
            self.seen[key], members = base, vars(base)
            for name, member in members.items():
                entry = self.item(members, name, place, f"{base.__name__}.{name}")
                if name in _NEVER_CALLED or (name in _CONSTRUCTORS and name not in also):
                    continue
                if name.startswith("__") and name.endswith("__"):
                    if isinstance(member, (types.FunctionType, staticmethod)):
                        self.found(member, entry)
                elif name in hooks or (hooks and name == "forward"):
                    self.found(member, entry)
                elif not name.startswith("_abc_"):
                    self._once_named(name, member, entry)

    def _attributes(self, thing: Any, attributes: Any, place: Place, always: set[str]) -> None:
        plain = type(thing).__setattr__ in (object.__setattr__, types.ModuleType.__setattr__)
        for name, item in list(attributes.items()):
            if name in getattr(thing, "__dict__", ()) and (
                not plain or _is_descriptor(type(thing), name)
            ):
                entry = self.item(vars(thing), name, place, f"{place.name}.{name}")
            else:
                entry = self.attribute(thing, name, place)
                entry.holder = thing if plain else None
            if name in always:
                self.found(item, entry)
            elif not name.startswith("__") or name == "__wrapped__":
                self._once_named(name, item, entry)

    def _once_named(self, name: str, thing: Any, place: Place) -> None:
        if name in self.names or (self.reads_everything and place.source):
            place.site = self.names.get(name, place.site)
            self.found(thing, place) if place.source else self.pending.append((thing(), place))
        else:
            self.unnamed[name].append((thing, place))

    def _name(self, name: str, site: Site) -> None:
        self.names.setdefault(name, site)
        self.reads_everything |= name in trust.READS_ANY_ATTRIBUTE
        for each in list(self.unnamed) if name in trust.READS_ANY_ATTRIBUTE else [name]:
            for thing, place in self.unnamed.pop(each, ()):
                self._once_named(each, thing, place)


def _numpy_random(name: str) -> Any:
    return lambda: getattr(np.random, name)


def _is_descriptor(cls: type, name: str) -> bool:
    return inspect.isdatadescriptor(inspect.getattr_static(cls, name, None))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _holds_values(item: Any, depth: int = 0) -> bool:
    if isinstance(item, (list, tuple, dict, collections.deque)) and depth < 32:
        return any(
            _holds_values(x, depth + 1) for x in (item.values() if isinstance(item, dict) else item)
        )
    return isinstance(item, (Value, Module))


def _parts_of(thing: Any) -> list[Any] | None:
    """What a method, a partial or a library's closure is made of. None for anything else."""
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, (types.BuiltinFunctionType, types.MethodWrapperType)):
        return [] if isinstance(thing.__self__, types.ModuleType) else [thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, (staticmethod, classmethod, Compiled)):
        return [thing.__wrapped__]
    if isinstance(thing, (functools.cached_property, functools.partialmethod)):
        return [thing.func]
    if isinstance(thing, np.vectorize):
        return [thing.pyfunc]
    if isinstance(thing, Op):
        return [thing.forward, *thing.rules]
    if not isinstance(thing, types.FunctionType):
        return None
    held = [_contents(cell) for cell in thing.__closure__ or ()]
    held += [x for item in held if type(item) in (list, tuple) for x in item]
    return [
        x
        for x in held
        if isinstance(x, (Value, Optimizer, Op))
        or (callable(x) and (not trust.is_pure(type(x)) or isinstance(x, Module) or _is_code(x)))
    ]


def _is_code(thing: Any) -> bool:
    return isinstance(
        thing, (types.FunctionType, types.MethodType, functools.partial, Compiled, np.vectorize)
    ) or hasattr(thing, "cache_info")
