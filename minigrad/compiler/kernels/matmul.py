"""Matrix products, C = A @ B, for any strides.

The heart is a tile of C, a few rows by a few vectors, that stays in registers while it adds up
its products. Around it, B is cut into panels small enough for the first-level cache, and each
panel is used for many rows of A before the next is fetched.
"""

import functools
import math
import operator
from typing import Any

import numpy as np

from ..ir import INT64
from ..passes.fusion import Kernel
from .call import Call, address, start_kernel
from .code import POINTER, Code, Function, Vectors
from .functions import multiply_add
from .registers import Val, lanes_for
from .transpose import copy_matrix, unravel

PANEL_BYTES = 32 * 1024
BUSY_SUMS = 8  # as many as keep the multipliers busy
BAND_ROWS = 256  # rows of A for each panel: few enough to stay in the second-level cache


def write_matmul(kernel: Kernel, vectors: Vectors) -> Call:
    return _Product(kernel, vectors).write()


class _Product:
    """A job is one band of rows by one panel of columns, in one matrix of the batch."""

    def __init__(self, kernel: Kernel, vectors: Vectors) -> None:
        (node,) = kernel.nodes
        self.operands, self.dtype, self.code = (*node.args, node), node.dtype, start_kernel(vectors)
        self.strides = [operand.window.strides for operand in self.operands]
        *self.batch, self.rows, self.columns = node.shape
        self.depth, self.width = node.args[0].shape[-1], vectors.size // node.dtype.itemsize

        self.panel = _even_share(self.columns, self.width * vectors.registers // 8, self.width)
        self.height = _tile_height(self.rows, math.ceil(self.panel / self.width), vectors.registers)
        panels = math.ceil(self.columns / self.panel)
        most = min(BAND_ROWS, math.ceil(self.rows / self._fewest_bands(kernel.parts, panels)))
        self.band = _even_share(self.rows, most, self.height)
        self.jobs = [*self.batch, math.ceil(self.rows / self.band), panels]
        self.parts = kernel.parts = min(kernel.parts, math.prod(self.jobs))

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """Threads split C by rows, as other kernels do, unless it is better to split a large B."""
        matrices = math.prod(self.batch)
        if matrices >= parts:
            return 1
        balanced = panels % parts == 0 or panels >= 4 * parts
        if balanced and self.rows < min(self.depth, self.columns, 128):
            return 1
        return min(math.ceil(parts / matrices), max(2, self.rows // 256 * 2))

    def write(self) -> Call:
        code, dtype, (table, part) = self.code, self.dtype, self.code.parameters
        starts = [code.field(table, slot) for slot in range(3)]
        for job in code.range(*code.share(math.prod(self.jobs), part, self.parts)):
            *matrix, band, panel = unravel(job, self.jobs)
            for axis, index in enumerate(matrix):
                starts = [code.at(p, dtype, index, s[axis]) for p, s in zip(starts, self.strides)]
            row, column = band * self.band, panel * self.panel
            a = code.at(starts[0], dtype, row, self.strides[0][-2])
            b = code.at(starts[1], dtype, column, self.strides[1][-1])
            c = code.at(code.at(starts[2], dtype, row, self.columns), dtype, column)
            rows = code.integer(self.rows - row).intrinsic("smin", self.band)
            whole, rest = divmod(self.columns, self.panel)
            with code.when(not rest or panel < whole):
                self._job(a, b, c, rows, self.panel)
            if rest:
                with code.when(panel == whole):
                    self._job(a, b, c, rows, rest)
        return Call(code.finish(kind="matmul"), list(map(address, self.operands)), self.parts)

    def _job(self, a: Val, b: Val, c: Val, rows: Val, columns: int) -> None:
        code, dtype, height = self.code, self.dtype, self.height
        (a_down, a_across), (b_down, b_across) = self.strides[0][-2:], self.strides[1][-2:]
        padded = columns + -columns % min(self.width, lanes_for(columns))
        block = self._block_depth(min(256, PANEL_BYTES // (padded * dtype.itemsize)))
        # Copy the panel if its rows cannot be read as vectors, or lie so far apart that they would
        # evict one another from the cache before they are used again.
        spread = block * abs(b_down) * dtype.itemsize > PANEL_BYTES and self.band > 2 * height
        packs = (b_across != 1 and columns > 1) or spread
        packed = code.scratch(PANEL_BYTES) if packs else None
        deep = self.depth >= 128

        for index in code.range(0, math.ceil(self.depth / block)):
            start: Any = index * block
            depth: Any = block
            if self.depth % block:
                depth = (self.depth - start).intrinsic("smin", block)
            panel, pitch = code.at(b, dtype, start, b_down), b_down
            if packed is not None:
                shape, strides = (depth, columns), (b_down, b_across)
                copy_matrix(code, dtype, shape, panel, strides, packed, padded)
                panel, pitch = packed, padded
            a_start, tiles = code.at(a, dtype, start, a_across), rows / height
            shared = [panel, a_down, a_across, pitch, self.columns, depth, start]
            with code.when(self.rows % height == 0 or tiles > 0):
                full = _tiles(code.vectors, dtype, height, columns, deep)
                code.call(full, [tiles, a_start, c, *shared])
            if self.rows % height:
                with code.when(rows % height != 0):
                    a_rest = code.at(a_start, dtype, tiles, height * a_down)
                    c_rest = code.at(c, dtype, tiles, height * self.columns)
                    short = _tiles(code.vectors, dtype, self.rows % height, columns, deep)
                    code.call(short, [1, a_rest, c_rest, *shared])

    def _block_depth(self, most: int) -> int:
        """Blocks of the depth that fit the panel. The last is no shorter than a vector."""
        if self.depth <= most:
            return self.depth
        sizes = (*range(most - most % self.width, most // 2, -self.width), *range(most, 0, -1))
        return next(size for size in sizes if not 0 < self.depth % size < self.width)


def _even_share(length: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts a length into blocks as equal as can be."""
    return min(length, math.ceil(length / math.ceil(length / most) / unit) * unit)


def _tile_height(rows: int, vectors: int, registers: int) -> int:
    """As many rows as the registers hold, or a few fewer if that leaves none over."""
    most = min(rows, 8, (registers - vectors - 2) // vectors)
    return next((n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= 12), most)


@functools.cache
def _tiles(vectors: Vectors, dtype: np.dtype, rows: int, columns: int, deep: bool) -> Function:
    """A column of tiles, each from `depth` products. If `done` is not 0, they add to C.

    The strides are arguments, so that products of different shapes share the code.
    """
    code = Code(vectors, INT64, POINTER, POINTER, POINTER, *[INT64] * 6)
    count, a_start, c_start, b, a_down, a_across, b_down, c_down, depth, done = code.parameters
    width = vectors.size // dtype.itemsize
    spans = [(start, min(width, columns - start)) for start in range(0, columns, width)]
    # Each addition to a sum waits for the last, so a small tile has several sets take turns.
    size = rows * len(spans)
    sets = max(1, BUSY_SUMS // size) if deep else 1

    def add_products(a_rows: list[Val], k: Val, sums: list[Val], first: int) -> None:
        b_row, along = code.at(b, dtype, k * b_down), k * a_across
        rights = [code.load(code.at(b_row, dtype, start), dtype, n) for start, n in spans]
        for row, a_row in enumerate(a_rows):
            left = code.load(code.at(a_row, dtype, along), dtype)
            for i, right in enumerate(rights, start=first + row * len(spans)):
                sums[i] = multiply_add(left.splat(right.lanes), right, sums[i])

    for tile in code.range(0, count):
        a_rows = [code.at(a_start, dtype, (tile * rows + row) * a_down) for row in range(rows)]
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

        c_rows = [code.at(c_start, dtype, (tile * rows + row) * c_down) for row in range(rows)]
        places = [(code.at(c_row, dtype, start), n) for c_row in c_rows for start, n in spans]
        with code.when(done != 0, sums):
            sums[:] = [s + code.load(pointer, dtype, n) for s, (pointer, n) in zip(sums, places)]
        for total, (pointer, n) in zip(sums, places):
            code.store(total, pointer, n)
    return code.finish(kind="tiles")
