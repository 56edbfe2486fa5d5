"""Holds a traced call against a plain one from the same state, in case they can be told apart."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..compiler.tracing.tracer import actual_of, is_numeric
from ..core.arrays import same_bits
from ..core.trees import leaves
from ..engine.graph import Leaf
from ..engine.value import Value
from ..optim import Optimizer
from .copying.foreign import Foreign
from .guards import Site, same
from .records import is_record
from .run import Run
from .sandbox import Sandbox
from .trust import is_plain_value

Outcome = dict[str, list[Any]]
Path = list[tuple[Site, int]]  # each instruction that ran


def _flattened(thing: Any) -> list[Any]:
    """The numbers and other constants in a result, and the class's name for anything else."""
    found = []
    for leaf in leaves(actual_of(thing)):
        kind = type(leaf)
        if issubclass(kind, Value):
            found += _flattened(leaf.raw)
        elif is_record(leaf):
            found += _flattened(dict(object.__getattribute__(leaf, "__dict__")))
        elif issubclass(kind, Foreign):
            found.append(leaf.__class__.__name__)
        else:
            found.append(leaf if is_numeric(leaf) or is_plain_value(leaf) else kind.__name__)
    return found


def outcome_of(run: Run) -> Outcome:
    """What a call gave and left behind, by place. The gradients are taken as one.

    An optimizer's work is left out: it may turn a gradient that is all rounding into a full step.
    """
    steps = any(isinstance(owner, Optimizer) for owner, _ in run.box.states.values())
    outcome = {"result": _flattened(run.value), "gradients": []}
    for slot in run.box.slots:
        if type(slot.owner) is Leaf:
            outcome["gradients"] += [] if type(slot.now()) is tuple else _flattened(slot.now())
        elif slot.owner is not None and not steps:
            outcome[slot.place.source] = _flattened(slot.now())
    for slot, new in run.changes.assigned:
        if slot.owner is None:
            outcome[slot.place.source] = _flattened(new)
    for slot in run.changes.written:
        outcome[f"{slot.place.source}[...]"] = _flattened(slot.given)
    return outcome


def agree(ours: Outcome, other: Run, ulps: int | None) -> bool:
    """Whether another call has this outcome, to this many ulps of the largest entry.

    With None, half the digits must agree.
    """
    if other.error:
        return False
    for key, expected in outcome_of(other).items():
        if key not in ours or len(ours[key]) != len(expected):
            return False
        others = expected if key == "gradients" else []
        if not all(_is_close(a, b, others, ulps) for a, b in zip(ours[key], expected)):
            return False
    return True


def holds_nan(run: Run) -> bool:
    """Whether there is a NaN in what a call gave or left behind."""
    numbers = (x for found in outcome_of(run).values() for x in found if is_numeric(x))
    return any(np.isnan(x).any() for x in numbers)


def _is_close(a: Any, b: Any, others: list[Any], ulps: int | None) -> bool:
    if not (is_numeric(a) and is_numeric(b)):
        return same(a, b)
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.kind not in "fc":
        return np.array_equal(a, b)
    if same_bits(a, b):
        return True
    with np.errstate(all="ignore"):
        eps = np.finfo(a.dtype).eps
        error = np.nan_to_num(abs(a - b), nan=0.0).max() / (ulps * eps if ulps else eps**0.5)
        if not np.array_equal(np.isfinite(a), np.isfinite(b)):
            return False
        sizes = (np.nanmax(np.abs(x), initial=0) for x in (b, *others) if is_numeric(x))
        return any(error <= size for size in sizes)


@contextmanager
def path_in(box: Sandbox) -> Iterator[Path]:
    """Note each instruction of the code that a sandbox follows."""
    path: Path = []

    def step(frame: Any, event: str, _: Any) -> Callable[..., Any]:
        if event == "opcode":
            path.append(((frame.f_code.co_filename, frame.f_lineno), frame.f_lasti))
        return step

    def enter(frame: Any, event: str, _: Any) -> Callable[..., Any] | None:
        if frame.f_code not in box.codes:
            return None
        frame.f_trace, frame.f_trace_opcodes = step, True
        return step

    earlier = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports none unless some frame has asked
    sys.settrace(enter)
    try:
        yield path
    finally:
        sys.settrace(earlier)


def parting(ours: Path, theirs: Path) -> Site | None:
    """The last line before two paths differ, or None if they never do."""
    if ours == theirs:
        return None
    steps = (i for i, (a, b) in enumerate(zip(ours, theirs)) if a != b)
    shared = next(steps, min(len(ours), len(theirs)))
    return (ours or theirs)[max(shared - 1, 0)][0]
