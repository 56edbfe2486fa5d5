"""In eager code, a layer that has run for long on one shape becomes a single op in native code.

Its derivative is still that of the ops it is written in. Native products and sums round in their
own way, so the switch goes by a count of the work done, and never by the clock.
"""

import functools
import math
from types import FunctionType, NoneType
from typing import Any, cast

import numpy as np
from numpy import ndarray

from ..core.advice import Function
from ..core.arrays import FLOAT32
from ..core.hot import counted, hooks, kept_in
from ..core.modes import plain_only, recording, switched
from ..core.op import Masked, Op
from ..core.standin import Array, new_level
from ..core.trees import leaves
from ..engine.graph import Leaf, Result
from ..engine.nested import value_at
from ..engine.storage import frozen
from ..engine.value import Value
from ..transforms.looping.running import _pulled, _tape

# Work is counted in entries, at about 10 ns each. Compiling takes up to 0.4 s or so.
WORK_OF_COMPILING, WORK_OF_A_CALL = 4 * 10**7, 15_000
MOST_ENTRIES = 2**22  # in an array. With more, native code keeps too much memory
_SETTINGS = {NoneType, bool, int, float, str, FunctionType}


class _Kind:
    """The calls of a function that have the same settings, and arrays of the same shapes."""

    never_changes = True  # in what a trace reads, so a sandbox need not copy it

    def __init__(self, function: Any, names: list[str], given: list[Any], loops: bool) -> None:
        # For each array's place: whether it is a Value, and whether it needs a gradient.
        self.places = {
            i: (type(x) is Value, type(x) is Value and x.requires_grad)
            for i, x in enumerate(given)
            if type(x) in (ndarray, Value)
        }
        settings = [None if i in self.places else x for i, x in enumerate(given)]
        is_plain = _SETTINGS.issuperset(map(type, leaves(settings)))
        self.function, self.names, self.settings = function, names, settings if is_plain else []
        self.work_left = WORK_OF_COMPILING if is_plain else math.inf
        self.loops = loops
        self.native: Any = None  # the forward and the backward pass

    def on_values(
        self, arrays: Any, level: float = 1, saved: Any = None
    ) -> tuple[list[Any], list[Any]]:
        """The inputs that need gradients, and the results, on a graph of their own."""
        inputs, args = [], list(self.settings)
        for (i, (is_value, is_trained)), x in zip(self.places.items(), arrays):
            args[i] = value_at(level, x, Leaf() if is_trained else None) if is_value else x
            inputs.append(args[i] if is_trained else None)
        keywords = {name: args.pop() for name in reversed(self.names)}
        keywords |= {"saved": saved} if self.loops else {}
        return inputs, leaves(self.function(*args, **keywords))

    def forward(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple([x.snapshot() for x in self.on_values(arrays, saved=())[1]])

    def backward(self, seeds: Any, saved: Any, *arrays: Array) -> list[Array]:
        inputs, outputs = self.on_values(arrays, saved=saved)
        used = [y for y, g in zip(outputs, seeds) if g is not None]
        tape = _tape(used, [x for x in inputs if x is not None])
        found = iter(tape.pull([g for g in seeds if g is not None], record=False))
        return [None if x is None else next(found) for x in inputs]

    def natively(self, given: list[Any]) -> Any:
        """The result, or None if there is a NaN or an infinity, which needs each op's own care."""
        self.native = self.native or [*map(hooks.compiled, (self.forward, self.backward))]
        operands = [given[i] for i in self.places]
        arrays = [x.snapshot() if type(x) is Value else frozen(x) for x in operands]
        if self.native[0].refusal or not _are_finite(arrays):
            return None
        out = self.native[0](*arrays)
        out, saved = (out[:-1], out[-1:]) if self.loops else (out, None)
        if not _are_finite(out):
            return None
        parents = [x.node if type(x) is Value else None for x in operands]
        node = Result(_NATIVE, parents, arrays, {"kind": self, "saved": saved}, out)
        results = next(x for x in operands if type(x) is Value).record(node)
        return results if len(results) > 1 else results[0]


def _back(seeds: Any, out: Any, *arrays: Array, kind: _Kind, saved: Any) -> list[Any]:
    """Native code makes the usual pass. One with masks, Values or a batch goes through the ops."""
    with switched(recording, True):
        if all([x is None or isinstance(x, (ndarray, np.generic)) for x in (*seeds, *arrays)]):
            return kind.native[1](seeds, saved, *arrays)
        inputs, outputs = kind.on_values(arrays, new_level())
        if Masked in map(type, seeds):
            return _pulled(outputs, inputs, seeds)
        parts = _pulled(outputs, inputs, [None if g is None else Masked(g) for g in seeds])
    return [part and part.grad for part in parts]


_NATIVE = Op("native_layer", tuple, [_back], joint=True, takes_masks=True)


def _is_float32(x: Value) -> bool:
    return type(x.raw) is ndarray and x.raw.dtype == FLOAT32


def _form(x: Any) -> Any:
    if type(x) is Value:
        return x.raw.shape, x.node is None, Value
    return (x.shape, x.dtype, ndarray) if type(x) is ndarray else x


def _are_finite(arrays: Any) -> bool:
    return all([math.isfinite(np.vdot(x, x)) for x in arrays if x.dtype.kind == "f"])


def warming(function: Function, loops: bool = False) -> Function:
    """For a function that changes nothing, and gives a Value or a tuple of them.

    Only float32 is compiled. If the function `loops`, that is over the rows of its first array.
    Given `saved=()`, it then gives one more result, which the backward pass gets as `saved=(it,)`.
    """

    @functools.wraps(function)
    def layer(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        values = [x for x in given if type(x) is Value]
        if plain_only.get() or not values or not all(map(_is_float32, values)):
            return function(*args, **kwargs)
        size = max([x.raw.size for x in values])
        try:
            hash(key := (function, *kwargs, *map(_form, given)))
        except TypeError:  # a list or a table
            return function(*args, **kwargs)
        kind = kept_in(counted.kinds, key, size, lambda: _Kind(function, [*kwargs], given, loops))
        if kind.work_left <= 0 and (result := kind.natively(given)) is not None:
            return result
        result = function(*args, **kwargs)
        if (size := max(size, leaves(result)[0].size)) <= MOST_ENTRIES:
            kind.work_left -= 2 * size + WORK_OF_A_CALL * (len(args[0]) if loops else 1)
            if kind.work_left <= 0:  # its memory goes by the result too, and a loop keeps its gates
                counted.kinds.pop(key, None)
                kept_in(counted.kinds, key, size * (4 if loops else 1), lambda: kind)
        return result

    return cast(Function, layer)
