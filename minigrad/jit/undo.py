"""Puts back what a real call has changed, so that one that raises leaves no half of an update."""

import functools
from collections.abc import Callable
from typing import Any

from ..compiler.tracing.tracer import Tracer
from ..core.arrays import copied
from ..core.interrupts import completely
from ..engine.graph import Leaf
from ..engine.value import Value
from .guards import ABSENT, Guards
from .sandbox import HUGE_ARRAY, Slot


class Undo:
    """For some places in the real program, and some dicts that may gain keys."""

    def __init__(self, guards: Guards, slots: list[Slot], dicts: list[Any]) -> None:
        slots = [slot for slot in slots if slot.target and slot.real is not ABSENT]
        self.namespace, self.dicts = guards.namespace, dicts
        self.targets = ", ".join(f"{x.target}{'[...]' * (x.start is not None)}" for x in slots)
        self._sources = ", ".join(_kept(guards, slot) for slot in slots)

    @functools.cached_property
    def read(self) -> Callable[..., list[Any]]:
        """Gives what the places hold, for a call's `args` and `kwargs`."""
        return eval(f"lambda args, kwargs: [{self._sources}]", self.namespace)

    def put_back(self, args: Any, kwargs: Any, values: list[Any]) -> None:
        names = {"args": args, "kwargs": kwargs, "values": values}
        exec(f"[{self.targets}] = values", self.namespace, names)

    def prepare(self, args: Any, kwargs: Any) -> Callable[[], None]:
        """Call before the change. It gives the function that puts all back."""
        try:
            values, contents = self.read(args, kwargs), list(map(dict, self.dicts))
        except (LookupError, AttributeError):  # this call has other arguments or other state
            return lambda: None

        def undo() -> None:
            self.put_back(args, kwargs, values)
            for real, items in zip(self.dicts, contents):
                real.clear()
                real.update(items)

        return functools.partial(completely, undo)


def _kept(guards: Guards, slot: Slot) -> str:
    """An expression for what a place holds, which the call cannot write into."""
    holder, _, field = slot.target.rpartition(".")
    if isinstance(slot.owner, Value) and field == "raw":
        return guards.call(_numbers_of, holder)
    if type(slot.owner) is Leaf and field == "grad":
        return guards.call(_gradient_of, holder)
    is_written = slot.start is not None or (type(slot.given) is Tracer and slot.given.version > 0)
    # An optimizer's native step overwrites its state, but only while nothing else holds that.
    is_written |= slot.owner is not None and 1 < getattr(slot.real, "size", 1) <= HUGE_ARRAY
    return guards.call(copied, slot.target) if is_written else slot.target


def _numbers_of(value: Value) -> Any:
    """As after a native call, an array that the user has kept is the Value's no longer."""
    if value.exposed:
        value.assign(copied(value.raw))
    return value.raw


def _gradient_of(leaf: Leaf) -> Any:
    if leaf.grad_exposed:
        leaf.grad, leaf.grad_exposed = copied(leaf.grad), False
    return leaf.grad
