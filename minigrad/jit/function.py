"""`jit`: runs compiled code while its guards hold, and traces again when they do not."""

import collections
import functools
import gc
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.support import lock, why_not_native
from ..compiler.tracing.errors import TraceError
from ..core.modes import plain_only, switched
from ..core.standin import StandIn
from .budget import FREE_SHAPES, Budget, shapes_in
from .call import Call, Miss

if TYPE_CHECKING:
    from .variant import Variant

MAX_VARIANTS = 64
# Past this many variants, older ones are kept only while their programs need little memory.
FEW_VARIANTS, MAX_BYTES = 16, 2**28
# A setting of `plain_only` under which the pieces in `eager.py` turn native, as with no `jit`.
BAR_PIECES: Any = object()


def jit(function: Callable[..., Any]) -> "Compiled":
    """Compile a function of arrays and Values, with any backward pass and optimizer step in it.

    A call gives what the plain function would give, or raises `TraceError`. Native code is made
    once a call is like an earlier one.

    >>> w = Value(0.0)
    >>> @mg.jit
    ... def step(target):
    ...     ((w - target) ** 2).backward()
    ...     w.data -= 0.25 * w.grad
    ...     w.grad = None
    >>> for _ in range(3):
    ...     step(8.0)
    >>> w.data, step.traces, step.compiles
    (7.0, 1, 1)
    """
    if not callable(function):
        raise TypeError(f"jit needs a function, not a {type(function).__name__}")
    return Compiled(function)


def disable_jit() -> AbstractContextManager[None]:
    """Run plain Python for `jit` and `fit` in a block. MINIGRAD_JIT=0 does so for a whole run.

    >>> with mg.disable_jit():
    ...     mg.jit(print)("not compiled")
    not compiled
    """
    return switched(plain_only, True)


def is_disabled() -> bool:
    return plain_only.get() or os.environ.get("MINIGRAD_JIT") == "0"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A trace makes many objects and no cycles, and looking for some would double its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Compiled:
    """What `jit` returns. `traces` and `compiles` count how often it has done each.

    `fit` and eager code make ones that are not `strict`, which run plainly where `jit` would raise.
    """

    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], strict: bool = True, amid_eager: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.traces = self.compiles = 0
        self.refusal: TraceError | None = None  # unless strict, kept here in place of being raised
        self.failure = ""  # why the last trace was of no use, though the call was made
        self._strict, self._calls_missed = strict, 0
        self.expects_loops = False  # if so, even one plain call may take longer than a trace
        # Amid eager code a graph still holds each Value's array, so none may be overwritten. And
        # threads would only move the data away from the core that NumPy goes on with.
        self._amid_eager = amid_eager
        self._variants: list[Variant] = []  # most recently used first
        self._enter: Any = None  # a short cut into the first, unless that calls primitives
        self._varying: set[str] = set()  # see `Attempt`
        self._reasons: collections.deque[str] = collections.deque(maxlen=50)
        self._budget = Budget()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        enter = self._enter
        result = enter(args, kwargs) if enter else Miss.GUARD
        if type(result) is Miss:
            return self._search(Call(args, kwargs), None, enter, result)
        return result

    def repeat(self, log: np.ndarray, *args: Any) -> tuple[int, bool]:
        """Call a function that gives a number and a stop flag, up to the length of `log`.

        The numbers go to `log`. Gives how many calls were made, at least one, and the last flag.
        """
        return self._search(Call(args, {}), log)

    def obstacle(self, *args: Any) -> str:
        """Why a call could not be compiled, or "" if it could. It changes nothing."""
        if reason := why_not_native():
            return reason
        with closing(self._recording(Call(args, {}))) as recording, _collector_paused():
            try:
                recording.trace()
            except TraceError as error:
                return str(error)
            return recording.failure or recording.false_alarm

    def _search(self, call: Call, log: Any, tried: Any = None, miss: Any = None) -> Any:
        """Make a call by some variant, or else by Python. The one `tried` has given that `miss`."""
        args, kwargs, result = call.args, call.kwargs, None
        for variant in () if self.refusal or plain_only.get() else self._likely(args, kwargs):
            given = args, kwargs, log if variant.repeats or log is None else log[:1]
            is_tried = variant.enter is tried
            result = miss if is_tried else call.attempt(variant.monitor, variant.enter, *given)
            is_due = result is Miss.NOT_READY and variant.guards.hold(args, kwargs)
            is_new = is_due and self._strict and not variant.program
            if is_new and self._earned().holds_back(variant.shapes):
                result = Miss.BUSY  # so that it runs plainly
            elif is_due and self._ready(variant):
                result = call.attempt(variant.monitor, variant.run, *given)
            if type(result) is not Miss:
                if self._variants[:1] != [variant]:
                    self._variants = [variant, *[x for x in self._variants if x is not variant]]
                self._enter = None if variant.monitor else variant.enter
                return result
            if result is Miss.BUSY or call.refusal:  # busy means that another thread is in it
                break
        levels = [x.level for x in (*args, *kwargs.values()) if isinstance(x, StandIn)]
        if call.refusal:
            self._refuse(call.refusal)
        if self.refusal or is_disabled() or max(levels, default=0) > 1:  # as under a transform
            with switched(plain_only, True):
                result = call.finish(self.__wrapped__)
        elif result is not Miss.BUSY and self._should_trace(call):
            result = self._record(call)
        else:
            result = self._plain(call)
        if log is None:
            return result
        log[0], stop = result
        return 1, stop

    def _likely(self, args: Any, kwargs: Any) -> "list[Variant]":
        """The variants worth trying. One for other shapes may do, if it never read those arrays."""
        variants = self._variants
        if len(variants) <= FREE_SHAPES:
            return variants
        shapes = shapes_in((args, kwargs))
        variants = [x for x in variants if x.shapes == shapes] or variants[:FREE_SHAPES]
        if self._budget.plain_calls_left:  # which should not pay for a long search
            variants = [x for i, x in enumerate(variants) if x.program or i < FREE_SHAPES]
        return variants

    def _should_trace(self, call: Call) -> bool:
        self._calls_missed += 1
        # `fit` and eager code have decided for themselves which shapes are worth compiling.
        shapes = shapes_in((call.args, call.kwargs)) if self._strict else None
        if reason := self._earned().reason_to_wait(shapes):
            self._note(f"some calls run plainly: {reason}")
            return False
        # They want no early error either, and a first call is seldom like the next.
        is_due = self._strict or self.expects_loops or self._calls_missed > 1
        return is_due and (not sys.is_finalizing() or self._can_compile())  # for a trace's imports

    def _earned(self) -> Budget:
        """The budget, once it has been told of the latest native calls."""
        self._budget.earn(sum(x.program.take_passes() for x in self._variants if x.program))
        return self._budget

    def _can_compile(self) -> bool:
        if reason := why_not_native():
            self.refusal = TraceError(reason)  # never raised, since the function is not at fault
            self._note(reason)
        return not reason

    def _note(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)

    def _plain(self, call: Call) -> Any:
        """A call with no trace. If it raises, what the latest traces changed is put back."""
        undos = {x.undo.targets: x.undo for x in self._variants[:FREE_SHAPES] if x.undo.targets}
        with switched(plain_only, BAR_PIECES if self._strict else True):
            return call.finish(self.__wrapped__, *undos.values())

    def _ready(self, variant: "Variant") -> bool:
        """Compile a variant, unless that has been done or cannot be."""
        with lock, _collector_paused():
            is_wanted = not variant.program and variant in self._variants and not is_disabled()
            if is_wanted and self._can_compile():
                self._return_free_memory()  # the traced calls'
                try:
                    variant.compile(threaded=not self._amid_eager)
                    self.compiles += 1
                except BaseException as error:  # the passes may have begun to rewrite its graph
                    self._variants = [other for other in self._variants if other is not variant]
                    if self._strict or not isinstance(error, Exception):
                        raise
                    self._refuse(TraceError(f"compiling failed with {error!r}"))
                self._return_free_memory()  # LLVM's
        return bool(variant.program) and not self.refusal

    def _return_free_memory(self) -> None:
        """glibc would keep it, in pieces that eager code can use again and compiled code cannot."""
        import ctypes

        if not self._amid_eager and hasattr(ctypes.pythonapi, "malloc_trim"):
            ctypes.pythonapi.malloc_trim(ctypes.c_size_t(0))

    def _record(self, call: Call) -> Any:
        """Trace the call, and then make it. What fails the nearest variant becomes an input."""
        likely = self._likely(call.args, call.kwargs)
        failures = (list(x.guards.failing(call.args, call.kwargs)) for x in likely)
        failing = min(failures, key=len, default=None)
        self._varying.update(guard.place.source for guard in failing or ())
        shapes = shapes_in((call.args, call.kwargs))
        with closing(self._recording(call)) as recording:
            try:
                with _collector_paused():
                    recording.trace()
            except TraceError as error:
                if self._can_compile():
                    self._refuse(error)
                recording.close()
                return self._plain(call)
            self.traces += 1
            self._reasons.append(f"trace {self.traces}: {_reason(failing)}")
            if recording.attempt.unrolls and not recording.failure:
                self._reasons.append(f"its loops are unrolled: {recording.attempt.unrolls}")
            self._budget.count_trace()
            with switched(plain_only, True):
                result = recording.call()
        self.failure = "" if recording.is_in_doubt else recording.failure
        if variant := recording.variant:
            variant.shapes, nodes = shapes, variant.graph.nodes if self._strict else ()
            self._budget.set_price(nodes, trains=bool(variant.changed_values))
            self._variants = _worth_keeping([variant, *self._variants])
        elif self.failure:
            self._note(f"not compiled: {self.failure}")
            self._budget.count_failure()
            if not self._strict:
                self._refuse(TraceError(self.failure))
        elif recording.failure:
            self._note(f"trace {self.traces} was dropped: {recording.failure}")
        return result

    def _recording(self, call: Call) -> Any:
        from .recording import Recording  # which is slow to import, and few programs need

        for_backward = functools.partial(Compiled, strict=False, amid_eager=True)
        return Recording(self.__wrapped__, call, self._varying, self._amid_eager, for_backward)

    def _refuse(self, error: TraceError) -> None:
        if self._strict:
            self._budget = Budget()
            raise error
        self.refusal = error.with_traceback(None)

    def explain(self) -> str:
        """Why the function was traced, for each of its latest traces, and why it runs plainly."""
        return "\n".join(self._reasons)

    def kernels(self, llvm: bool = False) -> str:
        """The kernels that last ran, one a line, or their LLVM IR."""
        for variant in self._variants:
            if variant.program is not None:
                return variant.program.llvm_ir() if llvm else variant.program.describe()
        return "nothing is compiled yet: call the function again"

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the function is pickled. Native code is rebuilt where it is needed."""
        function = self.__wrapped__
        path = getattr(function, "__qualname__", "").split(".")
        module = sys.modules.get(getattr(function, "__module__", ""))
        if functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is self:
            function.__qualname__ += ".__wrapped__"  # as a decorator we took its name
        return jit, (function,)


def _worth_keeping(variants: "list[Variant]") -> "list[Variant]":
    sizes = itertools.accumulate(x.program.arena.size if x.program else 0 for x in variants)
    affordable = sum(size <= MAX_BYTES for size in sizes)
    return variants[: min(MAX_VARIANTS, max(FEW_VARIANTS, affordable))]


def _reason(failing: list[Any] | None) -> str:
    if not failing:
        return "nothing kept yet" if failing is None else "a check or a branch went otherwise"
    names = list(dict.fromkeys(guard.place.name for guard in failing))
    return f"changed: {', '.join(names[:4])}{' and more' * (len(names) > 4)}"
