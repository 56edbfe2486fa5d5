"""`Value`: a number or an array that remembers how it was computed.

Take `(x * x + x).backward()`.

1. `x * x` runs the op `multiply` on the numbers, and makes a node that keeps the op, the numbers
   and the nodes they came from. `np.multiply(x, x)` and all other functions do so in `process`.
2. `record` gives the Value that holds that node. `+ x` does the same, and so a graph grows.
3. `backward` goes through the graph from its end, and asks each op for its derivative.

An op is a function together with its derivatives. `multiply`, in ops/arithmetic.py, comes to:

    Op("multiply", np.multiply, rules=[lambda g, out, x, y: g * y, lambda g, out, x, y: g * x])
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ..core.advice import OF_A_VALUE, explain_missing, unknown_keywords
from ..core.arrays import FLOAT32, FLOAT64, numpy_float, shape_of, unboxed
from ..core.modes import recording, watcher
from ..core.op import NO_SETTINGS, Op, Settings, bind, bind_with
from ..core.reading import is_sparse
from ..core.standin import Array
from ..ops.dispatch import COMPLEX, PLAIN, has_own_rules
from ..ops.pairs import unpacked
from ..ops.registry import FROM_NUMPY, OPS
from .backward import backward
from .graph import Leaf, Node, Result
from .indexing import Indexing
from .interop import Interop
from .operands import kept, name_constants, read
from .scalars import ScalarResult, scalar_pass, scalar_result
from .storage import private
from .tables import Labelled, Labels, combined, is_pandas

_new, _ONE = object.__new__, np.float64(1)
_AS_THEY_ARE = {ndarray, float, np.float32}  # numbers that no transform has wrapped


def operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    """The method for `self * other` and the like, or if reflected, for `other * self`."""
    op = OPS[name]

    def method(self: "Value", other: Any) -> Any:
        x, left = self.raw, self.node
        if type(other) is Value is type(self):
            y, right = other.raw, other.node
            is_simple = type(y) is type(x) and right is not None and not other.exposed
        else:
            y, right = other, None  # a constant
            is_simple = type(y) is float or type(y) is int
        if is_simple and left is not None:  # so there is nothing to convert or to copy
            if type(x) is float:  # Python floats have a faster way
                if reflected:
                    result = scalar_result(Value, op, right, left, y, x)
                else:
                    result = scalar_result(Value, op, left, right, x, y)
                if result is not None:
                    return result
            elif type(x) is ndarray and not (self.exposed or reflected):
                return self.record(Result(op, (left, right), (x, y), NO_SETTINGS, op.forward(x, y)))
        operands = (other, self) if reflected else (self, other)
        if type(other) in _USUAL:
            return self.process(op, operands, NO_SETTINGS)  # as `bind` would, but sooner
        if has_own_rules(other):
            return self.beside_tables(getattr(np, name), operands)  # a pandas column, say
        return bind(op, operands, NO_SETTINGS)

    return method


class Value(Indexing, Interop):
    """A scalar or a tensor that records the ops applied to it, to be differentiated.

    The data is copied. Integers and booleans become float64, and float32 stays float32.

    >>> x = Value(3.0, label="x")
    >>> (x * x + 2 * x).backward()
    >>> x.grad
    8.0
    """

    __slots__ = ()

    raw: Array  # the numbers. Users reach them as `.data`, which keeps the graph safe from writes
    node: Node | None  # its place in the graph, or None for a constant
    # `exposed` tells storage.py when `.data` must be a copy, and `view_of` is for writes.py.

    def __init__(
        self,
        data: Any,
        *misplaced: Any,
        label: str = "",
        requires_grad: bool = True,
        dtype: Any = None,
    ) -> None:
        if misplaced:
            name = next((x for x in misplaced if isinstance(x, str)), "a")
            raise TypeError(
                f'Value takes only its data by position: write label="{name}" for a name, and '
                "Value([1.0, 2.0]) for several numbers"
            )
        self.raw, self.exposed, self.view_of = private(data, dtype), False, None
        self.node, self.declared = Leaf() if requires_grad else None, True
        if label:
            self.label = label

    __add__, __radd__ = operator("add"), operator("add", reflected=True)
    __sub__, __rsub__ = operator("subtract"), operator("subtract", reflected=True)
    __mul__, __rmul__ = operator("multiply"), operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = operator("divide"), operator("divide", reflected=True)
    __pow__, __rpow__ = operator("power"), operator("power", reflected=True)
    __matmul__, __rmatmul__ = operator("matmul"), operator("matmul", reflected=True)

    def __neg__(self) -> "Value":
        return bind(OPS["negative"], (self,), NO_SETTINGS)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy calls this for `np.exp(v)`, and for `array * v`."""
        op = _BY_UFUNC.get(ufunc)
        if op and method == "__call__" and not kwargs and _USUAL.issuperset(map(type, args)):
            return self.process(op, args, NO_SETTINGS)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        """Run an op on the numbers of its operands, and record it."""
        args: list[Array] = []
        parents: list[Node | None] = []
        has_a_constant_value = False
        for x in operands:
            if type(x) is Value and not x.exposed and type(x.raw) in _AS_THEY_ARE:
                numbers, parent = x.raw, x.node
                if parent is None:
                    has_a_constant_value = True
                if type(numbers) is float:
                    if parent and len(operands) == 1 and not settings:
                        result = scalar_result(Value, op, parent, None, numbers, None)
                        if result is not None:
                            return result
                    numbers = np.float64(numbers)  # which, unlike Python's, widens float32
            elif type(x) is float or type(x) is int:
                numbers, parent = x, None
            elif type(x) is ndarray and (x.dtype is FLOAT32 or x.dtype is FLOAT64):
                numbers, parent = kept(x, op), None
            elif isinstance(x, COMPLEX) or (isinstance(x, ndarray) and x.dtype.kind in "cO"):
                return self.process_unpacked(op, operands, settings)
            else:  # a list, say, or a Value whose array its owner may change
                numbers, parent = read(x, op, operands)
                has_a_constant_value |= parent is None and isinstance(x, Value)
            args.append(numbers)
            parents.append(parent)
        out = op.forward(*args, **settings) if settings else op.forward(*args)
        node = Result(op, parents, args, settings, out)
        result = self.record(node)
        if op.view:
            result.note_view(operands[0], op, settings)
        if has_a_constant_value and recording.get():
            name_constants(result, node, operands)
        return result

    def process_unpacked(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        """Start again, with complex numbers as pairs and an array of Values as one Value."""
        self.check_may_meet(operands)
        return bind_with(list(settings.values()), op, list(map(unpacked, operands)), settings)

    def record(self, node: Result) -> Any:
        """The Value for a new node, or a tuple of them if the op has several results."""
        out = node.out
        if type(out) is not ndarray or not out.ndim:
            if type(out) is tuple:
                return tuple(map(self.record, node.outputs()))
            out = node.out = unboxed(out)  # a scalar is kept as a number, not as an array
        if watcher.get():
            watcher.get().forward(node)  # inside `detect_anomaly`
        # A result of constants alone, or one made under `no_grad`, is a constant.
        return self.wrap(out, node if recording.get() and any(node.parents) else None)

    @staticmethod
    def wrap(numbers: Array, node: Node | None) -> "Value":
        """A Value for numbers that nobody else will change, and so need no copy."""
        value = _new(Value)
        value.raw, value.node = numbers, node
        value.exposed, value.view_of = False, None
        return value

    def backward(self, grad: Any = None, **foreign: Any) -> None:
        """Add this Value's derivative to the `.grad` of every leaf that it was computed from.

        A tensor needs `grad`, the weight of each of its entries.
        """
        root, numbers = self.node, self.raw
        if foreign:
            raise unknown_keywords("backward", foreign)
        if root is None:
            raise RuntimeError(
                "this Value depends on nothing that needs a gradient: it was computed from "
                "constants, or under no_grad"
            )
        if grad is not None:
            return backward(root, numpy_float(self.conformed(grad, "grad")))
        if type(root) is ScalarResult and scalar_pass(root):
            return None
        if type(numbers) is not float and numbers.size != 1:
            raise ValueError(
                f"backward() needs a scalar, but this Value has shape {self.shape}: reduce it "
                "with .sum() or .mean(), or pass the weight of each entry as `grad`"
            )
        return backward(root, self.ones())

    def ones(self) -> Array:
        """Plain ones of its shape and dtype, to start a pass from."""
        numbers = self.raw
        if type(numbers) is float:
            return _ONE
        return np.ones(numbers.shape, numbers.dtype) if numbers.shape else numbers.dtype.type(1)

    @property
    def data(self) -> Array:
        """The numbers: a Python float for a float64 scalar, and otherwise a NumPy array.

        Assign to it, or change it in place. A graph keeps the numbers that it saw.
        """
        if type(self.raw) is float:
            return self.raw
        if self.view_of is not None and type(self.raw) is ndarray and self.is_view():
            numbers = self.snapshot().copy()
            numbers.flags.writeable = False  # a write would not reach the Value that it views
            return numbers
        if not self.exposed and shape_of(self.raw):
            if not self.is_unshared():
                self.raw = self.raw.copy()
            self.exposed = True
        return self.raw

    @data.setter
    def data(self, data: Any) -> None:
        if self.view_of is not None and self.is_view():
            raise ValueError(
                "this Value is a view of another, which the assignment would not change: write "
                "`v.data[i] = w` and not `v[i].data = w`"
            )
        self.view_of = None
        if data is not self.raw:
            self.assign(self.conformed(data, "data"))

    @property
    def grad(self) -> Array:
        """The gradient, with the shape and dtype of `data`. It is zero until a pass reaches it."""
        if type(self.node) is not Leaf:
            self.check_has_one_gradient()
        if self.node is None or self.node.grad is None:
            return unboxed(np.zeros(self.shape, self.dtype))
        return self.node.exposed_grad()

    @grad.setter
    def grad(self, grad: Any) -> None:
        if self.node is not None:
            self.node.set_grad(None if grad is None else self.conformed(grad, "grad"))
        elif grad is not None and np.any(grad):
            raise ValueError("a constant has no gradient: set `requires_grad = True` first")

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this Value. Set it to False to freeze a parameter."""
        return self.node is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.declared = True
        if wanted != self.requires_grad:
            label, self.node = self.label, Leaf() if wanted else None
            self.view_of = None  # it has numbers of its own now
            if label:
                self.label = label

    @property
    def is_declared(self) -> bool:
        """Whether it is a parameter or a constant that the user made, and no result of an op."""
        return type(self.node) is Leaf or (self.node is None and hasattr(self, "declared"))

    def detach(self) -> "Value":
        """The same numbers as a constant, through which no gradient flows."""
        return self.wrap(self.snapshot(), None)

    def beside_tables(self, ufunc: Any, operands: Any) -> Any:
        if any(map(is_sparse, operands)):
            return super().beside_tables(ufunc, operands)
        return combined(ufunc, operands)

    def labelled(self, labels: Labels) -> "Value":
        """The same Value, with a table's labels."""
        twin = self.twin()
        twin.__class__, twin.labels = LabelledValue, labels
        return twin


class LabelledValue(Labelled, Value):
    """A Value that comes from a table. See `tables.py`."""

    __slots__ = ()

    def _as_traced(self) -> Value:
        """The same Value without its labels, as `np.asarray` of a table is."""
        return super().twin()

    def twin(self) -> Value:
        return self._as_traced().labelled(self.labels)

    def update(self, result: Any, other: Any, symbol: str) -> Any:
        if not is_pandas(self.labels) or result.shape != self.shape:
            return result  # Polars makes a new column
        self.become(result)
        return self


explain_missing(Value, OF_A_VALUE)
wrap = Value.wrap
_USUAL = {Value, *PLAIN, *COMPLEX}
# The ufuncs that are one of our ops under the same name, with nothing to do on the way.
_BY_UFUNC = {
    ufunc: OPS[ufunc.__name__]
    for ufunc, ours in FROM_NUMPY.items()
    if type(ufunc) is np.ufunc
    and getattr(ours, "__wrapped__", None) is getattr(OPS.get(ufunc.__name__), "forward", 0)
}
