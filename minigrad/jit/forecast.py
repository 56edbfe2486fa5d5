"""What a trace foretells of the real call: its result, its changes and the way that it goes."""

import sys
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

import numpy as np

from ..compiler.tracing.tracer import actual_of, is_numeric
from ..core.arrays import same_bits
from ..core.trees import leaves, located
from ..engine.graph import Leaf, Node
from ..engine.value import Value
from ..transforms.aliases import base_of
from .guards import Place, Site, same
from .results import Builder
from .run import Run
from .sandbox import HUGE_ARRAY
from .trust import is_array, is_plain_value, is_record

Path = list[tuple[Site, int]]  # each instruction that ran
ULPS = 32  # of the largest entry. A trace computes with NumPy, so most agree to the bit
_RESULT = Place("result", "the result")


class Forecast:
    """It keeps only the numbers to compare, so that the sandbox can be freed before the call.

    With `loosely`, half the digits must agree, and an optimizer's work is left out, since it may
    turn a gradient that is all rounding into a full step.
    """

    def __init__(self, run: Run, loosely: bool, follows_views: bool) -> None:
        box, call = run.box, run.box.attempt.call
        self.namespace, self.loosely = box.guards.namespace, loosely
        self.names = {"args": call.args, "kwargs": call.kwargs}
        # A result in float64 may have been computed in float32, as the loss of a `fit` often is.
        self.is_single = any(node.dtype == np.float32 for node in run.trace.graph.nodes)
        # The user's arrays, by the id of what owns their memory. A result may be a view of one.
        self.bases = {id(base_of(x.real)): x.real for x in box.arrays if follows_views}
        self.gradients: list[Any] = []
        self.expected: list[tuple[Place, Any, Any]] = [(_RESULT, None, self._built(run, run.value))]
        skips = loosely and bool(box.groups)  # which only an optimizer has
        changed = {id(slot): new for slot, new in run.changes.assigned}
        changed.update((id(slot), slot.given) for slot in run.changes.written)
        for slot in [*run.changes.slots, *run.changes.written]:
            owner, new = slot.owner, changed.get(id(slot), slot.real)
            if slot.start is not None:  # an array that was written to, wherever it is by then
                place = slot.place.part(box.guards.name_of(slot.real))
                self.expected.append((place, None, self._built(run, new)))
            elif owner is None and id(slot) in changed:
                self.expected.append((slot.place, None, self._built(run, new)))
            elif type(owner) is Leaf:
                self.expected.append((slot.place, owner, digest := _digest(actual_of(new))))
                self.gradients += [digest] * (slot.target.endswith(".grad") and new is not None)
            elif owner is not None and not skips and (id(slot) in changed or slot is not run.words):
                self.expected.append((slot.place, owner, _digest(actual_of(new))))

    def _built(self, run: Run, thing: Any) -> Any:
        """A thing from the sandbox, as compiled code would build it in the real program."""
        builder, things = Builder(run.box), leaves(thing)
        if self.bases and any(is_array(x) and x.base is not None for x in actual_of(things)):
            builder.follow_views(things)
        source = builder(thing)
        names = {f"r{i}": actual_of(x) for i, x in enumerate(builder.numbers)} | self.names
        for early, name in run.box.guards.early.items():
            names[name] = eval(early, self.namespace, self.names)
        return eval(source, self.namespace, names)

    def first_mistake(self, result: Any) -> str:
        """After the real call, the name of something that is not as foretold, or ""."""
        names = {**self.names, "result": result}
        for place, owner, expected in self.expected:
            try:
                if isinstance(owner, (Value, Leaf)):  # which may have left its place by now
                    real = getattr(owner, place.source.rpartition(".")[2])
                else:
                    real = eval(place.source, self.namespace, names)
            except (LookupError, AttributeError):
                return place.name
            ours, theirs = map(_flattened, (expected, real if owner is None else _digest(real)))
            others = self.gradients if type(owner) is Leaf else []
            pairs = zip(ours, theirs)
            if len(ours) != len(theirs) or not all(self._is_close(*x, others) for x in pairs):
                return place.name
            if owner is None and self._sharing(expected) != self._sharing(real):
                return place.name
        return ""

    def _sharing(self, thing: Any) -> list[Any]:
        """Which arrays in a thing are views of the user's, and whether those take writes."""
        return [
            (position, id(base_of(x)), x.flags.writeable)
            for position, x in enumerate(leaves(thing))
            if type(x) is np.ndarray and x.size and id(base_of(x)) in self.bases
        ]

    def _is_close(self, a: Any, b: Any, others: list[Any]) -> bool:
        """Whether two numbers agree, on their own scale or that of any of the `others`."""
        if a is b or not (is_numeric(a) and is_numeric(b)):
            return a is b or same(a, b)
        a, b = np.asarray(a), np.asarray(b)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if (is_same := same_bits(a, b)) or a.dtype.kind not in "fc":
            return is_same
        is_finite, eps = np.isfinite(b), np.finfo(np.float32 if self.is_single else a.dtype).eps
        if not np.array_equal(a[~is_finite], b[~is_finite], equal_nan=True):
            return False
        with np.errstate(all="ignore"):
            error = np.max(abs(a - b), initial=0, where=is_finite)
            error = error / (eps**0.5 if self.loosely else ULPS * eps)
        sizes = (np.max(np.abs(x), initial=0, where=np.isfinite(x)) for x in (b, *others))
        return any(error <= size for size in sizes)


def _digest(state: Any) -> Any:
    """For a huge array, the sum of each block of entries, which takes little memory to keep."""
    if type(state) is not np.ndarray or state.size <= HUGE_ARRAY:
        return state
    with np.errstate(all="ignore"):
        return np.add.reduceat(state.ravel(), np.arange(0, state.size, 64))


def _flattened(thing: Any) -> list[Any]:
    """The keys, numbers and other constants in a result, and the class of anything else."""
    found: list[Any] = []
    for path, leaf in located(thing):
        if isinstance(leaf, Value):
            found += [path, leaf.raw, *_flattened(leaf.node)]
        elif isinstance(leaf, Node):
            found += [path, leaf.grad if type(leaf) is Leaf else "made by an op"]
        elif is_record(leaf):
            found += [path, *_flattened(vars(leaf))]
        else:
            found += [path, leaf if is_numeric(leaf) or is_plain_value(leaf) else type(leaf)]
    return found


@contextmanager
def noting(path: Path, codes: Container[CodeType]) -> Iterator[None]:
    """Add to `path` each instruction that these codes run."""

    def step(frame: Any, event: str, _: Any) -> Callable[..., Any]:
        if event == "opcode":
            path.append(((frame.f_code.co_filename, frame.f_lineno), frame.f_lasti))
        elif event == "return":  # a generator may go on later, with nothing tracing it
            frame.f_trace_opcodes = False
        return step

    def enter(frame: Any, event: str, _: Any) -> Callable[..., Any] | None:
        if frame.f_code not in codes:
            return None
        frame.f_trace, frame.f_trace_opcodes = step, True
        return step

    # Python 3.12 reports none unless some frame has asked, and may crash if that one runs untraced.
    earlier, idle = sys.gettrace(), (_ for _ in ())
    idle.gi_frame.f_trace_opcodes = True  # type: ignore[attr-defined]
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(earlier)


def parting(traced: Path, real: Path, counts: bool) -> Site | None:
    """The last line before the real call ran what the trace did not, or not as often."""
    left = Counter(traced)  # which has more, since copying an object may call its methods
    for i, step in enumerate(real):
        if not left[step]:
            return real[max(i - 1, 0)][0]
        left[step] -= counts
    return None
