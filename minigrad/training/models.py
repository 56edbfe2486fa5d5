"""Finding the modules that a loss uses, so that nobody has to list them."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..core.reach import Walk, codes_in, variables
from ..engine.value import Value
from ..jit.function import Compiled
from ..nn import Dropout, Module
from .snapshot import Snapshot


class Models:
    """The modules that a loss has called, and those it names that hold what is being trained."""

    def __init__(self) -> None:
        self.modules: dict[int, Module] = {}
        self.frozen: list[Value] = []  # their constant Values, which a forward pass may set
        self.loose: list[Value] = []  # constant Values that the loss names, outside any module
        self.has_loops = False  # a guess, from the names in the loss's code
        self.rollback: Snapshot | None = None  # which must learn of a module before it runs
        self.modes: dict[int, bool] | None = None  # during validation, those to go back to

    def look_in(self, loss_fn: Any, params: list[Value]) -> None:
        """A model that is used as `model.loss(x)` is never called itself."""
        named, trained = _Named([loss_fn]).found.values(), set(params)
        self.loose = [x for x in named if isinstance(x, Value) and not x.requires_grad]
        self.has_loops = any(map(_names_a_loop, named))
        for module in named:
            if isinstance(module, Module):
                if any(m.role == "parameter" and m.item in trained for m in module._members()):
                    self.note(module)

    def names(self, loss_fn: Any) -> dict[Value, str]:
        """What the user's code calls each Value: its name in a module, or else its variable's."""
        names: dict[Value, str] = {}
        for function in filter(inspect.isfunction, _Named([loss_fn]).found.values()):
            names |= {x: name for name, x in variables(function).items() if isinstance(x, Value)}
        for module in self._outermost():
            names |= {m.item: m.name for m in module._members() if m.role == "parameter"}
        return names

    def forgotten_in_eval(self, params: list[Value]) -> Module | None:
        """A layer that would train otherwise, in a model that is all trained and in eval mode."""
        trained = {param for param in params if param.requires_grad}
        for model in self._outermost():
            own = {member.item for member in model._members() if member.role == "parameter"}
            if own and own <= trained and not any(each.training for each in model.modules()):
                for layer in model.modules():
                    if getattr(layer, "running_mean", None) is not None or _drops(layer):
                        return layer
        return None

    def note(self, module: Module) -> None:
        """Called before each module runs."""
        if id(module) in self.modules:
            return
        new = [each for each in module.modules() if id(each) not in self.modules]
        frozen = [
            item
            for each in new
            for _, item, role in each._own_members()
            if role == "parameter" and not item.requires_grad
        ]
        self.modules.update({id(each): each for each in new})
        self.frozen += frozen
        if self.rollback:
            self.rollback.include(frozen, new)
        if self.modes is not None:
            self.modes.update({id(each): each.training for each in new})
            module.eval()

    def weights(self, params: list[Value]) -> Snapshot:
        """What decides the models' predictions."""
        return Snapshot(params).include(self.frozen, self.modules.values())

    def guard(self, snapshot: Snapshot) -> Snapshot:
        """Add to a snapshot all that the loss may change, and whatever it goes on to use."""
        self.rollback = snapshot.include(self.frozen + self.loose, self.modules.values())
        return snapshot

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode for a block. Afterwards each module has its own mode and buffers again."""
        before = self.guard(Snapshot([]))
        modes = {key: module.training for key, module in self.modules.items()}
        try:
            self.modes = modes
            for module in self._outermost():
                module.eval()
            yield
        finally:
            self.modes = None
            for module in self._outermost():
                module.train(modes[id(module)])
            for key, mode in modes.items():
                if self.modules[key].training != mode:
                    self.modules[key].train(mode)
            before.restore()

    def _outermost(self) -> list[Module]:
        below: set[int] = set()
        outermost: list[Module] = []
        for key, module in self.modules.items():
            if key not in below:
                inside = set(map(id, module.modules()))
                outermost = [*(x for x in outermost if id(x) not in inside), module]
                below |= inside
        return outermost


def _drops(layer: Module) -> bool:
    return isinstance(layer, Dropout) and bool(layer.p)


def _names_a_loop(item: Any) -> bool:
    """Whether a function does, or a method of one of a module's layers."""
    kinds = set(map(type, item.modules())) if isinstance(item, Module) else ()
    functions = filter(inspect.isfunction, [item, *(x for k in kinds for x in vars(k).values())])
    names = (
        name for function in functions for code in codes_in(function) for name in code.co_names
    )
    return not {"scan", "while_loop"}.isdisjoint(names)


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
