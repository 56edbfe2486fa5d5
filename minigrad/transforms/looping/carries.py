"""What a loop passes from step to step, which must keep its structure, shapes and dtypes."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import FLOAT32, copied, shape_of
from ...core.op import Op, Settings
from ...core.operators import BINARY, define_builtins, define_operators
from ...core.reading import as_array
from ...core.standin import Array, StandIn
from ...core.trees import leaves, located, mapped
from ...engine.graph import Leaf
from ...engine.value import Value
from ...engine.writes import Writable
from ...ops.dispatch import OpTaker
from .staging import Staged, bound, converted, example


class Carry:
    """Its arrays are NumPy's or stand-ins, and its own: a body's write reaches nothing else.

    A place that starts as a Python int or float is *open*: it may still take another dtype.
    """

    def __init__(self, init: Any, loop: str, xs: Any = None) -> None:
        init = mapped(_as_carried, init)
        found = {name: x for name, x in located(init, "carry") if x is not None}
        self.loop, self.shapes = loop, _shapes(init)
        self.dtypes = {name: _dtype(x) for name, x in found.items()}
        self.open = {n for n, x in found.items() if _is_number(x) and self.dtypes[n] != np.bool_}
        self.is_narrow = any(type(x) is Weak or _dtype(x) == FLOAT32 for x in arrays((init, xs)))
        self.given: dict[int, Array] = {}  # by id, the arrays that the body was last given
        self.own: Callable[..., Array] = own  # gives a body an array to write into
        self.approved: Any = object()  # the outline of a carry that needs no checks or conversions
        # A body is given the tree of a copy, and not this one.
        self.tree = with_arrays(init, map(self._placed, found, found.values()))

    @property
    def items(self) -> list[Array]:
        """Its arrays in order, with a scalar for each `Weak` and each array of no axes."""
        return arrays(self.result)

    @property
    def result(self) -> Any:
        return mapped(lambda x: as_scalar(x) if is_0d_array(x) else strong(x), self.tree)

    def holding(self, items: Iterable[Array]) -> "Carry":
        """Another carry of this form, with these arrays in its dtypes."""
        other = copy.copy(self)
        other.dtypes, other.open, other.given = dict(self.dtypes), set(self.open), {}
        other._take(with_arrays(self.tree, map(self._placed, self.dtypes, items)))
        return other

    def copy(self) -> "Carry":
        return self.holding(arrays(self.tree))

    def where(self, condition: Array, others: Sequence[Array]) -> "Carry":
        """A carry with `others` in the rows of a batch for which the condition is false."""
        pairs = [(x, np.where(condition, strong(x), y)) for x, y in zip(arrays(self.tree), others)]
        return self.holding(y if x.shape or is_0d_array(x) else as_scalar(y) for x, y in pairs)

    def update(self, tree: Any) -> None:
        """Take what a step has returned."""
        if mapped(_outline, tree) != self.approved:
            tree = mapped(_as_carried, tree)
            self._check_shapes(_shapes(tree))
            found = dict(located(tree, "carry"))
            is_in_order = list(found) == list(self.shapes)  # which the keys of a dict may not be
            typed = [self._typed(name, found[name]) for name in self.dtypes]
            tree = with_arrays(tree if is_in_order else self.tree, typed)
            self.approved = mapped(_outline, tree) if is_in_order else object()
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
        if _is_number(x):
            dtype = np.result_type(before, dtype.type(0).item())
        elif name in self.open:
            dtype = np.result_type(before.type(0).item(), dtype)
        if dtype != before and name not in self.open:
            raise TypeError(
                f"{self.loop}'s {name} of shape {self.shapes[name]} comes in as {before} and goes "
                f"out as {dtype}: make `init` {dtype}, or return it .astype(np.{before})"
            )
        if not _is_number(x) and (self.is_narrow or dtype.itemsize < 8):
            self.open.discard(name)
        self.dtypes[name] = dtype
        return self._placed(name, x)

    def _placed(self, name: str, x: Array) -> Array:
        number = strong(x)
        if _is_number(number) or number.dtype != self.dtypes[name]:
            number = converted(number, self.dtypes[name])
        if self.is_narrow and name in self.open:
            return x if type(x) is Weak and x.number is number else Weak(number)
        return number

    def _check_shapes(self, shapes: dict[str, Any]) -> None:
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


class Weak(OpTaker):
    """A float64 or int64 scalar that becomes float32 where it meets float32, as in JAX.

    Only a loop with float32 in its `init` or `xs` makes these. Any other gives the bare scalar.
    """

    level, shape = math.inf, ()

    def __init__(self, number: Array) -> None:
        self.number, self.dtype = number, number.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind = self.number.__class__
        return kind if issubclass(kind, np.generic) else Weak

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.number, name)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        def run(*given: Array) -> Any:
            return bound(op, given, mapped(strong, settings))

        return _entrywise(run, operands) if op.pointwise else run(*mapped(strong, operands))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs or method != "__call__":
            return super().__array_ufunc__(ufunc, method, *args, **kwargs)
        return _entrywise(ufunc, args)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        kwargs = kwargs and mapped(strong, kwargs)
        if type(function) is np.ufunc or function in (np.where, np.clip):
            return _entrywise(functools.partial(function, **kwargs), args)
        return function(*mapped(strong, args), **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.number, dtype)


def _by_operator(_: Weak, operator: Any, *operands: Any) -> Any:
    return _entrywise(operator.function, operands)


# As for any scalar, `t += 1` makes a new one.
define_operators(Weak, BINARY, _by_operator, lambda t, op, x: _by_operator(t, op, t, x))
_EXITS: Any = (bool, int, float, operator.index, round, hash, format, repr, str)
define_builtins(Weak, _EXITS, lambda t, function, *args: function(t.number, *args))
_NUMBERS, _BOOL = {bool, int, float, Weak}, np.dtype(bool)
_ARRAYS = np.ndarray, np.generic, StandIn
_SCALARS = {np.float64, np.float32, np.int64, np.bool_, Weak, type(None)}  # which take no writes


def strong(x: Any) -> Any:
    """The same with no `Weak` round it."""
    return x.number if type(x) is Weak else x


def size_of(items: Iterable[Any]) -> int:
    """The bytes in those that are arrays or stand for one."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in items if isinstance(x, _ARRAYS))


def _is_number(x: Any) -> bool:
    """Whether `x` leaves the dtype of a result to the arrays beside it."""
    if type(x) in _NUMBERS:
        return True
    is_traced = isinstance(x, StandIn) and not (x.level or x.shape)
    return is_traced and type(example(x)) in (bool, int, float)


def _entrywise(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Call a function with each `Weak` as float32 beside float32. Numbers alone give a `Weak`."""
    dtypes, numbers = set(), []
    for x in args:
        numbers.append(x.number if type(x) is Weak else x)
        if type(x) not in _NUMBERS and x is not None and not _is_number(x):
            dtypes.add(getattr(x, "dtype", None))
    if dtypes and (dtypes := dtypes - {_BOOL}) == {FLOAT32}:
        numbers = [converted(x.number, FLOAT32) if type(x) is Weak else x for x in args]
    result = function(*numbers)
    if dtypes or type(result) is tuple or shape_of(result) or result.dtype.kind not in "if":
        return result
    return Weak(result[()] if isinstance(result, np.ndarray) else result)


def is_0d_array(x: Any) -> bool:
    """Whether `x` is an array with no axes. Unlike a scalar, `x += 1` changes it in place."""
    if type(x) in _SCALARS or getattr(x, "shape", None):
        return False
    if isinstance(x, Writable):
        return x.is_0d_array() or (type(x) is Staged and x.may_be_0d)
    return isinstance(x, np.ndarray)


def as_scalar(x: Array) -> Array:
    """The number in an array with no axes."""
    return x.twin() if isinstance(x, Writable) else x[()]


def own(x: Any, is_a_row: bool = False) -> Any:
    """The same numbers, for a body to write into, whether or not they are a row of `xs`."""
    if type(x) in _SCALARS:
        return x
    if type(x) is np.ndarray:
        return x.copy()
    if not isinstance(x, Writable):
        return np.copy(x) if is_0d_array(x) else copied(x)
    is_a_parameter = isinstance(x, Value) and type(x.node) is Leaf  # whose twin takes no writes
    twin: Any = np.copy(x) if is_a_parameter else x.twin()
    if is_0d_array(x):
        twin.is_an_array = True
    return twin


def arrays(tree: Any) -> list[Array]:
    return [x for x in leaves(tree) if x is not None]


def with_arrays(tree: Any, items: Iterable[Array]) -> Any:
    remaining = iter(items)
    return each(lambda _: next(remaining), tree)


def each(function: Callable[[Array], Any], tree: Any) -> Any:
    """The same nesting, with `function(x)` for each array, and None for each None."""
    return mapped(lambda x: x if x is None else function(x), tree)


def _as_carried(x: Any) -> Any:
    return x if type(x) in _SCALARS else as_array(x)


def _dtype(x: Array) -> np.dtype:
    return x.dtype if hasattr(x, "dtype") else np.result_type(example(x))


def _outline(x: Any) -> tuple[Any, ...]:
    return x.__class__, type(x), getattr(x, "shape", None), getattr(x, "dtype", None)


def _shapes(tree: Any) -> dict[str, Any]:
    return {name: x if x is None else shape_of(x) for name, x in located(tree, "carry")}
