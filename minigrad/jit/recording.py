"""A call that no entry can make. It is traced on a copy, and then made on the real program.

The user gets that real call's result and effects. The trace is kept only if it foretold them.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from .. import random
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..core.frames import quoted, users_line, users_site
from ..core.loops import Loop, loop_trace
from ..core.modes import switched
from ..engine.graph import tick
from ..ops.registry import COMPOSITES
from . import hints, trust
from .answers import Answers
from .building import entry_for
from .copying.introspection import may_read
from .entry import Entry
from .forecast import Forecast, Path, noting, parting
from .guards import ABSENT, Place
from .records import fresh
from .run import INNER_GRADS, Run
from .sandbox import Attempt, written

MAX_TRACES = 20  # for one call
# Marks among the places that vary, which an earlier call leaves for a later one.
CAREFUL, UNROLL = "the way that it goes", "the steps of its loops"
_TOLD_APART = (
    "this goes another way when it is traced, since it tells a tracer or a copy from what that "
    "stands for. Test with isinstance() or np.ndim(), or decide outside the function."
)
_NOT_ALIKE = (
    "its body does not do the same when it is traced just once. Let it depend on its arguments "
    "alone, and keep whatever it changes in the carry."
)
_NOT_FORETOLD = (
    "{} came out otherwise than when it was traced. It may depend on where an object lies in "
    "memory, or on what a primitive or another thread changes. Pass that in as an argument."
)


class Recording:
    """`trace` changes nothing, and may raise `TraceError`. Then `call` makes the real call."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        varying: set[str],
        answers: Answers,
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        inner = inspect.unwrap(function) if inspect.isroutine(function) else None
        code = None if trust.is_pure(inner) else getattr(inner, "__code__", None)
        site = (code.co_filename, code.co_firstlineno) if code else users_site()
        root = Place("", getattr(inner, "__name__", type(function).__name__), site)
        self.attempt = Attempt(root, varying, answers)
        self.runs: list[Run] = []  # the latest, until it is freed
        self.count, self.path = 0, Path()
        self.entry: Entry | None = None
        self.notes: list[str] = []  # for `explain`
        self.failure = ""  # why there is no entry, if another trace would probably do no better
        self.is_in_doubt = False  # the next trace will look more closely
        self.is_counted = True  # it was recorded to its end

    def close(self) -> None:
        while self.runs:
            self.runs.pop().close()

    def trace(self, is_first_call: bool, reuses_values: bool, jit: Any) -> None:
        """`reuses_values` lets native code overwrite Values' arrays. `jit` is for `linking`."""
        attempt = self.attempt
        attempt.is_first_call = is_first_call
        try:
            run = self._traced()
        except TraceError as refusal:
            last = self.runs[-1]
            if Tracer not in last.box.kept or last.trace.is_too_long:
                raise
            attempt.numbers_vary = False  # the code that fails may work on constants
            try:
                run = self._traced()
            except TraceError:
                raise refusal from None
            if any(x.owner is None and type(x.real) in trust.NUMBERS for x, _ in run.assigned):
                self.failure = str(refusal)  # those constants would be others at the next call
        trace = run.trace
        self.is_counted = trace.live or bool(run.error) or not is_first_call
        if trace.live and not (run.error or self.failure):
            entry = entry_for(run, reuses_values, jit)
            hints.suggest_scan(trace, attempt)
            self.failure = trace.obstacle
            # An optimizer's first step makes its state, so no later step will be like this one.
            self.entry = None if self.failure or trace.disturbed or run.changes.grown else entry
        trace.close()

    def _traced(self) -> Run:
        """A trace that was not refused. It may have raised, as the real call will or will not."""
        self.close()
        run, attempt, self.path = Run(self.attempt), self.attempt, Path()
        self.runs.append(run)
        self.count += 1
        is_careful = CAREFUL in attempt.varying
        with noting(self.path, run.box.codes) if is_careful else contextlib.nullcontext():
            run.call(self.function, self.args, self.kwargs)
        attempt.is_first_call = False
        if self._widen(run) and self.count < MAX_TRACES:
            return self._traced()
        if run.trace.has_loops and not run.is_refused:
            if type(run.error) is FloatingPointError and not attempt.masks_loops:
                attempt.masks_loops = True  # which may keep a NaN out
                return self._traced()
            is_untraceable = isinstance(run.error, TypeError)
            if is_untraceable or UNROLL in attempt.varying:
                return self._unrolled(run, is_needed=is_untraceable)
        if run.is_refused and not self._may_set_up(run):
            raise run.error  # type: ignore[misc]
        return run

    def _unrolled(self, whole: Run, is_needed: bool) -> Run:
        """Trace again, with each step of each loop written out."""
        attempt = self.attempt
        reason = f"{whole.error}{users_line(whole.error)}" if whole.error else _NOT_ALIKE
        attempt.unrolls = reason
        try:
            run = self._traced()
        except TraceError as error:
            problem = f"a loop cannot be compiled whole: {reason}\nNor can it be unrolled: {error}"
            if is_needed:
                raise TraceError(problem) from None
            attempt.varying.discard(UNROLL)
            self.failure, run = problem, self.runs[-1]
        else:
            self.notes.append(f"its loops are unrolled: {reason}")
        return run

    def _widen(self, run: Run) -> bool:
        """Note what should be an input, and say whether tracing again at once will do better.

        Only as a tracer can an array take a traced index, as in `labels[rows]`, or be written to.
        """
        box, trace, varying = run.box, run.trace, self.attempt.varying
        count = len(varying)
        captured = [slot for slot in box.arrays if slot.target and trust.is_array(slot.real)]
        # The function may have caught the error from writing to a constant.
        can_improve = bool(run.error) or box.may_catch("ValueError")
        for slot in captured:
            if type(slot.given) is not Tracer and (can_improve or trace.pinned):
                varying.add(slot.place.source)
        for slot in [*captured, *(slot for slot in box.slots if slot.owner is not None)]:
            if type(slot.given) is Tracer and owner_of(slot.given) is trace.unwritable:
                varying.add(written(slot.place))
        marks = {slot.place.source for slot, _ in run.assigned if slot.is_carried}
        if run.inner_grads.has_dropped and may_read(box, "grad"):
            marks.add(INNER_GRADS)
        if box.may_catch("AttributeError", "TypeError"):  # it may ask a tracer what a number lacks
            marks.add(CAREFUL)
        can_improve = (can_improve and len(varying) > count) or not marks <= varying
        varying.update(marks, (slot.place.source for slot, _ in run.assigned if slot.owner is None))
        return can_improve and not trace.is_too_long

    def _may_set_up(self, run: Run) -> bool:
        """A first step may write into np.zeros, which later steps will find as their state."""
        box = run.box
        if box.error or not run.trace.wrote_into_plain:
            return False
        for _, real, copy, keys in box.growing:
            owner = box.states.get(id(real), (None,))[0]
            if not keys and (copy if owner is None else not trust.is_pure(type(owner))):
                return True
        empty = (x for x in box.slots if x.owner is None and (x.real is None or x.real is ABSENT))
        return any(slot.now() is not slot.given for slot in empty)

    def call(self) -> Any:
        """The real call. It leaves `entry` set only if all went as the trace foretold."""
        run, varying = self.runs[-1], self.attempt.varying
        trace, error, nodes, is_careful = run.trace, run.error, run.nodes, CAREFUL in varying
        has_loops, codes, path = trace.has_loops, set(run.box.codes), Path()
        is_native = trace.has_long_loops and not (error or trace.has_type_tests)
        loops = NativeLoops(trace.masks_loops) if is_native else None
        forecast = self.entry and Forecast(run, self.args, self.kwargs, is_careful or has_loops)
        undo, is_new = run.undo(), id(run.value) not in run.box.originals
        del run, trace
        self.close()  # its numbers may be as large as all the program's state

        put_back, first = undo.prepare(self.args, self.kwargs), tick()
        with noting(path, codes) if is_careful else contextlib.nullcontext():
            result = self._really(put_back, loops)
        if error:
            self._note_false_alarm(error, has_loops)
        elif forecast:
            mistake = forecast.first_mistake(result)
            if not (mistake or is_careful or has_loops) and tick() - first > nodes:
                mistake = "its graph"  # though the numbers agree, as they may while they are zeros
            self._judge(mistake, parting(self.path, path, not has_loops), has_loops and not loops)
        if self.entry:
            self.entry.undo = undo
        return fresh(result) if is_new else result

    def _really(self, put_back: Callable[[], None], loops: "NativeLoops | None") -> Any:
        """A long loop would take Python too long, so its real body is compiled by itself."""
        stream = random.stream.get()
        words = stream.words.copy()
        try:
            with self.attempt.answers.attempt(None), switched(loop_trace, loops):
                return self.function(*self.args, **self.kwargs)
        except BaseException as error:
            self.entry = None
            put_back()
            if loops is None or not isinstance(error, Exception):
                raise
        stream.words = words
        return self._really(put_back, None)  # for the error that Python's own loop gives

    def _note_false_alarm(self, error: Exception, has_loops: bool) -> None:
        """The trace raised, and the real call did not."""
        if self.failure or isinstance(error, TraceError):  # as when it sets up its state
            return
        if not has_loops:
            problem = f"on a copy of its state it raised {error!r}. Wrap that call in mg.primitive."
            self.failure = problem + users_line(error)
        elif type(error) is not FloatingPointError:  # which comes of these numbers alone
            self.attempt.varying.add(UNROLL)

    def _judge(self, mistake: str, parted: Any, may_unroll: bool) -> None:
        if not (mistake or parted):
            return
        root, varying, self.entry = self.attempt.root, self.attempt.varying, None
        assert root.site
        name = mistake if mistake.startswith(("the ", "its ")) else f"`{mistake}`"
        self.failure = _NOT_FORETOLD.format(name) + quoted(*root.site)
        if parted:
            self.failure = _TOLD_APART + quoted(*parted)
        mark = UNROLL if may_unroll else CAREFUL
        self.is_in_doubt = mark not in varying
        varying.add(mark)


class NativeLoops:
    """Takes the loops of a real call, and runs each in a program of its own."""

    namespaces = None  # the trace has already looked for changes that a body makes

    def __init__(self, masks_loops: bool) -> None:
        self.masks_loops = masks_loops

    def loop(self, loop: Loop, operands: list[Any]) -> list[Any]:
        trace = Trace(COMPOSITES)
        trace.masks_loops = self.masks_loops
        with contextlib.closing(trace), switched(loop_trace, trace):
            return actual_of(trace.loop(loop, [trace.input(x)[0] for x in operands]))
