"""Finds the carries that a loop fills bit by bit, whose gradient need keep only what was read.

This is a closed list of what the compiler is sure to pick out: a few entries, read before the
step's writes, at an index that moves and that comes from integers alone.
"""

from typing import Any

from ...core.overridables import put
from ...core.standin import StandIn
from ...core.trees import leaves
from ...ops.indexing import GETITEM


class Uses:
    """How a body uses its arrays, each of which is known by its variable."""

    def __init__(self) -> None:
        self.origins: dict[Any, Any] = {}  # for the outcome of a write, the array before any
        self.read_whole: set[Any] = set()
        self.not_indices: set[Any] = set()

    def note(self, function: Any, args: Any, kwargs: Any, results: Any) -> None:
        """Take in one call."""
        given = [x for x in leaves((args, kwargs)) if isinstance(x, StandIn)]
        names = [getattr(x, "variable", None) for x in given]
        op = getattr(function, "args", [None])[0]  # or an inner loop
        is_plain = (op is None or op is GETITEM) and all(x.dtype.kind != "f" for x in given)
        if not (is_plain and self.not_indices.isdisjoint(names)):
            self.not_indices.update(x.variable for x in leaves(results))
        if function is put and given[0] is args[0]:
            first = names.pop(0)
            self.origins[results.variable] = self.origins.get(first, first)
        elif op is GETITEM and given[0] is args[0][0]:
            is_small = 16 * results.size < given[0].size and names[0] not in self.origins
            if is_small and any(names[1:]) and self.not_indices.isdisjoint(names[1:]):
                del names[0]
        self.read_whole.update(self.origins.get(name, name) for name in names)
