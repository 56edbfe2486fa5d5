"""A call that no entry can make: traces it, checks the trace, and builds an entry for the next."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.ir import Expr
from ..compiler.program import Output
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import Tracer, actual_of, is_numeric
from ..compiler.tracing.translate import NoKernel
from ..compiler.tracing.views import owner_of
from ..core.frames import quoted, users_line, users_site
from ..core.loops import most_steps
from ..core.modes import plain_only, switched
from ..engine.value import Value
from ..ops.registry import COMPOSITES
from . import agreement, changes, hints, linking, results, trust
from .copying.introspection import may_read
from .copying.numerics import ManyFirstGradients
from .entry import Entry
from .guards import Place, axis_order, fingerprint, form_of
from .run import INNER_GRADS, Run
from .sandbox import Readings, Slot, written

MAX_RUNS = 20  # for one call
STEPS_TO_CHECK = 3, 30, None  # of each loop: the first of these for which the call ends well
_TOLD_APART = (
    "this goes another way when it is traced, since it tells a tracer from the number or array "
    "that it stands for. Test with isinstance() or np.ndim(), or decide outside the function."
)
_NOT_ALIKE = (
    "its body does not do the same when it is traced just once. Let it depend on its arguments "
    "alone, and keep whatever it changes in the carry."
)
_NEVER_THE_SAME = (
    "gives other numbers each time, from the same state. Make whatever differs outside the "
    "function, and pass it in as an argument."
)


class Recording:
    """Nothing real is changed until `commit`. Any other method may raise `TraceError`."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, varying: set[str], jit: Any
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.jit = jit  # which compiles the backward pass of a result
        inner = inspect.unwrap(function) if inspect.isroutine(function) else None
        code = None if trust.is_pure(inner) else getattr(inner, "__code__", None)
        site = (code.co_filename, code.co_firstlineno) if code else users_site()
        root = Place("", getattr(inner, "__name__", type(function).__name__), site)
        self.readings = Readings(root, varying)
        self.runs: list[Run] = []
        self.entry: Entry | None = None
        self.notes: list[str] = []  # for `explain`

    def close(self) -> None:
        for run in self.runs:
            run.close()
        self.runs.clear()
        self.readings.seen.clear()

    def _new(self, traced: bool) -> Run:
        self.runs.append(Run(self.readings, Trace(COMPOSITES) if traced else None))
        return self.runs[-1]

    def _call(self, run: Run) -> Run:
        if not run.call(self.function, self.args, self.kwargs).error:
            run.result = linking.linked(run, self.jit)
        return run

    def plain(self, keeps_inner_grads: bool = True) -> Run:
        """The call with no tracers in it."""
        run = self._new(traced=False)
        run.inner_grads.always = keeps_inner_grads
        if self._call(run).is_refused:
            raise run.error  # type: ignore[misc]
        return run

    def traced(self, is_first_call: bool, reuses_values: bool) -> Run | None:
        """The call, or None if it is not worth tracing. It sets `entry` if it can.

        `reuses_values` lets native code overwrite Values' arrays.
        """
        self.readings.is_first_call = is_first_call
        try:
            return self._traced(reuses_values)
        except TraceError as error:
            traces = [run.box.trace for run in self.runs if Tracer in run.box.kept]
            if not any(trace and not trace.is_too_long for trace in traces):
                raise
            refusal = error
        self.readings.numbers_vary = False  # the code that fails may have worked on constants
        with contextlib.suppress(TraceError):
            return self._traced(reuses_values)
        raise refusal

    def _traced(self, reuses_values: bool) -> Run | None:
        try:
            run = self._call(self._new(traced=True))
        except ManyFirstGradients:
            return None
        finally:
            self.readings.is_first_call = False
        trace = run.box.trace
        assert trace
        if self._widen(run):
            run.close()
            return self._traced(reuses_values)
        if run.error:
            trace.close()
            if trace.has_loops and not run.is_refused:
                return self._after_loops_failed(run, reuses_values)
            return self._instead_of(run)
        entry = self._entry(run, reuses_values) if trace.live else None
        trace.close()
        # An optimizer's first step makes its state, so no later step will be like this one.
        is_one_off = bool(run.changes.grown)
        if not trace.has_loops:
            run = self._checked(run)
        elif not self._loops_agree():
            return self._unrolled(_NOT_ALIKE, reuses_values)
        hints.suggest_scan(trace, self.readings)
        self.entry = None if trace.disturbed or is_one_off else entry
        return run

    def _loops_agree(self) -> bool:
        """Hold the first few steps of each loop against Python's, which is too slow for all."""
        for steps in STEPS_TO_CHECK:
            with switched(most_steps, steps), np.errstate(all="ignore"):
                traced, plain = [self._call(self._new(traced)) for traced in (True, False)]
            assert traced.box.trace
            traced.box.trace.close()
            # Loops cut short may give what the code after them cannot take: a singular matrix, say.
            if not (traced.error or plain.error):
                return agreement.agree(agreement.outcome_of(traced), plain, ulps=None)
        return False

    def _after_loops_failed(self, run: Run, reuses_values: bool) -> Run | None:
        """Try with masks, for a NaN. Then see if the plain call fails too, or else unroll."""
        is_of_numbers = type(run.error) is FloatingPointError
        if is_of_numbers and not self.readings.masks_loops:
            self.readings.masks_loops = True
            return self._traced(reuses_values)
        plain = self.plain()
        if plain.error or (is_of_numbers and agreement.holds_nan(plain)):
            return plain
        return self._unrolled(f"{run.error}{users_line(run.error)}", reuses_values)

    def _unrolled(self, reason: str, reuses_values: bool) -> Run | None:
        """Trace again, with each step of each loop written out."""
        self.readings.unrolls = reason
        self.notes.append(f"its loops are unrolled: {reason}")
        try:
            return self._traced(reuses_values)
        except TraceError as error:
            problem = f"a loop cannot be compiled whole: {reason}\nNor can it be unrolled: {error}"
            raise TraceError(problem) from None
        finally:
            self.readings.unrolls = ""

    def _widen(self, run: Run) -> bool:
        """Note what should be an input, and say whether tracing again at once may get further.

        Only as a tracer can an array take a traced index, as in `labels[rows]`, or be written to.
        """
        box, varying = run.box, self.readings.varying
        assert box.trace
        count, trace = len(varying), box.trace
        captured = [slot for slot in box.arrays if slot.target and trust.is_array(slot.real)]
        # The function may have caught the error from writing to a constant.
        has_failed = bool(run.error) or box.may_catch("ValueError")
        if run.inner_grads.has_dropped and may_read(box, "grad"):
            varying.add(INNER_GRADS)
            has_failed = True
        for slot in captured:
            if type(slot.given) is not Tracer and (has_failed or trace.pinned):
                varying.add(slot.place.source)
        for slot in [*captured, *(slot for slot in box.slots if slot.owner is not None)]:
            if type(slot.given) is Tracer and owner_of(slot.given) is trace.unwritable:
                varying.add(written(slot.place))
        is_wider = len(varying) > count
        varying.update(slot.place.source for slot, _ in run.changes.assigned if slot.owner is None)
        return has_failed and is_wider and not trace.is_too_long and len(self.runs) < MAX_RUNS

    def _instead_of(self, traced: Run) -> Run:
        """The plain call, if that raises too or is a first one. Otherwise tracing is at fault."""
        error = traced.error
        assert error
        if traced.box.error or (traced.is_refused and not self._may_set_up(traced)):
            raise error
        plain = self.plain()
        if plain.error or (traced.is_refused and plain.changes.sets_up(plain.box)):
            return plain
        if traced.is_refused:
            raise error
        problem = f"this fails only when traced, with {error!r}. Wrap the call in mg.primitive."
        raise TraceError(problem + users_line(error)) from error

    def _may_set_up(self, traced: Run) -> bool:
        """A first step may write into np.zeros, which later steps will find as their state."""
        trace = traced.box.trace
        return trace is not None and trace.wrote_into_plain

    def _checked(self, traced: Run) -> Run:
        """The plain call, once it is known to do as the traced one did."""
        # Such code may have asked a tracer for what its number does not have.
        is_probing = traced.box.may_catch("AttributeError", "TypeError")
        expected = agreement.outcome_of(traced)
        traced.close()
        plain = self.plain(keeps_inner_grads=False)
        if not is_probing and agreement.agree(expected, plain, ulps=1000):
            return plain
        paths = []  # rounding may have grown, so see whether they really went different ways
        for run in (self._new(traced=True), self._new(traced=False)):
            with agreement.path_in(run.box) as path:
                self._call(run)
            paths.append(path)
        if site := agreement.parting(*paths):
            raise TraceError(_TOLD_APART + quoted(*site))
        if plain.error:
            raise TraceError(_TOLD_APART + users_line(plain.error))
        if not agreement.agree(agreement.outcome_of(plain), run, ulps=4):
            run.box.refuse(self.readings.root, _NEVER_THE_SAME)
        return plain

    def commit(self, run: Run) -> Any:
        """Make a run's changes, and give its result.

        One that raised is made again on the real program, whose classes its error must have.
        """
        if not run.error:
            return run.commit(self.args, self.kwargs)
        undo = run.undoing(self.args, self.kwargs)
        try:
            with switched(plain_only, True):
                return self.function(*self.args, **self.kwargs)
        except BaseException:
            undo()
            raise

    def _entry(self, run: Run, reuses_values: bool) -> Entry:
        box, guards, trace = run.box, run.box.guards, run.box.trace
        assert trace
        entry = Entry(guards, trace.graph, trace.checks, run.result)
        changed = {id(slot.given) for slot, _ in run.changes.assigned}
        changed.update(id(slot.given) for slot in run.changes.written)
        for key, (place, real, node, _) in box.inputs.items():
            if key != id(run.words) or key in changed:
                entry.add_input(place, real, node)
            if node in trace.pinned:
                if key in changed:
                    problem = "changes at every call, and Python reads its number."
                    box.refuse(place, f"{problem} Use NumPy's functions on it.")
                if type(real) is np.ndarray:
                    guards.gives(place, fingerprint, fingerprint(real))
                else:
                    guards.equal(place.part(place.source), real)
        if trace.reads_layout:
            for slot in [*box.arrays, *box.slots]:
                if trust.is_array(slot.real):
                    guards.gives(slot.place, axis_order, axis_order(slot.real))
        changes.guard_sharing(box, run.changes.written)

        numbers = list(run.numbers)
        try:
            for slot, new in run.changes.assigned:
                self._add_change(entry, run, slot, new, numbers, reuses_values)
            for slot in run.changes.written:
                target = f"{guards.name_of(slot.real)}[...]"
                entry.assignments.append((target, results.source_of(slot.given, box, numbers)))
            # The result's numbers come last, where a log looks for them.
            for i in [*range(len(run.numbers), len(numbers)), *range(len(run.numbers))]:
                output = Output(trace.node(numbers[i]), type(actual_of(numbers[i])))
                entry.outputs.append((f"r{i}", output))
        except NoKernel:
            problem = "returns a dtype that has no kernels. Return float32 or float64."
            box.refuse(self.readings.root, problem)
        return entry

    def _add_change(
        self, entry: Entry, run: Run, slot: Slot, new: Any, numbers: list[Any], reuses_values: bool
    ) -> None:
        box, actual = run.box, actual_of(new)
        assert box.trace
        if new is None or type(new) is bool or (trust.is_constant(new) and not is_numeric(new)):
            entry.assignments.append((slot.target, box.guards.name_of(new)))
        elif type(new) in (tuple, list, dict):
            entry.assignments.append((slot.target, results.source_of(new, box, numbers)))
        else:
            given, is_data = box.inputs.get(id(slot.given)), isinstance(slot.owner, Value)
            replaces: Expr | None = None
            if given and given.place.source == slot.target and (reuses_values or not is_data):
                replaces = given.node if form_of(actual) == form_of(slot.real) else None
            entry.outputs.append((slot.target, Output(box.trace.node(new), type(actual), replaces)))
            if is_data:
                entry.changed_values.append(slot.owner)
