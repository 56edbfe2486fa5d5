"""`detect_anomaly`: stop at the first NaN or infinity, and say where it arose."""

import contextlib
import linecache
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.frames import users_site
from ..core.modes import plain_only, switched, watcher
from ..core.overridables import holds
from ..core.standin import Array
from ..ops.indexing import Deferred
from .accumulate import OUTPUT
from .graph import Node, Result

_LINE_NOT_SEEN = ". Run the forward pass in the block to see the line."


class AnomalyError(FloatingPointError, RuntimeError):
    """An op, or its derivative, gave a NaN or an infinity under `detect_anomaly`."""


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `AnomalyError` at the first NaN or infinity, forward or backward, in this block.

    The error names the op and the line of your code that ran it. Everything runs more slowly,
    and `jit` functions run uncompiled.

    >>> with mg.detect_anomaly():
    ...     mg.sqrt(Value(0.0)).backward()
    Traceback (most recent call last):
    minigrad.engine.anomaly.AnomalyError: the derivative of `sqrt` gave inf in the backward pass...
    """
    with switched(watcher, Watcher()), switched(plain_only, True):
        yield


class Watcher:
    """Looks at every result and every gradient."""

    def __init__(self, in_backward: bool = False) -> None:
        self.in_backward = in_backward  # a rule's own steps may make a NaN that is then dropped

    def forward(self, node: Result) -> None:
        source: Any = node.parents[0] if node.op is OUTPUT and node.parents[0] else node
        op, line = source.op, users_site()
        source.line = line
        fault = None if self.in_backward else _fault(node.out)
        if fault is None:
            return
        given = [_fault(arg) for arg in source.args]
        if fault == "NaN" and "NaN" in given:
            raise AnomalyError(f"`{op.name}` was given data that holds NaN{_at(line)}")
        if fault == "NaN" or not any(given):  # an infinity that was put in on purpose may pass
            raise AnomalyError(f"`{op.name}` gave {fault} in the forward pass{_at(line)}")

    def around(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """The same chain rule, which raises at a gradient that is not finite."""

        def watched(node: Node, g: Array, wanted: Any) -> list[Any]:
            parts = rule(node, g, wanted)
            for _, part in parts:
                if not isinstance(part, Deferred) and (fault := _fault(part)):
                    where = _at(node.line) if hasattr(node, "line") else _LINE_NOT_SEEN
                    whose = f"the derivative of `{node.op.name}`"
                    raise AnomalyError(f"{whose} gave {fault} in the backward pass{where}")
            return parts

        return watched


def _fault(x: Array) -> str | None:
    if holds(np.isfinite(x)):
        return None
    return "inf" if holds(x == x) else "NaN"


def _at(line: tuple[str, int]) -> str:
    return f", at {line[0]}:{line[1]}\n    {linecache.getline(*line).strip()}".rstrip()
