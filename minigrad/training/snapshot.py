"""Copies of a run's state, to go back to after a divergence or an early stop."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..arrays import copied
from ..value import Value


class Snapshot:
    """Values' numbers, and the entries of some dicts, such as an optimizer's state."""

    def __init__(self, values: Iterable[Value], states: Iterable[dict[str, Any]] = ()) -> None:
        self.values, self.states = list(values), list(states)
        self.data = [copied(value._data) for value in self.values]
        self.entries = [
            {name: copied(entry) for name, entry in state.items()} for state in self.states
        ]

    def restore(self) -> None:
        for value, data in zip(self.values, self.data):
            value._data, value._lent = copied(data), False
        for state, entries in zip(self.states, self.entries):
            state.clear()
            state.update(entries)


def is_finite(numbers: Any) -> bool:
    return not np.count_nonzero(~np.isfinite(numbers))


def all_finite(values: Iterable[Value]) -> bool:
    return all([is_finite(value._data) for value in values])
