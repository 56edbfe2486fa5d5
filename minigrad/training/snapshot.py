"""A copy of a run's state, to go back to after a divergence, a trial or an early stop."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.arrays import copied
from ..core.standin import StandIn
from ..engine import snapshot
from ..engine.value import Value
from ..nn import Module


class Snapshot(snapshot.Snapshot):
    """Values' numbers, modules' buffers, and the entries of dicts such as an optimizer's state."""

    def __init__(
        self,
        values: Iterable[Value],
        states: Iterable[dict[str, Any]] = (),
        keeps_attributes: bool = False,  # such as a hidden state that a module carries on
    ) -> None:
        super().__init__(values)
        self.attributes: list[tuple[Module, dict[str, Any]]] | None = (
            [] if keeps_attributes else None
        )
        self.states = [(state, _copied_entries(state)) for state in states]
        self.buffers: list[tuple[Module, str, Any, Any]] = []

    def include(self, constants: Iterable[Value], modules: Iterable[Module]) -> "Snapshot":
        """Keep these Values too, and these modules' own buffers."""
        self.share(constants)
        for module in modules:
            if self.attributes is not None:
                self.attributes.append((module, dict(vars(module))))
            for name in module._buffers.keys() & vars(module).keys():
                buffer = vars(module)[name]
                if isinstance(buffer, Value):
                    self.share([buffer])
                if isinstance(buffer, Value) or not isinstance(buffer, StandIn):
                    self.buffers.append((module, name, buffer, copied(buffer)))
        return self

    def is_stale(self) -> bool:
        """Whether any Value has other numbers now."""
        return not all(np.array_equal(value.raw, data) for value, data in self.data.items())

    def put_back(self) -> None:
        super().put_back()
        for module, attributes in self.attributes or ():
            made = {name: item for name, item in vars(module).items() if name not in attributes}
            vars(module).clear()  # a layer that the call has made for later stays
            vars(module).update(
                attributes | {k: x for k, x in made.items() if isinstance(x, Module)}
            )
        for module, name, buffer, numbers in self.buffers:
            vars(module)[name] = buffer
            if isinstance(buffer, np.ndarray) and buffer.flags.writeable:
                buffer[...] = numbers
        for state, entries in self.states:
            state.clear()
            state.update(_copied_entries(entries))


def _copied_entries(state: dict[str, Any]) -> dict[str, Any]:
    return {name: copied(entry) for name, entry in state.items()}


def is_finite(numbers: Any) -> bool:
    return not np.count_nonzero(~np.isfinite(numbers))


def all_finite(values: Iterable[Value]) -> bool:
    return all([is_finite(value.raw) for value in values])
