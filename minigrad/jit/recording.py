"""One traced call: puts tracers where the function will look, runs it, and sees what it changed."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import random
from ..compiler.ir import Node
from ..compiler.program import Input, Output
from ..compiler.tracing.errors import TraceError, quoted
from ..compiler.tracing.trace import Trace, actual_of
from ..compiler.tracing.tracer import Tracer
from ..compiler.tracing.translate import NoKernel
from ..graph import Leaf, plain_only, recording, switched
from ..ops.registry import COMPOSITES
from . import results, trust
from .arguments import Arguments
from .entry import Entry
from .guards import ABSENT, Place, Slot, has_form
from .reach import NUMBERS, Reach, is_array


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
        reach.finish()
        self.arguments.guard_aliasing()
        mode = Place(reach.guards.call(recording.get), "no_grad", site)
        reach.guards.identical(mode, recording.get())
        self.generators = [trust.generator_state(generator) for generator, _ in reach.generators]
        self.states = [dict(state) for state in reach.states]
        self.links = [(value, value._node, value._lent) for value in reach.values]
        self.seals: dict[Any, results.Sealed] = {}
        self.error: TraceError | None = None

    def side_effect(self) -> TraceError | None:
        """An error for anything that the call changed and that compiled code would not."""
        for (generator, place), before in zip(self.reach.generators, self.generators):
            if trust.generator_state(generator) != before:
                return TraceError(
                    f"`{place.name}` draws random numbers, which compiled code would repeat. Use "
                    f"mg.random.uniform, or pass them in as an argument.{quoted(*place.site)}"
                )
        failing = self.reach.guards.failing(self.args, self.kwargs)
        place = next(
            (guard.place for guard in failing if not guard.on_state), self.arguments.changed()
        )
        return place and _changed_inside(place)

    def run(self, strict: bool) -> tuple[Any, Entry | None]:
        """Call the function, and give its result and the entry that can repeat it.

        If it cannot be repeated, a strict run undoes its updates and raises. Any other keeps them
        and sets `error`.
        """
        reach, trace = self.reach, Trace(COMPOSITES, strict)
        shared, stream = random.stream.get(), random.Stream(random.stream.get().words)
        source = reach.guards.call(random.stream.get) + ".words"
        words = Place(source, "the random state", self.root.site, stream, "words")
        reach.state(stream.words, words)
        try:
            with switched(plain_only, True), switched(random.stream, stream):
                tracers, inputs = self._swap_in(trace)
                args, kwargs = self.arguments.with_tracers(tracers)
                result = self.function(*args, **kwargs)
            after = {
                slot: slot.place.get() for slot in reach.slots if slot.place.holder is not None
            }
            numbers: list[Any] = []
            built = results.source_of(result, reach, numbers, self.root)
            changes = {
                slot: new
                for slot, new in after.items()
                if not _is_same(trace, slot, new, tracers, inputs)
            }
            entry = None
            if trace.error is None:
                used = {
                    slot: node
                    for slot, (node, _) in inputs.items()
                    if slot.place is not words or slot in changes
                }
                entry = self._entry(trace, used, changes, numbers, built)
        except BaseException:
            self.undo()
            raise
        finally:
            trace.close()

        grown = [dict(state) for state in reach.states]
        self._restore()
        self.error = trace.error or self.error or self.side_effect()
        if self.error and strict:
            self.undo()
            raise self.error
        for state, contents, before in zip(reach.states, grown, self.states):
            if contents.keys() != before.keys():  # a first step: no later one will be like it
                state.clear()
                state.update(actual_of(contents))
                entry = None
        for slot, new in changes.items():
            if slot.place is words:
                shared.words = actual_of(new)
            elif new is not ABSENT:
                slot.place.set(actual_of(new))
        fresh = {f"r{i}": _fresh(actual_of(number)) for i, number in enumerate(numbers)}
        result = eval(
            built, reach.guards.namespace, {"args": self.args, "kwargs": self.kwargs, **fresh}
        )
        return result, None if self.error or trace.disturbed else entry

    def _swap_in(self, trace: Trace) -> tuple[dict[Slot, Tracer], dict[Slot, tuple[Node, Node]]]:
        tracers, inputs = {}, {}
        for slot in self.reach.slots:
            if slot.traced:
                # State is copied, so that a failed call can be undone whatever it wrote.
                actual = _fresh(slot.value) if slot.writable else slot.value
                tracer, node = trace.input(
                    actual, setting=slot.setting, read_only=not slot.writable
                )
                tracers[slot], inputs[slot] = tracer, (node, tracer.node)
                if slot.place.holder is not None:
                    slot.place.set(tracer)
        for value, node, _ in self.links:
            value._lent = False
            if node is not None and type(node) is not Leaf:
                value._node = self.seals[value] = results.Sealed()
        return tracers, inputs

    def _restore(self) -> None:
        for slot in self.reach.slots:
            if slot.place.holder is not None:
                slot.place.set(slot.value)
        for value, node, lent in self.links:
            value._lent = lent
            if value in self.seals and value._node is self.seals[value]:
                value._node = node

    def undo(self) -> None:
        """Put all state back as it was found."""
        self._restore()
        for value, node, _ in self.links:
            value._node = node
        for state, before in zip(self.reach.states, self.states):
            state.clear()
            state.update(before)

    def _entry(
        self,
        trace: Trace,
        inputs: dict[Slot, Node],
        changes: dict[Slot, Any],
        numbers: list[Any],
        built: str,
    ) -> Entry | None:
        guards, entry = (
            self.reach.guards,
            Entry(self.reach.guards, trace.graph, trace.checks, built),
        )
        for slot, node in inputs.items():
            form = (type(slot.value), np.shape(slot.value), node.dtype)
            entry.forms.append(
                (guards.call(has_form, slot.place.source, guards.name_of(form)), slot.place)
            )
            entry.inputs.append((slot.place.source, Input(node, form[0])))
            if node in trace.pinned:
                guards.equal(slot.place, slot.value)
                if slot in changes:
                    self.error = TraceError(
                        f"`{slot.place.name}` changes at every call, and Python reads its number. "
                        f"Use NumPy's functions on it, not math's.{quoted(*slot.place.site)}"
                    )
        try:
            for slot, new in changes.items():
                actual = actual_of(new)
                if slot.writable and (new is None or type(new) is bool):
                    entry.flags.append((slot.place.source, new))
                elif (
                    slot.writable
                    and (is_array(actual) or type(actual) in NUMBERS)
                    and type(slot.value) is not bool
                ):
                    same = slot in inputs and has_form(actual, _form_of(slot.value))
                    output = Output(trace.node(new), type(actual), inputs[slot] if same else None)
                    entry.outputs.append((slot.place.source, output))
                else:
                    self.error = _changed_inside(slot.place)
            for i, number in enumerate(numbers):
                entry.outputs.append((f"r{i}", Output(trace.node(number), type(actual_of(number)))))
        except NoKernel:
            self.error = TraceError(
                f"a result's dtype is not supported. Return real numbers.{quoted(*self.root.site)}"
            )
        return entry


def _changed_inside(place: Place) -> TraceError:
    return TraceError(
        f"`{place.name}` is changed inside the function, and compiled code would not change it "
        "again. Change it outside, or keep it in a Value and assign to `.data`."
        + quoted(*place.site)
    )


def _form_of(value: Any) -> tuple[Any, ...]:
    return type(value), np.shape(value), getattr(value, "dtype", None)


def _is_same(trace: Trace, slot: Slot, new: Any, tracers: Any, inputs: Any) -> bool:
    if not slot.traced:
        return new is slot.value
    if not slot.writable:
        return new is tracers[slot]
    if trace.error or type(new) is not Tracer or type(new.actual) is not type(slot.value):
        return False
    return new.recorder is trace and trace.node(new) is inputs[slot][1]


def _fresh(actual: Any) -> Any:
    return actual.copy() if isinstance(actual, np.ndarray) else actual
