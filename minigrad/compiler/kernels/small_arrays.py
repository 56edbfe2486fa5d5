"""Arrays so small that they live in registers, for which each op is written out in full.

Such an array is a NumPy array of `Location`. So a view, a transpose or a join writes no code: the
entries are only brought together when some op needs them in one vector.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ir
from ..ir import Expr, Shape, Window
from . import factor, maths
from .code import POINTER, Code, Val, lanes_for
from .control import FAILED
from .functions import multiply_add

Small = np.ndarray  # of Location objects


@dataclass(eq=False, slots=True)
class Location:
    """Where an entry is: a lane of a register, or an offset from a pointer."""

    source: Val
    place: int
    dtype: np.dtype


def lanes_of(register: Val, count: int = 1) -> list[Location]:
    return [Location(register, lane, register.dtype) for lane in range(count)]


def offsets_in(window: Window, shape: Shape) -> np.ndarray:
    steps = (index * stride for index, stride in zip(np.indices(shape), window.strides))
    return np.asarray(sum(steps, window.offset))


class SmallArrays:
    def __init__(self, code: Code, width: int) -> None:
        self.code, self.width = code, width
        self.arrays: dict[Expr, Small] = {}  # each is flat
        self.pointers: dict[Expr, Val] = {}  # for those that are in memory
        self._vectors: dict[Any, Val] = {}

    def read(self, node: Expr) -> Small:
        offsets, base = offsets_in(node.window, node.shape), node.base
        if base not in self.pointers:
            return self.arrays[base][offsets.ravel()].reshape(node.shape)
        found = [Location(self.pointers[base], int(i), node.dtype) for i in offsets.flat]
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

    def vector(self, entries: Sequence[Location] | Small) -> Val:
        """These entries in one register. Spare lanes repeat the last."""
        key = tuple((x.source.name, x.place, x.dtype) for x in entries)
        if key not in self._vectors:
            self._vectors[key] = self._assembled(list(entries), lanes_for(len(entries)))
        return self._vectors[key]

    def _assembled(self, entries: list[Location], lanes: int) -> Val:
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
                start = code.at(source, first.dtype, first.place)
                return code.load(start, first.dtype, count, stride)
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

    def map(self, function: Callable[..., Val], *arrays: Small, is_slow: bool = False) -> Small:
        arrays = np.broadcast_arrays(*arrays)
        found: list[Location] = []
        for group in self.groups(arrays[0].shape, is_slow):
            result = function(*(self.vector(array.flat[group]) for array in arrays))
            found += lanes_of(result, group.stop - group.start)
        return np.array(found).reshape(arrays[0].shape)

    def store(self, array: Small, pointer: Val) -> None:
        for group in self.groups(array.shape):
            entries = array.flat[group]
            place = self.code.at(pointer, entries[0].dtype, group.start)
            self.code.store(self.vector(entries), place, len(entries))

    def compute(self, node: Expr) -> None:
        """Write the code for a node of a loop's body."""
        found: Any = None  # which it stays for a node that is left in memory, or holds nothing
        match node:
            case ir.Constant() | ir.Empty():
                numbers = node.contents.flat if isinstance(node, ir.Constant) else [0] * node.size
                found = [lanes_of(self.code.constant(x, node.dtype)) for x in numbers]
            case ir.Transposed() | ir.Map(name="copy"):
                found = self.read(node.args[0])
            case ir.Map():
                function = functools.partial(maths.evaluate, node.name, node.dtype)
                found = self.map(function, *map(self.read, node.args), is_slow=node.name in ir.SLOW)
            case ir.Reduce():
                found = self._reduce(node)
            case ir.Matmul():
                found = self._matmul(*map(self.read, node.args))
            case ir.Gather(args=[source, offsets]):
                start = self.pointers.get(source) or self._spilled(self.read(source))
                addresses = self._addresses(start, node, offsets)
                found = [lanes_of(self.code.load(x, node.dtype)) for x in addresses]
            case ir.Put():
                found = self._put(node)
            case ir.Factor():
                self.pointers[node] = self._spilled(self.read(node.args[0]))
                factor.in_place(self.code, node, self.pointers[node])
            case ir.Check(args=[verdict]):
                self.code.leave_if(~self.vector(self.read(verdict).ravel()), FAILED, rarely=True)
        if found is not None:
            self.arrays[node] = np.array(found).reshape(-1)

    def _reduce(self, node: ir.Reduce) -> Small:
        name, axes = node.how, node.axes
        terms = np.moveaxis(self.read(node.args[0]), axes, range(len(axes))).reshape(-1, node.size)
        while len(terms) > 1:  # in pairs, so that few additions wait for another
            half = len(terms) // 2
            pairs = self.map(lambda x, y: maths.apply(name, x, y), terms[:half], terms[-half:])
            terms = np.concatenate([pairs, terms[half:-half]])
        if (name, node.dtype.kind) == ("add", "f"):  # a sum starts from 0, so it is never -0
            return self.map(lambda x: x + 0, terms)
        return terms

    def _matmul(self, a: Small, b: Small) -> Small:
        total = self.map(lambda x, y: multiply_add(x, y, 0), a[..., :1], b[..., :1, :])
        for k in range(1, a.shape[-1]):
            total = self.map(multiply_add, a[..., k : k + 1], b[..., k : k + 1, :], total)
        return total

    def _spilled(self, array: Small) -> Val:
        """A copy in memory, for what needs an address."""
        pointer = self.code.scratch(array.size * array.flat[0].dtype.itemsize)
        self.store(array, pointer)
        return pointer

    def _addresses(self, start: Val, node: ir.Gather | ir.Put, offsets: Expr) -> list[Val]:
        fixed, shifts = offsets_in(node.where, offsets.shape).flat, self.read(offsets).flat
        places = (self.vector([shift]) + int(offset) for offset, shift in zip(fixed, shifts))
        return [self.code.at(start, node.dtype, place) for place in places]

    def _put(self, node: ir.Put) -> Small | None:
        window, mode, code = node.where, node.mode, self.code
        whole, piece = self.read(node.args[0]).flatten(), self.read(node.args[1])
        if node.offsets:
            start = self.pointers[node] = self._spilled(whole)
            for pointer, entry in zip(self._addresses(start, node, node.offsets), piece.flat):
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
