"""Matrix products, C = A @ B, for any strides.

C is made of tiles, a few rows by a few vectors. Around them, B is cut into panels small enough for
the first-level cache, and each panel is used for many rows of A before the next is fetched.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..ir import INT64, Shape
from ..passes.fusion import Kernel
from .code import POINTER, Code, Function, KernelCode, Val, Vectors, lanes_for
from .functions import multiply_add
from .transpose import copy_matrix, shared_jobs, unravel

BUSY_SUMS = 8  # as many as keep the multipliers busy
PANEL_BYTES = 32 * 1024
BAND_ROWS = 256  # rows of A for each panel: few enough to stay in the second-level cache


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


class PlainProduct:
    """Writes a Matmul. A job is one band of rows by one panel of columns, in one matrix."""

    def __init__(self, code: KernelCode, kernel: Kernel, *starts: Val) -> None:
        (self.node,) = (node,) = kernel.nodes
        self.kernel, self.dtype, self.code = kernel, node.dtype, code
        self.batch, self.rows = self._matrices()
        self.depth, self.columns = node.args[1].shape[-2:]
        self.width, registers = code.vectors.size // node.dtype.itemsize, code.vectors.registers

        self.panel = _panel_width(self.columns, self.width, registers)
        self.height = _tile_height(self.rows, math.ceil(self.panel / self.width), registers)
        self.panels = panels = math.ceil(self.columns / self.panel)
        most = min(BAND_ROWS, math.ceil(self.rows / self._fewest_bands(kernel.parts, panels)))
        self.band = _even_share(self.rows, most, self.height)
        self.jobs = [*self.batch, math.ceil(self.rows / self.band), panels]
        self._write_jobs(*starts)

    def _matrices(self) -> tuple[Shape, int]:
        """The batch axes, and the rows of each product."""
        return self.node.shape[:-2], self.node.shape[-2]

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """Threads split C by rows, as other kernels do, unless it is better to split a large B."""
        matrices = math.prod(self.batch)
        if matrices >= parts:
            return 1
        balanced = panels % parts == 0 or panels >= 4 * parts
        if balanced and self.rows < min(self.depth, self.columns, 128):
            return 1
        return min(math.ceil(parts / matrices), max(2, self.rows // 256 * 2))

    def _write_jobs(self, *starts: Val) -> None:
        code, dtype = self.code, self.dtype
        strides = [operand.window.strides for operand in (*self.node.args, self.node)]
        for *matrix, band, panel in shared_jobs(self.code, self.kernel, self.jobs):
            for axis, index in enumerate(matrix):
                starts = tuple(code.at(p, dtype, index, s[axis]) for p, s in zip(starts, strides))
            a, b, c = (Matrix(p, dtype, *s[-2:]) for p, s in zip(starts, strides))
            self._job(a, b, c, band, panel)

    def _job(self, a: Matrix, b: Matrix, c: Matrix, band: Any, panel: Any, adds: int = 0) -> None:
        code, row, column = self.code, band * self.band, panel * self.panel
        a, b, c = a.moved(row, 0), b.moved(0, column), c.moved(row, column)
        rows = code.integer(self.rows - row).intrinsic("smin", self.band)
        whole, rest = divmod(self.columns, self.panel)
        with code.when(not rest or panel < whole):
            self._panel(a, b, c, rows, self.panel, adds)
        if rest:
            with code.when(panel == whole):
                self._panel(a, b, c, rows, rest, adds)

    def _panel(self, a: Matrix, b: Matrix, c: Matrix, rows: Val, columns: int, adds: int) -> None:
        code, dtype, height = self.code, self.dtype, self.height
        padded = columns + -columns % min(self.width, lanes_for(columns))
        block = self._block_depth(min(256, PANEL_BYTES // (padded * dtype.itemsize)))
        # Copy the panel if its rows cannot be read as vectors, or lie so far apart that they would
        # evict one another from the cache before they are used again.
        spread = block * abs(b.down) * dtype.itemsize > PANEL_BYTES and self.band > 2 * height
        packs = (b.across != 1 and columns > 1) or spread
        packed = code.scratch(PANEL_BYTES) if packs else None

        for index in code.range(0, math.ceil(self.depth / block)):
            start: Any = index * block
            depth: Any = block
            if self.depth % block:
                depth = (self.depth - start).intrinsic("smin", block)
            left, right = a.moved(0, start), b.moved(start, 0)
            if packed is not None:
                shape, strides = (depth, columns), (b.down, b.across)
                copy_matrix(code, dtype, shape, right.start, strides, packed, padded)
                right = Matrix(packed, dtype, padded, 1)
            count, done = rows / height, start + adds
            tile = Tile(height, columns, is_deep=self.depth >= 128)
            with code.when(self.rows % height == 0 or count > 0):
                _multiply(tile, count, left, right, c, depth, done)
            if self.rows % height:
                with code.when(rows % height != 0):
                    row, short = count * height, tile._replace(rows=self.rows % height)
                    _multiply(short, 1, left.moved(row, 0), right, c.moved(row, 0), depth, done)

    def _block_depth(self, most: int) -> int:
        """Blocks of the depth that fit the panel. The last is no shorter than a vector."""
        if self.depth <= most:
            return self.depth
        sizes = (*range(most - most % self.width, most // 2, -self.width), *range(most, 0, -1))
        return next(size for size in sizes if not 0 < self.depth % size < self.width)


class GatheringProduct(PlainProduct):
    """The rows and columns of A are at listed offsets."""

    def _matrices(self) -> tuple[Shape, int]:
        return (), self.node.args[2].size

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """A filter's gradient is small and deep, and must still give every thread a job."""
        return math.ceil(parts / panels)

    def _write_jobs(self, *starts: Val) -> None:
        source, right, rows, depth, result = starts
        b, c = (Matrix(start, self.dtype, self.columns, 1) for start in (right, result))
        for band, panel in shared_jobs(self.code, self.kernel, self.jobs):
            self._job(Matrix(source, self.dtype, rows, depth), b, c, band, panel)


class ScatteringProduct(PlainProduct):
    """The rows of C are at listed offsets, shifted for each B of several, and their sums are kept.

    They overlap, so a thread takes whole items of the first axis: as many as fill a band.
    """

    def _matrices(self) -> tuple[Shape, int]:
        count, rows = self.node.shape[0], self.node.args[2].size
        most = max(1, min(BAND_ROWS * count // rows, count // self.kernel.parts))
        groups = count // next(n for n in range(most, 0, -1) if count % n == 0)
        return (groups,), rows // groups

    def _write_jobs(self, *starts: Val) -> None:
        code, dtype, (left, right, rows, shifts, result) = self.code, self.dtype, starts
        size = self.node.size // self.batch[0]
        for (group,) in shared_jobs(self.code, self.kernel, [*self.batch]):
            code.clear(code.at(result, dtype, group, size), size * dtype.itemsize)
            a = Matrix(left, dtype, self.depth, 1).moved(group * self.rows, 0)
            jobs = [self.jobs[1], self.node.args[3].size, self.panels]
            for job in code.range(0, math.prod(jobs)):
                band, place, panel = unravel(job, jobs)
                b = Matrix(right, dtype, self.columns, 1).moved(place * self.depth, 0)
                shifted = code.at(result, dtype, code.field(shifts, place, INT64))
                c = Matrix(shifted, dtype, rows, 1).moved(group * self.rows, 0)
                self._job(a, b, c, band, panel, adds=1)


def _panel_width(columns: int, width: int, registers: int) -> int:
    """A last panel of one vector has too few sums to keep the multipliers busy."""
    vectors = registers // 8
    if math.ceil(columns / width) in (vectors + 1, 2 * vectors + 1):
        vectors += 1
    return _even_share(columns, vectors * width, width)


def _even_share(length: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts a length into blocks as equal as can be."""
    return min(length, math.ceil(length / math.ceil(length / most) / unit) * unit)


def _tile_height(rows: int, vectors: int, registers: int) -> int:
    """As many rows as the registers hold, or a few fewer if that leaves none over."""
    most = min(rows, 8, (registers - vectors - 1) // vectors)
    return next((n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= 12), most)


def _multiply(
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
    """The heart of a product: each tile of C stays in registers while it adds up.

    The strides are arguments, so that products of different shapes share the code.
    """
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
