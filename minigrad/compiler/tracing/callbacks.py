"""Calls that have no kernel. Compiled code makes them in Python, between its native segments."""

import functools
import inspect
from typing import Any

import numpy as np

from ...core.overridables import opaque
from ...core.trees import children, leaves, mapped, rebuilt
from ..ir import Call
from . import views
from .tracer import Recorder, Tracer, actual_of, dtype_of, is_numeric, tracers_in


def record(trace: Recorder, function: Any, args: Any, kwargs: Any, actual: Any) -> Any:
    """Add a node for each result of a call. The first makes the call, and the others follow it."""
    parts = leaves(actual)
    if not parts or not all(map(is_numeric, parts)):
        how = f"{function.__name__}, which gives a {type(actual).__name__},"
        trace.untraced((args, kwargs), how, "Keep to NumPy arrays of numbers.")
        return actual
    tracers = [tracer for tracer in tracers_in((args, kwargs)) if tracer.recorder is trace]
    template = mapped(functools.partial(_hole_or_copy, trace), (args, kwargs))
    callback = _Callback(function, template, len(parts))
    is_ufunc = type(function) is np.ufunc and not kwargs and len(parts) == 1
    is_ours = function is opaque and hasattr(args[0], "when_regular")
    is_pure = is_ours or (is_ufunc and dtype_of(actual).kind == "f")  # integers may raise
    if is_ufunc:  # so that a repeat is merged
        callback = trace.ufuncs.setdefault((function, *map(_mark, template[0])), callback)
    nodes = tuple(map(Tracer.current_node, tracers))
    results = []
    for position, part in enumerate(parts):
        give = functools.partial(callback.result, position) if position else callback
        node = trace.graph.add(Call, nodes, np.shape(part), dtype_of(part), give, is_pure)
        results.append(Tracer(trace, part, node))
        views.freeze_if_shared(results[-1], part, tracers)
        nodes = (results[0].node,)
    return rebuilt(actual, results)


class _Hole:
    """Marks where a traced argument goes."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


def _hole_or_copy(trace: Recorder, x: Any) -> Any:
    if type(x) is Tracer and x.recorder is trace:
        return _Hole(type(x.actual))
    x = actual_of(x)
    return x.copy() if isinstance(x, np.ndarray) else trace.keep(x)


def _mark(x: Any) -> Any:
    """The same for two arguments only if they are sure to be alike."""
    is_a_number = type(x) in (bool, int, float) or isinstance(x, np.number)
    return x.kind if type(x) is _Hole else (type(x), repr(x)) if is_a_number else object()


class _Callback:
    """A call, as a function of its traced arguments. It gives its first result."""

    def __init__(self, function: Any, template: Any, count: int) -> None:
        self.function, (self.args, self.kwargs), self.count = function, template, count
        # The arrays will be real, so there is no stand-in for `opaque` to look for.
        self.call = inspect.unwrap(function) if function is opaque else function
        self.is_flat = all(children(arg) is None for arg in self.args)

    def __call__(self, *arrays: np.ndarray) -> Any:
        given = iter(arrays)

        def filled(x: Any) -> Any:
            if type(x) is not _Hole:
                return x
            return next(given).copy() if x.kind is np.ndarray else x.kind(next(given))

        args = list(map(filled, self.args)) if self.is_flat else mapped(filled, self.args)
        found = self.call(*args, **(self.kwargs and mapped(filled, self.kwargs)))
        self.results = [found] if type(found) is np.ndarray else leaves(found)
        if len(self.results) != self.count:
            raise ValueError("the number of results has changed since the trace")
        return self.results[0]

    def result(self, position: int, first: np.ndarray) -> Any:
        return self.results[position]
