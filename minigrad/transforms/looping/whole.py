"""Takes a loop whole: one run of its body stands for every step, or else it is refused."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import random
from ...core.arrays import shape_of
from ...core.loops import Loop, in_a_body, loop_trace
from ...core.overridables import holds
from ...core.presuming import innermost, presumed
from ...core.reading import as_array
from ...core.standin import Array
from ..batching import bare
from .carries import Carry, arrays, each, is_0d_array, own, strong, with_arrays
from .effects import Reach, noting_errors
from .running import run_loop
from .staging import Stage, Staged, example, is_plain

Step = Callable[[Any, Any], Any]
_CHANGES = "the body changes something outside it, or holds an iterator: use the carry or `xs`"


class Whole:
    """A staged loop. `users` are the user's functions in `step`, and `test` is a condition."""

    def __init__(
        self, step: Step, users: list[Any], carry: Carry, xs: Any, test: Any = None
    ) -> None:
        self.step, self.carry, self.xs, self.test = step, carry, xs, test
        # For each carry, whether it is plain at every step, and an array of no axes at any step.
        self.plain = list(map(is_plain, carry.items))
        self.may_be_0d = list(map(is_0d_array, arrays(carry.tree)))
        self.may_leave_a_mark = False  # that the first step makes, and later ones only repeat
        # The real call that follows a trace has no namespaces, and need not look again.
        namespaces = getattr(loop_trace.get(), "namespaces", [])
        self.roots = [] if namespaces is None else [*users, namespaces]
        if trace := loop_trace.get():
            trace.has_loops = True
        with _seen_by_the_trace():
            self._run_alike()
            while self._widen():
                self._run_alike()
        if trace and self.stage.has_type_tests:
            trace.has_type_tests = True

    def _run_alike(self) -> None:
        """Run the body, and refuse it unless another run would be the same."""
        before = Reach(self.roots)
        self._run(before.may_catch)
        if not (after := Reach(self.roots)).is_as(before):
            # A first run also fills caches, and fetches what `jit` guards.
            self.may_leave_a_mark = True
            first, first_shared = self.stage.summary(self.inputs, self.outputs)
            self._run(after.may_catch)
            second, second_shared = self.stage.summary(self.inputs, self.outputs)
            sets_a_flag = self.test and not before.flags() <= after.flags()  # it may take no step
            if sets_a_flag or second != first or not Reach(self.roots).is_as(after):
                raise TypeError(_CHANGES)
            if not all(map(_stay_equal, first_shared, second_shared)):
                raise TypeError(_CHANGES)

    def _run(self, may_catch: bool) -> None:
        stage = self.stage = Stage()
        carried = [Staged(stage, example(x), p) for x, p in zip(self.carry.items, self.plain)]
        for x, may_be_0d in zip(carried, self.may_be_0d):
            x.may_be_0d = may_be_0d
        row = each(lambda x: Staged(stage, _some_row(example(x)), is_plain(x)), self.xs)
        self.inputs = [x.variable for x in (*carried, *arrays(row))]
        self.new = self.carry.holding(carried)
        with stage.running(), noting_errors(stage.note) if may_catch else contextlib.nullcontext():
            new, y = self.step(self.new.tree, row)
            self.new.update(new)
            self.y = each(lambda x: own(as_array(strong(x))), y)
            gate = [self.test(self.new.tree)] if self.test else []
        self.outputs = [*gate, *self.new.items, *arrays(self.y)]

    def _widen(self) -> bool:
        """Let the first carry be of the kind that later ones are. Says whether it was not."""
        old, new = self.carry, self.new
        plain = [was and is_plain(x) for was, x in zip(self.plain, new.items)]
        may_be_0d = [was or is_0d_array(x) for was, x in zip(self.may_be_0d, arrays(new.tree))]
        is_alike = (new.dtypes, new.open) == (old.dtypes, old.open)
        if is_alike and (plain, may_be_0d) == (self.plain, self.may_be_0d):
            return False
        if self.stage.has_type_tests and new.dtypes != old.dtypes:
            raise TypeError("the body tests a type, and its carry changes type: give `init` that")
        self.carry, self.plain, self.may_be_0d = new.holding(old.items), plain, may_be_0d
        return True

    def run(self, length: int | None, reverse: bool = False, goes_on: Array = None) -> Any:
        """The last carry and the stacked results. `goes_on` is the condition's first answer."""
        stage, stream, gates = self.stage, random.stream.get(), int(bool(self.test))
        firsts = [goes_on][:gates] + self.carry.items
        inputs, outputs = [object()][:gates] + self.inputs, list(self.outputs)
        count, words = len(firsts), None
        if stage.stream.is_used:
            words, count = count, count + 1
            firsts.append(stream.words)
            inputs.insert(words, stage.words)
            outputs.insert(words, stage.stream.words)
        if self.test and self.may_leave_a_mark and not in_a_body.get():
            # Compiled code would always leave it, so `jit` must try a call that takes no step.
            presumed(np.any(innermost(goes_on)))
        # What the body passes on unchanged is shared by the steps, so no gradient stacks it.
        same = [i for i in range(gates, len(self.carry.items) + gates) if shape_of(firsts[i])]
        same = [i for i in same if stage.variable(outputs[i]) is inputs[i]][: count - 1]
        moved = [(inputs.pop(i), firsts.pop(i), outputs.pop(i)) for i in reversed(same)][::-1]
        count, words = count - len(same), words if words is None else words - len(same)
        replay, shared = stage.finish([*inputs, *(x for x, _, _ in moved)], outputs)
        shared = [*(first for _, first, _ in moved), *shared]
        gate = 0 if self.test else None
        form = count, len(inputs) - count, length, reverse, gate, words
        buffers = tuple(i for i in range(count) if inputs[i] not in stage.uses.read_whole)
        loop = Loop(replay, *form, takes_any_numbers=stage.takes_any_numbers, buffers=buffers)
        with _seen_by_the_trace():
            results = run_loop(loop, [*firsts, *arrays(self.xs), *shared])
        if words is not None:
            stream.words = results[words]
        items = results[gates:count]
        for i, (_, first, _) in zip(same, moved):
            items.insert(i - gates, first)
        last = self.new.holding(items)
        return last.result, results[0] if self.test else with_arrays(self.y, results[count:])


@contextlib.contextmanager
def _seen_by_the_trace() -> Any:
    """The user's code may catch an error that only staging caused, so the trace is told too."""
    try:
        yield
    except Exception as error:
        if hasattr(trace := loop_trace.get(), "loop_error"):
            trace.loop_error = trace.loop_error or error
        raise


def _stay_equal(a: Array, b: Array) -> bool:
    """Two arrays that are equal now may not be at the next call, so compiled code checks them."""
    a, b = bare(a), bare(b)
    return getattr(a, "node", a) is getattr(b, "node", b) or holds((a == b) | (a != a))


def _some_row(x: Array) -> Array:
    return x[0] if len(x) else np.zeros(shape_of(x)[1:], x.dtype)[()]
