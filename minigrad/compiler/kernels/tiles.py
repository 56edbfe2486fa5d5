"""The heart of a product: tiles of C, a few rows by a few vectors, that add up in registers.

Each step multiplies one entry of A, copied to all lanes, by a row of B. Where that row is short,
loading A takes longer than multiplying, so two neighbouring entries are loaded as one *pair*, and
each column of B takes two lanes.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..ir import INT64
from .code import POINTER, Code, Function, Val, Vectors, lanes_for
from .functions import multiply_add

STEPS_AHEAD = 6
BUSY_SUMS = 8  # as many as keep the multipliers busy


class Tile(NamedTuple):
    rows: int
    columns: int
    is_deep: bool
    pairs: str = ""  # the axis of A along which they lie, if it takes pairs: "down" or "across"
    looks_ahead: bool = False  # A's columns lie so far apart that the processor will not fetch them


class Matrix(NamedTuple):
    """Where a matrix lies. Each axis has a stride, or a pointer to a list of offsets."""

    start: Val
    dtype: np.dtype
    down: Any
    across: Any

    def moved(self, row: Any, column: Any) -> "Matrix":
        """The part from this row and column on."""
        code, start, axes = self.start.code, self.start, []
        for index, axis in (row, self.down), (column, self.across):
            if _is_listed(axis):
                axis = code.at(axis, INT64, index)
            else:
                start = code.at(start, self.dtype, index, axis)
            axes.append(axis)
        return Matrix(start, self.dtype, *axes)


def _is_listed(axis: Any) -> bool:
    return type(axis) is Val and axis.dtype is POINTER


def tile_for(vectors: Vectors, dtype: np.dtype, shape: tuple[int, ...], dense: str) -> Tile:
    """The best tile for a product of these rows, depth and columns. A's `dense` axis has pairs."""
    (rows, depth, columns), width = shape, vectors.size // dtype.itemsize
    columns = panel_width(columns, width, vectors.registers)
    halves, registers, is_deep = math.ceil(2 * columns / width), vectors.registers, depth >= 128
    if vectors.masks and halves <= 3 and columns > 1 and depth >= 8 and rows > 1:
        if dense == "down":
            return Tile(2 * _tile_height(rows // 2, halves, registers), columns, is_deep, dense)
        if dense == "across" and depth >= 6 * halves:  # enough to pay for adding up the pairs
            return Tile(_tile_height(rows, halves, registers), columns, is_deep, dense)
    return Tile(_tile_height(rows, math.ceil(columns / width), registers), columns, is_deep)


def panel_width(columns: int, width: int, registers: int) -> int:
    """A last panel of one vector has too few sums to keep the multipliers busy."""
    vectors = registers // 8
    if math.ceil(columns / width) in (vectors + 1, 2 * vectors + 1):
        vectors += 1
    return even_share(columns, vectors * width, width)


def even_share(length: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts a length into blocks as equal as can be."""
    return min(length, math.ceil(length / math.ceil(length / most) / unit) * unit)


def _tile_height(rows: int, vectors: int, registers: int) -> int:
    """As many rows as the registers hold, or a few fewer if that leaves none over."""
    most = min(rows, 8, (registers - vectors - 1) // vectors)
    return next((n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= 12), most)


def multiply(
    tile: Tile, count: Any, a: Matrix, b: Matrix, c: Matrix, depth: Any, adds: Any
) -> None:
    """Write a call for a column of tiles, each from `depth` products.

    If `adds` is not 0, they add to C. The rows of B and C must be dense.
    """
    code, axes = a.start.code, (a.down, a.across, b.down, c.down)
    function = _tiles(code.vectors, a.dtype, tile, tuple(map(_is_listed, axes)))
    code.call(function, [count, a.start, b.start, c.start, *axes, depth, adds])


@functools.cache
def _tiles(vectors: Vectors, dtype: np.dtype, tile: Tile, listed: tuple[bool, ...]) -> Function:
    """The strides are arguments, so that products of different shapes share the code."""
    axes = [POINTER if is_listed else INT64 for is_listed in listed]
    code = Code(vectors, INT64, POINTER, POINTER, POINTER, *axes, INT64, INT64)
    count, a, b, c, a_down, a_across, b_down, c_down, depth, adds = code.parameters
    (rows, columns, is_deep, pairs, looks_ahead), width = tile, vectors.size // dtype.itemsize
    spans = [(start, min(width, columns - start)) for start in range(0, columns, width)]
    if len(spans) > 1 and not vectors.masks:  # a short vector is slow, so it steps back to be whole
        spans[-1] = columns - width, width
    tall, deep = 1 + (pairs == "down"), 1 + (pairs == "across")  # what one load of A covers

    def offset(axis: Val, index: Any) -> Val:
        return code.field(axis, index, INT64) if _is_listed(axis) else axis * index

    def row_of_b(k: Val) -> list[Val]:
        row = code.at(b, dtype, offset(b_down, k))
        return [code.load(code.at(row, dtype, start), dtype, n) for start, n in spans]

    def add_products(k: Val, sums: list[Val], first: int, paired: bool) -> None:
        rights, along = row_of_b(k), offset(a_across, k)
        if paired:
            lines = zip(spans, rights, row_of_b(k + 1) if deep > 1 else rights)
            rights = [half for (_, n), x, y in lines for half in _woven(x, y, n, width)]
        if looks_ahead:
            code.prefetch(code.at(a_rows[-1], dtype, along + a_across * STEPS_AHEAD), 1, ahead=0)
        for row, a_row in enumerate(a_rows):
            left = code.load(code.at(a_row, dtype, along), dtype, 1 + paired)
            for i, right in enumerate(rights, start=first + row * len(rights)):
                sums[i] = multiply_add(left.widened(right.lanes), right, sums[i])

    lanes = [lanes_for(n) for _, n in spans]
    if pairs:
        lanes = [min(width, 2 * lanes_for(n)) for _, n in spans for _ in range(0, 2 * n, width)]
    # Each addition to a sum waits for the last, so a small tile has several sets take turns.
    size = rows // tall * len(lanes)
    sets = max(1, BUSY_SUMS // size) if is_deep else 1
    for index in code.range(0, count):
        code.masks = vectors.size >= 32  # AVX2 can mask a load cheaply, though not a store
        a_rows = [code.at(a, dtype, offset(a_down, index * rows + i)) for i in range(0, rows, tall)]
        sums = [code.constant(0, dtype, n) for n in lanes] * len(a_rows)
        rest: Any = 0
        if (step := sets * deep) > 1:
            sums, rest = sums * sets, depth / step * step
            with code.when(rest > 0, sums):
                for turn in code.range(0, depth / step, sums):
                    for each in range(sets):
                        add_products(turn * step + each * deep, sums, each * size, bool(pairs))
            sums = [functools.reduce(operator.add, sums[i::size]) for i in range(size)]
        if deep > 1:
            sums = list(map(operator.add, *_unwoven(sums, spans * rows, width)))
        with code.when(step == 1 or rest < depth, sums):
            for k in code.range(rest, depth, sums):
                add_products(k, sums, 0, tall > 1)
        if tall > 1:
            both, n = _unwoven(sums, spans * len(a_rows), width), len(spans)
            sums = [x for i in range(len(a_rows)) for row in both for x in row[i * n :][:n]]

        code.masks = vectors.masks
        c_rows = [code.at(c, dtype, offset(c_down, index * rows + row)) for row in range(rows)]
        places = [(code.at(c_row, dtype, start), n) for c_row in c_rows for start, n in spans]
        with code.when(adds != 0, sums):
            sums[:] = [s + code.load(pointer, dtype, n) for s, (pointer, n) in zip(sums, places)]
        for total, (pointer, n) in zip(sums, places):
            code.store(total, pointer, n)
    return code.finish(kind="tiles")


def _woven(x: Val, y: Val, count: int, width: int) -> list[Val]:
    """The first `count` lanes of two vectors by turns, in one vector or two."""
    x, y = (x, y) if x.lanes > 1 else (x.splat(2), y.splat(2))
    picks = [lane // 2 + lane % 2 * x.lanes for lane in range(2 * lanes_for(count))]
    return [x.shuffle(picks[start : start + width], y) for start in range(0, 2 * count, width)]


def _unwoven(sums: list[Val], spans: list[tuple[int, int]], width: int) -> list[list[Val]]:
    """For each span the even lanes of its sums, and then for each the odd ones."""
    remaining = iter(sums)
    groups = [([next(remaining) for _ in range(0, 2 * n, width)], lanes_for(n)) for _, n in spans]
    return [[x[0].shuffle(range(odd, 2 * n, 2), x[-1]) for x, n in groups] for odd in (0, 1)]
