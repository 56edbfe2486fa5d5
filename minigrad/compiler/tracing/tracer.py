"""A tracer: a real array or number, beside the IR node that would compute it again."""

import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ...core import arrays
from ...core.sparse import sparse_matmul
from ...core.standin import StandIn
from ...core.trees import leaves, mapped
from ..ir import BOOL, FLOAT64, INT64, Expr, Graph

_PYTHON_DTYPES = {float: FLOAT64, int: INT64, bool: BOOL}
_INDEXING = (
    "To index an array with traced data, make the array outside the function or wrap it in a "
    "Value. To fill one, start from np.zeros_like of a traced array. Write np.stack for "
    "np.array, and leave out np.asarray."
)


class Recorder(Protocol):
    """What tracers, and the translations of their calls, ask of their trace."""

    graph: Graph
    checks: list[Expr]
    factors: dict[Any, Any]
    keep: Callable[[Any], Any]
    reads_layout: bool
    masks_loops: bool
    has_long_loops: bool
    unwritable: "Tracer | None"

    @property
    def live(self) -> bool: ...
    def node(self, x: Any, dtype: np.dtype | None = None) -> Expr: ...
    def wrap(self, actual: Any, like: "Tracer") -> Any: ...
    def ufunc(self, function: Any, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any: ...
    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def write(self, target: "Tracer", contents: Any) -> None: ...
    def branch(self, condition: Any) -> bool: ...
    def presume(self, condition: "Tracer") -> bool: ...
    def untraced(self, x: Any, how: str, remedy: str = ...) -> Any: ...
    def fail(self, problem: str) -> None: ...


class Tracer(StandIn):
    """Takes the place of `actual`. After its trace, or in another thread, it only acts as that."""

    __slots__ = ("node", "owner", "read_only", "actual", "recorder", "replay", "version", "merged")

    def __init__(self, trace: Recorder, actual: Any, node: Expr) -> None:
        self.recorder, self.actual, self.node = trace, actual, node
        # For a view: the tracer whose memory it shares, and how its node follows from that one's.
        self.owner: Tracer | None = None
        self.replay: Callable[[Expr], Expr] | None = None
        self.version = 0  # counts the writes to that memory
        self.read_only = False
        self.merged = False  # it is one side of a reshape, which the layout made a view or a copy

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.actual)  # so that `isinstance` takes the branch it would take untraced

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if type(function) is np.ufunc and not kwargs:
            if function is np.matmul and any(map(arrays.is_sparse, args)):
                return sparse_matmul(*args)
            return self.recorder.ufunc(function, function, args)
        if function is arrays.python_float and self.node.dtype is FLOAT64:  # after each scalar op
            return self.recorder.wrap(float(self.actual), self)
        if function is arrays.as_integers:
            return self.astype(args[1])
        return self if function is arrays.detached else self.recorder.call(function, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        return arrays.gather(self, index)

    def __setitem__(self, index: Any, entries: Any) -> None:
        self.recorder.write(self, arrays.put(self, index, entries))

    def fill(self, entry: Any) -> None:
        self[...] = entry

    def sort(self, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def copy(self, order: str = "C") -> Any:
        if not self.shape:
            return self.astype(self.dtype)
        return self.recorder.wrap(self.actual.copy(order), self)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy("K") if type(self.actual) is np.ndarray else self

    __copy__ = __deepcopy__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def astype(self, dtype: Any, **options: Any) -> Any:
        if type(self.actual) in (float, int, bool):
            return self.recorder.wrap(self.dtype.type(self.actual), self).astype(dtype, **options)
        if dtype is self.node.dtype and type(self.actual) is not np.ndarray:
            return self
        return self.recorder.call(np.astype, (self, dtype), options)

    def __bool__(self) -> bool:
        return self.recorder.branch(self)

    def presumed(self) -> bool:
        """Whether this condition is true everywhere. If so, compiled code checks that it is."""
        return self.recorder.presume(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        how = "conversion to a plain array"
        return np.array(self.recorder.untraced(self, how, _INDEXING), dtype)

    def __index__(self) -> int:
        how = "use as a Python integer, or as the index of a plain array,"
        return operator.index(self.recorder.untraced(self, how, _INDEXING))

    def item(self, *position: Any) -> Any:
        return np.asarray(self.recorder.untraced(self, "`.item()`")).item(*position)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.actual, name):
            raise AttributeError(f"{type(self.actual).__name__!r} object has no attribute {name!r}")
        if name in ("itemsize", "nbytes"):
            return getattr(self.actual, name)
        if name == "real":
            return self.recorder.call(np.real, (self,), {}) if self.dtype.kind == "c" else self
        actual = self.recorder.untraced(self, f"`.{name}`")
        return getattr(unwritable(actual) if self.recorder.live else actual, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.recorder.untraced(self, "pickling").__reduce_ex__(protocol)


def actual_of(x: Any) -> Any:
    """The same, with each tracer's real value in its place."""
    kind = type(x)
    if kind is tuple or kind is list:
        return kind([item.actual if type(item) is Tracer else actual_of(item) for item in x])
    if kind is Tracer:
        return x.actual
    return mapped(actual_of, x) if issubclass(kind, (dict, tuple)) else x


def tracers_in(x: Any) -> list[Tracer]:
    return [item for item in leaves(x) if type(item) is Tracer]


def dtype_of(actual: Any) -> np.dtype:
    return _PYTHON_DTYPES.get(type(actual)) or actual.dtype


def is_numeric(actual: Any) -> bool:
    """Whether a tracer can stand for this. An array's subclass may have arithmetic of its own."""
    if type(actual) is np.ndarray or issubclass(type(actual), np.generic):
        return actual.dtype.kind in "biufc"
    return type(actual) in _PYTHON_DTYPES


def unwritable(actual: Any) -> Any:
    """An array for code that we cannot see into, so that it raises where it would write."""
    return arrays.read_only(actual) if type(actual) is np.ndarray else actual


def _define_operator(name: str, ufunc: np.ufunc) -> None:
    """Python's own operator runs on the real values, so a Python number stays a Python number."""
    function = getattr(operator, f"__{name}__")

    def forward(self: Tracer, *other: Any) -> Any:
        kind = type(other[0]) if other else Tracer
        if kind is not Tracer and (issubclass(kind, StandIn) or hasattr(kind, "_as_traced")):
            return NotImplemented  # a Value or a table takes the call
        return self.recorder.ufunc(function, ufunc, (self, *other))

    def reflected(self: Tracer, other: Any) -> Any:
        return self.recorder.ufunc(function, ufunc, (other, self))

    def in_place(self: Tracer, other: Any) -> Any:
        if type(self.actual) is not np.ndarray:
            return NotImplemented
        return ufunc(self, other, out=(self,))

    setattr(Tracer, f"__{name}__", forward)
    if hasattr(operator, f"__i{name}__"):
        setattr(Tracer, f"__r{name}__", reflected)
        setattr(Tracer, f"__i{name}__", in_place)


for _name, _ufunc in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "neg": np.negative, "abs": np.absolute},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "invert": np.invert},
    "pos": np.positive,
}.items():
    _define_operator(_name, _ufunc)


def _define_exit(function: Callable[..., Any], how: str) -> None:
    """These hand the number itself to Python, where the trace cannot follow it."""

    def leave(self: Tracer, *args: Any) -> Any:
        return function(self.recorder.untraced(self, how), *args)

    setattr(Tracer, f"__{function.__name__}__", leave)


_define_exit(float, "`float()`, or a function of `math`,")
_define_exit(int, "`int()`")
_define_exit(round, "`round()`")
_define_exit(hash, "`hash()`")
for _function in (format, repr, str):
    _define_exit(_function, "printing or formatting")
