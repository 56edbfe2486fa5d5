"""How a Value meets Python and NumPy. It lets no gradient leave the graph unannounced."""

import inspect
import math
import sys
from typing import Any, NoReturn

import numpy as np

from ..core.arrays import FLOAT32, FLOAT64, shape_of, unboxed
from ..core.modes import differentiating, recording
from ..core.overridables import as_integers, detached, holds
from ..core.scipy_advice import instead_of_scipy
from ..core.sparse import asked_by_a_sparse_product
from ..core.standin import Array, CannotHold
from ..core.trees import leaves, mapped
from ..ops.dispatch import NOT_AN_ENTRY, lacking
from ..ops.registry import FROM_NUMPY
from .graph import Leaf
from .storage import Storage
from .writes import outdate_views

_NAN_ENTRY = NOT_AN_ENTRY.format("a NaN, which max, sort and nan_to_num would miss")
_ORDERS = np.less, np.less_equal, np.greater, np.greater_equal
_NO_GRADIENT = {
    *(np.equal, np.not_equal, *_ORDERS),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any),
    *(holds, as_integers),
    *(np.isfinite, np.isnan, np.isinf, np.isposinf, np.isneginf, np.signbit),
    *(np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj),
    *(np.linalg.matrix_rank, np.array2string, np.array_str, np.array_repr),
}
_CONSTANT_LIKE = {np.zeros_like, np.ones_like, np.empty_like, np.full_like}

# What to write instead, by the package that turns a Value into an array.
_CONVERTERS = {
    "pandas": "Make the table an array first: `frame.to_numpy() @ v`.",
    "polars": "Make the table an array first: `frame.to_numpy() @ v`.",
    "scipy.sparse": "A sparse matrix can only be multiplied: write `matrix @ v` or `v @ matrix`.",
    "": "Join Values with np.stack, as in np.stack(losses).mean(), and write `X @ v` for "
    "`X.dot(v)`. To plot or log it, use .data.",
}
_GIVE_A_RULE = "Give it one with mg.primitive."


class Interop(Storage):
    __slots__ = ()

    def without_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run NumPy's own function on the plain numbers, unless that would drop a gradient."""

        def numbers(x: Any) -> Any:
            return x.raw if isinstance(x, Storage) and x.level == self.level else x

        def plain(x: Any) -> Any:
            if numbers(x) is x:
                return x
            how = f"{_name(function)} has no derivative rule, and"
            x.leave_graph(how, instead_of_scipy(sys._getframe()) or _GIVE_A_RULE)
            return x.data if self.level == 1 else x.raw

        if function is detached:
            return self.detach()
        if type(kwargs.get("out")) is tuple and _at_stake(args, kwargs["out"]):
            raise CannotHold(
                f"{_name(function)} cannot write a Value into an array: write `a = a + v` and not "
                "`a += v`, and leave out `out=`",
                self,
            )
        if function in _NO_GRADIENT:
            if function in _ORDERS and any(_is_nan(x) and x.may_be_boxed() for x in args):
                raise ValueError(_NAN_ENTRY)
            return function(*mapped(numbers, args), **mapped(numbers, kwargs))
        if function in _CONSTANT_LIKE:
            made = function(numbers(args[0]), *mapped(plain, args[1:]), **mapped(plain, kwargs))
            return self.wrap(unboxed(made), None) if made.dtype in (FLOAT32, FLOAT64) else made
        if (ours := FROM_NUMPY.get(function)) and _at_stake((args, kwargs)):
            known = ", ".join(inspect.signature(ours).parameters)
            others = ", ".join(f"`{name}=`" for name in lacking(ours, kwargs) if name != "dtype")
            raise TypeError(
                f"for a Value, {_name(function)} takes ({known}) and a floating-point `dtype=`"
                + (f", but not {others}" if others else "")
            )
        result = function(*mapped(plain, args), **mapped(plain, kwargs))
        if result is None or kwargs.get("out") is not None:  # it has written, as np.copyto does
            for x in leaves(kwargs.get("out", args[:1])):
                if isinstance(x, Storage):
                    outdate_views(x)
        return result

    def transpose(self, *axes: Any) -> Array:
        """The same entries with the axes in a new order, reversed if none is given."""
        if self.ndim == len(axes) == 2 and axes[0] in (0, -2) and axes[1] in (1, -1):
            raise ValueError(
                f"transpose{axes} lists the axes in their present order, so it swaps nothing: "
                f"write v.T or v.swapaxes{axes}"
            )
        return super().transpose(*axes)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str) else np.not_equal(self, other)

    def __xor__(self, other: Any) -> NoReturn:
        raise TypeError("`^` is Python's exclusive or. For a power, write `x ** 2` and not `x ^ 2`")

    __rxor__ = __xor__

    def __float__(self) -> float:
        remedy = (
            "Write mg.exp(v) and so on, and fill np.zeros_like(v) in place of a plain array. To "
            "print or log it, use .item()."
        )
        self.leave_graph("float(v), which math.exp and its kin call,", remedy)
        return self.item()

    def __int__(self) -> int:
        # Polars and NumPy call this unasked, beside integers, so it may not round either.
        how = "int(v), which a column or array of integers calls,"
        self.leave_graph(how, "Write `v * column`, with the Value on the left, or use .item().")
        if self.item() % 1:
            raise TypeError(f"{how} would round this Value: write int(v.item()) or `v * column`")
        return int(self.item())

    @property
    def _mask(self) -> np.bool_:
        """`np.ma` never hands us an op: it reads this, and then takes `_data` for the numbers."""
        self.leave_graph("A masked array", "Fill it first, with .filled(value).")
        return np.False_

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if asked_by_a_sparse_product():
            return np.array(None)
        if self.node is None or not recording.get():
            return np.array(self.raw, dtype)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        remedy = next(text for start, text in _CONVERTERS.items() if caller.startswith(start))
        if not caller.startswith("scipy.sparse"):
            remedy = instead_of_scipy(sys._getframe(1)) or remedy
        if remedy is _CONVERTERS[""] and dtype is None and not self.shape:
            return self.boxed()  # as in `np.array([y[1], -y[0]])`, which so keeps its gradients
        return np.array(self.leave_graph("Conversion to a NumPy array", remedy), dtype)

    def boxed(self) -> np.ndarray:
        if _is_nan(self):
            raise ValueError(_NAN_ENTRY)
        self.node.is_boxed = True  # type: ignore[union-attr]
        return super().boxed()

    def may_be_boxed(self) -> bool:
        """Whether it comes, by ops on single numbers, from an entry of an array of objects."""
        seen, nodes = set(), [self.node]
        for node in filter(None, nodes):  # it grows as we go
            if getattr(node, "is_boxed", False):
                return True
            if not (node in seen or hasattr(node, "is_boxed")) and node.op:
                seen.add(node)
                nodes += [parent for parent, x in zip(node.parents, node.args) if not shape_of(x)]
        for node in seen:  # so that a long chain is walked only once
            node.is_boxed = False
        return False

    @property
    def _data(self) -> Array:
        return self.raw

    def __hash__(self) -> int:
        if differentiating.get() and not (self.shape or hasattr(self, "declared")):
            raise TypeError(  # called plainly it would be a number, and be found by that
                "a Value is looked up by identity, not by its number: write v.item() as the key"
            )
        return object.__hash__(self)

    def item(self) -> float:
        """The only entry as a Python float, outside the graph."""
        return self.raw if type(self.raw) is float else self.raw.item()

    def tolist(self) -> Any:
        """The entries as nested lists, outside the graph."""
        return self.raw if type(self.raw) is float else self.raw.tolist()

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __format__(self, spec: str) -> str:
        return format(self.raw, spec) if spec else repr(self)

    def __repr__(self) -> str:
        data = self.raw
        text = np.array2string(data, separator=", ", prefix="Value(") if self.shape else str(data)
        text += ", dtype=float32" if self.dtype == FLOAT32 else ""
        text += f", label={self.label!r}" if self.label else ""
        return f"Value({text}{'' if self.requires_grad else ', requires_grad=False'})"

    def __deepcopy__(self, memo: Any = None) -> Any:
        if self.has_labels or (self.node is not None and type(self.node) is not Leaf):
            return self.copy()  # a new leaf would cut it off from what it was computed from
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    __copy__ = __deepcopy__

    def __getstate__(self) -> tuple[Any, ...]:
        node = self.node
        grad = (node.grad, node.unspent) if type(node) is Leaf else (None, False)
        marks = hasattr(self, "in_a_layer"), hasattr(self, "declared")
        return self.snapshot(), self.label, self.requires_grad, marks[0], *grad, marks[1]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, label, requires_grad, in_a_layer, grad, unspent, declared = state
        self.__init__(data, label=label, requires_grad=requires_grad)  # type: ignore[misc]
        if in_a_layer:
            self.in_a_layer = True
        if not declared:
            del self.declared
        if type(self.node) is Leaf:
            self.node.set_grad(None if grad is None else self.conformed(grad, "grad"))
            self.node.unspent = unspent


def _is_nan(x: Any) -> bool:
    return isinstance(x, Storage) and type(x.raw) in (float, np.float32) and math.isnan(x.raw)


def _at_stake(arguments: Any, targets: Any = ()) -> bool:
    """Whether running plain NumPy on these would drop a gradient, or write into a Value."""
    needs_grad = any(isinstance(x, Storage) and x.node for x in leaves(arguments))
    return (needs_grad and recording.get()) or any(isinstance(x, Storage) for x in targets)


def _name(function: Any) -> str:
    ufunc = getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc):
        return f"np.{ufunc.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or ""
    return f"np{module[5:]}.{function.__name__}" if module[:5] == "numpy" else function.__name__
