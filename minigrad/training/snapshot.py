"""A copy of a run's state, to go back to after a divergence, a trial or an early stop."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..core.arrays import copied
from ..core.interrupts import completely
from ..core.standin import StandIn
from ..engine.value import Value
from ..nn import Module


class Snapshot:
    """Values' numbers, modules' buffers, and the entries of dicts such as an optimizer's state."""

    def __init__(self, values: Iterable[Value], states: Iterable[dict[str, Any]] = ()) -> None:
        self.data = {value: copied(value.raw) for value in values}
        self.states = [(state, _copied_entries(state)) for state in states]
        self.buffers: list[tuple[Module, str, Any, Any]] = []

    def include(self, constants: Iterable[Value], modules: Iterable[Module]) -> "Snapshot":
        """Keep these too. They seldom change, so a Value's numbers are shared and not copied."""
        constants = list(constants)
        for module in modules:
            for name in module._buffers.keys() & vars(module).keys():
                buffer = vars(module)[name]
                if isinstance(buffer, Value):
                    constants.append(buffer)
                if not (isinstance(buffer, StandIn) and not isinstance(buffer, Value)):
                    self.buffers.append((module, name, buffer, copied(buffer)))
        for value in constants:
            if value not in self.data and not isinstance(value.raw, StandIn):
                self.data[value] = value.snapshot()
        return self

    def restore(self) -> None:
        """Put it all back, even if Ctrl-C comes half way."""
        completely(self._restore)

    def _restore(self) -> None:
        for value, data in self.data.items():
            if value.raw is not data:
                value.raw, value.exposed = copied(data), False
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
