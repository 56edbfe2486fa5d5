"""The modules that a loss uses: finding them, and keeping their state whole.

Nobody has to list them for `fit`. It looks through the variables that the loss names, and hears of
any other module just before that module is first called.
"""

import contextlib
import inspect
import itertools
import random as pythons_random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import random
from ..core.arrays import copied
from ..core.interrupts import completely
from ..core.reach import Walk, codes_in, variables
from ..core.standin import StandIn
from ..engine.snapshot import Snapshot
from ..engine.value import Value
from ..jit.function import Compiled, disable_jit
from ..nn import Module


class Backup(Snapshot):
    """Values' numbers, modules' buffers, and the entries of dicts such as an optimizer's state."""

    def __init__(self, values: Iterable[Value] = (), states: Iterable[dict[str, Any]] = ()) -> None:
        super().__init__(values)
        self.states = [(state, _copied_entries(state)) for state in states]
        self.modules: list[tuple[Module, dict[str, Any]]] = []  # each with its attributes
        self.buffers: list[tuple[Module, str, Any, Any]] = []

    def include(self, constants: Iterable[Value], modules: Iterable[Module]) -> "Backup":
        """Keep these Values too, and these modules' own buffers."""
        self.share(constants)
        for module in modules:
            self.modules.append((module, attributes := dict(vars(module))))
            for name in module._buffers.keys() & attributes.keys():
                buffer = attributes[name]
                if isinstance(buffer, Value):
                    self.share([buffer])
                if isinstance(buffer, Value) or not isinstance(buffer, StandIn):
                    self.buffers.append((module, name, buffer, copied(buffer)))
        return self

    def put_back(self) -> None:
        super().put_back()
        for module, name, buffer, numbers in self.buffers:
            vars(module)[name] = buffer
            if isinstance(buffer, np.ndarray) and buffer.flags.writeable:
                buffer[...] = numbers
        for state, entries in self.states:
            state.clear()
            state.update(_copied_entries(entries))


def _copied_entries(state: dict[str, Any]) -> dict[str, Any]:
    return {name: copied(entry) for name, entry in state.items()}


def parameters_of(module: Module) -> dict[str, Value]:
    """By name, and without the warnings that `named_parameters` may give."""
    members = module._members()  # under `vmap`, a parameter is a batch and no Value
    return {name: x for name, x, role in members if role == "parameter" and isinstance(x, Value)}


class Models:
    """The modules that a loss has called, and those it names that hold what is being trained."""

    def __init__(self) -> None:
        self.modules: dict[int, Module] = {}
        self.frozen: list[Value] = []  # their constant Values, which a forward pass may set
        self.loose: list[Value] = []  # constant Values that the loss names, outside any module
        self.has_loops = False  # a guess, from the names in the loss's code
        self.backups: list[Backup] = []  # which must learn of a module before it runs
        self.modes: dict[int, bool] | None = None  # during validation, those to go back to

    def look_in(self, loss_fn: Any, params: list[Value]) -> None:
        """Find what the loss names. A model used as `model.loss(x)` is never called itself."""
        named, trained = _Named([loss_fn]).found.values(), set(params)
        self.loose = [x for x in named if isinstance(x, Value) and not x.requires_grad]
        self.has_loops = any(map(_names_a_loop, named))
        for module in named:
            if isinstance(module, Module) and trained & set(parameters_of(module).values()):
                self.note(module)

    def names(self, loss_fn: Any) -> dict[Value, str]:
        """What the user's code calls each Value: its name in a module, or else its variable's."""
        functions = filter(inspect.isfunction, _Named([loss_fn]).found.values())
        scopes = [*map(variables, functions), *map(parameters_of, self.outermost())]
        return {x: name for scope in scopes for name, x in scope.items() if isinstance(x, Value)}

    def note(self, module: Module) -> None:
        """Called before each module runs."""
        if id(module) in self.modules:
            return
        new = [each for each in module.modules() if id(each) not in self.modules]
        frozen = [param for param in parameters_of(module).values() if not param.requires_grad]
        self.modules.update({id(each): each for each in new})
        self.frozen += frozen
        for each in new:  # or it would gain this attribute at its first validation, and be retraced
            vars(each).setdefault("training", each.training)
        for backup in self.backups:
            backup.include(frozen, new)
        if self.modes is not None:
            self.modes.update({id(each): each.training for each in new})
            module.eval()

    def outermost(self) -> list[Module]:
        """The modules that are not inside another."""
        below: set[int] = set()
        outermost: list[Module] = []
        for key, module in self.modules.items():
            if key not in below:
                inside = set(map(id, module.modules()))
                outermost = [*(x for x in outermost if id(x) not in inside), module]
                below |= inside
        return outermost

    def weights(self, params: list[Value]) -> Backup:
        """What decides the models' predictions."""
        return Backup(params).include(self.frozen, self.modules.values())

    @contextlib.contextmanager
    def guarded(self, backup: Backup) -> Iterator[None]:
        """Add to a backup all that the loss may change, and any module that it meets in a block."""
        outer = self.backups
        try:
            self.backups = [*outer, backup.include(self.frozen + self.loose, self.modules.values())]
            yield
        finally:
            self.backups = outer

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for a block. Afterwards each module has its own mode and buffers again."""
        modes = {key: module.training for key, module in self.modules.items()}
        with self.guarded(before := Backup()):
            try:
                self.modes = modes
                for module in self.outermost():
                    module.eval()
                yield
            finally:
                self.modes = None
                for module in self.outermost():
                    module.train(modes[id(module)])
                for key, module in self.modules.items():
                    if module.training != modes[key]:
                        module.train(modes[key])
                before.restore()

    @contextlib.contextmanager
    def aside(self) -> Iterator[Callable[[], bool]]:
        """A block for calls that are no part of the training, and so must leave no trace in it.

        Afterwards the modules' attributes and all the random states are as they were. It gives a
        function that says whether anything has been drawn in it.
        """
        before, stream = Backup(), random.stream.get()
        words, numpys, pythons = stream.words, np.random.get_state(), pythons_random.getstate()

        def has_drawn() -> bool:
            is_same = np.array_equal(words, stream.words) and pythons == pythons_random.getstate()
            return not (is_same and all(map(np.array_equal, numpys, np.random.get_state())))

        def restore() -> None:
            for module, attributes in before.modules:
                made = {k: x for k, x in vars(module).items() if k not in attributes}
                layers = {k: x for k, x in made.items() if isinstance(x, Module)}  # which stay
                vars(module).clear()
                vars(module).update(attributes | layers)
            before.put_back()
            stream.words = words
            np.random.set_state(numpys)
            pythons_random.setstate(pythons)

        try:
            with self.guarded(before), disable_jit():
                yield has_drawn
        finally:
            completely(restore)


_LOOPS = {"scan", "while_loop", "root", "fixed_point", "minimize", "solve_ivp", "odeint"}


def _names_a_loop(item: Any) -> bool:
    """Whether a function does, or a method of one of a module's layers."""
    kinds = set(map(type, item.modules())) if isinstance(item, Module) else ()
    functions = filter(inspect.isfunction, [item, *(x for k in kinds for x in vars(k).values())])
    names = (
        name for function in functions for code in codes_in(function) for name in code.co_names
    )
    return not _LOOPS.isdisjoint(names)


class _Named(Walk):
    """What a loss reaches by its variables and their attributes, as far as a module or a Value."""

    most = 2000  # beyond which only the modules that are called are found

    def parts_of(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if issubclass(kind, Compiled):
            return [item.__wrapped__]
        if issubclass(kind, (list, tuple, dict)):
            return itertools.islice(dict.values(item) if issubclass(kind, dict) else item, 100)
        is_an_end = issubclass(kind, (Module, Value, np.ndarray, set, frozenset))
        return () if is_an_end else itertools.islice(super().parts_of(item), self.most)
