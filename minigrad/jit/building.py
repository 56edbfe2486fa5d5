"""Builds the entry for a finished trace: its inputs, its outputs and what it assigns."""

from typing import Any

import numpy as np

from ..compiler.ir import Expr
from ..compiler.program import Output
from ..compiler.tracing.tracer import actual_of, is_numeric
from ..compiler.tracing.translate import NoKernel
from ..core.trees import leaves
from ..engine.graph import Node
from ..engine.value import Value
from . import changes, linking, trust
from .entry import Entry
from .guards import axis_order, fingerprint, form_of
from .results import source_of
from .run import Run
from .sandbox import Slot

_READ_BY_PYTHON = "changes at every call, and Python reads its number. Use NumPy's functions on it."


def entry_for(run: Run, reuses_values: bool, jit: Any) -> Entry:
    box, guards, trace = run.box, run.box.guards, run.trace
    entry = Entry(guards, trace.graph, trace.checks)
    entry.repeats = not box.reads_ahead
    _add_inputs(entry, run)
    changes.guard_sharing(box, run.changes.written)
    shared = run.primitives.shared()
    if run.primitives.reach.found:
        entry.watch = run.primitives.watch()
    # User code that reads `.data` in the middle of a call gives the Value another array.
    kept_apart = {id(slot) for slot in (box.slots if box.calls_back else shared)}

    # Values that it keeps are built with the result, since they may be the same or share a graph.
    kept = [(slot, new) for slot, new in run.assigned if _holds_values(new)]
    numbers: list[Any] = []
    whole = (*(new for _, new in kept), run.value) if kept else run.value
    entry.result = linking.linked(whole, run, numbers, jit)
    count = len(numbers)
    try:
        for slot, new in sorted(run.assigned, key=lambda pair: pair[0].owner is None):
            if not _holds_values(new):
                reuses = reuses_values or not isinstance(slot.owner, Value)
                _add_change(entry, run, slot, new, numbers, reuses and id(slot) not in kept_apart)
        for slot in run.changes.written:
            target = f"{guards.name_of(slot.real)}[...]"
            entry.assignments.append((target, source_of(slot.given, box, numbers)))
        if kept:
            targets = "".join(f"{slot.target}, " for slot, _ in kept)
            entry.assignments.append((f"{targets}result", entry.result))
            entry.result = "result"
        # The result's numbers come last, where a log looks for them.
        for i in [*range(count, len(numbers)), *range(count)]:
            output = Output(trace.node(numbers[i]), type(actual_of(numbers[i])))
            entry.outputs.append((f"r{i}", output))
    except NoKernel:
        problem = "returns or keeps a number or a dtype that has no kernels. Use float64."
        box.refuse(box.attempt.root, problem)
    return entry


def _holds_values(thing: Any) -> bool:
    return any(issubclass(type(leaf), (Value, Node)) for leaf in leaves(thing))


def _add_inputs(entry: Entry, run: Run) -> None:
    box, guards, trace = run.box, run.box.guards, run.trace
    changed = {id(slot.given) for slot, _ in run.assigned}
    changed.update(id(slot.given) for slot in run.changes.written)
    for key, (place, real, node, _) in box.inputs.items():
        if key != id(run.words.given) or key in changed:
            entry.add_input(place, real, node)
        if node in trace.pinned:
            if key in changed:
                trace.obstacle = box.blame(place, _READ_BY_PYTHON, stores=True)
            if type(real) is np.ndarray:
                guards.gives(place, fingerprint, fingerprint(real))
            else:
                guards.equal(place.part(place.source), real)
    if trace.reads_layout:
        for slot in [*box.arrays, *box.slots]:
            if trust.is_array(slot.real):
                guards.gives(slot.place, axis_order, axis_order(slot.real))


def _add_change(
    entry: Entry, run: Run, slot: Slot, new: Any, numbers: list[Any], may_overwrite: bool
) -> None:
    box, actual = run.box, actual_of(new)
    if type(new) is bool or (trust.is_constant(new) and not is_numeric(new)):
        entry.assignments.append((slot.target, box.guards.name_of(new)))
    elif not is_numeric(actual):
        entry.assignments.append((slot.target, source_of(new, box, numbers)))
    else:
        given = box.inputs.get(id(slot.given))
        replaces: Expr | None = None
        if given and given.place.source == slot.target and may_overwrite:
            replaces = given.node if form_of(actual) == form_of(slot.real) else None
        entry.outputs.append((slot.target, Output(run.trace.node(new), type(actual), replaces)))
        if isinstance(slot.owner, Value):
            entry.changed_values.append(slot.owner)
