"""A cache entry: a recorded graph, and the function that guards and calls its native code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..compiler.ir import Expr, Graph, canonical_dtype
from ..compiler.program import Input, Output, Program, aligned_empty
from ..core.modes import plain_only
from ..engine.value import Value
from ..transforms.primitive import asker
from .answers import Answers
from .copying.primitives import Watch
from .guards import Guard, Guards, Place, form_of, native_ready
from .miss import MISMATCH, MISS, Miss
from .undo import Undo
from .watches import watch_for

# Nothing is called between the native code and the assignments after it, and Python looks for
# Ctrl-C only at calls and loops. So state is updated whole or not at all.
_TEMPLATE = """
def enter(args, kwargs, log=None):
    try:
        if not ({guards}):
            return MISS
        {preparations}
        results = []
    except Exception:
        return MISS
    try:
        {around}status = run(results, log, {inputs})
    except (LookupError, AttributeError, TypeError, ValueError):
        status = 0
    finally:
        if results:
            {scalars}, = results
            {assignments}
    if not results:
        return {miss}
    return {result} if log is None else (passes, {last})

def own(args, kwargs):
    {ownings}
"""
_WITH_PRIMITIVES = "with (answers := answering(args, kwargs)): "
MISSES = {status: Miss(status) for status in range(4)}


class Entry:
    undo: Undo  # for a plain call, which is likely to change what this one does

    def __init__(self, guards: Guards, graph: Graph, checks: list[Expr]) -> None:
        self.guards, self.graph, self.checks = guards, graph, checks
        self.result = ""  # the source that builds it
        self.repeats = True  # native code may make pass after pass
        self.watch: Watch | None = None  # if it calls primitives
        self.forms: list[Guard] = []  # tests that the native code makes for itself
        self.inputs: list[tuple[str, Input]] = []  # each with the source that reads it,
        self.outputs: list[tuple[str, Output]] = []  # or that writes it
        self.assignments: list[tuple[str, str]] = []  # a target and a source, for all else it sets
        self.changed_values: list[Value] = []
        self.program: Program | None = None
        self.enter: Callable[..., Any] = lambda args, kwargs, log=None: MISS

    def add_input(self, place: Place, real: Any, node: Expr) -> None:
        guards = self.guards
        test = f"{guards.call(form_of, place.source)} == {guards.name_of(form_of(real))}"
        self.forms.append(Guard(test, place))
        self.inputs.append((place.source, Input(node, type(real))))

    def seal(self, shapes: Any) -> None:
        """Call once it has all its guards, inputs and outputs. `shapes` are its arguments'."""
        self.shapes = shapes
        self.quick = [guard.source for guard in self.guards.all]
        self.guards.all += self.forms
        # Native code can run pass after pass only if each leaves all state where the next reads it.
        state = [output for target, output in self.outputs if not target.isidentifier()]
        self.changes_state = bool(state or self.assignments)
        self.repeats &= not self.assignments and all(output.replaces for output in state)

    def compile(self, threaded: bool) -> None:
        inputs, outputs = [x for _, x in self.inputs], [x for _, x in self.outputs]
        rows = {source: watch_for(source, self.guards.namespace) for source in self.quick}
        watches = list(filter(None, rows.values()))
        self.program = Program(self.graph, inputs, outputs, self.checks, threaded, watches)
        self.quick = [source for source, row in rows.items() if row is None]
        del self.graph, self.checks
        self._write_functions(set())

    def _write_functions(self, converted: set[Expr]) -> None:
        assert self.program is not None
        guards = self.guards
        arguments = [
            guards.call(_in_c_order, source) if x.node in converted else source
            for source, x in self.inputs
        ]
        scalars, ownings = ["passes"], []
        preparations = [f"{name} = {source}" for source, name in guards.early.items()]
        assignments = []
        for i, (target, (node, kind, replaces)) in enumerate(self.outputs):
            if kind is not np.ndarray:
                scalars.append(target)
            elif replaces:
                ownings.append(f"{target} = {guards.call(owned, target)}")
            else:
                form = repr(node.shape), guards.name_of(canonical_dtype(node.dtype))
                preparations.append(f"o{i} = {guards.call(np.empty, *form)}")
                arguments.append(f"o{i}")
                assignments.append(f"{target} = o{i}")
        assignments += [f"{target} = {source}" for target, source in self.assignments]
        source = _TEMPLATE.format(
            guards=" and ".join([f"not {guards.call(plain_only.get)}", *self.quick]),
            preparations="; ".join(preparations),
            miss="Miss(status, answers)" if self.watch else "MISSES[status]",
            around=_WITH_PRIMITIVES if self.watch else "",
            inputs=", ".join(arguments),
            scalars=", ".join(scalars),
            assignments="; ".join(assignments),
            result=self.result,
            last=scalars[-1],
            ownings="; ".join(ownings) or "pass",
        )
        guards.namespace.update(MISS=MISS, MISSES=MISSES, run=self.program.run)
        guards.namespace.update(answering=partial(_answering, self.watch), Miss=Miss)
        made: dict[str, Any] = {}
        exec(compile(source, "<minigrad.jit>", "exec"), guards.namespace, made)
        self.enter, self._own = made["enter"], made["own"]

    def room(self, log: np.ndarray | None) -> np.ndarray | None:
        """As much of a log as one native call may fill."""
        return log if self.repeats or log is None else log[:1]

    def run(self, args: Any, kwargs: Any, log: np.ndarray | None) -> Any:
        """Like `enter`, but first copies any array that native code cannot take as it is."""
        result = self.enter(args, kwargs, log)
        if not _is_mismatch(result):
            return result
        self._own(args, kwargs)
        result = self.enter(args, kwargs, log)
        if _is_mismatch(result):  # it has been given strided arrays, so expect more of them
            overwritten = {output.replaces for _, output in self.outputs}
            arrays = {x.node for _, x in self.inputs if x.type is np.ndarray}
            self._write_functions(arrays - overwritten)
            result = self.enter(args, kwargs, log)
        return result


def _answering(watch: Any, args: Any, kwargs: Any) -> Answers:
    """If native code gives up, as it does when a primitive raises, its answers are passed on."""
    return (asker.get() or Answers()).attempt(partial(watch.call, args, kwargs))


def _is_mismatch(result: Any) -> bool:
    return type(result) is Miss and result.status == MISMATCH


def _in_c_order(array: Any) -> Any:
    if type(array) is not np.ndarray:
        return array
    is_ready = array.flags.c_contiguous and array.dtype is canonical_dtype(array.dtype)
    return array if is_ready else native_ready(array)


def owned(array: np.ndarray) -> np.ndarray:
    """A copy that native code may overwrite."""
    copy = aligned_empty(array.shape, canonical_dtype(array.dtype))
    copy[...] = array
    return copy
