"""One traced call: puts tracers where the function will look, runs it, and sees what it changed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from .. import random
from ..arrays import copied, opaque
from ..compiler.ir import Node
from ..compiler.program import Output
from ..compiler.tracing.errors import TraceError, users_line, users_site
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.translate import NoKernel
from ..graph import Leaf
from ..ops.registry import COMPOSITES
from ..standin import outermost
from ..switches import keeps_inner_grads, plain_only, recording, switched
from ..value import Value
from . import results, trust
from .arguments import Arguments
from .entry import Entry, owned
from .findings import NUMBERS, is_array, refusal
from .guards import ABSENT, Place, Slot, form_of
from .reach import Reach

_CHANGED_INSIDE = (
    "is changed inside the function, and compiled code would not change it again. Change it "
    "outside, or keep it in a Value and assign to `.data`."
)
_READS_A_DRAW = (
    "Python reads a random draw, as it does to make a layer, a shuffle or mg.random.generator(). "
    "Do that outside the function, or use mg.random.uniform and mg.where."
)
_DRAWS = (
    "draws random numbers, which compiled code would repeat. Use mg.random.uniform, or pass them "
    "in as an argument."
)


class Recording:
    """Finds all that a call can reach. Making one changes nothing, and may raise `TraceError`."""

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, varying: set[str]
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        code = getattr(inspect.unwrap(function), "__code__", None)
        is_users = not trust.is_pure(inspect.unwrap(function))
        site = (code.co_filename, code.co_firstlineno) if code and is_users else users_site()
        self.root = Place("", getattr(function, "__name__", type(function).__name__), site)
        self.reach = reach = Reach(varying)
        self.arguments = Arguments(reach, args, kwargs, self.root)
        reach.pending.append((function, self.root))
        reach.walk()
        self.arguments.guard_aliasing()
        no_grad = Place(reach.guards.call(recording.get), "no_grad", site)
        reach.guards.identical(no_grad, recording.get())

        # The call draws from a stream of its own, so that other threads never meet a tracer there.
        self.stream = random.Stream(random.stream.get().words)
        source = reach.guards.call(random.stream.get) + ".words"
        place = Place(source, "the random state", site, self.stream, "words")
        reach.note_state(self.stream.words, place)
        self.words = reach.slots[-1]

        self.generators = [trust.generator_state(generator) for generator, _ in reach.generators]
        self.states = [dict(state) for state in reach.states]
        self.links = [(value, value._node, value._lent) for value in reach.values]
        self.forwards = [(op, op.forward) for op in reach.primitives]
        self.trace = Trace(COMPOSITES)
        self.tracers: dict[Slot, Tracer] = {}
        self.inputs: dict[Slot, tuple[Node, Node]] = {}  # as it arrives, and as the function saw it
        self.error: TraceError | None = None

    def count_first_gradients(self) -> int:
        """How many Values the call may give a gradient that have none now."""
        leaves = [link for _, link, _ in self.links if type(link) is Leaf]
        return sum(leaf.grad is None for leaf in leaves) if "backward" in self.reach.names else 0

    def side_effect(self) -> TraceError | None:
        """An error for anything that the call changed and that compiled code would not."""
        for (generator, place), before in zip(self.reach.generators, self.generators):
            if trust.generator_state(generator) != before:
                return refusal(place, _DRAWS)
        failing = self.reach.guards.failing(self.args, self.kwargs)
        places = [guard.place for guard in failing if not guard.on_state] + self.arguments.changed()
        return self._changed_inside(places[0]) if places else None

    def _changed_inside(self, place: Place) -> TraceError:
        if isinstance(place.key, str):  # the code that names it may have been found after it
            place.site = self.reach.names.get(place.key, place.site)
        return refusal(place, _CHANGED_INSIDE)

    def run(self, strict: bool, reuses_values: bool) -> tuple[Any, Entry | None]:
        """Call the function, and give its result and the entry that can repeat it.

        If it cannot be repeated, a strict run undoes its updates and raises. Any other keeps them
        and sets `error`. `reuses_values` lets native code overwrite Values' arrays.
        """
        trace, self.reuses_values = self.trace, reuses_values
        trace.strict = strict
        try:
            return self._run(strict)
        except BaseException as error:
            trace.close()
            self._undo()
            if strict and trace.error not in (None, error):  # NumPy raised its own error over ours
                raise trace.error from None
            if isinstance(error, Exception) and not isinstance(error, TraceError):
                self._blame(error)
            raise
        finally:
            self.arguments.release()

    def _run(self, strict: bool) -> tuple[Any, Entry | None]:
        trace = self.trace
        self._swap_in()
        result = self._call(*self.arguments.with_tracers(self))
        changes = self._changes()
        numbers: list[Any] = []
        source = results.source_of(result, self.reach, numbers, self.root)
        entry = self._entry(changes, numbers, source) if trace.live else None
        trace.close()

        states = [dict(state) for state in self.reach.states]
        self._swap_out()
        self.error = trace.error or self.error or self.side_effect()
        if self.error and strict:
            raise self.error
        names = {f"r{i}": copied(actual_of(number)) for i, number in enumerate(numbers)}
        names.update(args=self.args, kwargs=self.kwargs)
        result = eval(source, self.reach.guards.namespace, names)
        self._commit(changes, states)
        # An optimizer's first step makes its state, so no later step will be like this one.
        is_first = any(now.keys() != before.keys() for now, before in zip(states, self.states))
        return result, None if self.error or trace.disturbed or is_first else entry

    def vary_constant_arrays(self) -> bool:
        """Whether tracing again may get further, with small captured arrays as inputs too.

        Only as a tracer can one take a traced index, as in `labels[rows]`.
        """
        if not (self.trace.error or self.trace.pinned):
            return False
        self.reach.varying.update(self.reach.constant_arrays)
        return bool(self.reach.constant_arrays)

    def _call(self, args: Any, kwargs: Any) -> Any:
        for value in self.reach.values:
            value._lent = False  # so that `.data` hands out a copy, and the call can be undone
        reach = self.reach  # which does not look into primitives
        reads_grads = reach.reads_everything or "grad" in reach.names or bool(reach.primitives)
        with (
            switched(plain_only, True),
            switched(keeps_inner_grads, reads_grads),  # they would be half of the call's memory
            switched(random.stream, self.stream),
        ):
            return self.function(*args, **kwargs)

    def _blame(self, error: Exception) -> None:
        """Raise the plain function's own error if it has one, and otherwise a TraceError."""
        try:
            self._call(self.args, self.kwargs)
        except Exception as plain_error:
            raise plain_error from None
        finally:
            self._undo()
        problem = f"this fails only when traced, with {error!r}. Wrap the call in mg.primitive."
        raise TraceError(problem + users_line(error)) from error

    def tracer_for(self, slot: Slot) -> Tracer:
        if slot not in self.tracers:
            actual = copied(slot.value) if slot.writable else slot.value
            tracer, node = self.trace.input(actual, slot.setting, read_only=not slot.writable)
            self.tracers[slot], self.inputs[slot] = tracer, (node, tracer.node)
        return self.tracers[slot]

    def _swap_in(self) -> None:
        for slot in self.reach.slots:
            if slot.traced and slot.place.holder is not None:
                slot.place.set(self.tracer_for(slot))
        self.trace.problems[self.inputs[self.words][0]] = _READS_A_DRAW
        for op, forward in self.forwards:
            object.__setattr__(op, "forward", functools.partial(_called_back, self.trace, forward))
        for value, link, _ in self.links:
            if link is not None and type(link) is not Leaf:
                value._node = results.Sealed()

    def _swap_out(self) -> None:
        for slot in self.reach.slots:
            if slot.place.holder is not None:
                slot.place.set(slot.value)
        for op, forward in self.forwards:
            object.__setattr__(op, "forward", forward)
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
                actual = actual_of(new)
                slot.place.set(owned(actual) if type(actual) is ndarray else copied(actual))

    def _changes(self) -> dict[Slot, Any]:
        held = {
            slot: slot.place.get() for slot in self.reach.slots if slot.place.holder is not None
        }
        return {slot: now for slot, now in held.items() if not self._is_unchanged(slot, now)}

    def _is_unchanged(self, slot: Slot, now: Any) -> bool:
        if type(now) is tuple:
            return type(slot.value) is tuple and now == slot.value
        if not (slot.traced and slot.writable):
            return now is self.tracers.get(slot, slot.value)
        if not (self.trace.live and type(now) is Tracer and now.recorder is self.trace):
            return False
        return type(now.actual) is type(slot.value) and self.trace.node(now) is self.inputs[slot][1]

    def _entry(self, changes: dict[Slot, Any], numbers: list[Any], result: str) -> Entry:
        trace = self.trace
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
                self._add_change(entry, slot, new)
            for i, number in enumerate(numbers):
                entry.outputs.append((f"r{i}", Output(trace.node(number), type(actual_of(number)))))
        except NoKernel:
            problem = "returns a dtype that has no kernels. Return float32 or float64."
            self.error = refusal(self.root, problem)
        return entry

    def _add_change(self, entry: Entry, slot: Slot, new: Any) -> None:
        actual = actual_of(new)
        is_numeric = is_array(actual) or type(actual) in NUMBERS
        if slot.writable and (new is None or type(new) is bool or slot.place.key == "spent_by"):
            entry.flags.append((slot.place.source, new))
        elif slot.writable and is_numeric and type(slot.value) is not bool:
            fits = slot.traced and form_of(actual) == form_of(slot.value)
            fits &= self.reuses_values or not isinstance(slot.place.holder, Value)
            replaces = self.inputs[slot][0] if fits else None
            output = Output(self.trace.node(new), type(actual), replaces)
            entry.outputs.append((slot.place.source, output))
            if isinstance(slot.place.holder, Value):
                entry.changed_values.append(slot.place.holder)
        else:
            self.error = self._changed_inside(slot.place)


def _called_back(trace: Trace, forward: Callable[..., Any], *arrays: Any, **settings: Any) -> Any:
    """Have compiled code call a primitive even on constants: no guard covers what it reads."""
    if outermost(arrays) is None:
        return trace.call(opaque, (forward, *arrays), settings)
    return forward(*arrays, **settings)
