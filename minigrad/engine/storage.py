"""A Value's numbers. No array that a graph can see is ever changed, and few are copied for it."""

import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ..core.arrays import FLOAT64, same_bits, shape_of, unboxed
from ..core.modes import recording
from ..core.reading import as_array, as_floats
from ..core.standin import Array, CannotHold, StandIn
from .graph import Leaf, Node
from .writes import Writable

_WORTH_SHARING = 4096  # entries
_copies: "weakref.WeakValueDictionary[Any, ndarray]" = weakref.WeakValueDictionary()


class Storage(Writable):
    """The part of a Value that holds its numbers, and knows who else may hold them."""

    __slots__ = (
        "__weakref__",
        "declared",
        "exposed",
        "in_a_layer",
        "labels",
        "node",
        "pictured",
        "raw",
    )
    level: float = 1

    raw: Array  # for library code to read. Write it with `assign`
    exposed: bool  # the user may hold that very array, so a graph must take a copy
    node: Node | None
    # These are set only where they apply.
    pictured: Node  # for pictures: a constant that has a label, or comes from one
    in_a_layer: bool  # a layer's parameter, which a new node would take out of training
    declared: bool  # set if the user made it or set `requires_grad`; False if a write took its leaf
    labels: Any  # of the table that it comes from

    if TYPE_CHECKING:

        @staticmethod
        def wrap(numbers: Array, node: Node | None) -> Any: ...

    def assign(self, numbers: Array) -> None:
        """Take numbers of the right shape and dtype, which nobody else will change."""
        self.raw, self.exposed = numbers, False

    def snapshot(self) -> Array:
        """The numbers, in an array that nobody will change."""
        if self.exposed:
            if not self.is_unshared():
                return frozen(self.raw)
            self.exposed = False
        return self.raw

    def is_unshared(self) -> bool:
        """Whether nothing but this Value can reach the memory of its array."""
        array, lone = self.raw, object()
        held_once = sys.getrefcount(lone) + 1  # measured, as Pythons count a local differently
        if type(array) is not ndarray or sys.getrefcount(array) > held_once:
            return False
        base = array.base
        if base is None:
            return array.flags.writeable
        owner = type(base) is ndarray and base.base is None and sys.getrefcount(base) <= held_once
        return owner and array.flags.carray and base.flags.writeable

    def conformed(self, numbers: Any, name: str) -> Array:
        """A copy of a user's numbers, in this Value's shape and dtype."""
        if type(numbers) is float and type(self.raw) is float:
            return numbers
        numbers = numbers.snapshot() if isinstance(numbers, Storage) else numbers
        numbers = private(numbers, self.dtype)
        if shape_of(numbers) == self.shape:
            return numbers
        if not shape_of(numbers):
            return np.broadcast_to(as_floats(numbers, self.dtype), self.shape).copy()
        raise ValueError(
            f"cannot set .{name} of a Value of shape {self.shape} to an array of shape "
            f"{numbers.shape}: reshape the array, or make a new Value"
        )

    def leave_graph(self, how: str, remedy: str) -> Array:
        """The numbers, unless taking them would drop a gradient."""
        if self.node is not None and recording.get():
            raise CannotHold(f"{how} would drop this Value's gradient. {remedy}", self)
        return self.raw

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return () if type(self.raw) is float else self.raw.shape

    @property
    def dtype(self) -> np.dtype:
        """float32 or float64."""
        return FLOAT64 if type(self.raw) is float else self.raw.dtype

    @property
    def label(self) -> str:
        """The name shown in pictures and formulas."""
        return getattr(self.node or getattr(self, "pictured", None), "label", "")

    @label.setter
    def label(self, label: str) -> None:
        if self.node is None and not hasattr(self, "pictured"):
            self.pictured = Leaf()
        (self.node or self.pictured).label = label


def private(data: Any, dtype: Any) -> Array:
    """A copy of a user's numbers, in the form that a Value keeps."""
    if type(data) is float and dtype is None:
        return data
    array = as_array(data)
    if isinstance(array, Storage):
        remedy = "Use it as it is, np.stack a list, or to cut the graph, .detach()."
        array = array.leave_graph("Making a new Value", remedy)
    array = as_floats(array, dtype).copy()
    if isinstance(array, StandIn) and array.level:
        raise TypeError(
            "inside vmap each row has its own numbers, which one Value cannot hold: return them, "
            "differentiate with mg.grad, and put batch norm in eval mode"
        )
    return unboxed(array)


def frozen(array: Array) -> Array:
    """A copy of an array that others may change. While its numbers stay, one copy serves all."""
    if type(array) is not ndarray:
        return array if isinstance(array, float) else array.copy()
    if array.size < _WORTH_SHARING:
        return array.copy()
    key = array.ctypes.data, array.shape, array.dtype
    copy = _copies.get(key)
    if copy is None or not same_bits(copy, array):
        copy = _copies[key] = array.copy()
        copy.flags.writeable = False
    return copy
