"""The heart of a matrix product: a tile of C that stays in registers while it adds up."""

import functools
import operator
from typing import Any, NamedTuple, cast

import numpy as np

from ..ir import INT64
from .code import POINTER, Code, Function, Vectors
from .functions import multiply_add
from .registers import Val, lanes_for

BUSY_SUMS = 8  # as many as keep the multipliers busy


class Tile(NamedTuple):
    rows: int
    columns: int
    is_deep: bool


class Matrix(NamedTuple):
    """Where a matrix lies. Each axis has a stride, or a pointer to a list of offsets."""

    start: Val
    dtype: np.dtype
    down: Any
    across: Any

    @property
    def code(self) -> Code:
        return cast(Code, self.start.code)

    def moved(self, row: Any, column: Any) -> "Matrix":
        """The part from this row and column on."""
        code, start, axes = self.code, self.start, []
        for index, axis in (row, self.down), (column, self.across):
            if _is_listed(axis):
                axis = code.at(axis, INT64, index)
            else:
                start = code.at(start, self.dtype, index, axis)
            axes.append(axis)
        return Matrix(start, self.dtype, *axes)


def _is_listed(axis: Any) -> bool:
    return type(axis) is Val and axis.dtype is POINTER


def multiply(
    tile: Tile, count: Any, a: Matrix, b: Matrix, c: Matrix, depth: Any, adds: Any
) -> None:
    """Write a call for a column of tiles, each from `depth` products.

    If `adds` is not 0, they add to C. The rows of B and C must be dense.
    """
    code, axes = a.code, (a.down, a.across, b.down, c.down)
    function = _tiles(code.vectors, a.dtype, tile, tuple(map(_is_listed, axes)))
    code.call(function, [count, a.start, b.start, c.start, *axes, depth, adds])


@functools.cache
def _tiles(vectors: Vectors, dtype: np.dtype, tile: Tile, listed: tuple[bool, ...]) -> Function:
    """The strides are arguments, so that products of different shapes share the code."""
    axes = [POINTER if is_listed else INT64 for is_listed in listed]
    code = Code(vectors, INT64, POINTER, POINTER, POINTER, *axes, INT64, INT64)
    count, a, b, c, a_down, a_across, b_down, c_down, depth, adds = code.parameters
    (rows, columns, is_deep), width = tile, vectors.size // dtype.itemsize
    spans = [(start, min(width, columns - start)) for start in range(0, columns, width)]
    if len(spans) > 1 and not vectors.masks:  # a short vector is slow, so it steps back to be whole
        spans[-1] = columns - width, width
    # Each addition to a sum waits for the last, so a small tile has several sets take turns.
    size = rows * len(spans)
    sets = max(1, BUSY_SUMS // size) if is_deep else 1

    def offset(axis: Val, index: Any) -> Val:
        return code.field(axis, index, INT64) if _is_listed(axis) else axis * index

    def add_products(a_rows: list[Val], k: Val, sums: list[Val], first: int) -> None:
        b_row, along = code.at(b, dtype, offset(b_down, k)), offset(a_across, k)
        rights = [code.load(code.at(b_row, dtype, start), dtype, n) for start, n in spans]
        for row, a_row in enumerate(a_rows):
            left = code.load(code.at(a_row, dtype, along), dtype)
            for i, right in enumerate(rights, start=first + row * len(spans)):
                sums[i] = multiply_add(left.splat(right.lanes), right, sums[i])

    for index in code.range(0, count):
        code.masks = vectors.size >= 32  # AVX2 can mask a load cheaply, though not a store
        a_rows = [code.at(a, dtype, offset(a_down, index * rows + row)) for row in range(rows)]
        sums = [code.constant(0, dtype, lanes_for(n)) for _ in range(rows) for _, n in spans]
        rest: Any = 0
        if sets > 1:
            sums, rest = sums * sets, (depth - 1) / sets * sets  # which leaves one at least
            with code.when(rest > 0, sums):
                for turn in code.range(0, rest / sets, sums):
                    for each in range(sets):
                        add_products(a_rows, turn * sets + each, sums, each * size)
            sums = [functools.reduce(operator.add, sums[i::size]) for i in range(size)]
        for k in code.range(rest, depth, sums):
            add_products(a_rows, k, sums, 0)

        code.masks = vectors.masks
        c_rows = [code.at(c, dtype, offset(c_down, index * rows + row)) for row in range(rows)]
        places = [(code.at(c_row, dtype, start), n) for c_row in c_rows for start, n in spans]
        with code.when(adds != 0, sums):
            sums[:] = [s + code.load(pointer, dtype, n) for s, (pointer, n) in zip(sums, places)]
        for total, (pointer, n) in zip(sums, places):
            code.store(total, pointer, n)
    return code.finish(kind="tiles")
