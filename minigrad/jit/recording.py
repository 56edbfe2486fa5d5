"""One traced call: puts tracers where the function will look, runs it, and sees what it changed."""

import inspect
from collections.abc import Callable
from typing import Any

from .. import random
from ..compiler.ir import Node
from ..compiler.program import Output
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace, actual_of
from ..compiler.tracing.tracer import Tracer
from ..compiler.tracing.translate import NoKernel
from ..graph import Leaf, plain_only, recording, switched
from ..ops.registry import COMPOSITES
from ..value import Value
from . import results, trust
from .arguments import Arguments
from .entry import Entry
from .findings import NUMBERS, is_array, refusal
from .guards import ABSENT, Place, Slot, form_of
from .reach import Reach

_CHANGED_INSIDE = (
    "is changed inside the function, and compiled code would not change it again. Change it "
    "outside, or keep it in a Value and assign to `.data`."
)


class Recording:
    """Finds all that a call can reach. Making one changes nothing, and may raise `TraceError`."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, varying: set[str]
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        code = getattr(inspect.unwrap(function), "__code__", None)
        site = (code.co_filename, code.co_firstlineno) if code else ("?", 0)
        self.root = Place("", getattr(function, "__name__", type(function).__name__), site)
        self.reach = reach = Reach(varying)
        self.arguments = Arguments(reach, args, kwargs, self.root)
        reach.pending.append((function, self.root))
        reach.walk()
        self.arguments.guard_aliasing()
        reach.guards.identical(
            Place(reach.guards.call(recording.get), "no_grad", site), recording.get()
        )

        # The call draws from a stream of its own, so that other threads never meet a tracer there.
        self.stream = random.Stream(random.stream.get().words)
        source = reach.guards.call(random.stream.get) + ".words"
        reach.note_state(
            self.stream.words, Place(source, "the random state", site, self.stream, "words")
        )
        self.words = reach.slots[-1]

        self.generators = [trust.generator_state(generator) for generator, _ in reach.generators]
        self.states = [dict(state) for state in reach.states]
        self.links = [(value, value._node, value._lent) for value in reach.values]
        self.tracers: dict[Slot, Tracer] = {}
        self.inputs: dict[Slot, tuple[Node, Node]] = {}  # as it arrives, and as the function saw it
        self.error: TraceError | None = None

    def side_effect(self) -> TraceError | None:
        """An error for anything that the call changed and that compiled code would not."""
        for (generator, place), before in zip(self.reach.generators, self.generators):
            if trust.generator_state(generator) != before:
                remedy = "Use mg.random.uniform, or pass them in as an argument."
                return refusal(
                    place, f"draws random numbers, which compiled code would repeat. {remedy}"
                )
        failing = self.reach.guards.failing(self.args, self.kwargs)
        places = [guard.place for guard in failing if not guard.on_state] + self.arguments.changed()
        return refusal(places[0], _CHANGED_INSIDE) if places else None

    def run(self, strict: bool, reuses_values: bool) -> tuple[Any, Entry | None]:
        """Call the function, and give its result and the entry that can repeat it.

        If it cannot be repeated, a strict run undoes its updates and raises. Any other keeps them
        and sets `error`. `reuses_values` lets native code overwrite Values' arrays.
        """
        trace, self.reuses_values = Trace(COMPOSITES, strict), reuses_values
        try:
            self._swap_in(trace)
            result = self._call(*self.arguments.with_tracers(self.tracers))
            changes = self._changes(trace)
            numbers: list[Any] = []
            source = results.source_of(result, self.reach, numbers, self.root)
            entry = self._entry(trace, changes, numbers, source) if trace.live else None
        except BaseException as error:
            trace.close()
            self._undo()
            if strict and trace.error not in (None, error):  # NumPy raised its own error over ours
                raise trace.error from None
            if isinstance(error, Exception) and not isinstance(error, TraceError):
                self._blame(error)
            raise
        trace.close()

        states = [dict(state) for state in self.reach.states]
        self._swap_out()
        self.error = trace.error or self.error or self.side_effect()
        if self.error and strict:
            self._undo()
            raise self.error
        self._commit(changes, states)
        names = {f"r{i}": _fresh(actual_of(number)) for i, number in enumerate(numbers)}
        result = eval(
            source, self.reach.guards.namespace, {"args": self.args, "kwargs": self.kwargs, **names}
        )
        # An optimizer's first step makes its state, so no later step will be like this one.
        is_first = any(now.keys() != before.keys() for now, before in zip(states, self.states))
        return result, None if self.error or trace.disturbed or is_first else entry

    def _call(self, args: Any, kwargs: Any) -> Any:
        for value in self.reach.values:
            value._lent = False  # so that `.data` hands out a copy, and the call can be undone
        with switched(plain_only, True), switched(random.stream, self.stream):
            return self.function(*args, **kwargs)

    def _blame(self, error: Exception) -> None:
        """Raise the plain function's own error if it has one, and otherwise a TraceError."""
        try:
            self._call(self.args, self.kwargs)
        except Exception as plain_error:
            raise plain_error from None
        finally:
            self._undo()
        problem = f"fails when traced ({error!r}). Wrap the call that fails in mg.primitive."
        raise refusal(self.root, problem) from error

    def _swap_in(self, trace: Trace) -> None:
        for slot in self.reach.slots:
            if slot.traced:
                actual = _fresh(slot.value) if slot.writable else slot.value
                tracer, node = trace.input(
                    actual, setting=slot.setting, read_only=not slot.writable
                )
                self.tracers[slot], self.inputs[slot] = tracer, (node, tracer.node)
                if slot.place.holder is not None:
                    slot.place.set(tracer)
        for value, link, _ in self.links:
            if link is not None and type(link) is not Leaf:
                value._node = results.Sealed()

    def _swap_out(self) -> None:
        for slot in self.reach.slots:
            if slot.place.holder is not None:
                slot.place.set(slot.value)
        for value, link, lent in self.links:
            value._lent = lent
            if type(value._node) is results.Sealed:
                value._node = link

    def _undo(self) -> None:
        self._swap_out()
        for value, link, _ in self.links:
            value._node = link
        self._commit({}, self.states)

    def _commit(self, changes: dict[Slot, Any], states: list[dict[Any, Any]]) -> None:
        for state, contents in zip(self.reach.states, states):
            if state.keys() != contents.keys():
                state.clear()
            state.update(actual_of(contents))
        for slot, new in changes.items():
            if slot is self.words:
                random.stream.get().words = actual_of(new)
            elif new is not ABSENT:
                slot.place.set(_fresh(actual_of(new)))

    def _changes(self, trace: Trace) -> dict[Slot, Any]:
        changes = {}
        for slot in self.reach.slots:
            if slot.place.holder is None:
                continue
            now = slot.place.get()
            if not (slot.traced and slot.writable):
                same = now is self.tracers.get(slot, slot.value)
            elif same := trace.live and type(now) is Tracer and now.recorder is trace:
                same = (
                    type(now.actual) is type(slot.value) and trace.node(now) is self.inputs[slot][1]
                )
            if not same:
                changes[slot] = now
        return changes

    def _entry(
        self, trace: Trace, changes: dict[Slot, Any], numbers: list[Any], result: str
    ) -> Entry:
        entry = Entry(self.reach.guards, trace.graph, trace.checks, result)
        for slot, (node, _) in self.inputs.items():
            if slot is not self.words or slot in changes:
                entry.add_input(slot, node)
            if node in trace.pinned:
                self.reach.guards.equal(slot.place, slot.value)
                if slot in changes:
                    problem = "changes at every call, and Python reads its number."
                    self.error = refusal(slot.place, f"{problem} Use NumPy's functions on it.")
        try:
            for slot, new in changes.items():
                self._add_change(entry, trace, slot, new)
            for i, number in enumerate(numbers):
                entry.outputs.append((f"r{i}", Output(trace.node(number), type(actual_of(number)))))
        except NoKernel:
            self.error = refusal(
                self.root, "returns a dtype that has no kernels. Return real numbers."
            )
        return entry

    def _add_change(self, entry: Entry, trace: Trace, slot: Slot, new: Any) -> None:
        actual = actual_of(new)
        is_numeric = is_array(actual) or type(actual) in NUMBERS
        if slot.writable and (new is None or type(new) is bool):
            entry.flags.append((slot.place.source, new))
        elif slot.writable and is_numeric and type(slot.value) is not bool:
            fits = slot.traced and form_of(actual) == form_of(slot.value)
            fits &= self.reuses_values or not isinstance(slot.place.holder, Value)
            output = Output(trace.node(new), type(actual), self.inputs[slot][0] if fits else None)
            entry.outputs.append((slot.place.source, output))
        else:
            self.error = refusal(slot.place, _CHANGED_INSIDE)


def _fresh(actual: Any) -> Any:
    return actual.copy() if is_array(actual) else actual
