"""The user's primitives. They may run any code, so they run outside the sandbox, at every call."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from ...compiler.tracing.tracer import Tracer
from ...core.arrays import copied, opaque
from ...core.frames import users_site
from ...core.loops import in_a_body
from ...core.op import Op
from ...core.standin import outermost
from ...core.trees import mapped
from .. import changes
from ..guards import Place
from ..sandbox import Readings, Sandbox
from .introspection import may_read

SHARES_STATE = (
    "is changed by the function or by a primitive or a callback, and read by the other. Compiled "
    "code keeps its changes to itself until it ends, so pass it along as an argument."
)


def copy_op(box: Sandbox, real: Op, place: Place) -> Op:
    rules = box.take(real.rules, place.part(box.guards.name_of(real.rules), fixed=True))
    return box.remember(real, dataclasses.replace(real, forward=Forward(box, real), rules=rules))


class Forward:
    """One call of the function calls a primitive once, however many sandboxes it runs in."""

    def __init__(self, box: Sandbox, op: Op) -> None:
        self.box, self.forward = box, op.forward
        self.reads: set[str] | None = None

    def __call__(self, *arrays: Any, **settings: Any) -> Any:
        if in_a_body.get():  # it may give other numbers each time, and backward repeats each step
            raise TypeError("the body calls a primitive, which must run just once for each step")
        box, taker = self.box, outermost(arrays)
        if taker is not None and type(taker) is not Tracer:
            return self.forward(*arrays, **settings)
        if box.trace is None:
            return self._answer(*arrays, **settings)
        return box.trace.call(opaque, (self._answer, *arrays), settings)

    def _real(self, setting: Any) -> Any:
        is_array = hasattr(type(setting), "dtype")
        return setting if is_array else self.box.original(setting)

    def _answer(self, *arrays: Any, **settings: Any) -> Any:
        box = self.box
        settings = mapped(self._real, settings)
        turn = box.kept[Forward] = box.kept.get(Forward, -1) + 1
        if turn >= len(box.readings.answers):
            self._check(arrays, settings)
            answer = box.readings.context.run(self.forward, *arrays, **settings)
            box.readings.answers.append(answer)
        return copied(box.readings.answers[turn])

    def _check(self, arrays: Any, settings: Any) -> None:
        if self.reads is None:
            self.reads = self._explore(arrays, settings)
        slots = [*self.box.slots, *self.box.arrays] if self.reads else []
        for slot in slots:
            if slot.place.source in self.reads and changes.is_changed(self.box, slot):
                self.box.refuse(Place("", slot.place.name, users_site()), SHARES_STATE)

    def _explore(self, arrays: Any, settings: Any) -> set[str]:
        """The places that it reads, as far as it gets in a sandbox that is then thrown away."""
        box = self.box
        trial = box.another(Readings(box.readings.root, set()))
        with contextlib.suppress(Exception):
            forward: Callable[..., Any] = trial.take(self.forward, Place("", "", fixed=True))
            forward(*arrays, **settings)
        slots = [*trial.slots, *trial.arrays]
        if not may_read(trial, "grad"):
            slots = [slot for slot in slots if not slot.place.name.endswith(".grad")]
        writes = {slot.place.source for slot in slots if changes.is_changed(trial, slot)}
        trial.close()

        def check_writes() -> None:
            for slot in [*box.slots, *box.arrays]:
                if slot.place.source in writes:
                    box.refuse(slot.place, SHARES_STATE)

        box.at_end.append(check_writes)
        return {slot.place.source for slot in slots}
