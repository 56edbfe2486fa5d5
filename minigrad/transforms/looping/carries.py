"""What a loop passes from step to step, which must keep its structure, shapes and dtypes."""

import copy
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...core.arrays import FLOAT32, as_array, copied, shape_of
from ...core.standin import Array
from ...core.trees import leaves, located, mapped, matched, rebuilt
from ...engine.graph import Leaf
from ...engine.value import Value
from ...engine.writes import Writable
from .staging import converted, example
from .weak import Weak, is_number, strong

_SCALARS = {np.float64, np.float32, np.int64, np.bool_, Weak, type(None)}  # which take no writes


class Carry:
    """Its arrays are NumPy's or stand-ins, and its own: a body's write reaches nothing else.

    A place that starts as a Python int or float is *open*: it may still take another dtype.
    """

    def __init__(self, init: Any, loop: str, xs: Any = None) -> None:
        init = mapped(_as_carried, init)
        found = {name: x for name, x in located(init, "carry") if x is not None}
        self.loop, self.shapes = loop, _shapes(init)
        self.dtypes = {name: _dtype(x) for name, x in found.items()}
        self.open = {n for n, x in found.items() if is_number(x) and self.dtypes[n] != np.bool_}
        self.is_narrow = any(type(x) is Weak or _dtype(x) == FLOAT32 for x in arrays((init, xs)))
        self.given: dict[int, Array] = {}  # by id, the arrays that the body was last given
        self.own: Callable[..., Array] = own  # gives a body an array to write into
        self.approved: Any = object()  # the outline of a carry that was right as it came
        # A body is given the tree of a copy, and not this one.
        self.tree = with_arrays(init, map(self._placed, found, found.values()))

    @property
    def items(self) -> list[Array]:
        return list(map(strong, arrays(self.tree)))

    @property
    def result(self) -> Any:
        return mapped(strong, self.tree)

    def holding(self, items: Iterable[Array]) -> "Carry":
        """Another carry of this form, with these arrays in its dtypes."""
        other = copy.copy(self)
        other.dtypes, other.open, other.given = dict(self.dtypes), set(self.open), {}
        other._take(with_arrays(self.tree, map(self._placed, self.dtypes, items)))
        return other

    def copy(self) -> "Carry":
        return self.holding(self.items)

    def update(self, tree: Any) -> None:
        """Take what a step has returned."""
        outline = mapped(_outline, tree)
        if outline != self.approved:
            given, tree = leaves(tree), mapped(_as_carried, tree)
            if not (is_in_order := self._check_shapes(tree)):
                tree = rebuilt(self.tree, matched(self.tree, tree, "the carry"))
            tree = with_arrays(tree, map(self._typed, self.dtypes, arrays(tree)))
            is_right = is_in_order and all(map(operator.is_, given, leaves(tree)))
            self.approved = outline if is_right else object()
        self._take(tree)

    def _take(self, tree: Any) -> None:
        """Keep copies of its arrays, but for those that the body has filled in place."""
        before, self.given = self.given, {}

        def owned(x: Any) -> Any:
            if type(x) not in _SCALARS:
                x = x if before.pop(id(x), None) is x else self.own(x)
                self.given[id(x)] = x
            return x

        self.tree = tree if type(tree) in _SCALARS else mapped(owned, tree)

    def _typed(self, name: str, x: Array) -> Array:
        """`x` in its place's dtype, which an open place may change for it."""
        before, dtype = self.dtypes[name], _dtype(x)
        if is_number(x):
            dtype = np.result_type(before, dtype.type(0).item())
        elif name in self.open:
            dtype = np.result_type(before.type(0).item(), dtype)
        if dtype != before and name not in self.open:
            raise TypeError(
                f"{self.loop}'s {name} of shape {self.shapes[name]} comes in as {before} and goes "
                f"out as {dtype}: make `init` {dtype}, or return it .astype(np.{before})"
            )
        if not is_number(x) and (self.is_narrow or dtype.itemsize < 8):
            self.open.discard(name)
        self.dtypes[name] = dtype
        return self._placed(name, x)

    def _placed(self, name: str, x: Array) -> Array:
        number = strong(x)
        if is_number(number) or number.dtype != self.dtypes[name]:
            number = converted(number, self.dtypes[name])
        if self.is_narrow and name in self.open:
            return x if type(x) is Weak and x.number is number else Weak(number)
        return number

    def _check_shapes(self, tree: Any) -> bool:
        """Raise unless they are `init`'s. Says whether they come in its order too."""
        shapes = _shapes(tree)
        if shapes.keys() != self.shapes.keys():
            raise TypeError(
                f"{self.loop}'s carry must keep its structure, but it comes in as {self.shapes} "
                f"and goes out as {shapes}: return what `init` holds, nested alike"
            )
        for name, shape in shapes.items():
            if shape != self.shapes[name]:
                raise ValueError(
                    f"{self.loop}'s {name} comes in with shape {self.shapes[name]} and goes out "
                    f"with shape {shape}: give `init` the shape that the body returns"
                )
        return list(shapes) == list(self.shapes)


def own(x: Any, is_a_row: bool = False) -> Any:
    """The same numbers, for a body to write into, whether or not they are a row of `xs`."""
    if type(x) in _SCALARS:
        return x
    if isinstance(x, Writable) and not x.shape:
        x = x.twin()  # which is a scalar, though `x` may be an array with no axes
    is_a_parameter = isinstance(x, Value) and type(x.node) is Leaf  # whose twin takes no writes
    return np.copy(x) if is_a_parameter else copied(x)


def arrays(tree: Any) -> list[Array]:
    return [x for x in leaves(tree) if x is not None]


def with_arrays(tree: Any, items: Iterable[Array]) -> Any:
    remaining = iter(items)
    return each(lambda _: next(remaining), tree)


def each(function: Callable[[Array], Any], tree: Any) -> Any:
    """The same nesting, with `function(x)` for each array, and None for each None."""
    return mapped(lambda x: x if x is None else function(x), tree)


def _as_carried(x: Any) -> Any:
    x = x if type(x) in _SCALARS else as_array(x)
    return x[()] if isinstance(x, np.ndarray) and not x.ndim else x


def _dtype(x: Array) -> np.dtype:
    return x.dtype if hasattr(x, "dtype") else np.result_type(example(x))


def _outline(x: Any) -> tuple[Any, ...]:
    return x.__class__, type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _shapes(tree: Any) -> dict[str, Any]:
    return {name: x if x is None else shape_of(x) for name, x in located(tree, "carry")}
