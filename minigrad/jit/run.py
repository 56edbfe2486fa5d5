"""One traced call, in a sandbox."""

import functools
from collections.abc import Callable
from typing import Any

from .. import random
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..core.frames import users_line
from ..core.loops import loop_trace, room, unrolling
from ..core.modes import plain_only, recording, switched
from ..engine.graph import clock, tick
from ..nn.module import on_call
from ..ops.registry import COMPOSITES
from . import changes
from .copying import copies
from .copying.primitives import Primitives, for_compiled_code
from .copying.scopes import CLOSED
from .guards import Place
from .sandbox import Attempt, Sandbox

_is_recording, _stream = recording.get, random.stream.get
_READ_A_LABEL = {"label", "getattr", "attrgetter", "methodcaller"}
_IS_AN_EXIT = "has effects, or reads what no guard can see. Use it outside the function."
_READS_A_DRAW = (
    "Python reads a random draw, as it does to make a layer, a shuffle or mg.random.generator(). "
    "Do that outside the function, or use mg.random.normal and its kin, and mg.where."
)


class Tally:
    """A clock that counts how often it is read."""

    count = 0

    def __call__(self) -> int:
        self.count += 1
        return tick()


class Run:
    """If the call raises, `error` is set, and if it is refused that is a TraceError."""

    def __init__(self, attempt: Attempt) -> None:
        self.trace = trace = Trace(COMPOSITES)
        self.box = Sandbox(copies.take, attempt, trace)
        trace.masks_loops = attempt.masks_loops
        trace.keep = functools.partial(for_compiled_code, self.box)
        self.error: Exception | None = None
        self.changes = changes.Changes([], [], [], [])
        self.value: Any = None  # what the function gave
        self.nodes = Tally()  # that its ops added to the graph

    def call(self, function: Callable[..., Any]) -> None:
        box = self.box
        try:
            self._call(function)
            self.changes = changes.find(box)
            changes.guard_aliasing(box, any(s.owner is None for s, _ in self.changes.assigned))
            for value, place in box.values.items() if box.names & _READ_A_LABEL else ():
                box.guards.equal(place.part(f"{place.source}.label", ".label"), value.label)
        except Exception as error:
            self.error = error
            if isinstance(error, AttributeError | NameError) and CLOSED in str(error.name):
                name = str(error.name).removesuffix(CLOSED)
                self.error = TraceError(f"`{name}` {_IS_AN_EXIT}{users_line(error)}")
        # The function may have caught a refusal, or NumPy raised an error of its own over it.
        self.error = box.error or self.trace.error or self.trace.loop_error or self.error

    def _call(self, function: Callable[..., Any]) -> None:
        box, guards, attempt = self.box, self.box.guards, self.box.attempt
        call, root = attempt.call, attempt.root
        guards.identical(Place(guards.call(_is_recording), "no_grad"), _is_recording())
        stream, real = random.Stream(None), _stream()
        place = Place(guards.call(_stream) + ".words", "the random state")
        now = functools.partial(getattr, stream, "words")
        stream.words = box.hold_state(real.words, place, now, real, False)
        self.words = box.slots[-1]
        self.primitives = Primitives(box, self.words)
        box.trace.problems[box.inputs[id(stream.words)].node] = _READS_A_DRAW
        args = box.take(call.args, Place("args", "args", root.site, fixed=True))
        kwargs = box.take(call.kwargs, Place("kwargs", "kwargs", root.site, fixed=True))
        function = box.take(function, Place(guards.name_of(function), root.name, fixed=True))
        with (
            switched(plain_only, True),
            switched(loop_trace, None if attempt.unrolls else box.trace),
            switched(unrolling, box.trace if attempt.unrolls else None),
            switched(room, attempt.room),
            switched(random.stream, stream),
            switched(on_call, None),  # the real call will tell of the real modules
            switched(clock, self.nodes),
        ):
            self.value = call.attempt(self.primitives.traced_call, function, *args, **kwargs)

    def close(self) -> None:
        """Let go of its numbers, which may be as large as all the program's state."""
        self.trace.close()
        self.box.close()
        vars(self).clear()
