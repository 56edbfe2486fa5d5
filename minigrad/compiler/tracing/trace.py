"""A trace: runs each NumPy call for actual, and records how to repeat it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core import overridables, reading
from ...core.frames import users_line
from ...core.loops import Loop
from ...core.standin import OF_THE_FORM
from ...core.trees import leaves, mapped, rebuilt
from ..ir import NATIVE_DTYPES, Expr
from . import algebra, callbacks, edges, indexing, pairs, scans, views
from .errors import NoKernel
from .tracer import (
    Recorder,
    Tracer,
    actual_of,
    dtype_of,
    is_inside,
    is_numeric,
    tracers_in,
    unwritable,
)
from .translate import TRANSLATIONS, Translation, elementwise

MAX_NODES = 4_000_000

_STATIC = OF_THE_FORM | {np.can_cast}
_SHAPED_BY_DATA = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.compress, np.extract}
_TAKE_A_SHAPE = {np.reshape, np.broadcast_to, np.zeros_like, np.ones_like, np.empty_like}
_WRITERS = {np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis}
_DIVIDE_INTEGERS = "floor_divide", "remainder", "call"
_ADDING = "Write `a = a + x` for `a += x`, or start from np.zeros_like of a traced array."
_ADD_AT = ", or use np.add.at on np.zeros_like of a traced array, whose dtype holds what is added"
_UNSHARING = "Write `a[i] = a[i] + x` for `a[i] += x`, and take a row as `a[i].copy()`."
_CAPTURED = "a primitive or a callback that captures it", "Pass it as an argument."


class Trace(Recorder):
    """Takes the calls that tracers are given. `recipes` has NumPy functions over simpler ones."""

    def __init__(self, recipes: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.recipes = recipes
        self._is_inside_a_call = False  # where a user's function may find tracers for itself
        self.has_loops = False  # one was taken whole, or that was tried
        self.has_type_tests = False  # a body asked for a type, which only a sandbox answers right
        self.obstacle = ""  # why compiled code could not do as the plain function does
        self._reporting = edges.reporting()
        self.loop_error: Exception | None = None  # why a loop could not be taken whole
        self.namespaces: list[dict[str, Any]] = []  # the globals that the traced code can reach
        self.needs_no_aliases = False  # a transform's function wrote to its copy of an argument
        self.wrote_into_plain = False  # that failed it, and another trace might not fail

    write = views.write

    def input(self, actual: Any, setting: bool = False) -> tuple[Tracer, Expr]:
        """A tracer for an input, and the input's node."""
        node = self.graph.input(np.shape(actual), dtype_of(actual))
        if setting:
            self.settings.add(node)
        return Tracer(self, actual, node), node

    def writable(self, array: np.ndarray) -> Any:
        """A tracer for a constant array, into which traced numbers can be written."""
        return Tracer(self, array, self.node(array)) if self.live else array

    def ufunc(self, function: Any, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
        """Record an elementwise call. `function` is the ufunc, or its operator."""
        if ufunc.signature or ufunc.nout > 1 or ufunc in self.recipes:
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
            return self._call_back(function, operands, {}, actual, ufunc)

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
            if function in self.recipes and len(args) > 1 and type(args[0]) is Tracer:
                if np.can_cast(dtype_of(reading.as_array(args[-1])), args[0].dtype, "same_kind"):
                    return self.recipes[function](*args, **kwargs)
            remedy = "Assign instead: `a[index] = ...`" + _ADD_AT * (name == "at")
            self.fail(f"`{name}` writes into an array. {remedy}.")
        elif function in _SHAPED_BY_DATA or (function is np.where and len(args) == 1):
            args = self.untraced(args, f"np.{name}, whose result's shape depends on the numbers,")
            return function(*args, **actual_of(kwargs))
        elif (
            function is overridables.put
            and self.live
            and (new := indexing.masked(*args)) is not None
        ):
            return new
        elif function is overridables.gather or function is overridables.put:
            args = (args[0], indexing.fixed(self, args[1]), *args[2:])
        elif function is overridables.scatter_add:
            args = (args[0], [indexing.fixed(self, index) for index in args[1]], *args[2:])
        actual = self._run(function, args, kwargs)
        if not self.live:
            return self._elsewhere(actual, self.call, function, args, kwargs)
        if function in _STATIC:
            return actual
        if self._is_inside_a_call:
            self.untraced((args, kwargs), *_CAPTURED)
            return actual
        if in_c_order := views.in_c_order(self, function, args, kwargs):
            return views.shared_alike(self.call(*in_c_order), actual, tracers_in(args))
        if function is overridables.holds:
            if actual := actual or is_inside.get():  # where the numbers are only examples
                self.expect(args[0])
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

    def _plain_operand(self, x: Any, result: type) -> Any:
        if type(x) is not Tracer:
            return x
        how = f"an operator that gives a {result.__name__}"
        if result is complex:  # Python's own, which raises where NumPy's does not
            return self.untraced(x, how, "Write `x * 1j` for `1j * x`, or np.complex128(1j).")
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
        if function is overridables.opaque:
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
        if self.is_too_long:
            self.fail(
                f"the trace has passed its limit of {MAX_NODES:,} operations. Write a Python "
                "loop as mg.scan, use tensors in its place, or compile one pass of it."
            )

    def _result(self, translate: Translation, actual: Any, *args: Any, **kwargs: Any) -> Tracer:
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
            how = "a write to an array with a view at a traced index"
            rest = self.untraced(args[1:], how, _UNSHARING)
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
        sources, both = tracers_in((args, kwargs)), zip(leaves(result), leaves(actual))
        return rebuilt(actual, [views.shared_alike(x, numpys, sources) for x, numpys in both])

    def _call_back(
        self, function: Any, args: Any, kwargs: Any, actual: Any, ufunc: Any = None
    ) -> Any:
        self._check_size()
        if (found := pairs.by_parts(self, ufunc or function, args, kwargs, actual)) is not None:
            return self._checked(found)
        return mapped(self._checked, callbacks.record(self, function, args, kwargs, actual))

    def _checked(self, result: Any) -> Any:
        """Where the function has asked NumPy to raise, a NaN or an infinity is left to Python."""
        now = edges.reporting() - self._reporting
        if not now or type(result) is not Tracer:
            return result
        if result.dtype.kind != "f" and result.node.name not in _DIVIDE_INTEGERS:
            return result
        if "under" in now or result.dtype.kind != "f" or not np.isfinite(result.actual).all():
            self.obstacle = self.obstacle or edges.CANNOT_REPORT + users_line()
        else:
            self.checks.append(self.graph.map("isfinite", result.node))
        return result

    def _call_into(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        options = dict(kwargs)
        out = options.pop("out")
        target = out[0] if type(out) is tuple else out
        if type(target) is not Tracer:
            self.wrote_into_plain = True
            self.untraced((args, kwargs), "a write into a plain array", _ADDING)
            self.wrote_into_plain = False
        elif "where" in options:
            self.fail("`where=` with `out=` cannot be followed. Use np.where(condition, a, b).")
        if type(target) is Tracer and self.live:
            self.write(target, function(*args, **options))
        else:
            function(*actual_of(args), **actual_of(kwargs))
        return target


def _form(actual: Any) -> Any:
    return (np.shape(actual), dtype_of(actual)) if is_numeric(actual) else actual
