"""`jit`: runs compiled code while its guards hold, and traces again when they do not."""

import collections
import functools
import gc
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler import why_not_native
from ..compiler.tracing.errors import TraceError
from ..core.frames import users_line
from ..core.modes import plain_only, switched
from .budget import FREE_SHAPES, Budget, shapes_in
from .miss import MISS, Miss

if TYPE_CHECKING:
    from ..engine.value import Value
    from .entry import Entry
    from .guards import Guard
    from .recording import Recording

MAX_ENTRIES = 64
# Past this many entries, older ones are kept only while their programs need little memory.
FEW_ENTRIES, MAX_BYTES = 16, 2**28

# One compilation at a time. Traces need no lock, since each has a sandbox of its own.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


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


def _always_misses(args: Any, kwargs: Any, log: Any = None) -> Miss:
    return MISS


class Compiled:
    """What `jit` returns. `traces` and `compiles` count how often it has done each."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], strict: bool = True, amid_eager: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.traces = self.compiles = 0
        self.refusal: TraceError | None = None  # unless strict, kept here in place of being raised
        self._strict, self._is_new = strict, True
        self.expects_loops = False  # if so, even one plain call may take longer than a trace
        # Amid eager code a graph still holds each Value's array, so none may be overwritten. And
        # threads would only move the data away from the core that NumPy goes on with.
        self._amid_eager = amid_eager
        self._entries: list[Entry] = []  # most recently used first
        self._enter: Callable[..., Any] = _always_misses
        self._repeat: Callable[..., Any] = _always_misses
        self._varying: set[str] = set()
        self._reasons: collections.deque[str] = collections.deque(maxlen=50)
        self._budget = Budget()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        enter = self._enter
        result = enter(args, kwargs)
        return self._look_further(args, kwargs, None) if type(result) is Miss else result

    def repeat(self, log: np.ndarray, *args: Any) -> tuple[int, bool]:
        """Call a function that gives a number and a stop flag, up to the length of `log`.

        The numbers go to `log`. Gives how many calls were made, at least one, and the last flag.
        """
        result = self._repeat(args, {}, log)
        return self._look_further(args, {}, log) if type(result) is Miss else result

    def obstacle(self, *args: Any) -> str:
        """Why a call could not be compiled, or "" if it could. It changes nothing."""
        if reason := why_not_native():
            return reason
        with _collector_paused(), closing(self._recording(args, {})) as recording:
            try:
                run = recording.traced(False, True)
            except TraceError as error:
                return str(error)
        return f"on a copy of its state it raised {run.error!r}" if run and run.error else ""

    def _changed_values(self) -> "list[Value]":
        """The Values to which the calls traced so far give new numbers."""
        return [value for entry in self._entries for value in entry.changed_values]

    def _around(self, function: Callable[..., Any]) -> "Compiled":
        """One like it for another function, as a sandbox needs."""
        return Compiled(function)

    def _plain(self, args: Any, kwargs: Any) -> Any:
        with switched(plain_only, True):
            return self.__wrapped__(*args, **kwargs)

    def _look_further(self, args: Any, kwargs: Any, log: np.ndarray | None) -> Any:
        if not (self.refusal or is_disabled()):
            for entry in self._likely(args, kwargs):
                result = entry.enter(args, kwargs, entry.room(log))
                if type(result) is not Miss:
                    self._used(entry)
                    return result
            with _collector_paused():
                result = self._run_or_trace(args, kwargs, log)
            if type(result) is not Miss:
                return result
        return _logged(self._plain(args, kwargs), log)

    def _likely(self, args: Any, kwargs: Any) -> "list[Entry]":
        """The entries worth trying. One for other shapes may do, if it never read those arrays."""
        entries = self._entries
        if len(entries) <= FREE_SHAPES:
            return entries
        shapes = shapes_in(args, kwargs)
        return [entry for entry in entries if entry.shapes == shapes] or entries[:FREE_SHAPES]

    def _used(self, entry: "Entry") -> None:
        self._entries = [entry, *(other for other in self._entries if other is not entry)]
        self._enter = entry.enter
        self._repeat = entry.enter if entry.repeats else _always_misses

    def _run_or_trace(self, args: Any, kwargs: Any, log: np.ndarray | None) -> Any:
        if reason := why_not_native():
            self.refusal = TraceError(reason)  # never raised, since the function is not at fault
            self._reasons.append(reason)
            return MISS
        from ..compiler.native.runner import BUSY

        for entry in self._likely(args, kwargs):
            if any(entry.guards.failing(args, kwargs)):
                continue
            with _lock:
                if entry.program is None and entry in self._entries:
                    self._compile(entry)
            if self.refusal:
                return MISS
            result = entry.run(args, kwargs, entry.room(log))
            if type(result) is not Miss:
                self._used(entry)
                return result
            if result.status == BUSY:  # another thread is in it
                return _logged(self._record(args, kwargs, traced=False), log)
        self._budget.earn(sum(e.program.take_passes() for e in self._entries if e.program))
        # `fit` and eager code have decided for themselves which shapes are worth compiling.
        if not self._budget.allows_trace(shapes_in(args, kwargs) if self._strict else None):
            return _logged(self._record(args, kwargs, traced=False), log)

        failures = (list(entry.guards.failing(args, kwargs)) for entry in self._entries)
        failing = min(failures, key=len, default=None)
        self._varying.update(guard.place.source for guard in failing or ())
        return _logged(self._record(args, kwargs, traced=True, failing=failing), log)

    def _compile(self, entry: "Entry") -> None:
        self._return_free_memory()  # the traced calls'
        try:
            entry.compile(threaded=not self._amid_eager)
        except BaseException as error:  # the passes may have begun to rewrite its graph
            self._entries = [other for other in self._entries if other is not entry]
            if self._strict or not isinstance(error, Exception):
                raise
            return self._refuse(TraceError(f"compiling failed with {error!r}"))
        self._return_free_memory()  # LLVM's
        self.compiles += 1

    def _return_free_memory(self) -> None:
        """glibc would keep it, in pieces that eager code can use again and compiled code cannot."""
        import ctypes

        if not self._amid_eager and hasattr(ctypes.pythonapi, "malloc_trim"):
            ctypes.pythonapi.malloc_trim(ctypes.c_size_t(0))

    def _record(
        self, args: Any, kwargs: Any, traced: bool, failing: "list[Guard] | None" = None
    ) -> Any:
        """Make the call in a sandbox, so that it changes nothing unless it ends well."""
        is_first_call, self._is_new = self._is_new, False
        if not self._strict and ((is_first_call and not self.expects_loops) or not traced):
            return MISS  # `fit` and eager code see to that themselves, and want no early error
        if not traced and self._entries and not any(e.changes_state for e in self._entries):
            return MISS
        shapes = shapes_in(args, kwargs)
        with closing(self._recording(args, kwargs)) as recording:
            try:
                run = recording.traced(is_first_call, not self._amid_eager) if traced else None
                if run:
                    self._count_trace(failing)
                    self._reasons += recording.notes
                run = run or recording.plain()
            except TraceError as error:
                self._refuse(error)
                return MISS
            result = recording.commit(run)
        if run.error:  # which the real call did not raise
            self._reasons.append(f"not compiled: on a copy of its state it raised {run.error!r}")
            if not self._strict:
                self._refuse(TraceError(self._reasons[-1] + users_line(run.error)))
        if recording.entry:
            recording.entry.seal(shapes)
            self._entries = _worth_keeping([recording.entry, *self._entries])
        return result

    def _recording(self, args: Any, kwargs: Any) -> "Recording":
        from .recording import Recording

        backward = functools.partial(Compiled, strict=False, amid_eager=True)
        return Recording(self.__wrapped__, args, kwargs, self._varying, backward)

    def _refuse(self, error: TraceError) -> None:
        if self._strict:
            self._budget = Budget()
            raise error
        self.refusal = error.with_traceback(None)

    def _count_trace(self, failing: "list[Guard] | None") -> None:
        self.traces += 1
        self._reasons.append(f"trace {self.traces}: {_reason(failing)}")
        self._budget.count_trace()

    def explain(self) -> str:
        """Why the function was traced, for each of its latest traces."""
        return "\n".join(self._reasons)

    def kernels(self, llvm: bool = False) -> str:
        """The kernels that last ran, one a line, or their LLVM IR."""
        for entry in self._entries:
            if entry.program is not None:
                return entry.program.llvm_ir() if llvm else entry.program.describe()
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


def _worth_keeping(entries: "list[Entry]") -> "list[Entry]":
    sizes = itertools.accumulate(x.program.arena.size if x.program else 0 for x in entries)
    return entries[: min(MAX_ENTRIES, max(FEW_ENTRIES, sum(size <= MAX_BYTES for size in sizes)))]


def _reason(failing: "list[Guard] | None") -> str:
    if not failing:
        return "nothing kept yet" if failing is None else "a check or a branch went otherwise"
    names = list(dict.fromkeys(guard.place.name for guard in failing))
    return f"changed: {', '.join(names[:4])}{' and more' * (len(names) > 4)}"


def _logged(result: Any, log: np.ndarray | None) -> Any:
    if log is None or type(result) is Miss:
        return result
    log[0], stop = result
    return 1, stop
