"""A trace: runs each NumPy call for actual, and records how to repeat it."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ... import arrays
from ...trees import leaves, mapped
from ..ir import BOOL, NATIVE_DTYPES, Graph, Node, cell_dtype
from .errors import TraceError, users_line
from .tracer import Tracer
from .translate import TRANSLATIONS, NoKernel, dtype_of, elementwise

MAX_NODES = 4_000_000

_STATIC = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.can_cast}
_SHAPED_BY_DATA = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.compress, np.extract}
_WRITERS = {np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis}
_NUMBERS = (np.ndarray, np.generic, float, int)


class Trace:
    """Records a graph, until it is closed or meets something it cannot follow.

    An input is data or a setting. Python may branch on a setting or read its number, and the
    graph then holds only for that branch or number. Doing either with data fails the trace: a
    strict trace raises at once, and any other notes the error and lets the code run on, untraced.

    `recipes` maps NumPy functions to equivalents written over simpler ones.
    """

    def __init__(self, recipes: Mapping[Any, Callable[..., Any]], strict: bool = True) -> None:
        self.graph = Graph()
        self.recipes, self.strict = recipes, strict
        self.checks: list[Node] = []  # booleans that compiled code must find true
        self.settings: set[Node] = set()
        self.pinned: set[Node] = set()  # nodes whose very numbers the graph depends on
        self.error: TraceError | None = None
        self.thread: int | None = threading.get_ident()
        self.disturbed = False  # another thread used a tracer, so the graph may have gaps

    def input(
        self, actual: Any, *, setting: bool = False, read_only: bool = False
    ) -> tuple[Tracer, Node]:
        """A tracer for an input, and the input's node. A scalar arrives widened to 8 bytes."""
        dtype = dtype_of(actual)
        arriving = dtype if type(actual) is np.ndarray else cell_dtype(dtype)
        node = self.graph.input(np.shape(actual), arriving)
        tracer = Tracer(self, actual, self.graph.cast(node, dtype))
        tracer.read_only = read_only
        if setting:
            self.settings.add(node)
        return tracer, node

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
            if self.strict:
                raise self.error

    def node(self, x: Any, dtype: np.dtype | None = None) -> Node:
        """The node for a tracer, or a constant for anything else."""
        if type(x) is Tracer and x.recorder is self:
            if x.owner is not None and x.version != x.owner.version:
                x.node, x.version = x.replay(x.owner.node), x.owner.version  # type: ignore[misc]
            node = x.node
            if node.dtype is dtype:
                return node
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
        actual = function(*[x.actual if type(x) is Tracer else actual_of(x) for x in operands])
        if not self.live:
            return self._elsewhere(actual, self.ufunc, function, ufunc, operands)
        if type(actual) is int and ufunc in (np.multiply, np.power, np.left_shift):
            self.untraced(operands, "arithmetic that may outgrow 64 bits")
            return actual
        if isinstance(actual, _NUMBERS):
            try:
                return self._result(elementwise, actual, ufunc, *operands)
            except (NoKernel, OverflowError):
                pass
        return self._call_back(function, operands, {}, actual)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a call of any other NumPy function."""
        if kwargs.get("out") is not None:
            return self._call_into(function, args, kwargs)
        name = getattr(function, "__name__", "")
        if function in _WRITERS or name == "at":
            self.fail(f"np.{name} writes into an array. Assign instead: `a[index] = ...`.")
        elif function in _SHAPED_BY_DATA or (function is np.where and len(args) == 1):
            args = self.untraced(args, f"np.{name}, whose result's shape depends on the numbers,")
            return function(*args, **actual_of(kwargs))
        if function in (arrays.gather, arrays.put, arrays.scatter_add):
            args = mapped(self._plain_slice, args)
        if function is arrays.opaque and self.live:
            actual = self._paused(function, actual_of(args), actual_of(kwargs))
        else:
            actual = function(*actual_of(args), **(kwargs and actual_of(kwargs)))
        if not self.live:
            return self._elsewhere(actual, self.call, function, args, kwargs)
        if function in _STATIC:
            return actual
        if function is arrays.holds:
            if actual:
                self._expect(args[0], True)
            else:
                self.close()  # an error follows, and its message may need the numbers
            return actual
        if function in TRANSLATIONS:
            try:
                return self._translated(function, args, kwargs, actual)
            except (NoKernel, TypeError):  # a TypeError is a keyword that the translation lacks
                pass
        elif function in self.recipes and (
            result := self._by_recipe(function, args, kwargs, actual)
        ):
            return result[0]
        return self._call_back(function, args, kwargs, actual)

    def _paused(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Run a user's function that will be called back. The tracers it captured act as plain."""
        thread, self.thread = self.thread, None
        try:
            return actual_of(function(*args, **kwargs))
        finally:
            self.thread = thread

    def _elsewhere(self, actual: Any, method: Any, *args: Any) -> Any:
        """The result of a call that came to a finished trace, but may involve a live one."""
        for tracer in tracers_in(args):
            if tracer.recorder.live:
                return getattr(tracer.recorder, method.__name__)(*args)
        return actual

    def _plain_slice(self, item: Any) -> Any:
        if type(item) is not slice:
            return item
        return slice(*self.untraced((item.start, item.stop, item.step), "use in a slice"))

    def _result(
        self, translate: Callable[..., Node], actual: Any, *args: Any, **kwargs: Any
    ) -> Tracer:
        if len(self.graph.nodes) > MAX_NODES:
            self.fail(
                f"the trace has passed its limit of {MAX_NODES:,} operations. Use tensors in "
                "place of Python loops, or compile one pass of the loop."
            )
        if dtype_of(actual) not in NATIVE_DTYPES:
            raise NoKernel
        if type(actual) is np.ndarray and not actual.size:
            return Tracer(self, actual, self.graph.constant(actual))
        return Tracer(self, actual, translate(self, actual, *args, **kwargs))

    def _translated(self, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
        translate, source = TRANSLATIONS[function], args[0]
        result = self._result(translate, actual, *args, **kwargs)
        is_view = type(source) is Tracer and type(actual) is np.ndarray and function is not np.where
        if is_view and np.may_share_memory(actual, source.actual):
            earlier, stand_in = source.replay, Tracer(self, source.actual, source.node)

            def replay(owners_node: Node) -> Node:
                stand_in.node = earlier(owners_node) if earlier else owners_node
                return translate(self, actual, stand_in, *args[1:], **kwargs)

            result.owner = source if source.owner is None else source.owner
            result.replay, result.version = replay, result.owner.version
        return result

    def _by_recipe(self, function: Any, args: Any, kwargs: Any, actual: Any) -> tuple[Any] | None:
        """The recipe's result, if it takes these arguments and gives NumPy's shapes and dtypes."""
        try:
            result = self.recipes[function](*args, **kwargs)
        except (TypeError, ValueError, OverflowError, NotImplementedError):
            return None
        return (result,) if mapped(_form, actual_of(result)) == mapped(_form, actual) else None

    def _call_back(self, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
        """Record that compiled code is to call the function itself, once for each result."""
        tracers = [tracer for tracer in tracers_in((args, kwargs)) if tracer.recorder is self]
        nodes = tuple(
            tracer.node if tracer.owner is None else self.node(tracer) for tracer in tracers
        )
        template = mapped(
            lambda x: _Hole(type(x.actual)) if _is_in(x, self) else _kept(x), (args, kwargs)
        )
        count = 0

        def traced(part: Any) -> Any:
            nonlocal count
            count += 1
            if not isinstance(part, _NUMBERS) or dtype_of(part).kind not in "biufc":
                self.untraced(tuple(tracers), f"{function.__name__}, which gives no array,")
                return part
            callback = _Callback(function, template, count - 1)
            node = self.graph.add("call", nodes, np.shape(part), dtype_of(part), callback)
            result = Tracer(self, part, node)
            for tracer in tracers:  # a view that we cannot follow must never see a write
                if np.may_share_memory(part, tracer.actual):
                    result.read_only = (
                        tracer if tracer.owner is None else tracer.owner
                    ).read_only = True
            return result

        return mapped(traced, actual)

    def _call_into(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        options = dict(kwargs)
        out = options.pop("out")
        target = out[0] if type(out) is tuple else out
        if type(target) is not Tracer or "where" in options:
            self.fail(
                "a traced result is written into a plain array. Write `a = a + x` for `a += x`, "
                "or start from np.zeros_like of a traced array."
            )
        if not self.live:
            function(*actual_of(args), **actual_of(kwargs))
            return target
        result = function(*args, **options)
        self.write(target, result)
        return target

    def write(self, target: Tracer, contents: Any) -> None:
        """Replace a tracer's entries, in such a way that its views and its owner follow."""
        owner = target if target.owner is None else target.owner
        if self.live and owner.read_only:
            self.fail("an array that came from outside is changed in place. Work on a .copy().")
        node = self.live and self.graph.broadcast(self.node(contents, target.dtype), target.shape)
        if node and target.replay is not None:
            blank = self.graph.add("empty", (), owner.shape, owner.dtype)
            seen = target.replay(blank)
            if seen.base is not blank:
                self.fail("a write through this view cannot be followed. Index the array itself.")
            node = self.graph.place(owner.node, seen.window, node, "set")
        np.copyto(target.actual, actual_of(contents))
        if node:
            owner.node = node
            owner.version += 1

    def branch(self, condition: Any) -> bool:
        """The truth of a tracer. For one made from settings, compiled code checks it each time."""
        truth = bool(actual_of(condition))
        if self.live and self._from_settings(self.node(condition), set(), "`if` or `bool()`"):
            self._expect(condition, truth)
        return truth

    def _expect(self, condition: Any, truth: bool) -> None:
        node = self.node(condition, BOOL)
        if node.size:
            self.checks.append(node if truth else self.graph.map("invert", node))

    def untraced(self, x: Any, how: str) -> Any:
        """The real numbers of some tracers, for a use that the trace cannot follow."""
        for tracer in tracers_in(x):
            if self.live and tracer.recorder is self:
                self._from_settings(self.node(tracer), self.pinned, how)
        return actual_of(x)

    def _from_settings(self, node: Node, seen: set[Node], how: str) -> bool:
        pending = [node]
        while pending:
            node = pending.pop()
            if node.op == "input" and node not in self.settings:
                self.fail(
                    f"{how} needs the numbers in traced data, which differ from call to call. "
                    "Choose with mg.where(condition, a, b), pass arrays in as arguments, and "
                    "return what you want to look at."
                )
                return False
            if node not in seen:
                seen.add(node)
                pending += node.args
        return True


class _Hole:
    """Marks where a traced argument goes."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class _Callback:
    """One result of a call, as a function of the call's traced arguments."""

    def __init__(self, function: Any, template: Any, position: int) -> None:
        self.function, self.template, self.position = function, template, position

    def __call__(self, *arrays: np.ndarray) -> Any:
        given = iter(arrays)

        def filled(x: Any) -> Any:
            if type(x) is not _Hole:
                return x
            return next(given).copy() if x.kind is np.ndarray else x.kind(next(given))

        args, kwargs = mapped(filled, self.template)
        return leaves(self.function(*args, **kwargs))[self.position]


def actual_of(x: Any) -> Any:
    """The same, with each tracer's real value in its place."""
    kind = type(x)
    if kind is tuple or kind is list:
        return kind([item.actual if type(item) is Tracer else actual_of(item) for item in x])
    return x.actual if kind is Tracer else mapped(actual_of, x) if kind is dict else x


def tracers_in(x: Any) -> list[Tracer]:
    return [item for item in leaves(x) if type(item) is Tracer]


def _is_in(x: Any, trace: Trace) -> bool:
    return type(x) is Tracer and x.recorder is trace


def _kept(x: Any) -> Any:
    x = actual_of(x)
    return x.copy() if isinstance(x, np.ndarray) else x


def _form(actual: Any) -> Any:
    return (np.shape(actual), dtype_of(actual)) if isinstance(actual, _NUMBERS) else actual
