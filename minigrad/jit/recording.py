"""A call that no variant can make. It is traced on a copy, and then made on the real program.

The user gets that real call's result and effects. The trace is kept only if it foretold them.
"""

import contextlib
import dataclasses
import inspect
import warnings
from typing import Any

from .. import random
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..core.frames import quoted, users_line, users_site
from ..core.loops import IS_NAN, Loop, Room, loop_trace, room
from ..core.modes import switched
from ..engine.graph import clock
from ..ops.registry import COMPOSITES
from . import changes, trust
from .call import Call
from .changes import Undo
from .forecast import Forecast, Path, noting, parting
from .guards import ABSENT, Place
from .run import Run, Tally
from .sandbox import Attempt, written
from .variant import Variant

MAX_TRACES = 20  # for one call
MANY_NODES, LONG_CHAIN = 30_000, 3_000  # a long chain of ops comes from a Python loop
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

    def __init__(self, function: Any, call: Call, varying: set[str], amid_eager: bool, jit: Any):
        """Unless `amid_eager`, native code may overwrite Values' arrays. `jit` is for `linking`."""
        self.function, self.amid_eager, self.jit = function, amid_eager, jit
        inner = inspect.unwrap(function) if inspect.isroutine(function) else None
        code = None if trust.is_pure(inner) else getattr(inner, "__code__", None)
        site = (code.co_filename, code.co_firstlineno) if code else users_site()
        root = Place("", getattr(inner, "__name__", type(function).__name__), site)
        self.attempt = Attempt(root, call, varying)
        self.run: Any = None  # the latest, until it is freed
        self.count, self.path = 0, Path()
        self.variant: Variant | None = None
        self.failure = ""  # why there is no variant, if another trace would probably do no better
        self.is_in_doubt = False  # the next trace will look more closely
        self.false_alarm = ""  # the failure, if the real call does not raise as the trace did

    def close(self) -> None:
        if self.run:
            self.run.close()
        self.run = None

    def trace(self) -> None:
        attempt, run = self.attempt, self._traced()
        trace, error = run.trace, run.error
        if error and not isinstance(error, TraceError):
            problem = f"on a copy of its state it raised {error!r}. Wrap that call in mg.primitive."
            self.false_alarm = problem + users_line(error)
        if trace.live and not (error or self.failure):
            variant = Variant(run, self.amid_eager, self.jit)
            if len(trace.graph.nodes) >= MANY_NODES:
                _suggest_scan(trace.graph.nodes, attempt)
            self.failure = trace.obstacle
            # An optimizer's first step makes its state, so no later step will be like this one.
            self.variant = None if self.failure or trace.disturbed or run.changes.grown else variant
        trace.close()

    def _traced(self) -> Run:
        """A trace that was not refused. It may have raised, as the real call will or will not."""
        self.close()
        self.run = run = Run(attempt := self.attempt)
        self.count, self.path = self.count + 1, Path()
        is_careful = CAREFUL in attempt.varying
        with noting(self.path, run.box.codes) if is_careful else contextlib.nullcontext():
            run.call(self.function)
        if self._widen(run) and self.count < MAX_TRACES:
            return self._traced()
        if isinstance(refusal := run.error, TraceError):
            if run.box.has_varying_numbers and not run.trace.is_too_long:
                attempt.numbers_vary = False  # the code that fails may work on constants
                run = self._traced()
                assigned = (slot for slot, _ in run.changes.assigned if slot.owner is None)
                if any(type(slot.real) in trust.NUMBERS for slot in assigned):
                    self.failure = str(refusal)  # those constants would be others at the next call
            elif not _may_set_up(run):
                raise refusal
        elif run.trace.has_loops:
            has_failed_a_check = type(run.error) is FloatingPointError
            if has_failed_a_check and attempt.room.is_short and str(run.error) != IS_NAN:
                attempt.room = Room(8 * attempt.room.steps)
                return self._traced()
            if has_failed_a_check and not attempt.masks_loops:
                attempt.masks_loops = True  # which may keep a NaN out
                return self._traced()
            is_untraceable = isinstance(run.error, TypeError)
            if is_untraceable or UNROLL in attempt.varying:
                return self._unrolled(run, is_needed=is_untraceable)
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
            self.failure, run = problem, self.run
        return run

    def _widen(self, run: Run) -> bool:
        """Note what should be an input, and say whether tracing again at once will do better.

        Only as a tracer can an array take a traced index, as in `labels[rows]`, or be written to.
        """
        box, trace, varying = run.box, run.trace, self.attempt.varying
        count = len(varying)
        varying.update(box.unwritten if run.error else ())  # it may have changed one
        captured = [slot for slot in box.arrays if slot.target and trust.is_array(slot.real)]
        # The function may have caught the error from writing to a constant.
        can_improve = bool(run.error) or box.may_catch("ValueError")
        for slot in captured:
            if type(slot.given) is not Tracer and (can_improve or trace.pinned):
                varying.add(slot.place.source)
        for slot in [*captured, *(slot for slot in box.slots if slot.owner is not None)]:
            if type(slot.given) is Tracer and owner_of(slot.given) is trace.unwritable:
                varying.add(written(slot.place))
        users = [slot for slot, _ in run.changes.assigned if slot.owner is None]
        marks = {x.place.source for x in users if type(x.given) in trust.NUMBERS}  # as a counter
        if box.may_catch("AttributeError", "TypeError"):  # it may ask a tracer what a number lacks
            marks.add(CAREFUL)
        can_improve = (can_improve and len(varying) > count) or not marks <= varying
        varying.update(marks, (slot.place.source for slot in users))
        return can_improve and not trace.is_too_long

    def call(self) -> Any:
        """The real call. It leaves `variant` set only if all went as the trace foretold."""
        run, varying = self.run, self.attempt.varying
        box, trace, nodes, is_careful = run.box, run.trace, run.nodes, CAREFUL in varying
        has_loops, codes, path = trace.has_loops, set(box.codes), Path()
        is_native = trace.has_long_loops and not (run.error or trace.has_type_tests)
        loops = NativeLoops(trace.masks_loops) if is_native else None
        forecast = self.variant and Forecast(run, is_careful or has_loops, not self.amid_eager)
        # Draws stay drawn, or a retry would repeat them.
        slots = (x for x in [*box.slots, *box.arrays] if x is not run.words)
        grown = [x.real for x in box.growing if x.has_grown()]
        undo = Undo(box.guards, [slot for slot in slots if changes.is_changed(box, slot)], grown)
        is_nan = type(run.error) is FloatingPointError  # which comes of these numbers alone
        del run, trace
        self.close()  # its numbers may be as large as all the program's state

        watching = noting(path, codes) if is_careful else contextlib.nullcontext()
        with watching, switched(clock, made := Tally()):
            result = self._really(undo, loops)
        if forecast:
            mistake = forecast.first_mistake(result)
            if not (mistake or is_careful or has_loops) and made.count > nodes.count:
                mistake = "its graph"  # though the numbers agree, as they may while they are zeros
            self._judge(mistake, parting(self.path, path, not has_loops), has_loops and not loops)
        elif not has_loops:
            self.failure = self.failure or self.false_alarm
        elif self.false_alarm and not (self.failure or is_nan):
            varying.add(UNROLL)
        if self.variant:
            self.variant.undo = undo
        return result

    def _really(self, undo: Undo, loops: "NativeLoops | None") -> Any:
        """A long loop would take Python too long, so its real body is compiled by itself."""
        stream = random.stream.get()
        words = stream.words.copy()
        try:
            with switched(loop_trace, loops), switched(room, self.attempt.room):
                return self.attempt.call.finish(self.function, undo)
        except Exception:
            if loops is None:
                raise
        stream.words = words
        return self._really(undo, None)  # which raises as it should, or can index a plain array

    def _judge(self, mistake: str, parted: Any, may_unroll: bool) -> None:
        if not (mistake or parted):
            return
        root, varying, self.variant = self.attempt.root, self.attempt.varying, None
        name = mistake if mistake.startswith(("the ", "its ")) else f"`{mistake}`"
        self.failure = _NOT_FORETOLD.format(name) + quoted(*root.site)
        if parted:
            self.failure = _TOLD_APART + quoted(*parted)
        mark = UNROLL if may_unroll else CAREFUL
        self.is_in_doubt = mark not in varying
        varying.add(mark)


def _may_set_up(run: Run) -> bool:
    """A first step may write into np.zeros, which later steps will find as their state."""
    box = run.box
    if box.error or not run.trace.wrote_into_plain:
        return False
    for _, real, copy, keys in box.growing:
        owner = box.states.get(id(real))
        if not keys and (not trust.is_pure(type(owner)) if owner else copy):
            return True
    empty = (x for x in box.slots if x.owner is None and (x.real is None or x.real is ABSENT))
    return any(slot.now() is not slot.given for slot in empty)


def _suggest_scan(nodes: list[Any], attempt: Attempt) -> None:
    """Advice for a function that took long to trace."""
    depths: dict[Any, int] = {}
    for node in nodes:
        depths[node] = 1 + max([depths.get(arg, 0) for arg in node.args], default=0)
    if attempt.unrolls or max(depths.values()) > LONG_CHAIN:
        why = attempt.unrolls and f"Its loops were unrolled: {attempt.unrolls}"
        advice = why or "Write its Python loop as mg.scan, whose body is traced just once."
        message = f"`{attempt.root.name}` is slow to trace, at {len(nodes):,} operations. {advice}"
        warnings.warn_explicit(message, UserWarning, *attempt.root.site)


@dataclasses.dataclass
class NativeLoops:
    """Takes the loops of a real call, and runs each in a program of its own."""

    masks_loops: bool
    namespaces = None  # the trace has already looked for changes that a body makes

    def loop(self, loop: Loop, operands: list[Any]) -> list[Any]:
        trace = Trace(COMPOSITES)
        trace.masks_loops = self.masks_loops
        with contextlib.closing(trace), switched(loop_trace, trace):
            return actual_of(trace.loop(loop, [trace.input(x)[0] for x in operands]))
