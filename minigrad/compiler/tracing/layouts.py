"""Calls whose result depends on how an array lies in memory, which the IR knows nothing of."""

from typing import Any

import numpy as np

from .tracer import Recorder, Tracer

_ORDER_AT = {np.ravel: 1, np.reshape: 2}


def in_c_order(trace: Recorder, function: Any, args: Any, kwargs: Any) -> tuple[Any, ...] | None:
    """For a call with the order "K" or "A", the call that gives the same from any layout."""
    at = _ORDER_AT.get(function)
    if at is None or type(args[0]) is not Tracer:
        return None
    x, order = args[0], args[at] if len(args) > at else kwargs.get("order")
    if order not in ("K", "A", "k", "a") or x.ndim < 2:
        return None
    trace.reads_layout = True
    if order in "Aa":
        return function, args[:at], {**kwargs, "order": "F" if x.actual.flags.fnc else "C"}
    axes = sorted(range(x.ndim), key=lambda axis: -abs(x.actual.strides[axis]))
    if not np.array_equal(x.actual.transpose(axes).ravel(), x.actual.ravel("K"), equal_nan=True):
        trace.fail('order="K" cannot be followed for this array. Use order="C" or "F".')
    return function, (x.transpose(axes),), {}
