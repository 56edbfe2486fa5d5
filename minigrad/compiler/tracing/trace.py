"""A trace: runs each NumPy call for actual, and records how to repeat it."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core import arrays
from ...core.frames import users_line
from ...core.loops import Loop
from ...core.trees import leaves, mapped, rebuilt
from ..ir import BOOL, NATIVE_DTYPES, Expr, Graph, cell_dtype
from ..passes.dead_code import needed_for
from . import algebra, callbacks, edges, layouts, masks, scans, views
from .errors import TraceError
from .tracer import Tracer, actual_of, dtype_of, is_numeric, tracers_in, unwritable
from .translate import TRANSLATIONS, NoKernel, elementwise, fixed_index

MAX_NODES = 4_000_000
PART_OF_A_SETTING = 64  # a part this many times smaller is checked by itself

_STATIC = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast}
_SHAPED_BY_DATA = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.compress, np.extract}
_TAKE_A_SHAPE = {np.reshape, np.broadcast_to, np.zeros_like, np.ones_like, np.empty_like}
_WRITERS = {np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis}
_DIVIDE_INTEGERS = "floor_divide", "remainder", "call"
_CAPTURED = "a primitive or a callback that captures it", "Pass it as an argument."
_CHOOSING = "Choose with mg.where(condition, a, b), or return the result and read it outside."


class Trace:
    """Records a graph, until it is closed or meets something it cannot follow.

    An input is data or a setting. Python may branch on a setting or read its number, and the
    graph then holds only for that branch or number. Doing either with data fails the trace.

    `recipes` maps NumPy functions to equivalents written over simpler ones.
    """

    def __init__(self, recipes: Mapping[Any, Callable[..., Any]]) -> None:
        self.graph = Graph()
        self.recipes = recipes
        self.keep: Callable[[Any], Any] = lambda x: x  # what a callback holds for an argument
        self.checks: list[Expr] = []  # booleans that compiled code must find true
        self.factors: dict[Any, Any] = {}  # of large matrices, by where each lies
        self.settings: set[Expr] = set()
        self.pinned: set[Expr] = set()  # nodes whose very numbers the graph depends on
        self.error: TraceError | None = None
        self.problems: dict[Expr, str] = {}  # what to say if Python reads one such input alone
        self.thread: int | None = threading.get_ident()
        # The graph may have gaps: another thread used a tracer, or some data raised an error.
        self.disturbed = False
        self._is_inside_a_call = False  # where a user's function may find tracers for itself
        self.reads_layout = False  # the graph holds only for inputs that lie in memory as these do
        self.has_loops = False  # one was taken whole, or that was tried
        self.has_type_tests = False  # a body asked for a type, which only a sandbox answers right
        self.has_long_loops = False  # one of them was too long for Python
        self.obstacle = ""  # why compiled code could not do as the plain function does
        self._reporting = edges.reporting()
        self.masks_loops = False  # their gradients pass on which entries were used
        self.loop_error: Exception | None = None  # why a loop could not be taken whole
        self.namespaces: list[dict[str, Any]] = []  # the globals that the traced code can reach
        # What failed it, where another trace might not fail.
        self.unwritable: Tracer | None = None
        self.wrote_into_plain = False

    def input(self, actual: Any, setting: bool = False) -> tuple[Tracer, Expr]:
        """A tracer for an input, and the input's node. A scalar arrives widened to 8 bytes."""
        dtype = dtype_of(actual)
        arriving = dtype if type(actual) is np.ndarray else cell_dtype(dtype)
        node = self.graph.input(np.shape(actual), arriving)
        tracer = Tracer(self, actual, self.graph.cast(node, dtype))
        if setting:
            self.settings.add(node)
        return tracer, node

    def writable(self, array: np.ndarray) -> Any:
        """A tracer for a constant array, into which traced numbers can be written."""
        return Tracer(self, array, self.node(array)) if self.live else array

    def close(self) -> None:
        self.thread = None
        self.factors = {}  # whose tracers point back here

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
            node = x.node if x.owner is None else views.current_node(x)
            if node.dtype is dtype:
                return node
            if dtype is not None and dtype.kind in "iu" and node.dtype in NATIVE_DTYPES:
                edges.check_fits(self, x, dtype)
        elif type(x) in (list, tuple):
            return self.node(arrays.as_array(x), dtype)
        else:
            node = self.graph.constant(actual_of(x), dtype)
        if node.dtype not in NATIVE_DTYPES:
            raise NoKernel
        return node if dtype is None else self.graph.cast(node, dtype)

    def wrap(self, actual: Any, like: Tracer) -> Any:
        """A new tracer for the same numbers as `like`."""
        if self.live:
            return Tracer(self, actual, self.node(like, like.node.dtype))
        self.disturbed |= not like.read_only  # the plain copy may replace the state
        return actual

    def ufunc(self, function: Any, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
        """Record an elementwise call. `function` is the ufunc, or its operator."""
        if ufunc.signature or ufunc.nout > 1:
            return self.call(ufunc, operands, {})
        try:
            actual = function(*[x.actual if type(x) is Tracer else actual_of(x) for x in operands])
        except (ArithmeticError, ValueError):
            self.disturbed = True  # if the function catches it, other numbers take another path
            raise
        if not self.live:
            return self._elsewhere(actual, self.ufunc, function, ufunc, operands)
        if self._is_inside_a_call:
            self.untraced(operands, *_CAPTURED)
            return actual
        kind = type(actual)
        if not is_numeric(actual) or (kind is int and abs(actual) > edges.LARGEST_INTEGER):
            return function(*[self._plain_operand(x, kind) for x in operands])  # as for `[x] * n`
        try:
            result = self._result(elementwise, actual, function, ufunc, *operands)
            if kind is float or kind is int or kind is bool:
                edges.check_arithmetic(self, ufunc, operands, actual, result.node)
            return result
        except (NoKernel, OverflowError, TypeError):
            return self._call_back(function, operands, {}, actual)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a call of any other NumPy function."""
        result = self._call(function, args, kwargs)
        if args and (function is np.reshape or function is np.ravel):
            views.note_reshape(args[0], result)
        return result

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs.get("out") is not None:
            return self._call_into(function, args, kwargs)
        name = getattr(function, "__name__", "")
        if function in _WRITERS or name == "at":
            self.fail(f"`{name}` writes into an array. Assign instead: `a[index] = ...`.")
        elif function in _SHAPED_BY_DATA or (function is np.where and len(args) == 1):
            args = self.untraced(args, f"np.{name}, whose result's shape depends on the numbers,")
            return function(*args, **actual_of(kwargs))
        elif function is arrays.put and self.live and (filled := masks.filled(*args)) is not None:
            return filled
        elif function is arrays.gather or function is arrays.put:
            args = (args[0], fixed_index(self, args[1]), *args[2:])
        elif function is arrays.scatter_add:
            args = (args[0], [fixed_index(self, index) for index in args[1]], *args[2:])
        actual = self._run(function, args, kwargs)
        if not self.live:
            return self._elsewhere(actual, self.call, function, args, kwargs)
        if function in _STATIC:
            return actual
        if self._is_inside_a_call:
            self.untraced((args, kwargs), *_CAPTURED)
            return actual
        if in_c_order := layouts.in_c_order(self, function, args, kwargs):
            return self._shared_alike(self.call(*in_c_order), actual, tracers_in(args))
        if function is arrays.holds:
            if actual := actual or scans.is_inside.get():  # where the numbers are only examples
                self._expect(args[0], True)
            else:
                self.close()  # an error follows, and its message may need the numbers
            return actual
        try:
            if function in TRANSLATIONS:
                return self._translated(function, args, kwargs, actual)
            if (found := algebra.natively(self, function, args, kwargs, actual)) is not None:
                return found
            if function in self.recipes:
                return self._by_recipe(function, args, kwargs, actual)
        except (NoKernel, TypeError, OverflowError):  # a keyword or a number that only NumPy takes
            pass
        return self._call_back(function, args, kwargs, actual)

    def loop(self, loop: Loop, operands: list[Any]) -> list[Any]:
        """Record a loop."""
        self.has_loops = True
        if edges.reporting() - self._reporting:
            self.obstacle = edges.CANNOT_REPORT + users_line()
        if self.live:
            return scans.record(self, loop, operands)
        return loop.in_python(actual_of(list(operands)))

    def write(self, target: Tracer, contents: Any) -> None:
        views.write(self, target, contents)

    def _plain_operand(self, x: Any, result: type) -> Any:
        if type(x) is not Tracer:
            return x
        how = f"an operator that gives a {result.__name__}"
        return self.untraced(x, how, "Keep to NumPy arrays: .to_numpy() gives one for a column.")

    def _run(self, function: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = actual_of(args), kwargs and actual_of(kwargs)
        if function not in TRANSLATIONS and self.live:
            args, kwargs = mapped(unwritable, (args, kwargs))
        was_inside, self._is_inside_a_call = self._is_inside_a_call, True
        try:
            actual = function(*args, **kwargs)
        except Exception as error:
            self.disturbed |= not isinstance(error, TypeError)  # which no numbers would change
            if type(error) is ValueError and "read-only" in str(error):
                self.fail("this NumPy call writes into an array. Assign its result instead.")
            raise
        finally:
            self._is_inside_a_call = was_inside
        if function is arrays.opaque:
            return self.untraced(actual, *_CAPTURED)
        return actual

    def _elsewhere(self, actual: Any, method: Any, *args: Any) -> Any:
        """The result of a call that came to a finished trace, but may involve a live one."""
        for tracer in tracers_in(args):
            if tracer.recorder.live:
                return getattr(tracer.recorder, method.__name__)(*args)
        return actual

    @property
    def is_too_long(self) -> bool:
        return len(self.graph.nodes) > MAX_NODES

    def _check_size(self) -> None:
        if len(self.graph.nodes) > MAX_NODES:
            self.fail(
                f"the trace has passed its limit of {MAX_NODES:,} operations. Write a Python "
                "loop as mg.scan, use tensors in its place, or compile one pass of it."
            )

    def _result(
        self, translate: Callable[..., Expr], actual: Any, *args: Any, **kwargs: Any
    ) -> Tracer:
        self._check_size()
        is_array = type(actual) is np.ndarray
        if not (is_array or is_numeric(actual)) or dtype_of(actual) not in NATIVE_DTYPES:
            raise NoKernel
        if is_array and not actual.size:
            return Tracer(self, actual, self.graph.constant(actual))
        return self._checked(Tracer(self, actual, translate(self, actual, *args, **kwargs)))

    def _translated(self, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
        translate, source = TRANSLATIONS[function], args[0]
        if function in _TAKE_A_SHAPE:
            self.untraced((args[1:], kwargs), "use as a shape")
        result = self._result(translate, actual, *args, **kwargs)

        def derive(stand_in: Tracer) -> Expr:
            rest = self.untraced(args[1:], "a write to an array with a view at a traced index")
            return translate(self, actual, stand_in, *rest, **kwargs)

        if type(source) is Tracer and type(actual) is np.ndarray:
            if np.may_share_memory(actual, source.actual):
                views.link(result, source, derive)
        return result

    def _by_recipe(self, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
        """The recipe's result, if it takes these arguments and gives NumPy's shapes and dtypes."""
        try:
            result = self.recipes[function](*args, **kwargs)
        except (ValueError, OverflowError, NotImplementedError):
            raise NoKernel from None
        if mapped(_form, actual_of(result)) != mapped(_form, actual):
            raise NoKernel
        sources = tracers_in((args, kwargs))
        pairs = zip(leaves(result), leaves(actual))
        return rebuilt(
            actual, [self._shared_alike(ours, numpys, sources) for ours, numpys in pairs]
        )

    def _shared_alike(self, result: Any, actual: Any, sources: list[Tracer]) -> Any:
        """A recipe may give a view where NumPy gives a copy, or the reverse. A write would tell."""
        if type(result) is not Tracer or type(actual) is not np.ndarray:
            return result
        shared = [source for source in sources if np.may_share_memory(actual, source.actual)]
        if not shared:
            return self.wrap(actual, result)
        if not np.may_share_memory(result.actual, actual):
            result = self.wrap(actual, result)  # with NumPy's own view, for all to see that it is
            views.freeze_if_shared(result, actual, shared)
        return result

    def _call_back(self, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
        self._check_size()
        return mapped(self._checked, callbacks.record(self, function, args, kwargs, actual))

    def _checked(self, result: Any) -> Any:
        """Where the function has asked NumPy to raise, a NaN or an infinity is left to Python."""
        now = edges.reporting() - self._reporting
        if not now or type(result) is not Tracer:
            return result
        if result.dtype.kind != "f" and result.node.op not in _DIVIDE_INTEGERS:
            return result
        if "under" in now or result.dtype.kind != "f" or not np.isfinite(result.actual).all():
            self.obstacle = self.obstacle or edges.CANNOT_REPORT + users_line()
        else:
            self.checks.append(self.graph.map("isfinite", result.node, dtype=BOOL))
        return result

    def _call_into(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        options = dict(kwargs)
        out = options.pop("out")
        target = out[0] if type(out) is tuple else out
        if type(target) is not Tracer:
            remedy = (
                "Write `a = a + x` for `a += x`, or start from np.zeros_like of a traced array."
            )
            self.wrote_into_plain = True
            self.untraced((args, kwargs), "a write into a plain array", remedy)
            self.wrote_into_plain = False
        elif "where" in options:
            self.fail("`where=` with `out=` cannot be followed. Use np.where(condition, a, b).")
        if type(target) is Tracer and self.live:
            self.write(target, function(*args, **options))
        else:
            function(*actual_of(args), **actual_of(kwargs))
        return target

    def branch(self, condition: Any) -> bool:
        """The truth of a tracer. For one made from settings, compiled code checks it each time."""
        truth = bool(actual_of(condition))
        if self.live and self._from_settings(
            self.node(condition), set(), "`if` or `bool()`", _CHOOSING
        ):
            self._expect(condition, truth)
        return truth

    def presume(self, condition: Tracer) -> bool:
        """Like `holds`, but the trace goes on if it is false."""
        if scans.is_inside.get() or not np.all(condition.actual):  # a loop has only examples
            return False
        if self.live:
            self._expect(condition, True)
        return True

    def _expect(self, condition: Any, truth: bool) -> None:
        node = self.node(condition, BOOL)
        if node.size:
            self.checks.append(node if truth else self.graph.map("invert", node))

    def untraced(self, x: Any, how: str, remedy: str = _CHOOSING) -> Any:
        """The real numbers of some tracers, for a use that the trace cannot follow."""
        for tracer in tracers_in(x):
            if self.live and tracer.recorder is self and not self._expect_entries(tracer):
                self._from_settings(self.node(tracer), self.pinned, how, remedy)
        return actual_of(x)

    def _expect_entries(self, tracer: Tracer) -> bool:
        """Have compiled code check a small part of a large setting, which need not be pinned."""
        graph, node = self.graph, self.node(tracer)
        is_part = node.base in self.settings and 0 < node.size * PART_OF_A_SETTING < node.base.size
        if not is_part or np.isnan(tracer.actual).any():
            return False
        pairs = [(node, graph.constant(tracer.actual))]
        if node.dtype.kind == "f":  # which tells -0 from 0
            pairs.append((graph.map("reciprocal", node), graph.map("reciprocal", pairs[0][1])))
        self.checks += [graph.map("equal", *pair, dtype=BOOL) for pair in pairs]
        return True

    def _from_settings(self, start: Expr, seen: set[Expr], how: str, remedy: str) -> bool:
        pending = [start]
        while pending:
            node = pending.pop()
            if node.op == "input" and node not in self.settings:
                problem = f"{how} needs the numbers in traced data, which vary by call. {remedy}"
                if node in self.problems and sum(x.op == "input" for x in needed_for([start])) == 1:
                    problem = self.problems[node]
                self.fail(problem)
                return False
            if node not in seen:
                seen.add(node)
                pending += node.args
        return True


def _form(actual: Any) -> Any:
    return (np.shape(actual), dtype_of(actual)) if is_numeric(actual) else actual
