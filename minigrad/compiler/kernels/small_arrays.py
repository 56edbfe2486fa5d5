"""Arrays so small that they live in registers, for which each op is written out in full.

Such an array is a NumPy array of `Entry`. So a view, a transpose or a join writes no code: the
entries are only brought together when some op needs them in one vector.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import Expr, Shape, Window
from ..passes.scans import SLOW
from . import factor, maths
from .code import POINTER, Code
from .functions import multiply_add
from .registers import Val, lanes_for

Entries = np.ndarray


class Entry:
    """A lane of a register, or an offset from a pointer."""

    __slots__ = ("dtype", "place", "source")

    def __init__(self, source: Val, place: int, dtype: np.dtype) -> None:
        self.source, self.place, self.dtype = source, place, dtype


def entries_of(source: Val, count: int, dtype: np.dtype) -> list[Entry]:
    return [Entry(source, place, dtype) for place in range(count)]


def offsets_in(window: Window, shape: Shape) -> np.ndarray:
    steps = (index * stride for index, stride in zip(np.indices(shape), window.strides))
    return np.asarray(sum(steps, window.offset))


class SmallArrays:
    def __init__(self, code: Code, width: int) -> None:
        self.code, self.width = code, width
        self.arrays: dict[Expr, Entries] = {}  # each is flat
        self.pointers: dict[Expr, Val] = {}  # for those that are in memory
        self._vectors: dict[Any, Val] = {}

    def read(self, node: Expr) -> Entries:
        offsets, base = offsets_in(node.window, node.shape), node.base
        if base not in self.pointers:
            return self.arrays[base][offsets.ravel()].reshape(node.shape)
        found = [Entry(self.pointers[base], int(i), node.dtype) for i in offsets.flat]
        return np.array(found).reshape(node.shape)

    def groups(self, shape: Shape, is_slow: bool = False) -> list[slice]:
        """The runs of entries that share a vector. Very few are quicker one by one."""
        size, row = int(np.prod(shape)), shape[-1] if shape else 1
        width = self.width if size > 3 or is_slow else 1
        row = size if is_slow or row < 3 or 2 * row <= width else row
        return [
            slice(start, min(start + width, first + row))
            for first in range(0, size, row)
            for start in range(first, first + row, width)
        ]

    def vector(self, entries: Sequence[Entry] | Entries) -> Val:
        """These entries in one register. Spare lanes repeat the last."""
        key = tuple((x.source.name, x.place, x.dtype) for x in entries)
        if key not in self._vectors:
            self._vectors[key] = self._assembled(list(entries), lanes_for(len(entries)))
        return self._vectors[key]

    def _assembled(self, entries: list[Entry], lanes: int) -> Val:
        code, first, count = self.code, entries[0], len(entries)
        sources = {x.source.name: x.source for x in entries}
        if len(sources) == 1:
            places, source = [x.place for x in entries], first.source
            if source.dtype is not POINTER:
                if source.lanes == 1 or (source.lanes, places) == (lanes, list(range(count))):
                    return source.splat(lanes) if source.lanes == 1 else source
                return source.shuffle(places + places[-1:] * (lanes - count))
            stride = places[1] - places[0] if count > 1 else 0
            if stride in (0, 1) and places == [places[0] + stride * i for i in range(count)]:
                return code.load(
                    code.at(source, first.dtype, first.place), first.dtype, count, stride
                )
        entries = entries + entries[-1:] * (lanes - count)
        if any(source.lanes == 1 for source in sources.values()):  # as a pointer is
            return code.vector([self.vector([x]) for x in entries], lanes)
        result = None
        for name, source in sources.items():
            own = [x.source.name == name for x in entries]
            moved = source.shuffle([x.place * is_own for x, is_own in zip(entries, own)])
            blend = [lane + lanes * is_own for lane, is_own in enumerate(own)]
            result = moved if result is None else result.shuffle(blend, moved)
        assert result is not None
        return result

    def map(self, function: Callable[..., Val], *arrays: Entries, is_slow: bool = False) -> Entries:
        arrays = np.broadcast_arrays(*arrays)
        found: list[Entry] = []
        for group in self.groups(arrays[0].shape, is_slow):
            result = function(*(self.vector(array.flat[group]) for array in arrays))
            found += entries_of(result, group.stop - group.start, result.dtype)
        return np.array(found).reshape(arrays[0].shape)

    def store(self, array: Entries, pointer: Val) -> None:
        for group in self.groups(array.shape):
            entries = array.flat[group]
            place = self.code.at(pointer, entries[0].dtype, group.start)
            self.code.store(self.vector(entries), place, len(entries))

    def compute(self, node: Expr) -> None:
        if node.op in ("constant", "empty"):
            numbers = node.contents.flat if node.op == "constant" else [0] * node.size
            found: Any = [Entry(self.code.constant(x, node.dtype), 0, node.dtype) for x in numbers]
        elif node.op in _METHODS:
            found = _METHODS[node.op](self, node)
        else:
            arrays, is_slow = map(self.read, node.args), node.op in SLOW
            found = self.map(
                lambda *args: maths.evaluate(node, list(args)), *arrays, is_slow=is_slow
            )
        if found is not None:
            self.arrays[node] = np.array(found).reshape(-1)

    def _same(self, node: Expr) -> Entries:
        return self.read(node.args[0])

    def _reduce(self, node: Expr) -> Entries:
        name, axes = node.detail
        terms = np.moveaxis(self.read(node.args[0]), axes, range(len(axes))).reshape(-1, node.size)
        while len(terms) > 1:  # in pairs, so that few additions wait for another
            half = len(terms) // 2
            pairs = self.map(lambda x, y: maths.apply(name, x, y), terms[:half], terms[-half:])
            terms = np.concatenate([pairs, terms[half:-half]])
        if (name, node.dtype.kind) == ("add", "f"):  # a sum starts from 0, so it is never -0
            return self.map(lambda x: x + 0, terms)
        return terms

    def _matmul(self, node: Expr) -> Entries:
        a, b = map(self.read, node.args)
        total = self.map(lambda x, y: multiply_add(x, y, 0), a[..., :1], b[..., :1, :])
        for k in range(1, a.shape[-1]):
            total = self.map(multiply_add, a[..., k : k + 1], b[..., k : k + 1, :], total)
        return total

    def _spilled(self, array: Entries) -> Val:
        """A copy in memory, for what needs an address."""
        pointer = self.code.scratch(array.size * array.flat[0].dtype.itemsize)
        self.store(array, pointer)
        return pointer

    def _addresses(self, start: Val, node: Expr, window: Window, offsets: Expr) -> list[Val]:
        fixed, shifts = offsets_in(window, offsets.shape).flat, self.read(offsets).flat
        places = (self.vector([shift]) + int(offset) for offset, shift in zip(fixed, shifts))
        return [self.code.at(start, node.dtype, place) for place in places]

    def _gather(self, node: Expr) -> list[Entry]:
        source, offsets = node.args
        start = (
            self.pointers[source] if source in self.pointers else self._spilled(self.read(source))
        )
        addresses = self._addresses(start, node, node.detail, offsets)
        return [Entry(self.code.load(x, node.dtype), 0, node.dtype) for x in addresses]

    def _place(self, node: Expr) -> Entries | None:
        (window, mode), code = node.detail, self.code
        whole, piece = self.read(node.args[0]).flatten(), self.read(node.args[1])
        if len(node.args) > 2:
            start = self.pointers[node] = self._spilled(whole)
            for pointer, entry in zip(
                self._addresses(start, node, window, node.args[2]), piece.flat
            ):
                value = self.vector([entry])
                if mode == "add":
                    value = maths.apply("add", code.load(pointer, node.dtype), value)
                code.store(value, pointer)
            return None
        places = offsets_in(window, piece.shape).ravel()
        if mode == "add":
            old = whole[places].reshape(piece.shape)
            piece = self.map(lambda x, y: maths.apply("add", x, y), old, piece)
        whole[places] = piece.ravel()
        return whole

    def _factor(self, node: Expr) -> None:
        self.pointers[node] = self._spilled(self.read(node.args[0]))
        factor.in_place(self.code, node, self.pointers[node])


_METHODS: dict[str, Callable[[SmallArrays, Expr], Any]] = {
    "view": lambda arrays, node: None,
    "copy": SmallArrays._same,
    "transposed": SmallArrays._same,
    "reduce": SmallArrays._reduce,
    "matmul": SmallArrays._matmul,
    "gather": SmallArrays._gather,
    "place": SmallArrays._place,
    "factor": SmallArrays._factor,
}
