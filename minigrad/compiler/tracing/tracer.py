"""A tracer is a real array or number beside the node that would compute it, in some Recorder."""

import operator
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...core import arrays, overridables, reading
from ...core.frames import users_line
from ...core.operators import OPERATORS, Operator, define_builtins, define_operators
from ...core.sparse import asked_by_a_sparse_product, sparse_matmul
from ...core.standin import StandIn
from ...core.trees import leaves, mapped
from ..graph import Graph, needed_for
from ..ir import BOOL, FLOAT64, INT64, NATIVE_DTYPES, Expr, Placeholder
from .errors import NoKernel, TraceError

PART_OF_A_SETTING = 64  # a part this many times smaller is checked by itself
LARGE = 4096  # entries
is_inside: ContextVar[bool] = ContextVar("is_inside", default=False)  # the body of a loop

_CHOOSING = "Choose with mg.where(condition, a, b), or return the result and read it outside."
_PYTHON_DTYPES = {float: FLOAT64, int: INT64, bool: BOOL}
_INDEXING = (
    "To index an array with traced data, make the array outside the function or wrap it in a "
    "Value. To fill one, start from np.zeros_like of a traced array. Write np.stack for "
    "np.array and .copy() for np.ascontiguousarray, and leave out np.asarray."
)


class Recorder:
    """A graph and the checks under which it holds, until it is closed or fails.

    An input is data or a setting. Python may branch on a setting or read its number, and the
    graph then holds only for that branch or number. Doing either with data fails the trace.
    """

    ufunc: Callable[..., Any]  # these three come from `Trace`, which knows NumPy's functions
    call: Callable[..., Any]
    write: Callable[..., None]

    def __init__(self) -> None:
        self.graph = Graph()
        self.keep: Callable[[Any], Any] = lambda x: x  # what a callback holds for an argument
        self.ufuncs: dict[Any, Any] = {}  # the callbacks that have no effects, to use again
        self.checks: list[Expr] = []  # booleans that compiled code must find true
        self.settings: set[Expr] = set()
        self.pinned: set[Expr] = set()  # nodes whose very numbers the graph depends on
        self.error: TraceError | None = None
        self.problems: dict[Expr, str] = {}  # what to say if Python reads one such input alone
        self.thread: int | None = threading.get_ident()
        # The graph may have gaps: another thread used a tracer, or some data raised an error.
        self.disturbed = False
        self.reads_layout = False  # the graph holds only for inputs that lie in memory as these do
        self.has_long_loops = False  # one was too long for Python
        self.presumes_in_loops = False  # a body has only examples, so native code must check that
        self.masks_loops = False  # their gradients pass on which entries were used
        self.doubts_nan = False  # even so, Python might find that a NaN in one is false
        self.unwritable: Tracer | None = None  # a write to it failed the trace

    def close(self) -> None:
        self.thread = None

    @property
    def live(self) -> bool:
        if self.thread == threading.get_ident():
            return True
        self.disturbed |= self.thread is not None
        return False

    def fail(self, problem: str) -> None:
        if self.live:
            self.close()
            self.error = TraceError(problem + users_line())
            raise self.error

    def node(self, x: Any, dtype: np.dtype | None = None) -> Expr:
        """The node for a tracer, or a constant for anything else."""
        if type(x) is Tracer and x.recorder is self:
            node = x.node if x.owner is None else x.current_node()
            if node.dtype is dtype:
                return node
            if dtype is not None and dtype.kind in "iu" and node.dtype in NATIVE_DTYPES:
                self._check_fits(x, dtype)
        elif type(x) in (list, tuple):
            return self.node(reading.as_array(x), dtype)
        else:
            node = self.graph.constant(actual_of(x), dtype)
        if node.dtype not in NATIVE_DTYPES:
            raise NoKernel
        return node if dtype is None else self.graph.cast(node, dtype)

    def wrap(self, actual: Any, like: "Tracer") -> Any:
        """A new tracer for the same numbers as `like`."""
        if self.live:
            return Tracer(self, actual, self.node(like, like.node.dtype))
        self.disturbed |= not like.read_only  # the plain copy may replace the state
        return actual

    def _check_fits(self, x: "Tracer", dtype: np.dtype) -> None:
        """NumPy's integers just wrap. A float that does not fit depends on the processor."""
        if x.dtype.kind == "f":
            limits = np.iinfo(dtype)
            self.require(x, limits.min, np.nextafter(x.dtype.type(limits.max + 1), 0))
        elif type(x.actual) is int and dtype != INT64:
            self.require_integer(x, dtype)

    def require_integer(self, x: "Tracer", dtype: np.dtype) -> None:
        """Check that an integer fits another dtype, by bounds that its own can hold."""
        ours, theirs = np.iinfo(x.dtype), np.iinfo(dtype)
        self.require(x, max(ours.min, theirs.min), min(ours.max, theirs.max))

    def require(self, x: Any, least: Any, most: Any) -> None:
        """Check a range. A call that is outside it even now goes back to Python."""
        if not np.all((least <= actual_of(x)) & (actual_of(x) <= most)):
            raise NoKernel
        node = self.node(x)
        if node.size and node.number is None:
            self.checks.append(self.graph.within(node, least, most))

    def branch(self, condition: Any) -> bool:
        """The truth of a tracer. For one made from settings, compiled code checks it each time."""
        truth = bool(actual_of(condition))
        if self.live:
            self._from_settings(self.node(condition), set(), "`if` or `bool()`", _CHOOSING)
            self.expect(condition, truth)
        return truth

    def presume(self, condition: "Tracer", in_loops: bool = False) -> bool:
        """Like `holds`, but the trace goes on if it is false."""
        if (is_inside.get() and (self.masks_loops or not in_loops)) or not np.all(condition.actual):
            return False
        self.presumes_in_loops |= is_inside.get()
        if self.live:
            self.expect(condition)
        return True

    def expect(self, condition: Any, truth: bool = True) -> None:
        """Have compiled code check this. If it fails, the plain function runs, and may raise."""
        node = self.node(condition, BOOL)
        if node.size:
            self.checks.append(node if truth else self.graph.map("invert", node))

    def untraced(self, x: Any, how: str, remedy: str = _CHOOSING) -> Any:
        """The real numbers of some tracers, for a use that the trace cannot follow."""
        for tracer in tracers_in(x):
            if self.live and tracer.recorder is self and not self._expect_entries(tracer):
                self._from_settings(self.node(tracer), self.pinned, how, remedy)
        return actual_of(x)

    def _expect_entries(self, tracer: "Tracer") -> bool:
        """Have compiled code check a small part of a large setting, which need not be pinned."""
        graph, node = self.graph, self.node(tracer)
        is_part = node.base in self.settings and 0 < node.size * PART_OF_A_SETTING < node.base.size
        if not is_part or np.isnan(tracer.actual).any():
            return False
        pairs = [(node, graph.constant(tracer.actual))]
        if node.dtype.kind == "f":  # which tells -0 from 0
            pairs.append((graph.map("reciprocal", node), graph.map("reciprocal", pairs[0][1])))
        self.checks += [graph.map("equal", *pair) for pair in pairs]
        return True

    def _from_settings(self, start: Expr, seen: set[Expr], how: str, remedy: str) -> None:
        """Fail unless a node comes from settings alone. Those that it comes from join `seen`."""
        pending = [start]
        while pending:
            node = pending.pop()
            if isinstance(node, Placeholder) and node not in self.settings:
                problem = f"{how} needs the numbers in traced data, which vary by call. {remedy}"
                inputs = sum(isinstance(x, Placeholder) for x in needed_for([start]))
                self.fail(self.problems.get(node, problem) if inputs == 1 else problem)
            if node not in seen:
                seen.add(node)
                pending += node.args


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
        """So that `isinstance` takes the branch that it would take untraced."""
        return Tracer if asked_by_a_sparse_product() else type(self.actual)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    def current_node(self) -> Expr:
        """Its node, once a view has caught up with any writes to the memory that it shares."""
        if self.owner is not None and self.replay and self.version != self.owner.version:
            self.node, self.version = self.replay(self.owner.node), self.owner.version
        return self.node

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if type(function) is np.ufunc and not kwargs:
            if function is np.matmul and any(map(reading.is_sparse, args)):
                return sparse_matmul(*args)
            return self.recorder.ufunc(function, function, args)
        if function is arrays.python_float and self.node.dtype is FLOAT64:  # after each scalar op
            return self.recorder.wrap(float(self.actual), self)
        if function in (np.real, np.real_if_close) and self.dtype.kind != "c":
            if function is np.real or type(self.actual) is np.ndarray:
                return self  # as in NumPy, so that a write to either reaches both
        if function is overridables.as_integers:
            return self.astype(args[1])
        if function is overridables.detached:
            return self
        return self.recorder.call(function, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        return overridables.gather(self, index)

    def __setitem__(self, index: Any, entries: Any) -> None:
        items = index if type(index) is tuple else (index,)
        if self.node.size > LARGE and arrays.is_basic(index) and ... not in items:
            self, index = self[(*items, ...)], ...  # to copy less
        self.recorder.write(self, overridables.put(self, index, entries))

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

    def presumed(self, in_loops: bool) -> bool:
        """Whether this condition is true everywhere. If so, compiled code checks that it is."""
        return self.recorder.presume(self, in_loops)

    def rounded_by(self, function: Callable[..., Any], *args: Any) -> Any:
        """The same node, with the numbers that another way of computing it gives."""
        return self.recorder.wrap(function(*actual_of(args)), self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if asked_by_a_sparse_product():
            return np.array(None)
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
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in ("conj", "conjugate"):
            return lambda: np.conjugate(self) if self.dtype.kind == "c" else self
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


def _operated(self: Tracer, which: Operator, *operands: Any) -> Any:
    """Python's own operator runs on the real values, so a Python number stays a Python number."""
    kind = type(operands[-1])
    if kind is not Tracer and (issubclass(kind, StandIn) or hasattr(kind, "_as_traced")):
        return NotImplemented  # a Value or a table takes the call
    return self.recorder.ufunc(which.function, which.ufunc, operands)


def _in_place(self: Tracer, which: Operator, other: Any) -> Any:
    is_array = type(self.actual) is np.ndarray
    return which.ufunc(self, other, out=(self,)) if is_array else NotImplemented


def _left(self: Tracer, function: Any, *args: Any) -> Any:
    """These hand the number itself to Python, where the trace cannot follow it."""
    return function(self.recorder.untraced(self, _EXITS[function]), *args)


_EXITS: dict[Any, str] = {float: "`float()`, or a function of `math`,"}
_EXITS |= {function: f"`{function.__name__}()`" for function in (int, round, hash)}
_EXITS |= dict.fromkeys((format, repr, str), "printing or formatting")
define_operators(Tracer, [x for x in OPERATORS if x.ufunc is not np.matmul], _operated, _in_place)
define_builtins(Tracer, _EXITS, _left)
