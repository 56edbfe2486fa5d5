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
from ..core.modes import plain_only, switched
from ..core.standin import StandIn
from ..transforms.primitive import asker
from .answers import Answers
from .budget import FREE_SHAPES, Budget, shapes_in
from .miss import BUSY, CHECK_FAILED, MISS, Miss
from .records import fresh

if TYPE_CHECKING:
    from ..engine.value import Value
    from .entry import Entry
    from .guards import Guard
    from .recording import Recording

MAX_ENTRIES = 64
# Past this many entries, older ones are kept only while their programs need little memory.
FEW_ENTRIES, MAX_BYTES = 16, 2**28
# A setting of `plain_only` under which the pieces in `eager.py` turn native, as with no `jit`.
BAR_PIECES: Any = object()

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


def _is_transformed(args: Any, kwargs: Any) -> bool:
    """Whether a transform has put one of its stand-ins among the arguments."""
    return any([isinstance(x, StandIn) and x.level > 1 for x in (*args, *kwargs.values())])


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
        self.failure = ""  # why the last trace was of no use, though the call was made
        self._strict, self._calls_missed = strict, 0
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
        if type(result) is Miss:
            return self._look_further(args, kwargs, None, {enter: result})
        return result

    def repeat(self, log: np.ndarray, *args: Any) -> tuple[int, bool]:
        """Call a function that gives a number and a stop flag, up to the length of `log`.

        The numbers go to `log`. Gives how many calls were made, at least one, and the last flag.
        """
        enter = self._repeat
        result = enter(args, {}, log)
        if type(result) is Miss:
            return self._look_further(args, {}, log, {enter: result})
        return result

    def obstacle(self, *args: Any) -> str:
        """Why a call could not be compiled, or "" if it could. It changes nothing."""
        if reason := why_not_native():
            return reason
        with _collector_paused(), closing(self._recording(args, {}, Answers())) as recording:
            try:
                recording.trace(False, True, _for_backward)
            except TraceError as error:
                return str(error)
            raised = recording.runs[-1].error
        if raised and not isinstance(raised, TraceError):
            return f"on a copy of its state it raised {raised!r}"
        return recording.failure

    def _changed_values(self) -> "list[Value]":
        """The Values to which the calls traced so far give new numbers."""
        return [value for entry in self._entries for value in entry.changed_values]

    def _around(self, function: Callable[..., Any]) -> "Compiled":
        """One like it for another function, as a sandbox needs."""
        return Compiled(function)

    def _look_further(
        self, args: Any, kwargs: Any, log: np.ndarray | None, misses: dict[Any, Miss]
    ) -> Any:
        """`misses` has the answer of each entry that has been tried, by its `enter`."""
        if self.refusal or is_disabled() or _is_transformed(args, kwargs):
            with switched(plain_only, True):
                return _logged(self.__wrapped__(*args, **kwargs), log)
        (first,) = misses.values()
        answers = first.answers or Answers()
        token = asker.set(answers)
        try:
            likely = self._likely(args, kwargs)
            for entry in likely:
                if entry.enter not in misses and not answers.refusal:
                    result = entry.enter(args, kwargs, entry.room(log))
                    if type(result) is not Miss:
                        self._used(entry)
                        return result
                    misses[entry.enter] = result
            # Only an entry that is not compiled yet, or that wants other arrays, may still do.
            untried = [x for x in likely if misses.get(x.enter, MISS).status != CHECK_FAILED]
            return self._run_or_trace(untried, args, kwargs, log, answers)
        finally:
            asker.reset(token)

    def _likely(self, args: Any, kwargs: Any) -> "list[Entry]":
        """The entries worth trying. One for other shapes may do, if it never read those arrays."""
        entries = self._entries
        if len(entries) <= FREE_SHAPES:
            return entries
        shapes = shapes_in(args, kwargs)
        entries = [entry for entry in entries if entry.shapes == shapes] or entries[:FREE_SHAPES]
        if self._budget.is_waiting:  # so calls run plainly, and should not pay for a long search
            entries = [x for i, x in enumerate(entries) if x.program or i < FREE_SHAPES]
        return [entry for entry in entries if not entry.guards.fail_again(args, kwargs)]

    def _used(self, entry: "Entry") -> None:
        self._entries = [entry, *(other for other in self._entries if other is not entry)]
        self._enter = entry.enter
        self._repeat = entry.enter if entry.repeats else _always_misses

    def _run_or_trace(
        self, entries: "list[Entry]", args: Any, kwargs: Any, log: Any, answers: Answers
    ) -> Any:
        for entry in entries:
            guards = entry.guards
            if (
                answers.refusal
                or guards.fail_again(args, kwargs)
                or any(guards.failing(args, kwargs))
            ):
                continue
            with _lock, _collector_paused():
                if entry.program is None and entry in self._entries and self._can_compile():
                    self._compile(entry)
            result = MISS if self.refusal else entry.run(args, kwargs, entry.room(log))
            if type(result) is not Miss:
                self._used(entry)
                return result
            if self.refusal or result.status == BUSY:  # another thread is in it
                return _logged(self._plain(args, kwargs, answers), log)
        if answers.refusal:
            self._refuse(answers.refusal)
        elif self._should_trace(args, kwargs):
            return _logged(self._record(args, kwargs, answers), log)
        return _logged(self._plain(args, kwargs, answers), log)

    def _should_trace(self, args: Any, kwargs: Any) -> bool:
        self._calls_missed += 1
        self._budget.earn(sum(e.program.take_passes() for e in self._entries if e.program))
        # `fit` and eager code have decided for themselves which shapes are worth compiling.
        if reason := self._budget.reason_to_wait(shapes_in(args, kwargs) if self._strict else None):
            self._note(f"some calls run plainly: {reason}")
            return False
        # They want no early error either, and a first call is seldom like the next.
        is_early = self._calls_missed == 1 and not (self._strict or self.expects_loops)
        return self._can_compile() and not is_early

    def _can_compile(self) -> bool:
        if reason := why_not_native():
            self.refusal = TraceError(reason)  # never raised, since the function is not at fault
            self._note(reason)
        return not reason

    def _note(self, reason: str) -> None:
        if reason not in self._reasons:
            self._reasons.append(reason)

    def _plain(self, args: Any, kwargs: Any, answers: Answers) -> Any:
        """A call with no trace. If it raises, what the latest traces changed is put back."""
        undos = {x.undo.targets: x.undo for x in self._entries[:FREE_SHAPES] if x.changes_state}
        put_backs = [undo.prepare(args, kwargs) for undo in undos.values()]
        try:
            with switched(plain_only, BAR_PIECES if self._strict else True), answers.attempt(None):
                result = self.__wrapped__(*args, **kwargs)
        except BaseException:
            for put_back in put_backs:
                put_back()
            raise
        return fresh(result) if undos else result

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

    def _record(self, args: Any, kwargs: Any, answers: Answers) -> Any:
        """Trace the call, and then make it."""
        failures = (list(entry.guards.failing(args, kwargs)) for entry in self._entries)
        failing = min(failures, key=len, default=None)
        self._varying.update(guard.place.source for guard in failing or ())
        shapes = shapes_in(args, kwargs)
        with closing(self._recording(args, kwargs, answers)) as recording:
            try:
                with _collector_paused():
                    recording.trace(self._calls_missed == 1, not self._amid_eager, _for_backward)
            except TraceError as error:
                self._refuse(error)
            else:
                if recording.is_counted:
                    self._count_trace(failing)
                self._reasons += recording.notes
                with switched(plain_only, True):
                    result = recording.call()
                self._keep(recording, shapes)
                return result
        return self._plain(args, kwargs, answers)

    def _keep(self, recording: "Recording", shapes: Any) -> None:
        self.failure = "" if recording.is_in_doubt else recording.failure
        if recording.entry:
            recording.entry.seal(shapes)
            self._entries = _worth_keeping([recording.entry, *self._entries])
        elif recording.is_in_doubt:
            self._note(f"trace {self.traces} was dropped: {recording.failure}")
        elif recording.failure:
            self._note(f"not compiled: {recording.failure}")
            self._budget.count_failure()
            if not self._strict:
                self._refuse(TraceError(recording.failure))

    def _recording(self, args: Any, kwargs: Any, answers: Answers) -> "Recording":
        from .recording import Recording

        return Recording(self.__wrapped__, args, kwargs, self._varying, answers)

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
        """Why the function was traced, for each of its latest traces, and why it runs plainly."""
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


_for_backward = functools.partial(Compiled, strict=False, amid_eager=True)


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
