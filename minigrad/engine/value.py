"""`Value`: a number or an array that remembers how it was computed."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.advice import OF_A_VALUE, explain_missing, explaining_keywords
from ..core.arrays import (
    FLOAT32,
    FLOAT64,
    as_array,
    as_floats,
    dtype_of,
    is_basic,
    is_unshared,
    numpy_float,
    shape_of,
    unboxed,
)
from ..core.modes import recording, watcher
from ..core.standin import Array
from ..ops.indexing import private_index
from ..ops.registry import METHODS, OPS, VALUE_LAYER, Kind, Op
from .backward import backward
from .graph import Leaf, Node, Result, ScalarResult, tick
from .interop import Dispatcher, has_own_rules

_new = object.__new__
_is_recording, _watcher = recording.get, watcher.get
_ASTYPE, _GETITEM = OPS["astype"], OPS["getitem"]
_MOVES = Kind.MOVES
_NO_SETTINGS: dict[str, Any] = {}
_IS_A_VIEW = "this Value is a view of another, which the assignment would not change"


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    """A binary operator. It does what `apply` would, by a short way for the commonest operands."""
    op = OPS[name]
    on_floats: Any = op.scalar

    def for_tensors(self: "Value", other: Any) -> "Value":
        parents: tuple[Node | None, ...] = ()
        args: tuple[Array, Array]
        if self.node is not None and not self.exposed and _is_recording():
            if type(other) is float or type(other) is int:
                args, parents = (self.raw, other), (self.node, None)
            elif type(other) is Value and other.node is not None and not other.exposed:
                if type(self.raw) is type(other.raw) is ndarray:
                    args, parents = (self.raw, other.raw), (self.node, other.node)
        if parents:
            if reflected:
                args, parents = args[::-1], parents[::-1]
            return recorded(op, parents, args, _NO_SETTINGS, op.forward(args[0], args[1]))
        operands = (other, self) if reflected else (self, other)
        if type(other) is not ndarray and has_own_rules(other):
            return self.__array_ufunc__(getattr(np, name), "__call__", *operands)
        return apply(op, operands, _NO_SETTINGS)

    def for_floats(self: "Value", other: Any) -> "Value":
        x = self.raw
        left = self.node
        if type(x) is float and left is not None and _is_recording() and not _watcher():
            if type(other) is Value:
                right = other.node
                y = other.raw if right is not None else None
            else:
                y = other
                right = None
            if type(y) is float or type(y) is int:
                if reflected:
                    x, y, left, right = y, x, right, left
                node = ScalarResult()
                result = _new(Value)
                try:
                    result.raw = node.out = on_floats(x, y)
                except (ArithmeticError, ValueError):
                    pass  # NumPy has an answer, such as inf
                else:
                    node.op = op
                    node.left = left
                    node.right = right
                    node.x = x
                    node.y = y
                    node.grad = node.visit = None
                    node.born = tick()
                    result.node = node
                    result.exposed = False
                    return result
        return for_tensors(self, other)

    return for_floats if on_floats else for_tensors


def _augmented(symbol: str, operator: Callable[..., Any]) -> Any:
    def augmented(self: "Value", other: Any) -> "Value":
        node = self.node
        trained = type(node) is Leaf and (node.grad is not None or hasattr(self, "_in_a_layer"))
        if trained and not _needs_grad(other):
            raise TypeError(
                f"`p {symbol}= ...` makes a new Value and would leave the parameter as it was: "
                f"write `p.data {symbol}= ...`"
            )
        return operator(self, other)

    return augmented


class Value(Dispatcher):
    """A scalar or a tensor that records the ops applied to it, to be differentiated.

    The data is copied. Integers and booleans become float64, and float32 stays float32.

    >>> x = Value(3.0, label="x")
    >>> (x * x + 2 * x).backward()
    >>> x.grad
    8.0
    """

    __slots__ = ("__weakref__", "raw", "_in_a_layer", "exposed", "_named", "node", "_view_of")

    raw: Array  # never changed in place while a graph can see it
    exposed: bool  # the user may hold that very array, so a graph must take a copy
    node: Node | None  # None for a constant
    _named: Node  # set on a constant that has a label or comes from one, for pictures
    _view_of: Callable[[], "Value | None"]  # set where NumPy would have given a view of that one
    _in_a_layer: bool  # set on a layer's parameter, which a new node would take out of training

    def __init__(
        self, data: Any, *, label: str = "", requires_grad: bool = True, dtype: Any = None
    ) -> None:
        self.raw = data if type(data) is float and dtype is None else _private(data, dtype)
        self.exposed = False
        self.node = Leaf(label) if requires_grad else None
        if label and not requires_grad:
            self.label = label

    @property
    def data(self) -> Array:
        """The numbers: a Python float for a float64 scalar, and otherwise a NumPy array.

        Assign to it, or change it in place. A graph keeps the numbers that it saw.
        """
        if type(self.raw) is float:
            return self.raw
        if type(self.raw) is ndarray and self._views_another():
            numbers = self.snapshot().copy()
            numbers.flags.writeable = False  # a write would not reach the Value that it views
            return numbers
        if not self.exposed and shape_of(self.raw):
            if not is_unshared(self, "raw"):
                self.raw = self.raw.copy()
            self.exposed = True
        return self.raw

    @data.setter
    def data(self, data: Any) -> None:
        if self._views_another():
            raise ValueError(f"{_IS_A_VIEW}: write `v.data[i] = w` and not `v[i].data = w`")
        if data is not self.raw:
            self.raw, self.exposed = self._conformed(data, "data"), False

    def _views_another(self) -> bool:
        return hasattr(self, "_view_of") and self._view_of() is not None

    @property
    def grad(self) -> Array:
        """The gradient, with the shape and dtype of `data`. It is zero until a pass reaches it."""
        node = self.node
        if node is None or node.grad is None:
            return unboxed(np.zeros(self.shape, self.dtype))
        if not self.shape:
            return unboxed(node.grad)
        if not node.grad_exposed:
            node.grad, node.grad_exposed = node.grad.copy(), True
        return node.grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        node = self.node
        if node is None:
            if grad is not None and np.any(grad):
                raise ValueError("a constant has no gradient: set `requires_grad = True` first")
            return
        node.grad = None if grad is None else self._conformed(grad, "grad")
        node.grad_exposed = False
        if type(node) is Leaf:
            node.unspent = grad is not None

    def _conformed(self, numbers: Any, name: str) -> Array:
        if type(numbers) is float and type(self.raw) is float:
            return numbers
        numbers = _private(
            numbers.snapshot() if isinstance(numbers, Value) else numbers, self.dtype
        )
        if shape_of(numbers) == self.shape:
            return numbers
        if not shape_of(numbers):
            return np.broadcast_to(as_floats(numbers, self.dtype), self.shape).copy()
        raise ValueError(
            f"cannot set .{name} of a Value of shape {self.shape} to an array of shape "
            f"{numbers.shape}: reshape the array, or make a new Value"
        )

    def snapshot(self) -> Array:
        """The data, in an array that nobody will change."""
        if self.exposed:
            if not is_unshared(self, "raw"):
                return self.raw.copy()
            self.exposed = False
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
        return getattr(self.node or getattr(self, "_named", None), "label", "")

    @label.setter
    def label(self, label: str) -> None:
        if self.node is None and not hasattr(self, "_named"):
            self._named = Leaf()
        (self.node or self._named).label = label

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this Value. Set it to False to freeze a parameter."""
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            label = self.label
            self.node = Leaf() if wanted else None
            if wanted and hasattr(self, "_view_of"):
                del self._view_of  # it is a parameter of its own now
            if label:
                self.label = label

    @explaining_keywords
    def backward(self, grad: Any = None) -> None:
        """Add this Value's derivative to the `.grad` of every leaf that it was computed from.

        A tensor needs `grad`, the weight of each of its entries.
        """
        if self.node is None:
            raise RuntimeError(
                "this Value depends on nothing that needs a gradient: it was computed from "
                "constants, or under no_grad"
            )
        if grad is not None:
            seed = self._conformed(grad, "grad")
        elif type(self.raw) is float:
            seed = 1.0
        elif not self.raw.shape:
            seed = self.raw.dtype.type(1)
        elif self.size == 1:
            seed = np.ones(self.shape, self.dtype)
        else:
            raise ValueError(
                f"backward() needs a scalar, but this Value has shape {self.shape}: reduce it "
                "with .sum() or .mean(), or pass the weight of each entry as `grad`"
            )
        backward(self.node, seed)

    def item(self) -> float:
        """The only entry as a Python float, outside the graph."""
        return self.raw if type(self.raw) is float else self.raw.item()

    def tolist(self) -> Any:
        """The entries as nested lists, outside the graph."""
        return self.raw if type(self.raw) is float else self.raw.tolist()

    def detach(self) -> "Value":
        """The same numbers as a constant, through which no gradient flows."""
        return wrap(self.snapshot(), None)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __iadd__, __isub__ = _augmented("+", __add__), _augmented("-", __sub__)
    __imul__, __itruediv__ = _augmented("*", __mul__), _augmented("/", __truediv__)
    __ipow__, __imatmul__ = _augmented("**", __pow__), _augmented("@", __matmul__)
    __imod__, __ifloordiv__ = _augmented("%", np.remainder), _augmented("//", np.floor_divide)
    __hash__ = object.__hash__

    def __neg__(self) -> "Value":
        return self._apply(OPS["negative"], (self,), _NO_SETTINGS)

    def __getitem__(self, index: Any) -> "Value":
        if is_basic(index):
            data, node = self.raw, self.node
            if type(data) is ndarray and node is not None and not self.exposed and _is_recording():
                result = recorded(_GETITEM, (node,), (data,), {"index": index}, data[index])
                result._view_of = _base_of(self)
                return result
            return apply(_GETITEM, (self,), {"index": index})
        index = private_index(index)
        result = apply(_GETITEM, (self,), {"index": index})
        if any(map(shape_of, index if type(index) is tuple else (index,))):
            del result._view_of  # an array in the index makes NumPy copy
        return result

    def __setitem__(self, index: Any, entries: Any) -> None:
        if hasattr(self, "_view_of"):
            raise ValueError(f"{_IS_A_VIEW}: write `v[i, j] = w`, or assign to a .copy()")
        if hasattr(self, "_in_a_layer") and _is_recording():
            raise TypeError(
                "`p[index] = ...` would make this parameter the result of an op, which is not "
                "trained: write `p.data[index] = ...`, or assign to a .copy()"
            )
        result = apply(OPS["setitem"], (self, entries), {"index": private_index(index)})
        self.raw, self.exposed = result.raw, False
        if _is_recording():
            self.node = result.node

    def _apply(self, op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> "Value":
        x = self.raw
        alone = len(operands) == 1 and not settings and self.node is not None and _is_recording()
        if alone and type(x) is ndarray and not self.exposed and not op.view:
            return recorded(op, (self.node,), (x,), settings, op.forward(x))
        if alone and type(x) is float and op.scalar and not _watcher():
            node = ScalarResult()
            try:
                node.out = op.scalar(x)
            except (ArithmeticError, ValueError):
                pass  # NumPy has an answer, such as NaN
            else:
                node.op, node.left, node.x, node.born = op, self.node, x, tick()
                node.right = node.y = node.grad = node.visit = None
                return wrap(node.out, node)
        elif op is _GETITEM:
            return self[settings["index"]]
        elif op is _ASTYPE and (dtype := np.dtype(settings["dtype"])) not in (FLOAT32, FLOAT64):
            if dtype.kind not in "biu":
                raise TypeError(f"dtype {dtype} is not supported: use float32 or float64")
            return op.forward(x, dtype)  # whole numbers have no gradient
        return apply(op, operands, settings)

    @staticmethod
    def _constant(data: Array) -> "Value":
        return wrap(data, None)

    def __round__(self, decimals: int = 0) -> "Value":
        return self.round(decimals)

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

    def __deepcopy__(self, memo: Any = None) -> "Value":
        if self.node is not None and type(self.node) is not Leaf:
            return self.copy()  # a new leaf would cut it off from what it was computed from
        twin = _new(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    __copy__ = __deepcopy__

    def __getstate__(self) -> tuple[Any, ...]:
        node = self.node
        grad = (node.grad, node.unspent) if type(node) is Leaf else (None, False)
        return self.snapshot(), self.label, self.requires_grad, hasattr(self, "_in_a_layer"), *grad

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, label, requires_grad, in_a_layer, grad, unspent = state
        Value.__init__(self, data, label=label, requires_grad=requires_grad)
        if in_a_layer:
            self._in_a_layer = True
        if type(self.node) is Leaf:
            self.grad, self.node.unspent = grad, unspent


for _name, _function in METHODS.items():
    setattr(Value, _name, _function)
explain_missing(Value, OF_A_VALUE)


def wrap(data: Array, node: Node | None) -> Value:
    """A Value for numbers that are already settled and private."""
    value = _new(Value)
    value.raw, value.node, value.exposed = data, node, False
    return value


def apply(op: Op, operands: tuple[Any, ...], settings: dict[str, Any]) -> Value:
    """Run an op on the numbers of its operands, and record what it saw."""
    args: list[Array] = []
    parents = []
    needs_grad = has_integers = has_scalars = False
    named: Any = None
    record = _is_recording()
    for operand in operands:
        parent = None
        if isinstance(operand, Value):
            arg = operand.snapshot() if operand.exposed else operand.raw
            parent, has_scalars = operand.node, has_scalars or isinstance(arg, float)
            if parent is not None:
                needs_grad = True
            elif hasattr(operand, "_named"):
                named = {**(named or {}), len(args): operand._named}
        elif type(operand) is float or type(operand) is int:
            arg = operand
        elif type(operand) is not ndarray and getattr(type(operand), "layer", 0) > VALUE_LAYER:
            return NotImplemented
        else:
            arg = as_array(operand)
            if isinstance(arg, Value):  # it was a list of Values
                return apply(op, tuple(map(as_array, operands)), settings)
            if type(arg) is bool or arg.dtype.kind != "f":
                has_integers = True
            elif record and op.kind is not _MOVES and not isinstance(arg, float):
                arg = arg.copy()  # the caller may refill it before backward reads it
        args.append(arg)
        parents.append(parent)
    if has_integers:
        args = _all_floats(args)
    if has_scalars and any([dtype_of(arg) == FLOAT32 for arg in args]):
        # A float64 scalar is kept as a Python float, which NumPy would round to float32.
        args = [numpy_float(x) if isinstance(v, Value) else x for x, v in zip(args, operands)]

    out = op.forward(*args, **settings) if settings else op.forward(*args)
    result = recorded(op, tuple(parents), tuple(args), settings, out)
    if op.view:
        result._view_of = _base_of(operands[0])
    if named and record:
        node: Any = result.node
        node.named = named
        if not needs_grad:
            result._named = node
    if not (record and needs_grad):
        result.node = None
    return result


def recorded(
    op: Op, parents: tuple[Any, ...], args: tuple[Array, ...], settings: Any, out: Array
) -> Value:
    """A Value for an op's result, with a new node that keeps what the op saw."""
    if type(out) is not ndarray or not out.ndim:
        out = unboxed(out)
    node = Result()
    node.op = op
    node.parents = parents
    node.args = args
    node.settings = settings
    node.out = out
    node.grad = None
    node.born = tick()
    result = _new(Value)
    result.raw = out
    result.node = node
    result.exposed = False
    if _watcher():
        _watcher().forward(node)
    return result


def _base_of(value: Value) -> Callable[[], Value | None]:
    return getattr(value, "_view_of", None) or weakref.ref(value)


def _all_floats(args: list[Array]) -> list[Array]:
    """Turn integers and booleans into the floats that NumPy would promote them to."""
    dtype = np.result_type(0.0, *(arg.dtype for arg in args if not isinstance(arg, (int, float))))
    return [
        float(arg) if type(arg) is bool else arg if dtype_of(arg).kind == "f" else arg.astype(dtype)
        for arg in args
    ]


def _needs_grad(x: Any) -> bool:
    return isinstance(x, Value) and x.node is not None


def _private(data: Any, dtype: Any) -> Array:
    """A settled copy of a user's numbers."""
    array = as_array(data)
    if isinstance(array, Value):
        array = array._leave_graph(
            "Making a new Value",
            "Use it as it is, np.stack a list, or to cut the graph, .detach().",
        )
    return unboxed(as_floats(array, dtype).copy())
