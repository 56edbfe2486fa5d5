"""A kept trace, for calls of one kind, and the function that guards and calls its native code."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.graph import Input, Output
from ..compiler.ir import Expr, canonical_dtype
from ..compiler.tracing.tracer import Tracer, actual_of, is_numeric
from ..compiler.tracing.translate import NoKernel
from ..compiler.tracing.views import owner_of
from ..core.modes import plain_only
from ..core.trees import leaves
from ..engine.graph import Node
from ..engine.value import Value
from ..engine.writes import as_a_view
from . import changes, linking, trust
from .call import Miss
from .changes import Undo
from .guards import fingerprint, form_of, layout_of, native_ready, watch_for
from .results import Builder
from .run import Run

# Nothing is called between the native code and the assignments after it, and Python looks for
# Ctrl-C only at calls and loops. So state is updated whole or not at all.
_TEMPLATE = """
def enter(args, kwargs, log=None):
    try:
        if not ({guards}):
            return MISSES[0]
        {preparations}
        results = []
    except Exception:
        return MISSES[0]
    try:
        status = run(results, log, {inputs})
    except (LookupError, AttributeError, TypeError, ValueError):
        status = 0
    finally:
        if results:
            {scalars}, = results
            {assignments}
    if not results:
        return MISSES[status]
    return {result} if log is None else (passes, {last})

def own(args, kwargs):
    {ownings}
"""
_READ_BY_PYTHON = "changes at every call, and Python reads its number. Use NumPy's functions on it."


class Variant:
    undo: Undo  # for a plain call, which is likely to change what this one does
    shapes: Any  # of its arguments

    def __init__(self, run: Run, amid_eager: bool, jit: Any) -> None:
        box, trace = run.box, run.trace
        self.guards, self.graph, self.checks = box.guards, trace.graph, trace.checks
        self.program: Any = None  # a Program, once it is compiled
        self.enter: Callable[..., Any] = lambda args, kwargs, log=None: Miss.NOT_READY
        self.inputs: list[tuple[str, Input]] = []  # each with the source that reads it,
        self.outputs: list[tuple[str, Output]] = []  # or that writes it
        self.assignments: list[tuple[str, str]] = []  # a target and a source, for all else it sets
        assigned = (slot for slot, _ in run.changes.assigned if slot.target.endswith(".raw"))
        self.changed_values = [slot.owner for slot in assigned if isinstance(slot.owner, Value)]
        changes.guard_sharing(box, run.changes)
        if trace.needs_no_aliases:
            changes.guard_no_aliases(box)
        try:
            self._add_outputs(run, amid_eager, jit)
        except NoKernel:
            problem = "returns or keeps a complex number, a huge integer or a rare dtype."
            trace.obstacle = box.blame(box.attempt.root, problem, stores=False)
        self._add_inputs(run)
        only_reads = not (amid_eager or run.changes.assigned or run.changes.written)
        self.weights = _weights_of(run) if only_reads else {}
        # Native code can run pass after pass only if each leaves all state where the next reads it.
        state = [output.replaces for target, output in self.outputs if not target.isidentifier()]
        self.repeats = all(state) and not (self.assignments or box.reads_ahead or self.monitor)

    def _add_inputs(self, run: Run) -> None:
        box, guards, trace = run.box, self.guards, run.trace
        changed = {id(slot.given) for slot, _ in run.changes.assigned}
        changed.update(id(slot.given) for slot in run.changes.written)
        for key, (place, real, _, node) in box.inputs.items():
            if node in trace.pinned and key in changed:
                trace.obstacle = box.blame(place, _READ_BY_PYTHON, stores=True)
            elif node in trace.pinned and type(real) is np.ndarray:
                guards.gives(place, fingerprint, fingerprint(real))
            elif node in trace.pinned:
                guards.equal(place.part(place.source), real)
        for slot in [*box.arrays, *box.slots] if trace.reads_layout else ():
            if trust.is_array(slot.real):
                guards.gives(slot.place, layout_of, layout_of(slot.real))
        self.monitor = run.primitives.monitor() if run.primitives.roots else None
        self.quick = [guard.source for guard in guards.all]  # native code tests the forms itself
        for key, (place, real, _, node) in box.inputs.items():
            if key != id(run.words.given) or key in changed:
                guards.gives(place, form_of, form_of(real))
                self.inputs.append((place.source, Input(node, type(real))))

    def _add_outputs(self, run: Run, amid_eager: bool, jit: Any) -> None:
        box, assigned, build = run.box, run.changes.assigned, Builder(run.box)
        users = {slot.target: new for slot, new in assigned if slot.owner is None}
        named = leaves([run.value, users])
        if not amid_eager:  # which writes into no result, and so cannot tell a view from a copy
            named = build.follow_views(named)
        run.trace.reads_layout |= any(type(x) is Tracer and owner_of(x).merged for x in named)
        names = Counter(id(x) for x in named if trust.is_array(actual_of(x)))
        names.update(id(x.raw) for x in named if issubclass(type(x), Value) and id(x.raw) in names)
        # The library's own array may be among them, as `w.grad` is. That is read after the call.
        lent = [x for x in run.changes.slots if x.owner is not None and names[id(x.now())]]
        for slot in lent:
            holder, _, field = slot.target.rpartition(".")
            handed_out = {"raw": f"{holder}.data", "grad": f"{holder}.exposed_grad()"}
            build.known[id(slot.now())] = handed_out.get(field, slot.target)

        def is_shared(x: Any) -> bool:
            is_known = id(x) in box.originals or id(x) in build.known
            is_linked = issubclass(type(x), (Value, Node)) or id(x) in build.bases
            return is_linked or names[id(x)] + is_known > 1

        # What has another name, or may share a graph with the result, is built along with that.
        kept = {target: new for target, new in users.items() if any(map(is_shared, leaves(new)))}
        whole = (*kept.values(), run.value) if kept else run.value
        result, count = linking.linked(build(whole), run, build, jit), len(build.numbers)
        for view, source, steps in build.views:
            link = box.guards.call(as_a_view, build(view), build(source), box.guards.name_of(steps))
            result = f"({result}, {link})[0]"
        for slot in run.changes.written:
            array = box.guards.name_of(slot.real)
            if changes.is_replaced(slot, run.changes):
                array = box.guards.as_it_was(slot.place.source)
            self.assignments.append((f"{array}[...]", build.number(slot.given)))
        # User code that reads `.data` in the middle of a call gives the Value another array.
        apart = {*map(id, lent + (box.slots if box.calls_back else run.primitives.shared()))}
        for slot, new in sorted(assigned, key=lambda pair: pair[0].owner is None):
            if slot.target not in kept:
                is_held = id(slot) in apart or (amid_eager and isinstance(slot.owner, Value))
                self._add_change(build, slot, new, is_held or slot.target in box.guards.early)
        if kept:
            self.assignments.append((", ".join([*kept, "result"]), result))
        self.result = "result" if kept else result  # the source that builds it
        # The result's numbers come last, where a log looks for them.
        for i in [*range(count, len(build.numbers)), *range(count)]:
            number = build.numbers[i]
            self.outputs.append((f"r{i}", Output(run.trace.node(number), type(actual_of(number)))))

    def _add_change(self, build: Builder, slot: Any, new: Any, is_held: bool) -> None:
        """If something else holds the old array, native code may not overwrite it."""
        box, actual = build.box, actual_of(new)
        if type(new) is bool or (trust.is_constant(new) and not is_numeric(new)):
            self.assignments.append((slot.target, box.guards.name_of(new)))
        elif not is_numeric(actual):
            self.assignments.append((slot.target, build(new)))
        else:
            given = None if is_held else box.inputs.get(id(slot.given))
            is_alike = form_of(actual) == form_of(slot.real)
            old = given.node if given and given.place.source == slot.target and is_alike else None
            self.outputs.append((slot.target, Output(box.trace.node(new), type(actual), old)))

    def compile(self, threaded: bool) -> None:
        from ..compiler.program import Program  # slow to import, and a trace may never compile

        inputs = [x._replace(is_steady=source in self.weights) for source, x in self.inputs]
        outputs = [x for _, x in self.outputs]
        rows = {source: watch_for(source, self.guards.namespace) for source in self.quick}
        watches = list(filter(None, rows.values()))
        self.program = Program(self.graph, inputs, outputs, self.checks, threaded, watches)
        self.quick = [source for source, row in rows.items() if row is None]
        del self.graph, self.checks
        self._write_functions(set())

    def _write_functions(self, converted: set[Expr]) -> None:
        from ..compiler.program import aligned_copy

        guards = self.guards
        arguments = []
        for i, (source, x) in enumerate(self.inputs):
            if i in self.program.held:
                value = self.weights[source]
                source = f"({guards.call(_to_hold, value)} if {value}.exposed else {source})"
            arguments.append(guards.call(_in_c_order, source) if x.node in converted else source)
        scalars, ownings = ["passes"], []
        preparations = [f"{name} = {source}" for source, name in guards.early.items()]
        assignments = []
        for i, (target, (node, kind, replaces)) in enumerate(self.outputs):
            if kind is not np.ndarray:
                scalars.append(target)
            elif replaces:
                ownings.append(f"{target} = {guards.call(aligned_copy, target)}")
            else:
                form = repr(node.shape), guards.name_of(canonical_dtype(node.dtype))
                preparations.append(f"o{i} = {guards.call(np.empty, *form)}")
                arguments.append(f"o{i}")
                assignments.append(f"{target} = o{i}")
        assignments += [f"{target} = {source}" for target, source in self.assignments]
        source = _TEMPLATE.format(
            guards=" and ".join([f"not {guards.call(plain_only.get)}", *self.quick]),
            preparations="; ".join(preparations),
            inputs=", ".join(arguments),
            scalars=", ".join(scalars),
            assignments="; ".join(assignments),
            result=self.result,
            last=scalars[-1],
            ownings="; ".join(ownings) or "pass",
        )
        guards.namespace.update(MISSES=list(Miss), run=self.program.run)
        made: dict[str, Any] = {}
        exec(compile(source, "<minigrad.jit>", "exec"), guards.namespace, made)
        self.enter, self._own = made["enter"], made["own"]

    def run(self, args: Any, kwargs: Any, log: np.ndarray | None) -> Any:
        """Like `enter`, but first copies any array that native code cannot take as it is."""
        result = self.enter(args, kwargs, log)
        if result is Miss.NOT_READY:
            self._own(args, kwargs)
            result = self.enter(args, kwargs, log)
        if result is Miss.NOT_READY:  # it has been given strided arrays, so expect more of them
            overwritten = {output.replaces for _, output in self.outputs}
            arrays = {x.node for _, x in self.inputs if x.type is np.ndarray}
            self._write_functions(arrays - overwritten)
            result = self.enter(args, kwargs, log)
        return result


def _weights_of(run: Run) -> dict[str, str]:
    """The names of the Values that are the same objects in every call, by their arrays' sources."""
    names = (place.source for place in run.box.values.values())
    return {f"{name}.raw": name for name in names if name.isidentifier()}


def _to_hold(value: Value) -> np.ndarray:
    """If the user may still write into a Value's array, a new view, which counts as a change."""
    return value.snapshot() if value.is_unshared() else value.raw.view()


def _in_c_order(array: Any) -> Any:
    return native_ready(array) if type(array) is np.ndarray else array
