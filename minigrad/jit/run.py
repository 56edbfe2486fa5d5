"""One call in a sandbox, traced or plain, and making its changes in the real program."""

import functools
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from .. import random
from ..compiler.tracing.errors import TraceError
from ..compiler.tracing.trace import Trace
from ..compiler.tracing.tracer import actual_of
from ..core.arrays import copied
from ..core.interrupts import completely
from ..core.loops import loop_trace, unrolling
from ..core.modes import keeps_inner_grads, plain_only, recording, switched
from ..nn.module import on_call
from . import arguments, changes, results
from .copying import callbacks, copies, exits, numerics
from .copying.introspection import may_read
from .entry import owned
from .guards import Place
from .sandbox import Readings, Sandbox, Slot
from .trust import is_array

_is_recording, _stream = recording.get, random.stream.get
INNER_GRADS = "the gradients of inner nodes"  # among the places that vary, if they are read
_READS_A_DRAW = (
    "Python reads a random draw, as it does to make a layer, a shuffle or mg.random.generator(). "
    "Do that outside the function, or use mg.random.normal and its kin, and mg.where."
)


class _KeepsInnerGrads:
    """Asked by each backward pass. They would be half of a trace's memory, and few read them."""

    def __init__(self, box: Sandbox) -> None:
        self.box, self.has_dropped = box, False
        self.always = box.trace is None

    def __bool__(self) -> bool:
        box = self.box
        keeps = self.always or INNER_GRADS in box.readings.varying or may_read(box, "grad")
        self.has_dropped |= not keeps
        return keeps


class Run:
    """Makes the call. If it raises, `error` is set, and if it is refused that is a TraceError."""

    def __init__(self, readings: Readings, trace: Trace | None) -> None:
        self.box = Sandbox(copies.take, readings, trace)
        if trace:
            trace.masks_loops = readings.masks_loops
            trace.keep = functools.partial(callbacks.for_compiled_code, self.box)
        self.error: Exception | None = None
        self.changes = changes.Changes([], [], [])
        self.numbers: list[Any] = []  # those that the sources below are built from
        self.value: Any = None  # what the function gave,
        self.result = ""  # and the source that builds it
        self.inner_grads = _KeepsInnerGrads(self.box)

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> "Run":
        box = self.box
        try:
            self.value = self._call(function, args, kwargs)
            self.changes = changes.find(box)
            self.result = results.source_of(self.value, box, self.numbers)
            self.grown = [
                (real, results.source_of(dict(copy), box, self.numbers))
                for real, copy in self.changes.grown
            ]
            arguments.guard_aliasing(box, any(s.owner is None for s, _ in self.changes.assigned))
            if may_read(box, "label"):
                numerics.guard_labels(box)
        except Exception as error:
            self.error = exits.explained(error)
        # The function may have caught a refusal, or NumPy raised an error of its own over it.
        self.error = (
            box.error or (box.trace and (box.trace.error or box.trace.loop_error)) or self.error
        )
        return self

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        box, guards, root = self.box, self.box.guards, self.box.readings.root
        guards.identical(Place(guards.call(_is_recording), "no_grad"), _is_recording())
        stream, real = random.Stream(None), _stream()
        place = Place(guards.call(_stream) + ".words", "the random state")
        now = functools.partial(getattr, stream, "words")
        stream.words = self.words = box.hold_state(real.words, place, now, real, False)
        if box.trace:
            box.trace.problems[box.inputs[id(self.words)].node] = _READS_A_DRAW
        args = arguments.take(box, args, Place("args", "args", root.site))
        kwargs = arguments.take(box, kwargs, Place("kwargs", "kwargs", root.site))
        function = box.take(function, Place(guards.name_of(function), root.name, fixed=True))
        with (
            switched(plain_only, True),
            switched(loop_trace, None if box.readings.unrolls else box.trace),
            switched(unrolling, box.trace if box.readings.unrolls else None),
            switched(keeps_inner_grads, self.inner_grads),
            switched(random.stream, stream),
            switched(on_call, on_call.get() and functools.partial(self._tell, on_call.get())),
        ):
            return function(*args, **kwargs)

    def _tell(self, listener: Callable[[Any], None], module: Any) -> None:
        """Whoever wants to know of the modules that run is told of the real ones."""
        if id(module) in self.box.originals:
            self.box.readings.context.copy().run(listener, self.box.original(module))

    @property
    def is_refused(self) -> bool:
        return isinstance(self.error, TraceError)

    def close(self) -> None:
        """Let go of its numbers, which may be as large as all the program's state."""
        self.box.close()
        self.changes, self.numbers, self.value = changes.Changes([], [], []), [], None

    def commit(self, args: Any, kwargs: Any) -> Any:
        """Make the call's changes in the real program, all or none, and give its result."""
        guards = self.box.guards
        names = {f"r{i}": copied(actual_of(number)) for i, number in enumerate(self.numbers)}
        names.update(args=args, kwargs=kwargs)
        result = eval(self.result, guards.namespace, names)
        grown = [(real, eval(source, guards.namespace, names)) for real, source in self.grown]
        targets = [slot.target for slot, _ in self.changes.assigned]
        values = [actual_of(new) for _, new in self.changes.assigned]
        count = len(values)
        for slot in self.changes.written:
            targets.append(f"{guards.name_of(slot.real)}[...]")
            values.append(actual_of(slot.given))
        self.close()  # so that each array is freed as soon as it has been copied
        for i in range(count):
            values[i] = owned(values[i]) if type(values[i]) is ndarray else values[i]
        code = compile(f"[{', '.join(targets)}] = values", "<minigrad.jit>", "exec")
        completely(_assign, code, guards.namespace, {**names, "values": values}, grown)
        return result

    def undoing(self, args: Any, kwargs: Any) -> Callable[[], None]:
        """A function that puts back, in the real program, the state that this run has changed."""
        box, guards = self.box, self.box.guards
        slots = [s for s in box.slots if _is_numeric_state(s) and changes.is_changed(box, s)]
        arrays = [s for s in box.arrays if s.target and changes.is_changed(box, s)]
        targets = [s.target for s in slots] + [f"{guards.name_of(s.real)}[...]" for s in arrays]
        values = [s.real if s.owner is None else copied(s.real) for s in slots] + [
            slot.start for slot in arrays
        ]
        grown = [(real, dict(real)) for _, real, copy, keys in box.growing if list(copy) != keys]
        code = compile(f"[{', '.join(targets)}] = values", "<minigrad.jit>", "exec")
        names = {"args": args, "kwargs": kwargs, "values": values}
        return functools.partial(completely, _assign, code, guards.namespace, names, grown)


def _is_numeric_state(slot: Slot) -> bool:
    is_numeric = is_array(slot.real) or isinstance(slot.real, float)
    return slot.owner is not None or (is_numeric and bool(slot.target))


def _assign(code: Any, namespace: Any, names: Any, grown: list[tuple[Any, Any]]) -> None:
    exec(code, namespace, names)
    for real, contents in grown:
        for key in real.keys() - contents.keys():
            del real[key]
        real.update(contents)
