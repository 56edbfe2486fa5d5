"""Saving Values, to go back to."""

import contextlib
from collections.abc import Iterable, Iterator

from ..core.arrays import copied
from ..core.interrupts import completely
from ..core.standin import StandIn
from .graph import Leaf
from .value import Value


class Snapshot:
    """The numbers that some Values have now."""

    def __init__(self, values: Iterable[Value]) -> None:
        # Copies, so that compiled code may go on writing into the arrays that the Values hold.
        self.data = {value: copied(value.raw) for value in dict.fromkeys(values)}

    def share(self, values: Iterable[Value]) -> None:
        """Keep these too. They seldom change, so they are not copied."""
        for value in values:
            if value not in self.data and not isinstance(value.raw, StandIn):
                self.data[value] = value.snapshot()

    def restore(self) -> None:
        """Put it all back, even if Ctrl-C comes half way."""
        completely(self.put_back)

    def put_back(self) -> None:
        for value, data in self.data.items():
            if value.raw is not data:
                value.assign(copied(data))


@contextlib.contextmanager
def borrowed(values: Iterable[Value]) -> Iterator[None]:
    """Give Values scratch numbers and gradients for a block, and then their very own back."""
    saved = [(value, value.raw, value.exposed, value.node) for value in values]

    def give_back() -> None:
        for value, numbers, exposed, node in saved:
            value.raw, value.exposed, value.node = numbers, exposed, node

    try:
        for value, *_ in saved:
            value.assign(value.snapshot())
            value.node = value.node and Leaf(value.label)
        yield
    finally:
        completely(give_back)
